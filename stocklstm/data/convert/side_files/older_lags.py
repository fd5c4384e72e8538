"""The timing that runs of `data.reading_version` 1 and 2 guessed. It looks ahead in several ways."""

import pandas as pd

from stocklstm.data.convert.column_names import ANNOUNCEMENT_DATE_NAMES, PERIOD_END_NAMES, simple_name
from stocklstm.data.convert.side_files.lags import Timing, usual_max_age


def older_timing(rows: pd.DataFrame, date_column: str) -> Timing:
    gaps = rows.sort_values("date").groupby("stock").date.diff().dt.days
    gaps = gaps[gaps > 0]
    spacing = int(gaps.iloc[:500].median()) if len(gaps) else 365
    return Timing(_lag(date_column, rows.date, spacing), usual_max_age(spacing))


def _lag(date_column: str, dates: pd.Series, spacing: int) -> int:
    name = simple_name(date_column)
    if name in ANNOUNCEMENT_DATE_NAMES.split():
        return 1
    are_period_ends = name in PERIOD_END_NAMES.split() or (dates.dt.day > 24).mean() > 0.9
    if spacing > 80 and are_period_ends:
        return 184 if spacing > 180 else 123
    if spacing > 27 and (dates.dt.day == 1).all():
        return spacing + 46
    return 0
