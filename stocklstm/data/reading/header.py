"""Find a source's header: its line, its separator and its column names."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.data.options import ReadingOptions
from stocklstm.data.reading.sources import Source
from stocklstm.data.reading.text import blocks
from stocklstm.errors import UserError

MAX_COLUMNS = 2000
MAX_TITLE_LINES = 50
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    source: Source
    cells: list[str]  # one for each column of the file; "" where it has no name
    separator: str | None = None  # None for Parquet
    last_line: int = 0
    encoding: str | None = None

    @property
    def names(self) -> list[str]:
        """The named columns. Positions count these, so pandas' index shifts nothing."""
        return [cell for cell in self.cells if cell]

    def place(self, line: int, column: str | None = None) -> str:
        place = f"{self.source}, {'line' if self.separator else 'row'} {line:,}"
        return f"{place}, column {column!r}" if column else place

    def index(self, name: str) -> int:
        exact = [i for i, cell in enumerate(self.cells) if cell == name]
        found = exact or [i for i, cell in enumerate(self.cells) if cell.casefold() == name.casefold()]
        if not found:
            raise UserError(f"{self.source}: no column {name!r}, which the first file has. Give all the same columns.")
        if len(found) > 1:
            raise UserError(f"{self.source}: {len(found)} columns are named {name!r}. Rename or remove all but one.")
        return found[0]


def read_header(source: Source, options: ReadingOptions, is_known: Callable[[str], bool]) -> Header:
    """The header is the line near the top with the most names that `is_known` recognises."""
    header = _parquet_header(source) if source.is_parquet else _text_header(source, options, is_known)
    if len(header.cells) > MAX_COLUMNS:
        count = f"{len(header.cells):,} columns, and the limit is {MAX_COLUMNS:,}"
        raise UserError(f"{source}: {count}. Give one row for each stock and day, not a column for each.")
    return header


def _parquet_header(source: Source) -> Header:
    try:
        return Header(source, [_name(cell) for cell in pq.read_schema(source.path).names])
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{source}: the Parquet file is cut short or damaged. Write or copy it again.") from error


def _text_header(source: Source, options: ReadingOptions, is_known: Callable[[str], bool]) -> Header:
    lines: list[str] = []
    for block in blocks(source, options.encoding, size=1 << 16):
        lines += block.text.decode().split("\n")[:-1]
        if len(lines) > MAX_TITLE_LINES:
            break
    if not any(line.strip() for line in lines):
        raise UserError(f"{source}: the file is empty. Export it again, with a header and rows.")
    given = "\t" if options.separator in ("tab", "\\t") else options.separator
    best: tuple[tuple[int, int], list[str], str, int] | None = None
    for number, line in enumerate(lines[:MAX_TITLE_LINES], start=1):
        for separator in given or ",;\t|":
            cells = _cells(line, separator)
            score = (sum(map(is_known, cells[: MAX_COLUMNS + 1])), sum(map(bool, cells)))
            if best is None or score > best[0]:
                best = (score, cells, separator, number)
    assert best is not None
    (_, named), cells, separator, number = best
    if named < 2:
        raise UserError(f"{source}: no header in the first {MAX_TITLE_LINES} lines. Add one, or set --data.separator.")
    below = [line.partition(separator)[0] for line in lines[number : number + 2]]
    if cells[0] == "Price" and below == ["Ticker", "Date"]:  # yfinance writes three header lines
        cells, number = ["Date", *cells[1:]], number + 2
    return Header(source, cells, separator, number, options.encoding)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [_name(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _name(cell: str) -> str:
    name = " ".join(cell.split())
    return "" if _UNNAMED.fullmatch(name) else name
