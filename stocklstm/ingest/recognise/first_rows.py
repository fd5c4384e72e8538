"""Find the id and the date by the columns' first rows, where their names do not tell enough."""

import re
from contextlib import closing
from dataclasses import replace

import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.ingest.column_names import JOIN_NAMES, OTHER_ID_NAMES, PRICE_FILE_NAMES, Roles, simple_name
from stocklstm.ingest.read.chunks import first_filled_chunk, folded, read_chunks, trimmed
from stocklstm.ingest.read.dates import AmbiguousDate, parse_dates
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.read.timestamps import are_on_quarter_hours, are_timestamps

_MOST_DATES = 50_000  # a file with more rows than this, and no date twice, is of one stock
_FEW_REPEATS = 0.01  # so small a share of repeated rows is a flaw of the file, and no sign of more stocks
_MANY_REPEATS = 0.25

_YEAR_NAMES = ("year", "yr", "yyyy")
_MONTH_NAMES = ("month", "mon", "mm", "quarter", "qtr")
_DAY_NAMES = ("day", "dd")
_WHOLE_DATE_NAMES = {*PRICE_FILE_NAMES["date"].split(), *JOIN_NAMES["date"].split()} - {"month", "day", "time"}
_MONTH_OR_DAY = re.compile(r"q?\d\d?(\.0+)?|[a-z]{3,9}")  # and no whole date, as the 201901 of a column `month` is


def first_cells(header: Header, names: list[str]) -> dict[str, list[str]]:
    """Return the first cells of these columns, in lower case and without the blank ones."""
    chunk = first_filled_chunk(header, names)
    if chunk is None:
        return {name: [] for name in names}
    return {name: [cell for cell in folded(chunk.columns[name]).to_pylist() if cell] for name in names}


def holds_dates(cells: list[str]) -> bool:
    if are_timestamps(cells):
        return are_on_quarter_hours(cells)
    try:
        parse_dates(cells[:3], None, [""] * 3)
    except AmbiguousDate:  # they are dates, and the whole column may tell the day from the month
        return True
    except UserError:
        return False
    return bool(cells) and not are_timestamps(cells[:3])


def is_date_column(header: Header, name: str) -> bool:
    return holds_dates(first_cells(header, [name])[name])


def with_id_column(header: Header, roles: Roles) -> Roles:
    """Add an id to roles that lack one: from a partition's folder, or the column that tells the rows apart."""
    if "id" in roles:
        return roles
    partitions = [name for name in header.constants if name not in roles.values()]
    found = partitions[0] if partitions else _find_id_column(header, roles)
    if not found:
        return roles
    return roles | {"id": found}


def _find_id_column(header: Header, roles: Roles) -> str | None:
    """Return the column that tells a date's rows apart, whatever it is called. A file of one stock has none."""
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
    with_letters = [name for name in possible if rows[name].str.contains("[a-df-z]", case=False).any()]
    likely = with_letters or possible
    if len(likely) > 1:
        choices = " or ".join(f"--data.id_column={name}" for name in likely[:5])
        raise header.error("more than one column could name the stock", f"Add {choices}.")
    return likely[0] if likely else None


def _rows_until_dates_repeat(header: Header, date: str, others: list[str]) -> pd.DataFrame:
    """Return the first distinct rows, as text. In a file sorted by stock, no date repeats until the second stock."""
    rows = pd.DataFrame()
    with closing(read_chunks(header, [date, *others], blocks=1)) as chunks:
        for chunk in chunks:
            more = pd.DataFrame({name: trimmed(cells).to_pandas() for name, cells in chunk.columns.items()})
            rows = pd.concat([rows, more])
            is_blank_or_header = rows[date].str.lower().isin(["", date.lower()])
            rows = rows[~is_blank_or_header].drop_duplicates()
            if len(rows) > _MOST_DATES or rows[date].duplicated().mean() > _MANY_REPEATS:
                break
    return rows


def _could_name_stocks(rows: pd.DataFrame, name: str, date: str) -> bool:
    """Return whether a column differs within each date and, unlike a price, comes back on other dates."""
    differs_within_dates = rows.duplicated([name, date]).mean() < _FEW_REPEATS
    return differs_within_dates and rows[name].nunique() <= len(rows) / 2


def with_date_from_parts(header: Header, parts: list[str] | None = None) -> Header:
    """Add a date to the header, put together from columns such as a year and a month.

    Unless `parts` are given, that is done only if the file has no other date.
    """
    parts = parts or _usual_date_parts(header)
    if not parts:
        return header
    name = " and ".join(parts) if header.lookup("date") else "date"
    return replace(header, cells=[*header.cells, name], date_parts=parts)


def _usual_date_parts(header: Header) -> list[str]:
    by_simple_name = {simple_name(name): name for name in header.names if header.cells.count(name) == 1}
    year, month, day = (
        next((by_simple_name[name] for name in names if name in by_simple_name), None)
        for names in (_YEAR_NAMES, _MONTH_NAMES, _DAY_NAMES)
    )
    if not year or not month or by_simple_name.keys() & _WHOLE_DATE_NAMES or not header.cells[0]:
        return []
    parts = [month, day] if day else [month]
    cells = [cell for column in first_cells(header, parts).values() for cell in column[:3]]
    return [year, *parts] if cells and all(map(_MONTH_OR_DAY.fullmatch, cells)) else []
