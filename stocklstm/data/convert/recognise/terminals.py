"""Sheets as Bloomberg and Datastream write them."""

import re
from dataclasses import replace
from itertools import islice

import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import simple_name
from stocklstm.data.convert.recognise.first_rows import first_cells, holds_dates
from stocklstm.data.convert.recognise.wide import content_by_values, first_numbers
from stocklstm.data.read.header import Header, Wide, read_header
from stocklstm.data.read.text_header import MAX_TITLE_LINES, split_line

# Our name for each of Bloomberg's fields.
BLOOMBERG_FIELDS = {
    "pxlast": "Close",
    "pxopen": "Open",
    "pxhigh": "High",
    "pxlow": "Low",
    "pxvolume": "Volume",
    "curmktcap": "Market Cap",
    "totreturnindexgrossdvds": "Adj Close",
    "totreturnindexnetdvds": "Adj Close",
}
_BLOOMBERG_TICKER = re.compile(r"(?i)\S.* (equity|index|curncy|comdty)")
_ID_NAMES = ("code", "dscd", "type", "isin", "symbol", "ticker", "mnem", "ric", "permno", "id", "name")
_DATATYPE = re.compile(r"\((\w{1,4})\)(~\S+)?$")  # the RI of 905047(RI)
_LEAST_DATE_COLUMNS = 5
_MOST_DESCRIBING_COLUMNS = 20


def as_bloomberg_sheet(header: Header, options: ReadingOptions) -> Header | None:
    """A line of fields such as PX_LAST, with each ticker above its first. The columns get names of two levels."""
    if not header.separator or options.columns:
        return None
    with replace(header, last_line=0).open_rows() as (text, _):
        lines = list(islice(text, MAX_TITLE_LINES))
    if "px_" not in "".join(lines).lower() and "tot_return" not in "".join(lines).lower():
        return None
    header = read_header(header.source, options, lambda name: simple_name(name) in BLOOMBERG_FIELDS)
    fields = [BLOOMBERG_FIELDS.get(simple_name(cell), cell) for cell in header.cells]
    dates = [cell for cell in header.cells if simple_name(cell) in ("date", "dates")]
    if fields == header.cells:
        return None
    if len(dates) > 1:
        raise header.error("each ticker has dates of its own", "Download the sheet with one column of dates.")

    rows_above = [split_line(line, str(header.separator)) for line in lines[: header.last_line - 1]]
    # The line of descriptions, which comes later, may have one such as "Total Return Index".
    tickers = max(filter(_count_tickers, rows_above), key=_count_tickers, default=None)
    if tickers is None:  # a long table, or one stock
        return replace(header, cells=["date" if cell in dates else cell for cell in fields])
    above = pd.Series([cell.strip() or None for cell in tickers]).reindex(range(len(fields))).ffill()
    cells = [
        str((field, ticker)) if field and isinstance(ticker, str) else ""
        for field, ticker in zip(fields, above, strict=True)
    ]
    return replace(header, cells=["date", *cells[1:]])


def _count_tickers(row: list[str]) -> int:
    return len({cell for cell in row[1:] if _BLOOMBERG_TICKER.fullmatch(cell)})


def stack_dates(header: Header, options: ReadingOptions) -> Header | None:
    """For a row for each stock and a column for each date, as in Datastream's tables. None for any other file."""
    names = header.names
    describing = 0
    while describing < min(len(names), _MOST_DESCRIBING_COLUMNS) and not re.search(r"\d", names[describing]):
        describing += 1
    dates = names[describing:]
    if len(dates) < _LEAST_DATE_COLUMNS or not holds_dates(dates) or not holds_dates(dates[-3:]):
        return None
    if not header.cells[0]:
        header = replace(header, cells=["id", *header.cells[1:]])
    stock = _id_column(header, options, [name for name in header.names if name not in dates])

    values = first_numbers(header, options, dates[:250])
    content = options.wide or (None if values is None else content_by_values(values.T.dropna(axis=1, how="all")))
    if not content:
        raise header.error("each row seems to be a stock", "Add --data.wide=closes or --data.wide=returns.")
    field = "close" if content == "closes" else "ret"
    # Stacked as a table with a column for each stock is, with the stock and the date the other way round.
    by_date = Wide(header, stock, {name: {field: name} for name in dates})
    return replace(header, cells=["date", options.id_column or "ticker", field], wide=by_date, constants={})


def _id_column(header: Header, options: ReadingOptions, candidates: list[str]) -> str:
    if not candidates:
        raise header.error("its columns are dates, and none names the stock", "Add one.")
    by_simple_name = {simple_name(name): name for name in candidates}
    usual = [by_simple_name[name] for name in _ID_NAMES if name in by_simple_name]
    stock = header.require(options.id_column, "id_column") if options.id_column else [*usual, *candidates][0]
    for cells in first_cells(header, candidates).values():
        datatypes = {found[1].upper() for found in map(_DATATYPE.search, cells) if found}
        if len(datatypes) > 1 and all(map(_DATATYPE.search, cells)):
            cause = f"its rows hold several datatypes: {', '.join(sorted(datatypes))}"
            raise header.error(cause, "Download one alone. RI, the return index, has dividends.")
    return stock
