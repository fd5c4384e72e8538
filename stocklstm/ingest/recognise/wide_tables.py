"""Recognise a wide table, and give it the header that it has when it is stacked.

It has columns for each stock, as pandas and Bloomberg write it, or a column for each date, as Datastream does.
"""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.column_names import FIELD_NAMES, Roles, simple_name
from stocklstm.ingest.read.chunks import first_filled_chunk
from stocklstm.ingest.read.find_header import MAX_TITLE_LINES, read_header, split_levels, split_line
from stocklstm.ingest.read.header import Header, Wide
from stocklstm.ingest.read.numbers import find_decimal_mark, parse_numbers
from stocklstm.ingest.recognise.first_rows import first_cells, holds_dates, is_date_column

_Stocks = dict[str, dict[str, str]]  # for each stock, its column for each field, such as Close

PRICE_ROLES = {"ret", "close", "adj_close", "retx", "ret_percent"}  # a long table of prices has at least one
_FIELD = r"(?P<field>adj.?close|open|high|low|close|volume)"
_FIELD_THEN_STOCK = re.compile(rf"(?i){_FIELD}[_. ](?P<stock>.+)")
_STOCK_THEN_FIELD = re.compile(rf"(?i)(?P<stock>.+?)[_. ]{_FIELD}")
# Such as AAPL, ^GSPC, BRK.B, SH600000, 7203 JP Equity or M&M.NS.
_SYMBOL = re.compile(r"(?i)\^?([a-z]{1,5}|[a-z]{0,2}\d{4,9})([-./= ][a-z0-9]{1,3})*( equity)?|[a-z&-]+\.(ns|bo)")
# Features that are spelled like symbols.
_INDICATOR = re.compile(r"(?i)(rsi|[sew]ma|macd?|atr|adx|obv|vwap|mom|beta|size|bm|pe|eps|roe|vix|[fx](?=\d))[\d_]*")
_MANY_STOCKS = 50
_JUDGED_COLUMNS = 200
_JUDGED_ROWS = 250
_LARGEST_USUAL_RETURN = 0.25  # no stock's median return is larger

