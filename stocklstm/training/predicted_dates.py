"""The dates that `predict` is asked for, and whether the data can serve them."""

from dataclasses import dataclass

import numpy as np

from stocklstm import console
from stocklstm.config.commands import PredictOptions
from stocklstm.config.options import iso_date
from stocklstm.config.side_files import path_of
from stocklstm.data.table import Table
from stocklstm.data.windows import splits
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError

END_OF_TIME = "9999"  # later than any ISO date
_DATES_TO_COMPARE = 5
_LEAST_SHARE_OF_STOCKS = 0.9  # of those on the dates before


@dataclass(frozen=True)
class Dates:
    """The first and the last date to score, as ISO text. None leaves that side open."""

    start: str | None
    end: str | None

    @classmethod
    def of(cls, options: PredictOptions, table: Table) -> "Dates":
        """`last` is the data's last date, or its last up to --end."""
        end = iso_date("end", options.end)
        if str(options.start).lower() != "last":
            return cls(iso_date("start", options.start), end)
        if not table.dates:
            raise UserError(f"{table.source}: no date column, so no last date. Remove --start.")
        stop = table.day_after(end) if end else len(table.dates)
        return cls(table.dates[max(stop - 1, 0)], end)

    def overlap(self, first: str, stop: str) -> bool:
        """Whether any of these dates is on or after `first`, and before `stop`."""
        return (self.start or "") < stop and first <= (self.end or END_OF_TIME)

    def days(self, table: Table) -> range:
        first = table.day_from(self.start) if self.start else 0
        stop = table.day_after(self.end) if self.end else len(table.calendar)
        return range(first, stop)


def check_coverage(samples: Samples, dates: Dates, is_traded: bool) -> None:
    """Tell of dates that get no prediction, and of a last date that lacks many stocks. Trading on that is refused."""
    table = samples.table
    if not table.dates or not dates.days(table):
        return
    days = dates.days(table)
    _tell_of_empty_dates(samples, days)
    cause = _half_loaded(table) if days.stop == len(table.dates) else None
    if cause and is_traded:
        fix = f"Load the rest. To trade on these stocks alone, add --end={table.dates[-1]}."
        raise UserError(f"{table.source}: {cause}, and positions would sell the others. {fix}")
    if cause:
        console.warn(f"{table.source}: {cause}. Its scores are among those stocks alone.")


def _tell_of_empty_dates(samples: Samples, days: range) -> None:
    table = samples.table
    windows = np.bincount(table.index["day"][samples.status != splits.NO_WINDOW], minlength=len(table.calendar))
    empty = np.flatnonzero(windows == 0)
    empty = empty[(empty >= max(days.start, samples.options.look_back - 1)) & (empty < days.stop)]
    if not len(empty) or not windows.any():
        return
    span = f"from {table.calendar[empty[0]]} to {table.calendar[empty[-1]]}"
    cause = "No stock passes the filters with a whole window there."
    if samples.options.universe:
        universe = path_of(samples.options.universe)
        cause = f"Check that the universe, {universe}, has members then, or give a newer --data.universe."
    message = f"{len(empty):,} of the data's dates, {span}, get no prediction. {cause}"
    if len(empty) == len(days):
        raise UserError(f"{table.source}: {message}")
    console.warn(message)


def _half_loaded(table: Table) -> str | None:
    stocks = np.bincount(table.index["day"][table.index["traded"]], minlength=len(table.calendar))
    if len(stocks) < 2:
        return None
    usual = np.median(stocks[-1 - _DATES_TO_COMPARE : -1])
    if stocks[-1] >= min(_LEAST_SHARE_OF_STOCKS * usual, usual - 1):  # one stock may always leave
        return None
    counts = f"has {stocks[-1]:,} stocks where the dates before have {usual:,.0f}"
    return f"its last date, {table.calendar[-1]}, {counts}, so it may be only partly loaded"
