"""Give each row the values of a joined file as they were known on the row's date."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.external_sort import group_starts
from stocklstm.ingest.periods import period_ends
from stocklstm.ingest.read.vocabulary import ABSENT, matching_key
from stocklstm.ingest.rows import Rows
from stocklstm.ingest.side_files.join_survivors import Lifetimes
from stocklstm.ingest.side_files.join_timing import (
    Timing,
    copied_stretches,
    is_announced,
    known_from,
    settle_timings,
    slower_stretches,
    with_lag,
)
from stocklstm.ingest.side_files.joins import JoinedFile
from stocklstm.ingest.staging.sorted_rows import SortedRows
from stocklstm.ingest.table import stock_day_keys

IN_SLOWER_STRETCH = "joined values that wait longer, being slower than their column"
JOINED_CHUNK_BYTES = 48 << 20
_LEAST_MATCHED_SHARE = 0.5
_NOTABLY_COPIED_SHARE = 0.1  # fewer values that wait are only counted
_ALL_STOCKS = 0  # stands for the stock in a file that is joined by date alone


class AsOfJoin:
    """A join that adds a file's features to each chunk. A release is a row of that file, about a stock of the table.

    Rows and releases are matched by one integer for the stock and the date, since both are sorted that way. No value
    passes from one stock to the next, because two stocks' keys lie further apart than any `max_age`.
    """

    def __init__(self, joined: JoinedFile, rows: SortedRows, job: Job) -> None:
        if rows.calendar is None:
            raise UserError("--data.join needs dates, and the data has none. Name them with --data.date_column.")
        self._joined = joined
        self._job = job
        self._calendar = rows.calendar
        self._lifetimes = Lifetimes(rows.ids, rows.calendar, rows.period)
        self._names = [name for name in joined.values if name in (*job.joined_features, *job.formulas.joined_columns)]
        self._copied: set[str] = set()
        self._names_by_timing = settle_timings(joined, self._names, job, rows.period)

        with joined.reader.advising_own_keys():
            _require_no_overlooked_id(joined, rows.ids)
            releases = _releases(joined, rows.ids)
        matched = releases.stock.nunique()
        if joined.id_columns and matched < _LEAST_MATCHED_SHARE * len(rows.ids):
            cause = f"{joined.source} has rows for only {matched:,} of the data's {len(rows.ids):,} stocks"
            job.warnings.append(f"{cause}, so the others' features are blank. Check that both spell their ids alike.")
        job.counts["joined rows without a date, left out"] += int(np.isnat(joined.dates).sum())
        job.counts["joined rows that give way to the standard row of their period"] += joined.nonstandard_rows

        releases = _without_late_filings(releases)
        self._stocks = releases.stock.to_numpy()
        self._keys = releases.key.to_numpy()
        self._rows = releases.row.to_numpy()
        # The days from each release's date until it is known.
        self._lags = {
            timing: (known_from(joined, timing) - joined.dates)[self._rows].astype(np.int64)
            for timing in self._names_by_timing
        }
        self._count_waits()
        self._tell_if_it_runs_out()

    @property
    def timings(self) -> list[dict[str, Any]]:
        """Each timing with its features, as a checkpoint stores them."""
        return [{"features": names, **asdict(timing)} for timing, names in self._names_by_timing.items()]

    def describe(self) -> str:
        """Say which columns are joined, by which key and with which timing."""
        joined = self._joined
        key = f"stock and {joined.date_column}" if joined.id_columns else joined.date_column
        parts = [
            f"{', '.join(names)} from {joined.source}, by {key}: {_in_words(timing)}"
            for timing, names in self._names_by_timing.items()
        ]
        words = "; ".join(parts) or f"nothing from {joined.source}"
        if joined.left_out:
            words += f". Not joined, being text, codes, dates or labels: {', '.join(joined.left_out)}"
        todays = [joined.column_of[name] for name in joined.unasked if name not in self._names]
        if todays:
            words += f". Not joined, being today's values: {', '.join(todays)}"
        return words

    def add_features(self, rows: Rows) -> Rows:
        if self._joined.id_columns:
            self._lifetimes.add(rows)
            added = self._known_on(rows.stock, rows.day)
        else:
            added = {name: values[rows.day] for name, values in self._by_day.items()}
        blanks = sum(int(np.isnan(values).sum()) for values in added.values())
        self._job.counts["joined values that are not yet known or too old, left blank"] += blanks
        return replace(rows, features=rows.features | added)

    def doubts(self, with_survivors: bool) -> list[Doubt]:
        """Return the doubts about the file, and tell of copied figures, once every chunk has its features."""
        self._tell_of_copies()
        if not self._joined.id_columns or not with_survivors:
            return self._joined.doubts
        values = {name: self._joined.values[name] for name in self._names}
        releases = pd.DataFrame({"stock": self._stocks, "date": self._joined.dates[self._rows]}, self._rows)
        on_survivors = self._lifetimes.doubts(self._joined.source, releases, values, bool(self._job.trained))
        return self._joined.doubts + on_survivors

    @cached_property
    def _by_day(self) -> dict[str, np.ndarray]:
        """The features of a file that is joined by date alone."""
        days = np.arange(len(self._calendar))
        return self._known_on(np.full(len(days), _ALL_STOCKS), days)

    def _known_on(self, stock: np.ndarray, day: np.ndarray) -> dict[str, np.ndarray]:
        """Return each feature's latest value for the rows of some whole stocks."""
        of_these_stocks = np.arange(*np.searchsorted(self._stocks, [stock[0], stock[-1] + 1]))
        known = {}
        for timing, names in self._names_by_timing.items():
            calendar = period_ends(self._calendar) if timing.by_month else self._calendar
            wanted = _keys(stock, calendar[day])
            for name in names:
                known[name] = self._latest(name, timing, of_these_stocks, wanted)
        return dict(sorted(known.items()))

    def _latest(self, name: str, timing: Timing, releases: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Return a feature's latest known value for each wanted key, or NaN if it has none or that is too old."""
        column = self._joined.values[name]
        releases = releases[~np.isnan(column[self._rows[releases]])]  # a blank does not replace a known value
        if not len(releases):
            return np.full(len(wanted), np.nan, np.float32)
        keys, rows, usual_lags = self._keys[releases], self._rows[releases], self._lags[timing][releases]
        of_copies = copied_stretches(self._joined, name, timing, keys, rows)
        if (of_copies[0] > usual_lags).mean() > _NOTABLY_COPIED_SHARE:
            self._copied.add(name)
        lags, max_ages = np.maximum(slower_stretches(self._joined, timing, keys, rows), of_copies)
        self._job.counts[IN_SLOWER_STRETCH] += int((lags > usual_lags).sum())
        starts = keys + np.maximum(lags, usual_lags)
        stops = starts + np.maximum(max_ages, timing.max_age)

        # A value that is known only after a newer one is never used.
        newer_starts = np.minimum.accumulate(starts[::-1])[::-1]
        latest = np.searchsorted(newer_starts, wanted, side="right") - 1
        return np.where((latest >= 0) & (wanted <= stops[latest]), column[rows[latest]], np.float32("nan"))

    def _count_waits(self) -> None:
        """Count what is held back beyond its date, where neither the user nor an announcement says how long."""
        counts = self._job.counts
        shortest_lag = min((timing.lag for timing in self._lags), default=0)
        for timing, lags in self._lags.items():
            if timing.is_given or is_announced(self._joined):
                until = "their filing" if timing.awaits_filing else "the next month"
                counts[f"joined rows that wait for {until}"] += int((lags > timing.lag).sum())
            elif timing.lag == 1:
                counts[f"joined rows that wait for the next {'month' if timing.next_month else 'day'}"] += len(lags)
            elif timing.lag > shortest_lag:
                counts["joined columns that wait longer than their file"] += len(self._names_by_timing[timing])

    def _tell_of_copies(self) -> None:
        if not self._copied:
            return
        names = sorted(self._copied)
        self._job.warnings.append(
            f"{self._joined.source}: in {', '.join(names)}, a figure seems to be copied to each day of "
            "its week, month or longer, so it waits until that is over and the figure published. If each value was "
            f"known on its first day, say so{with_lag(self._joined, 1, names if len(self._names) > len(names) else [])}"
        )

    def _tell_if_it_runs_out(self) -> None:
        dates = self._joined.dates[self._rows]
        ends = [dates + (lags + timing.max_age).astype("timedelta64[D]") for timing, lags in self._lags.items()]
        last_day = max((each.max(initial=self._calendar[0]) for each in ends), default=self._calendar[-1])
        if last_day < self._calendar[-1]:
            source = self._joined.source
            self._job.warnings.append(f"{source} has run out by {last_day}, so its features are blank from then on.")


def in_smaller_chunks(chunks: Iterable[Rows], added_columns: int) -> Iterator[Rows]:
    """Split chunks at stock boundaries, so that they still fit in memory with so many more columns.

    They were sized for the main file's.
    """
    most_rows = JOINED_CHUNK_BYTES // (4 * max(1, added_columns))
    for chunk in chunks:
        stock_starts = group_starts(chunk.stock)
        starts = stock_starts[group_starts(stock_starts // most_rows)]
        for start, stop in pairwise([*starts, len(chunk.stock)]):
            yield chunk.part(slice(start, stop))


def _keys(stock: np.ndarray, dates: np.ndarray) -> np.ndarray:
    return stock_day_keys(stock, dates.astype(np.int64))


def _in_words(timing: Timing) -> str:
    words = f"used from {timing.lag} days after that date (lag), for up to {timing.max_age} days (max_age)"
    if timing.next_month:
        words += ", but not before the next month"
    if timing.awaits_filing:
        words += ", but not before the filing is due"
    if timing.by_month:
        words += ", with each of the data's months counted at its end"
    return words


def _require_no_overlooked_id(joined: JoinedFile, ids: list[str]) -> None:
    """Refuse a file that is joined by date alone but names stocks, since all their rows would make one series."""
    if joined.id_columns:
        return
    known = {matching_key(stock) for stock in ids}
    for name in joined.left_out:
        keys = set(joined.file.keys(name)) - {""}
        names_stocks = len(keys & known) > max(1, len(keys) / 2)
        if names_stocks:
            fix = f"Say so, as in {joined.reader.written_with('id_column', name)}"
            raise UserError(f"{joined.source}: the column {name!r} seems to name the stock. {fix}")


def _releases(joined: JoinedFile, ids: list[str]) -> pd.DataFrame:
    """Return the file's dated rows about stocks of the table: each one's `row`, `stock`, `key` and `period_end`."""
    if joined.id_columns:
        pairs = joined.file.stocks(joined.id_columns, ids)
    else:
        pairs = pd.DataFrame({"row": range(len(joined.dates)), "stock": _ALL_STOCKS})
    is_used = ~np.isnat(joined.dates) & ~joined.is_superseded
    pairs = pairs[is_used[pairs.row] & (pairs.stock != ABSENT)]
    return pairs.assign(
        key=_keys(pairs.stock.to_numpy(), joined.dates[pairs.row]), period_end=joined.period_end[pairs.row]
    )


def _without_late_filings(releases: pd.DataFrame) -> pd.DataFrame:
    """Sort by key, and drop each release that follows one about a later period. On one day, the latest period wins."""
    releases = releases.sort_values(["key", "period_end"])
    latest_so_far = releases.groupby("stock").period_end.cummax()
    is_late = releases.period_end < latest_so_far  # false where the period's end is blank
    return releases[~is_late]