# Our name for each of Bloomberg's fields.
_BLOOMBERG_FIELDS = {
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
_DATASTREAM_ID_NAMES = ("code", "dscd", "type", "isin", "symbol", "ticker", "mnem", "ric", "permno", "id", "name")
_DATATYPE = re.compile(r"\((\w{1,4})\)(~\S+)?$")  # the RI of 905047(RI)
_LEAST_DATE_COLUMNS = 5
_MOST_DESCRIBING_COLUMNS = 20


def is_field_of_a_stock(name: str) -> bool:
    return _field_and_stock(name) is not None


def stack_fields(header: Header, roles: Roles, warnings: list[str]) -> Header | None:
    """Stack columns such as ("Close", "AAPL"), ("AAPL", "Close") or Close_AAPL. Any other file gives None."""
    levels = _levels_of_columns(header, roles)
    # Whichever level has more names such as Close holds the fields. It is put first.
    fields_first = sum(simple_name(first) in FIELD_NAMES for first, _ in levels.values())
    fields_second = sum(simple_name(second) in FIELD_NAMES for _, second in levels.values())
    if not fields_first and not fields_second:
        return None
    if fields_second > fields_first:
        levels = {name: (field, stock) for name, (stock, field) in levels.items()}
    if "id" in roles:  # the other level is no stock, as in Qlib's ("feature", "$close")
        return _renamed(header, {name: field for name, (field, _) in levels.items()})

    stocks: _Stocks = {}
    for name, (field, stock) in levels.items():
        stocks.setdefault(stock, {})[field] = name
    fields = _common_fields(header, stocks, warnings)
    if len(stocks) == 1 and header.separator:  # like any text file of one stock, it is named after the file
        (columns,) = stocks.values()
        return _renamed(header, {name: field for field, name in columns.items()})
    date = next((name for name in header.names if name not in levels and is_date_column(header, name)), None)
    return _stacked(header, date, stocks, fields) if date else None


def stack_one_field(header: Header, options: ReadingOptions, roles: Roles) -> Header | None:
    """Stack a table with dates, and a column of closes or of returns for each stock. Any other file gives None."""
    date = roles.get("date")
    if not date:
        if options.wide:
            raise header.error("no date column", "Name it with --data.date_column.")
        return None
    names = [name for name in header.names if name != date and name not in header.date_parts]
    if not options.wide and _is_long_table(names, options, roles):
        return None
    if len(set(names)) < len(names):
        repeated, _ = Counter(names).most_common(1)[0]
        header.index(repeated)  # raises the usual error for two columns of one name

    content = options.wide or _closes_or_returns(header, options, names)
    if not content:
        return None
    field = "close" if content == "closes" else "ret"
    return _stacked(header, date, {name: {field: name} for name in names}, [field])


def stack_dates(header: Header, options: ReadingOptions) -> Header | None:
    """Stack a table with a row for each stock and a column for each date. Any other file gives None."""
    names = header.names
    describing = 0
    while describing < min(len(names), _MOST_DESCRIBING_COLUMNS) and not re.search(r"\d", names[describing]):
        describing += 1
    dates = names[describing:]
    if len(dates) < _LEAST_DATE_COLUMNS or not holds_dates(dates) or not holds_dates(dates[-3:]):
        return None
    if not header.cells[0]:
        header = replace(header, cells=["id", *header.cells[1:]])
    stock = _column_of_stocks(header, options, [name for name in header.names if name not in dates])

    values = _first_numbers(header, options, dates[:250])
    content = options.wide or (None if values is None else _content_by_values(values.T.dropna(axis=1, how="all")))
    if not content:
        raise header.error("each row seems to be a stock", "Add --data.wide=closes or --data.wide=returns.")
    field = "close" if content == "closes" else "ret"
    # Stacked as a table with a column for each stock is, with the stock and the date the other way round.
    by_date = Wide(header, stock, {name: {field: name} for name in dates})
    return replace(header, cells=["date", options.id_column or "ticker", field], wide=by_date, constants={})


def as_bloomberg_sheet(header: Header, options: ReadingOptions) -> Header | None:
    """Give names of two levels to the columns of a Bloomberg sheet. Any other file gives None.

    Such a sheet has a line of fields such as PX_LAST, with each ticker above its first.
    """
    if not header.separator or options.columns:
        return None
    with replace(header, last_line=0).open_rows() as (text, _):
        lines = list(islice(text, MAX_TITLE_LINES))
    if "px_" not in "".join(lines).lower() and "tot_return" not in "".join(lines).lower():
        return None
    header = read_header(header.source, options, lambda name: simple_name(name) in _BLOOMBERG_FIELDS)
    fields = [_BLOOMBERG_FIELDS.get(simple_name(cell), cell) for cell in header.cells]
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


def _field_and_stock(name: str) -> tuple[str, str] | None:
    match = _FIELD_THEN_STOCK.fullmatch(name) or _STOCK_THEN_FIELD.fullmatch(name)
    return (match["field"], match["stock"]) if match else None


def _levels_of_columns(header: Header, roles: Roles) -> dict[str, tuple[str, str]]:
    """Return the two parts of each name that has two: pandas' levels, or else those of a name such as Close_AAPL."""
    splitters = [split_levels]
    if "id" not in roles and not roles.keys() & PRICE_ROLES:
        splitters.append(_field_and_stock)
    for split in splitters:
        parts = {name: split(name) for name in header.names}
        levels = {name: pair for name, pair in parts.items() if pair}
        if levels:
            return levels
    return {}


def _common_fields(header: Header, stocks: _Stocks, warnings: list[str]) -> list[str]:
    """Return the fields that most stocks have. yfinance gives a ticker that it failed to fetch a blank "Adj Close"."""
    stocks_with = Counter(field for columns in stocks.values() for field in columns)
    common = [field for field, count in stocks_with.items() if 2 * count > len(stocks)]
    rare = [field for field in stocks_with if field not in common]
    if rare:
        warnings.append(f"{header.source}: left out what only some stocks have: {', '.join(rare)}.")
    return common


def _is_long_table(names: list[str], options: ReadingOptions, roles: Roles) -> bool:
    """Return whether the file has a row for each stock and date. `names` are the columns beside the date."""
    if len(names) < 2 or options.id_column or options.columns or roles.keys() & PRICE_ROLES:
        return True
    return "id" in roles and len(names) < _MANY_STOCKS  # among many tickers, one may be spelled like an id, as SID is


def _closes_or_returns(header: Header, options: ReadingOptions, names: list[str]) -> str | None:
    """Return what the first rows look like, or None if the file is no wide table. A doubtful file is refused."""
    values = _first_numbers(header, options, names[:_JUDGED_COLUMNS])
    if values is None:
        return None
    content = _content_by_values(values)
    if content and np.mean([_is_symbol(name) for name in names]) > 0.8:
        return content
    fix = (
        "If each column is a stock, add --data.wide=closes or --data.wide=returns. If all describe one stock, "
        "name its price with --data.columns.close=NAME, or its label with --data.label=NAME."
    )
    raise header.error("no label column (*_y), price or return", fix)


def _content_by_values(values: pd.DataFrame) -> str | None:
    """Return "closes", "returns" or None, by how the values look. They have a column for each stock."""
    if _look_like_closes(values).mean() > 0.9:
        return "closes"
    if _look_like_returns(values).mean() > 0.9:
        return "returns"
    return None


def _first_numbers(header: Header, options: ReadingOptions, names: list[str]) -> pd.DataFrame | None:
    """Return the first rows of the columns that are not blank there, or None for no rows or a column of text."""
    chunk = first_filled_chunk(header, names, size=_JUDGED_ROWS)
    if chunk is None:
        return None
    decimal = options.decimal or find_decimal_mark(header, names)
    columns = [parse_numbers(chunk.columns[name], decimal) for name in names]
    if any(column.text is not None and column.text.mean() > 0.5 for column in columns):
        return None
    return pd.DataFrame([column.values for column in columns]).T.dropna(axis=1, how="all")


def _is_symbol(name: str) -> bool:
    return bool(_SYMBOL.fullmatch(name)) and not _INDICATOR.fullmatch(name)


def _look_like_closes(values: pd.DataFrame) -> pd.Series:
    usual_change = (values / values.shift() - 1).abs().median()
    is_erratic = usual_change > _LARGEST_USUAL_RETURN
    return (values.min() >= 0) & ~is_erratic


def _look_like_returns(values: pd.DataFrame) -> pd.Series:
    has_both_signs = (values.min() < 0) & (values.max() > 0)
    return has_both_signs & (values.abs().median() < _LARGEST_USUAL_RETURN)


def _renamed(header: Header, new_names: dict[str, str]) -> Header:
    return replace(header, cells=[new_names.get(cell, cell) for cell in header.cells])


def _stacked(header: Header, date: str, stocks: _Stocks, fields: list[str]) -> Header:
    kept = {}
    for stock, columns in stocks.items():
        kept[stock] = {field: columns[field] for field in fields if field in columns}
    return replace(header, cells=["ticker", date, *fields], wide=Wide(header, date, kept), constants={})


def _count_tickers(row: list[str]) -> int:
    return len({cell for cell in row[1:] if _BLOOMBERG_TICKER.fullmatch(cell)})


def _column_of_stocks(header: Header, options: ReadingOptions, candidates: list[str]) -> str:
    if not candidates:
        raise header.error("its columns are dates, and none names the stock", "Add one.")
    by_simple_name = {simple_name(name): name for name in candidates}
    usual = [by_simple_name[name] for name in _DATASTREAM_ID_NAMES if name in by_simple_name]
    stock = header.require(options.id_column, "id_column") if options.id_column else [*usual, *candidates][0]
    for cells in first_cells(header, candidates).values():
        datatypes = {found[1].upper() for found in map(_DATATYPE.search, cells) if found}
        if len(datatypes) > 1 and all(map(_DATATYPE.search, cells)):
            cause = f"its rows hold several datatypes: {', '.join(sorted(datatypes))}"
            raise header.error(cause, "Download one alone. RI, the return index, has dividends.")
    return stock
