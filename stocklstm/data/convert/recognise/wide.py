"""Recognise a table with columns for each stock, and give it the header that it has when the stocks are stacked."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import FIELD_NAMES, simple_name
from stocklstm.data.convert.recognise.first_rows import is_date_column
from stocklstm.data.convert.roles import Roles
from stocklstm.data.read.chunks import first_filled_chunk
from stocklstm.data.read.header import Header, Wide
from stocklstm.data.read.levels import split_levels
from stocklstm.data.read.numbers import find_decimal_mark, parse_numbers

Stocks = dict[str, dict[str, str]]  # for each stock, its column for each field, such as Close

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


def is_field_of_a_stock(name: str) -> bool:
    return _field_and_stock(name) is not None


def stack_fields(header: Header, roles: Roles, warnings: list[str]) -> Header | None:
    """For columns such as ("Close", "AAPL"), ("AAPL", "Close") or Close_AAPL. None if the file has no such columns."""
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

    stocks: Stocks = {}
    for name, (field, stock) in levels.items():
        stocks.setdefault(stock, {})[field] = name
    fields = _common_fields(header, stocks, warnings)
    if len(stocks) == 1 and header.separator:  # like any text file of one stock, it is named after the file
        (columns,) = stocks.values()
        return _renamed(header, {name: field for field, name in columns.items()})
    date = next((name for name in header.names if name not in levels and is_date_column(header, name)), None)
    return _stacked(header, date, stocks, fields) if date else None


def stack_one_field(header: Header, options: ReadingOptions, roles: Roles) -> Header | None:
    """For a column of dates, and a column of closes or of returns for each stock. None for any other file."""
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


def _field_and_stock(name: str) -> tuple[str, str] | None:
    match = _FIELD_THEN_STOCK.fullmatch(name) or _STOCK_THEN_FIELD.fullmatch(name)
    return (match["field"], match["stock"]) if match else None


def _levels_of_columns(header: Header, roles: Roles) -> dict[str, tuple[str, str]]:
    """The two parts of each name that has two: pandas' levels, or else those of a name such as Close_AAPL."""
    splitters = [split_levels]
    if "id" not in roles and not roles.keys() & PRICE_ROLES:
        splitters.append(_field_and_stock)
    for split in splitters:
        parts = {name: split(name) for name in header.names}
        levels = {name: pair for name, pair in parts.items() if pair}
        if levels:
            return levels
    return {}


def _common_fields(header: Header, stocks: Stocks, warnings: list[str]) -> list[str]:
    """Those that most stocks have. yfinance gives a ticker that it failed to fetch a blank "Adj Close" of its own."""
    stocks_with = Counter(field for columns in stocks.values() for field in columns)
    common = [field for field, count in stocks_with.items() if 2 * count > len(stocks)]
    rare = [field for field in stocks_with if field not in common]
    if rare:
        warnings.append(f"{header.source}: left out what only some stocks have: {', '.join(rare)}.")
    return common


def _is_long_table(names: list[str], options: ReadingOptions, roles: Roles) -> bool:
    """`names` are the columns beside the date."""
    if len(names) < 2 or options.id_column or options.columns or roles.keys() & PRICE_ROLES:
        return True
    return "id" in roles and len(names) < _MANY_STOCKS  # among many tickers, one may be spelled like an id, as SID is


def _closes_or_returns(header: Header, options: ReadingOptions, names: list[str]) -> str | None:
    """What the first rows look like. None if the file is no wide table, and an error if it may or may not be one."""
    values = first_numbers(header, options, names[:_JUDGED_COLUMNS])
    if values is None:
        return None
    content = content_by_values(values)
    if content and np.mean([_is_symbol(name) for name in names]) > 0.8:
        return content
    fix = (
        "If each column is a stock, add --data.wide=closes or --data.wide=returns. If all describe one stock, "
        "name its price with --data.columns.close=NAME, or its label with --data.label=NAME."
    )
    raise header.error("no label column (*_y), price or return", fix)


def content_by_values(values: pd.DataFrame) -> str | None:
    """`values` has a column for each stock."""
    if _look_like_closes(values).mean() > 0.9:
        return "closes"
    if _look_like_returns(values).mean() > 0.9:
        return "returns"
    return None


def first_numbers(header: Header, options: ReadingOptions, names: list[str]) -> pd.DataFrame | None:
    """The first rows of those columns that are not blank there. None if there is no row, or a column of text."""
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


def _stacked(header: Header, date: str, stocks: Stocks, fields: list[str]) -> Header:
    kept = {}
    for stock, columns in stocks.items():
        kept[stock] = {field: columns[field] for field in fields if field in columns}
    return replace(header, cells=["ticker", date, *fields], wide=Wide(header, date, kept), constants={})
