"""The defaults for how long after its date a joined value becomes known, and how long it then stays in use."""

import pandas as pd

from stocklstm.data.convert.column_names import ANNOUNCEMENT_DATE_NAMES, PERIOD_END_NAMES, simple_name

# All in calendar days. The two for accounts are four and six months, as in Gu, Kelly and Xiu (2020).
_QUARTERLY_ACCOUNTS_LAG = 123
_ANNUAL_ACCOUNTS_LAG = 184
_STATISTICS_LAG = 46  # from the end of the period that a figure is about
_JUDGED_GAPS = 500  # only the first gaps are judged, so that rows added later change nothing


def usual_spacing(rows: pd.DataFrame) -> int:
    """The days between two rows of a `stock`, by their `date`. Where no stock has two, a year."""
    gaps = rows.sort_values("date").groupby("stock").date.diff().dt.days
    gaps = gaps[gaps > 0]
    return int(gaps.iloc[:_JUDGED_GAPS].median()) if len(gaps) else 365


def usual_lag(date_column: str, dates: pd.Series, spacing: int) -> int:
    """Judged by what the dates seem to be: announcements, the ends of accounting periods, or the starts of months."""
    name = simple_name(date_column)
    if name in ANNOUNCEMENT_DATE_NAMES.split():
        return 1  # it may have come after the close

    is_quarterly_or_slower = spacing > 80
    are_period_ends = name in PERIOD_END_NAMES.split() or (dates.dt.day > 24).mean() > 0.9
    if is_quarterly_or_slower and are_period_ends:
        return _ANNUAL_ACCOUNTS_LAG if spacing > 180 else _QUARTERLY_ACCOUNTS_LAG

    is_monthly_or_slower = spacing > 27
    if is_monthly_or_slower and (dates.dt.day == 1).all():
        return spacing + _STATISTICS_LAG  # FRED dates a figure by its period's first day
    return 0


def usual_max_age(spacing: int) -> int:
    """Long enough to last until the next row, even if that comes late."""
    return spacing * 3 // 2 + 7
