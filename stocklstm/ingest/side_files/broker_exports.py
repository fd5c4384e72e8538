"""Find the positions in a broker's export, among its titles, cash, totals, disclaimers and other tables."""

import csv
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from stocklstm.common.errors import UserError
from stocklstm.ingest.column_names import simple_name
from stocklstm.ingest.read.chunks import MISSING_WORDS, RawChunk, trimmed
from stocklstm.ingest.read.find_header import fits_header, is_blank_row, is_value
from stocklstm.ingest.read.header import Header, Place
from stocklstm.ingest.read.vocabulary import matching_key, normalize_id
from stocklstm.ingest.side_files.side_file import SideFile

# The kinds of row, as the user is told of them.
POSITION, CASH, TOTAL, OPTION, TEXT = "positions", "cash", "totals", "options", "text"
_TOTAL = re.compile(r"(?i)\W*(sum|(.*\W)?(sub)?totals?|totals?\s.*)\W*")
_CASH = re.compile(r"(?i)\W*(usd|eur|gbp|inr|(.*\s)?(cash|money market|sweep|pending activity)(\s.*)?)\W*")
_MONEY_MARKET_FUND = re.compile(r".+\*\*|[A-Z]{3}XX")  # Fidelity's mark, and the form of such funds' US tickers
_OPTION = re.compile(r"\S+ .*\d ?(C|P|CE|PE|CALL|PUT)|-?[A-Z.]+ *\d{6}[CP][\d.]+", re.IGNORECASE)
# As in NSE:INFY, RELIANCE-EQ, INFY.NS and AAPL US Equity.
_AROUND_A_TICKER = re.compile(r"(?i)^[a-z_]+ ?: ?|[- ](EQ|BE|BZ|SM|ST)$|\.(NS|BO|US|OQ)$| [a-z]{2} Equity$")
_OF_TRADES = {"action", "transactiontype", "transcode", "tradetype", "buysell"}
_IB_SECTION = re.compile(r"(?i)(long |short )?open positions")

_Lines = dict[int, list[str]]  # each row's cells, by its number in the file


@dataclass(frozen=True)
class Export:
    """The rows of a file's table of holdings."""

    rows: RawChunk
    ragged: Collection[int] = ()  # the numbers of the rows that do not fit the header
    first_gap: float = np.inf  # the number of the first blank line below a row
    other_tables: Collection[str] = ()  # where each begins, in words


def read_export(header: Header, is_id: Callable[[str], bool], is_amount: Callable[[str], bool]) -> Export | None:
    """Read a text file's first table that has an id and an amount. That table may come again, for each account."""
    with replace(header, last_line=0).open_rows() as (text, _):
        plain = (line.replace("\ufeff", "").replace("\x1a", "").replace("\u20b9", "") for line in text)  # the rupee
        try:
            rows = list(csv.reader(plain, delimiter=str(header.separator), skipinitialspace=True))
        except csv.Error as error:
            raise UserError(f"{header.source}: {error}. Close every quote.") from error
    lines = _open_positions({number: [" ".join(cell.split()) for cell in row] for number, row in enumerate(rows)})

    def is_header(cells: list[str]) -> bool:
        return any(map(is_amount, cells)) and not any(map(is_value, cells))

    heads = (number for number, cells in lines.items() if any(map(is_amount, cells)) and any(map(is_id, cells)))
    top = next(heads, None)
    if top is None:
        return None
    if top + 1 != header.last_line - header.description_lines:
        header = replace(header, last_line=top + 1, description_lines=0)
    header = replace(header, cells=lines[top])

    kept: _Lines = {}
    gaps = []
    others = []
    is_ours = True
    for number, cells in lines.items():
        if number < header.last_line:
            continue
        if is_blank_row(cells):
            gaps += [number - header.last_line] if kept else []
        elif is_header(cells):
            is_ours = [cell for cell in cells if cell] == header.names
            others += [] if is_ours else [f"line {number + 1:,}"]
        elif is_ours:
            _refuse_swallowed_rows(header, rows[number], number)
            kept[number - header.last_line] = cells

    columns = {
        name: pa.array([_cell(cells, header.cells.index(name)) for cells in kept.values()], pa.string())
        for name in header.names
    }
    ragged = {number for number, cells in kept.items() if not fits_header(cells, header.cells)}
    chunk = RawChunk(header, columns, np.array(list(kept), np.int64), position=0)
    return Export(chunk, ragged, min(gaps, default=np.inf), others)


def _open_positions(lines: _Lines) -> _Lines:
    """Of Interactive Brokers' statement, keep that section, less the lots and totals that repeat its positions."""
    section = {number: cells for number, cells in lines.items() if len(cells) > 2 and _IB_SECTION.fullmatch(cells[0])}
    kept = {
        number: ["Section", *cells[1:]]
        for number, cells in section.items()
        if cells[1] in ("Header", "Data") and cells[2] != "Lot"
    }
    return kept or lines


