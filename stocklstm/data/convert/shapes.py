"""Give every file one shape: a row for each stock and date, with a column for each of the two."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.schema import PRICE_ROLES, Roles, is_label_name, simple_name
from stocklstm.data.read.chunks import first_filled_chunk, folded, read_chunks
from stocklstm.data.read.dates import parse_dates
from stocklstm.data.read.header import MAX_COLUMNS, Header, Wide, require_few_columns
from stocklstm.data.read.levels import split_levels
from stocklstm.data.read.numbers import find_decimal_mark, parse_numbers
from stocklstm.errors import UserError

_FIELDS = {"open", "high", "low", "close", "adjclose", "volume", "ret", "return", "returns", "price", "prc", "vol"}
_FLATTENED = re.compile(
    r"(?i)(adj.?close|open|high|low|close|volume)[_. ](.+)|(.+?)[_. ](adj.?close|open|high|low|close|volume)"
)
_SYMBOL = re.compile(r"(?i)\^?([a-z]{1,5}|[a-z]{0,2}\d{4,9})([-./= ][a-z0-9]{1,3})*( equity)?|[a-z&-]+\.(ns|bo)")
_INDICATOR = re.compile(r"(?i)(rsi|[sew]ma|macd?|atr|adx|obv|vwap|mom|beta|size|bm|pe|eps|roe|vix|[fx](?=\d))[\d_]*")
# Tried in this order when a file has several rows for a date and no column has a usual name for the id.
_OTHER_ID_NAMES = ["name", "stockname", "stocksymbol", "tickersymbol", "company", "companyname", "security"]
_OTHER_ID_NAMES += ["isin", "ric", "secid", "index"]
_MOST_DATES = 50_000


def as_long_table(header: Header, options: ReadingOptions, find_roles: Roles, warnings: list[str]) -> Header:
    header = _with_partition_columns(header, options, find_roles)
    if not options.label and not any(is_label_name(name) and not _FLATTENED.fullmatch(name) for name in header.names):
        header = _with_index_as_date(_without_empty_level(header), options, find_roles)
        header = _stack_fields(header, find_roles, warnings) or _stack_one_field(header, options, find_roles) or header
    require_few_columns(header, MAX_COLUMNS)
    return header


def find_id_column(header: Header, roles: dict[str, str]) -> str | None:
    """In a file with several rows for a date, the column that tells them apart, whatever it is called."""
    others = [
        name for name in dict.fromkeys(header.names) if name not in roles.values() and header.cells.count(name) == 1
    ]
    if "date" not in roles or not others:
        return None
    rows = pd.DataFrame()
    with closing(read_chunks(header, [roles["date"], *others], blocks=1)) as chunks:
        for chunk in chunks:
            rows = pd.concat(
                [rows, pd.DataFrame({name: folded(cells).to_pandas() for name, cells in chunk.columns.items()})]
            )
            rows = rows[~rows[roles["date"]].isin(["", roles["date"].lower()])].drop_duplicates()
            if len(rows) > _MOST_DATES or rows[roles["date"]].duplicated().mean() > 0.25:
                break
    if not rows[roles["date"]].duplicated().mean() > 0.01:  # a few repeated rows are a fault of one stock's file
        return None
    apart = [name for name in others if rows.duplicated([name, roles["date"]]).mean() < 0.01]
    apart = [name for name in apart if rows[name].nunique() <= len(rows) / 2]
    usual = [name for wanted in _OTHER_ID_NAMES for name in apart if simple_name(name) == wanted]
    text = [name for name in apart if rows[name].str.contains("[a-df-z]").any()] or apart
    if not usual and len(text) > 1:
        fix = f"Add {' or '.join(f'--data.id_column={name}' for name in text[:5])}."
        raise header.error("more than one column could name the stock", fix)
    return next(iter(usual + text), None)


def first_cells(header: Header, names: list[str]) -> dict[str, list[str]]:
    chunk = first_filled_chunk(header, names)
    return {name: [cell for cell in folded(chunk.columns[name]).to_pylist() if cell] if chunk else [] for name in names}


def holds_dates(cells: list[str]) -> bool:
    try:
        parse_dates(cells[:3], None, [""] * 3)
    except UserError as error:
        return "more than one way" in str(error)
    return bool(cells)


def _with_partition_columns(header: Header, options: ReadingOptions, find_roles: Roles) -> Header:
    """Only a partition that gives the id or the date becomes a column. One by year would turn into a feature."""
    lacking = {key: value for key, value in header.source.partition if not header.lookup(key)}
    if not lacking:
        return header
    roles = find_roles(replace(header, cells=[*header.cells, *lacking]))
    constants = {key: value for key, value in lacking.items() if key in (roles.get("id"), roles.get("date"))}
    if "id" not in roles:
        constants |= {key: value for key, value in lacking.items() if simple_name(key) in _OTHER_ID_NAMES}
    return replace(header, cells=[*header.cells, *constants], constants=constants)


def _without_empty_level(header: Header) -> Header:
    """After reset_index, pandas calls the date ("Date", "")."""
    pairs = map(split_levels, header.cells)
    return replace(
        header,
        cells=[
            cell if not pair or all(pair) else "".join(pair) for cell, pair in zip(header.cells, pairs, strict=True)
        ],
    )


def _with_index_as_date(header: Header, options: ReadingOptions, find_roles: Roles) -> Header:
    """pandas saves an index without a name in a column without one: first in a CSV, and last in Parquet."""
    if (
        "" not in header.cells
        or options.date_column
        or simple_name(find_roles(header).get("date", "day")) not in ("day", "time")
    ):
        return header
    for place in [i for i, cell in enumerate(header.cells) if not cell][:2]:
        named = replace(header, cells=[*header.cells[:place], "date", *header.cells[place + 1 :]])
        if ("date" not in find_roles(header) or len(header.cells) > 50) and holds_dates(
            first_cells(named, ["date"])["date"]
        ):
            return named
    return header


def _stack_fields(header: Header, find_roles: Roles, warnings: list[str]) -> Header | None:
    """Columns such as ("Close", "AAPL"), ("AAPL", "Close") or Close_AAPL."""
    pairs = {name: pair for name in header.names if (pair := split_levels(name))}
    if not pairs and not find_roles(header).keys() & {"id", *PRICE_ROLES}:
        matches = {name: match for name in header.names if (match := _FLATTENED.fullmatch(name))}
        pairs = {name: (match[1] or match[4], match[2] or match[3]) for name, match in matches.items()}
    known = [sum(simple_name(pair[level]) in _FIELDS for pair in pairs.values()) for level in (0, 1)]
    if not any(known):
        return None
    if "id" in find_roles(header):  # as in Qlib's ("feature", "$close"), whose index names the stock
        return replace(
            header, cells=[pairs[cell][known[0] < known[1]] if cell in pairs else cell for cell in header.cells]
        )
    stocks: dict[str, dict[str, str]] = {}
    for name, pair in pairs.items():
        field, stock = pair if known[0] >= known[1] else pair[::-1]
        stocks.setdefault(stock, {})[field] = name
    # yfinance gives a ticker that it failed to fetch a blank "Adj Close", which no other has.
    counts = Counter(field for own in stocks.values() for field in own)
    fields = [field for field, count in counts.items() if 2 * count > len(stocks)]
    if rare := [field for field in counts if field not in fields]:
        warnings.append(f"{header.source}: left out what only some stocks have: {', '.join(rare)}.")
    if len(stocks) == 1 and header.separator:  # as any text file of one stock, it is named after the file
        renamed = {name: field for own in stocks.values() for field, name in own.items()}
        return replace(header, cells=[renamed.get(cell, cell) for cell in header.cells])
    plain = replace(header, cells=[name for name in header.names if name not in pairs])
    date = next((name for name in plain.names if holds_dates(first_cells(header, [name])[name])), None)
    return _stacked(header, date, stocks, fields) if date else None


def _stack_one_field(header: Header, options: ReadingOptions, find_roles: Roles) -> Header | None:
    """A column of dates, and a column of closes or of returns for each stock."""
    roles = find_roles(header)
    date, names = roles.get("date"), [name for name in header.names if name != roles.get("date")]
    if options.wide and not date:
        raise header.error("no date column", "Name it with --data.date_column.")
    # Among many tickers, some are spelled like a usual column, as SID and LOW are.
    is_long = roles.keys() & {"id", *PRICE_ROLES} if len(names) < 50 else roles.keys() & set(PRICE_ROLES)
    if not date or (not options.wide and (is_long or len(names) < 2 or options.id_column or options.columns)):
        return None
    if len(set(names)) < len(names):
        header.index(Counter(names).most_common(1)[0][0])  # raises, naming the column
    kind = options.wide or _closes_or_returns(header, options, names)
    if not kind:
        return None
    field = "close" if kind == "closes" else "ret"
    return _stacked(header, date, {name: {field: name} for name in names}, [field])


def _closes_or_returns(header: Header, options: ReadingOptions, names: list[str]) -> str | None:
    """What the first rows look like. None if the file is no wide table, and an error if it may or may not be one."""
    chunk = first_filled_chunk(header, names[:200], size=250)
    if chunk is None:
        return None
    decimal = options.decimal or find_decimal_mark(header, names[:200])
    parsed = [parse_numbers(chunk.columns[name], decimal) for name in names[:200]]
    if any(each.text is not None and each.text.mean() > 0.5 for each in parsed):
        return None
    values = pd.DataFrame([each.values for each in parsed]).T.dropna(axis=1, how="all")
    are_symbols = np.mean([bool(_SYMBOL.fullmatch(name)) and not _INDICATOR.fullmatch(name) for name in names]) > 0.8
    if are_symbols and ((values.min() >= 0) & ~((values / values.shift() - 1).abs().median() > 0.25)).mean() > 0.9:
        return "closes"
    if are_symbols and ((values.min() < 0) & (values.max() > 0) & (values.abs().median() < 0.25)).mean() > 0.9:
        return "returns"
    fix = (
        "If each column is a stock, add --data.wide=closes or --data.wide=returns. If all describe one stock, "
        "name its price with --data.columns.close=NAME, or its label with --data.label=NAME."
    )
    raise header.error("no label column (*_y), price or return", fix)


def _stacked(header: Header, date: str, stocks: dict[str, dict[str, str]], fields: list[str]) -> Header:
    stocks = {stock: {field: own[field] for field in fields if field in own} for stock, own in stocks.items()}
    return replace(header, cells=["ticker", date, *fields], wide=Wide(header, date, stocks), constants={})
