"""Judge columns by their first rows, where their names do not tell enough."""

from contextlib import closing

import pandas as pd

from stocklstm.data.convert.column_names import OTHER_ID_NAMES, simple_name
from stocklstm.data.convert.roles import Roles
from stocklstm.data.read.chunks import first_filled_chunk, read_chunks
from stocklstm.data.read.dates import AmbiguousDate, parse_dates
from stocklstm.data.read.header import Header
from stocklstm.data.read.raw_chunk import folded
from stocklstm.errors import UserError

_MOST_DATES = 50_000  # a file with more rows than this, and no date twice, is of one stock
_FEW_REPEATS = 0.01  # so small a share of repeated rows is a flaw of the file, and no sign of more stocks
_MANY_REPEATS = 0.25


def first_cells(header: Header, names: list[str]) -> dict[str, list[str]]:
    """The first cells of these columns, in lower case and without the blank ones."""
    chunk = first_filled_chunk(header, names)
    if chunk is None:
        return {name: [] for name in names}
    return {name: [cell for cell in folded(chunk.columns[name]).to_pylist() if cell] for name in names}


def holds_dates(cells: list[str]) -> bool:
    try:
        parse_dates(cells[:3], None, [""] * 3)
    except AmbiguousDate:  # they are dates, and the whole column may tell the day from the month
        return True
    except UserError:
        return False
    return bool(cells)


def is_date_column(header: Header, name: str) -> bool:
    return holds_dates(first_cells(header, [name])[name])


def find_id_column(header: Header, roles: Roles) -> str | None:
    """In a file with several rows for a date, the column that tells them apart, whatever it is called."""
    candidates = [name for name in header.names if name not in roles.values() and header.cells.count(name) == 1]
    if "date" not in roles or not candidates:
        return None
    date = roles["date"]
    rows = _rows_until_dates_repeat(header, date, candidates)
    has_several_stocks = rows[date].duplicated().mean() > _FEW_REPEATS
    if not has_several_stocks:
        return None

    possible = [name for name in candidates if _could_name_stocks(rows, name, date)]
    usual = [name for wanted in OTHER_ID_NAMES for name in possible if simple_name(name) == wanted]
    if usual:
        return usual[0]
    # An e does not count as a letter, since 1e5 is a number.
    with_letters = [name for name in possible if rows[name].str.contains("[a-df-z]").any()]
    likely = with_letters or possible
    if len(likely) > 1:
        choices = " or ".join(f"--data.id_column={name}" for name in likely[:5])
        raise header.error("more than one column could name the stock", f"Add {choices}.")
    return likely[0] if likely else None


def _rows_until_dates_repeat(header: Header, date: str, others: list[str]) -> pd.DataFrame:
    """The first distinct rows, as text. If the file is sorted by stock, no date repeats until the second stock."""
    rows = pd.DataFrame()
    with closing(read_chunks(header, [date, *others], blocks=1)) as chunks:
        for chunk in chunks:
            more = pd.DataFrame({name: folded(cells).to_pandas() for name, cells in chunk.columns.items()})
            rows = pd.concat([rows, more])
            is_blank_or_header = rows[date].isin(["", date.lower()])
            rows = rows[~is_blank_or_header].drop_duplicates()
            if len(rows) > _MOST_DATES or rows[date].duplicated().mean() > _MANY_REPEATS:
                break
    return rows


def _could_name_stocks(rows: pd.DataFrame, name: str, date: str) -> bool:
    """An id differs within each date, as a price may too. Unlike a price, it comes back on other dates."""
    differs_within_dates = rows.duplicated([name, date]).mean() < _FEW_REPEATS
    return differs_within_dates and rows[name].nunique() <= len(rows) / 2
