"""Find a table's rows by stock and date. Rows of two tables, or of a table and a file, are never paired by position."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.data.convert.keys import stock_day_keys
from stocklstm.data.read.ids import ABSENT, matching_key
from stocklstm.data.table import Table

NO_ROW = -1
_LONGEST_CLOSURE_DAYS = 4  # a weekend with a holiday on each side


def find_rows(table: Table, end_rows: np.ndarray, stock: np.ndarray, day: np.ndarray) -> np.ndarray:
    """For each stock and day, the one of `end_rows` that has them, or NO_ROW. Both are as the table counts them."""
    ours = pd.Index(stock_day_keys(table.stock_of(end_rows), table.index["day"][end_rows]))
    places = ours.get_indexer(stock_day_keys(stock, day))
    return np.where((places >= 0) & (stock != ABSENT) & (day != ABSENT), end_rows[places], NO_ROW)


def same_rows(table: Table, end_rows: np.ndarray, other: Table, other_rows: np.ndarray) -> np.ndarray:
    """For each of another table's rows, the one of `end_rows` with the same stock and date, or NO_ROW."""
    stock = _places_of(other.ids, table.ids)[other.stock_of(other_rows)]
    their_days = days_of(table, other.calendar, allow_closures=False) if table.dates else other.calendar
    return find_rows(table, end_rows, stock, their_days[other.index["day"][other_rows]])


def days_of(table: Table, dates: np.ndarray, allow_closures: bool = True) -> np.ndarray:
    """The day of the calendar that each date means, or ABSENT.

    In monthly data, any day stands for its month. Elsewhere, a day on which the market is closed may stand for the
    last one on which it was open.
    """
    is_monthly_or_longer = table.period.calendar_days > 27
    unit = "datetime64[M]" if is_monthly_or_longer else "datetime64[D]"
    calendar = table.calendar.astype(unit)
    dates = dates.astype(unit)
    day = np.searchsorted(calendar, dates, side="right") - 1
    later_by = (dates - calendar[day]).astype(np.int64)
    is_found = later_by == 0
    if allow_closures and table.period.name == "day":
        is_found |= later_by <= _LONGEST_CLOSURE_DAYS
    elif allow_closures and not is_monthly_or_longer:
        is_found |= np.busday_offset(dates, 0, roll="backward") <= calendar[day]
    return np.where(is_found & (day >= 0), day, ABSENT)


def _places_of(stocks: Sequence[Any], ids: Sequence[Any]) -> np.ndarray:
    """The same spelling comes first, since a file may have both BRK.B and BRK-B."""
    by_spelling = {str(stock): place for place, stock in enumerate(ids)}
    by_key = {matching_key(stock): place for place, stock in enumerate(ids)}
    return np.array([by_spelling.get(str(stock), by_key.get(matching_key(stock), ABSENT)) for stock in stocks])
