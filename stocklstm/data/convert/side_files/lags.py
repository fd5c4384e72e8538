"""How long after its date a joined value becomes known, and how long it then stays in use.

Where the user has not said, a row waits at least one of its own periods. The guess rests on the file's first rows
alone, so that no later row changes it.
"""

from dataclasses import dataclass

import pandas as pd

from stocklstm.data.convert.column_names import ANNOUNCEMENT_DATE_NAMES, PERIOD_END_NAMES, simple_name

_JUDGED_STOCKS = 100
_JUDGED_ROWS = 4  # of each
_LONGEST_HOLIDAY = 14
_QUARTERLY_ACCOUNTS_LAG = 123  # four months, as in Gu, Kelly and Xiu (2020)
_STATISTICS_LAG = 46  # from the end of the period that a figure is about


@dataclass(frozen=True)
class Spacing:
    name: str
    days: int  # between two rows
    longest: float  # the most days between two rows that still count as this
    lag: int  # after the period's end


_DAILY = Spacing("daily", days=1, longest=4, lag=0)
MONTHLY = Spacing("monthly", days=31, longest=45, lag=31)
_YEARLY = Spacing("yearly", days=365, longest=float("inf"), lag=365)
_SLOWER = (
    Spacing("weekly", days=7, longest=10, lag=7),
    Spacing("fortnightly", days=14, longest=20, lag=16),
    MONTHLY,
    Spacing("quarterly", days=91, longest=135, lag=_QUARTERLY_ACCOUNTS_LAG),
    Spacing("half-yearly", days=182, longest=270, lag=184),
    _YEARLY,
)


@dataclass(frozen=True)
class Timing:
    """In calendar days. A run stores it, and reads every later file by it."""

    lag: int  # from a row's date until it is known
    max_age: int  # that it then stays in use
    by_month: bool = False  # its months are matched to the main file's, whatever day stands for them


@dataclass(frozen=True)
class Guess:
    timing: Timing
    reason: str | None  # for the lag; None if it is hardly a guess


def guess_timing(rows: pd.DataFrame, date_column: str, is_main_monthly: bool) -> Guess:
    """`rows` has each distinct row's `stock` and `date`."""
    first_rows = _first_rows(rows)
    spacing = _spacing(first_rows)
    max_age = usual_max_age(spacing.days)
    name = simple_name(date_column)
    if name in ANNOUNCEMENT_DATE_NAMES.split():
        return Guess(Timing(1, max_age), None)  # it may have come after the close
    if spacing is _DAILY:
        return Guess(Timing(0, max_age), None)

    by_month = is_main_monthly and spacing is MONTHLY
    starts_periods = (first_rows["date"].dt.day <= 4).mean() > 0.5 and name not in PERIOD_END_NAMES.split()
    if starts_periods and spacing.days >= MONTHLY.days:
        reason = f"its rows are {spacing.name} and dated at the period's start, as figures that are published later are"
        return Guess(Timing(spacing.days + _STATISTICS_LAG, max_age, by_month), reason)
    if by_month:
        return Guess(Timing(0, max_age, by_month), "its months are joined to the same months of the data")
    return Guess(Timing(spacing.lag, max_age), f"its rows are {spacing.name}, and may have been published later")


def first_spacing(rows: pd.DataFrame) -> Spacing:
    return _spacing(_first_rows(rows))


def usual_spacing(rows: pd.DataFrame) -> Spacing | None:
    """Of all rows, so it may serve a warning but never a lag. None if no stock has two rows."""
    gaps = rows.sort_values("date").groupby("stock")["date"].diff().dt.days
    usual = gaps[gaps > 0].median()
    return next((spacing for spacing in (_DAILY, *_SLOWER) if usual <= spacing.longest), None)


def usual_max_age(spacing: int) -> int:
    """Long enough to last until the next row, even if that comes late."""
    return spacing * 3 // 2 + 7


def _first_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Of the stocks that have begun by the time that any has its second row."""
    rows = rows[["stock", "date"]].drop_duplicates().sort_values(["date", "stock"])
    is_later_row = rows["stock"].duplicated()
    if not is_later_row.any():
        return rows[:_JUDGED_STOCKS]
    has_begun = rows["date"] <= rows["date"][is_later_row].min()
    stocks = rows["stock"][has_begun & rows["stock"].duplicated(keep=False)].drop_duplicates()[:_JUDGED_STOCKS]
    return rows[rows["stock"].isin(stocks)].groupby("stock").head(_JUDGED_ROWS)


def _spacing(first_rows: pd.DataFrame) -> Spacing:
    """The usual gap, or the very first if that is longer. Where no stock has two rows, a year."""
    gaps = first_rows.groupby("stock")["date"].diff().dt.days.dropna()
    if gaps.empty:
        return _YEARLY
    usual = gaps.quantile(0.5, interpolation="lower")
    first = gaps.groupby(first_rows["stock"]).first().quantile(0.5, interpolation="lower")
    if usual <= _DAILY.longest and gaps.min() == 1 and first <= _LONGEST_HOLIDAY:
        return _DAILY
    return next(spacing for spacing in _SLOWER if max(usual, first) <= spacing.longest)
