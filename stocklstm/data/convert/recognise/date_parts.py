"""Dates that are written in several columns, such as a year and a month."""

import re
from dataclasses import replace

from stocklstm.data.convert.column_names import JOIN_NAMES, PRICE_FILE_NAMES, simple_name
from stocklstm.data.convert.recognise.first_rows import first_cells
from stocklstm.data.read.header import Header

_YEAR_NAMES = ("year", "yr", "yyyy")
_MONTH_NAMES = ("month", "mon", "mm", "quarter", "qtr")
_DAY_NAMES = ("day", "dd")
_WHOLE_DATE_NAMES = {*PRICE_FILE_NAMES["date"].split(), *JOIN_NAMES["date"].split()} - {"month", "day", "time"}
_PART = re.compile(r"q?\d\d?(\.0+)?|[a-z]{3,9}")  # and no whole date, as the 201901 of a column `month` is


def with_date_from_parts(header: Header, parts: list[str] | None = None) -> Header:
    """The header with one more column, for the date. Unless `parts` are given, only if the file has no other date."""
    parts = parts or _usual_parts(header)
    if not parts:
        return header
    name = " and ".join(parts) if header.lookup("date") else "date"
    return replace(header, cells=[*header.cells, name], date_parts=parts)


def _usual_parts(header: Header) -> list[str]:
    by_simple_name = {simple_name(name): name for name in header.names if header.cells.count(name) == 1}
    year, month, day = (
        next((by_simple_name[name] for name in names if name in by_simple_name), None)
        for names in (_YEAR_NAMES, _MONTH_NAMES, _DAY_NAMES)
    )
    if not year or not month or by_simple_name.keys() & _WHOLE_DATE_NAMES or not header.cells[0]:
        return []
    parts = [month, day] if day else [month]
    cells = [cell for column in first_cells(header, parts).values() for cell in column[:3]]
    return [year, *parts] if cells and all(map(_PART.fullmatch, cells)) else []
