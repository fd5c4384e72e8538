"""The end of a file, which is all that `predict` needs for its latest dates.

A tail has every stock and date of the whole table, so ids and days are numbered alike, but it lacks the old rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stocklstm.ingest.external_sort import group_starts
from stocklstm.ingest.periods import Period

LAST = "last"
_DAYS_IN_USUAL_PERIODS = (1, 7, 30, 91, 365)


@dataclass(frozen=True)
class Wanted:
    """The dates that a command will score, and the returns that it will read."""

    start: str  # an ISO date, or LAST
    end: str | None
    periods_before: int  # those before `start` that are scored too
    after: str | None  # if given, so is every date after this one
    days_of_returns: Callable[[Period], int]  # calendar days before the first date that is scored

    def first_day(self, calendar: np.ndarray) -> int:
        """Return the first day that is scored."""

        def day_after(date: str) -> int:
            return int(np.searchsorted(calendar, np.datetime64(date), side="right"))

        last = (day_after(self.end) if self.end else len(calendar)) - 1
        start = last if self.start == LAST else int(np.searchsorted(calendar, np.datetime64(self.start)))
        first = min(start, last) - self.periods_before
        return max(0, min(first, day_after(self.after)) if self.after else first)


@dataclass(frozen=True)
class Cut:
    """Which rows a tail keeps."""

    first_scored_day: int
    first_day: int  # from here on it has every row, with the values that the whole table has
    rows_before: int  # of each stock that goes on to `first_day`, however long ago they lie

    def kept_rows(self, stock: np.ndarray, day: np.ndarray) -> np.ndarray:
        """Return the rows to keep of some whole stocks. One that has left keeps only its last."""
        starts = group_starts(stock)
        stops = np.append(starts[1:], len(stock))
        recent = np.add.reduceat(day >= self.first_day, starts, dtype=np.int64)
        counts = np.where(recent > 0, recent + self.rows_before, 1)
        return np.flatnonzero(np.arange(len(stock)) >= np.repeat(stops - counts, stops - starts))


@dataclass(frozen=True)
class Tail:
    """What is wanted, and how far back one model reads to score it."""

    wanted: Wanted
    periods: int  # before a scored date, on which the model needs all stocks
    rows: int  # of a stock's own, before those

    def cut(self, calendar: np.ndarray | None, period: Period) -> Cut | None:
        """Return where to cut a file with these dates, or None if all of it is needed."""
        if calendar is None:
            return None
        scored = self.wanted.first_day(calendar)
        returns_from = calendar[scored] - np.timedelta64(self.wanted.days_of_returns(period), "D")
        first_day = min(scored - self.periods, int(np.searchsorted(calendar, returns_from)))
        return Cut(scored, first_day, self.rows) if first_day > self.rows else None

    @property
    def length(self) -> list[object]:
        """All that defines it apart from its dates, for the cache."""
        calendars = [np.array([0, days], "datetime64[D]") for days in _DAYS_IN_USUAL_PERIODS]
        returns = [self.wanted.days_of_returns(Period.of(calendar)) for calendar in calendars]
        return [self.periods, self.rows, self.wanted.periods_before, self.wanted.after, returns]