def _refuse_swallowed_rows(header: Header, cells: list[str], number: int) -> None:
    """Refuse a quote that is not closed, which makes one cell of all later rows."""
    later_lines = "".join(cell.partition("\n")[2] for cell in cells)
    if later_lines.count(str(header.separator)) >= len(header.names) - 1:
        raise UserError(f"{Place(header, number - header.last_line)}: a quote is never closed. Close it.")


def _cell(cells: list[str], position: int) -> str | None:
    return (cells[position] or None) if position < len(cells) else None


def refuse_trades(header: Header) -> None:
    """Refuse a history of trades, whose quantities would pass for holdings."""
    for name in header.names:
        if simple_name(name) in _OF_TRADES:
            raise header.error(f"{name!r} shows that it lists trades", "Export the positions instead.")


def cells_of(file: SideFile, column: str) -> list[str]:
    return trimmed(file.rows.columns[column]).to_pylist()


def as_the_data_spells(file: SideFile, ids: list[str], stocks: list[Any]) -> SideFile:
    """Respell each id that differs from one of the data's only by an exchange, a series or a space."""
    known = set(map(matching_key, stocks))
    by_ticker: dict[str, list[str]] = {}
    for stock in map(str, stocks):
        by_ticker.setdefault(_ticker(stock), []).append(stock)

    def respelled(cell: str) -> str:
        alike = [] if matching_key(cell) in known else by_ticker.get(_ticker(cell), [])
        return alike[0] if len(alike) == 1 else cell

    columns = {name: pa.array(map(respelled, cells_of(file, name)), pa.string()) for name in ids}
    return replace(file, rows=replace(file.rows, columns=file.rows.columns | columns))


def _ticker(stock: str) -> str:
    return matching_key(_AROUND_A_TICKER.sub("", stock).replace(" ", "-"))


def row_names(file: SideFile, ids: list[str]) -> list[str]:
    """Return each row's id or, if it has none, its other words, such as Pending Activity."""
    columns = {name: cells_of(file, name) for name in file.rows.columns}
    # Fidelity's Type is Cash for any stock that was not bought on margin.
    others = [cells for name, cells in columns.items() if simple_name(name) != "type"]

    def name_of(row: int) -> str:
        own = [columns[name][row] for name in ids if columns[name][row] not in ("", "-", "--", "null")]
        words = [cells[row] for cells in others if cells[row].casefold() not in MISSING_WORDS]
        return own[0] if own else " ".join(word for word in words if not is_value(word))

    return [name_of(row) for row in range(len(file.rows.rows))]


def kinds_of_rows(
    export: Export, file: SideFile, ids: list[str], amounts: dict[str, np.ndarray], stocks: list[Any]
) -> np.ndarray:
    """Return each row's kind, such as POSITION. `amounts` has the numbers of the roles that the file has."""
    keys = set(map(matching_key, stocks))
    spellings = set(map(str, stocks))
    id_cells = list(zip(*(cells_of(file, name) for name in ids), strict=True))
    has_amount = np.count_nonzero(~np.isnan(list(amounts.values())), axis=0) > 0
    is_counted = bool(amounts.keys() - {"weight"})
    # Cash has no quantity, or one that equals its value.
    shares = amounts.get("shares", np.ones(len(id_cells)))
    has_quantity = ~np.isnan(shares) & (shares != amounts.get("value", np.nan))

    def kind_of(row: int, name: str) -> str:
        is_known = any(matching_key(normalize_id(cell)) in keys for cell in id_cells[row] if cell)
        is_word = not any(id_cells[row]) or not is_known or name not in spellings or not has_quantity[row]
        is_fund = any(id_cells[row]) and not is_known and _MONEY_MARKET_FUND.fullmatch(name)
        number = file.rows.rows[row]
        is_footer = number in export.ragged and number > export.first_gap
        if not is_known and not has_amount[row] and (" " in name or not any(id_cells[row]) or is_footer):
            return TEXT
        if is_word and _TOTAL.fullmatch(name):  # TOTAL, SUM and CASH are tickers too
            return TOTAL
        if is_fund or (is_word and _CASH.fullmatch(name)):
            return CASH
        if is_counted and not is_known and _OPTION.fullmatch(name):
            return OPTION
        if not name and _is_sum_of_others(row, amounts):
            return TOTAL
        if is_footer and not is_known:
            return TEXT
        if number in export.ragged:
            fix = f"Complete the row, and put quotes around a cell that holds {file.header.separator!r}."
            raise UserError(f"{file.rows.place(row, '')}: the row has more or fewer cells than the header. {fix}")
        return POSITION

    return np.array([kind_of(row, name) for row, name in enumerate(row_names(file, ids))], object)


def _is_sum_of_others(row: int, amounts: dict[str, np.ndarray]) -> bool:
    return any(np.isclose(2 * each[row], np.nansum(each), rtol=1e-3) for each in amounts.values())
