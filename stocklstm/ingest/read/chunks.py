"""Stream a source's rows in chunks. Text stays text here, so no type is ever guessed from the first rows."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.ingest.read.find_header import MAX_LINE_LENGTH
from stocklstm.ingest.read.header import Header, Place, Wide
from stocklstm.ingest.read.text_rows import read_text_rows

_MISSING_MARKS = {"", ".", "-", "--", "\u2013", "\u2014"}
_MISSING_NAMES = {"na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "none", "\\n"}
_SPREADSHEET_ERRORS = {"#n/a", "#n/a n/a", "#div/0!", "#value!", "#num!", "#null!"}
# Cells that mean "no value", in lower case, as `folded` gives them.
MISSING_WORDS = frozenset(_MISSING_MARKS | _MISSING_NAMES | _SPREADSHEET_ERRORS)

BLOCK_LENGTH = MAX_LINE_LENGTH  # Arrow parses text in blocks, and a row must fit in one
BLOCKS_IN_CHUNK = 8


@dataclass(frozen=True)
class RawChunk:
    """Some rows of a file, before any cell is interpreted."""

    header: Header
    columns: dict[str, pa.Array]  # text, or numbers if the file's format stores them as such
    rows: np.ndarray  # each row's number in the file
    position: int  # bytes of the source that have been read, for the progress bar

    def place(self, row: int | np.integer, column: str) -> Place:
        """Return where a cell of this chunk stands in the file."""
        return Place(self.header, int(self.rows[row]), self._name_in_file(row, column))

    def take(self, rows: np.ndarray) -> "RawChunk":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return RawChunk(self.header, columns, self.rows[rows], self.position)

    def small_chunks(self, names: list[str], size: int = 100) -> Iterator["RawChunk"]:
        """Yield these columns, first `size` rows and then twice as many each time.

        A check that the first rows settle ends early, and one that must see all rows still takes few steps.
        """
        wanted = replace(self, columns={name: self.columns[name] for name in names})
        start = 0
        while start < len(self.rows):
            stop = min(2 * start + size, len(self.rows))
            yield wanted.take(np.arange(start, stop))
            start = stop

    def _name_in_file(self, row: int | np.integer, column: str) -> str:
        """Return a column's name in the file. In a wide file, Close comes from another column for each stock."""
        if not self.header.wide:
            return column
        id_name, _, *fields = self.header.cells
        if column not in fields:
            return column
        stock = self.columns[id_name][row].as_py()
        return self.header.wide.stocks[stock].get(column, column)


def folded(column: pa.Array) -> pa.Array:
    """Return the cells as text in lower case, with no padding and no nulls."""
    return pc.utf8_lower(trimmed(column))


def trimmed(column: pa.Array) -> pa.Array:
    """Return the cells as text, with no padding and no nulls."""
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def read_chunks(header: Header, names: list[str], blocks: int = BLOCKS_IN_CHUNK) -> Generator[RawChunk, None, None]:
    """Yield all rows of the named columns. From a text file, a chunk holds `blocks` megabytes or so."""
    if header.wide:
        yield from _stacked_chunks(header, header.wide, blocks)
        return

    if header.date_parts:
        yield from _with_dates_from_parts(header, names, blocks)
        return

    # The header's last columns may come from folders' names. The file does not hold those.
    stored_width = len(header.cells) - len(header.constants)
    stored = replace(header, cells=header.cells[:stored_width])
    positions = {name: header.index(name) for name in names if name not in header.constants}
    for chunk in _stored_chunks(stored, positions, blocks):
        constants = {name: pa.repeat(value, len(chunk.rows)) for name, value in header.constants.items()}
        yield replace(chunk, columns=chunk.columns | constants)


def read_small_chunks(header: Header, names: list[str], size: int = 100) -> Iterator[RawChunk]:
    """Yield all rows in small chunks, for checks that usually need only the first few."""
    for chunk in read_chunks(header, names, blocks=1):
        yield from chunk.small_chunks(names, size)


def first_filled_chunk(header: Header, names: list[str], size: int = 100) -> RawChunk | None:
    """Return the first rows that are not all blank, or None. Blank lines come in chunks of their own."""
    for chunk in islice(read_small_chunks(header, names, size), 10):
        if any(cells.null_count < len(cells) for cells in chunk.columns.values()):
            return chunk
    return None


def _stored_chunks(header: Header, positions: dict[str, int], blocks: int) -> Iterator[RawChunk]:
    """Yield the columns at these positions, as the file holds them."""
    source = header.source
    if header.format:
        with header.format.reading(source):
            for columns, rows, share_read in header.format.read_rows(source.path, positions):
                yield RawChunk(header, columns, rows, int(source.size * share_read))
    else:
        for columns, rows, bytes_read in read_text_rows(header, positions, BLOCK_LENGTH, blocks):
            yield RawChunk(header, columns, rows, bytes_read)


def _with_dates_from_parts(header: Header, names: list[str], blocks: int) -> Iterator[RawChunk]:
    """Yield chunks in which a year, a month or quarter, and perhaps a day are one cell, such as 2019-1 or 2019-q1."""
    *stored_cells, date = header.cells
    stored = replace(header, cells=stored_cells, date_parts=[])
    others = [name for name in names if name != date]
    for chunk in read_chunks(stored, list(dict.fromkeys([*others, *header.date_parts])), blocks):
        parts = [pc.replace_substring_regex(folded(chunk.columns[name]), r"\.0+$", "") for name in header.date_parts]
        if "q" in header.date_parts[1].casefold():
            parts[1] = pc.replace_substring_regex(parts[1], r"^(\d)$", r"q\1")
        dates = pc.binary_join_element_wise(*parts, "-")
        dates = pc.if_else(pc.equal(parts[0], ""), "", dates)
        dates = pc.if_else(pc.equal(parts[0], header.date_parts[0].lower()), date, dates)  # a repeated header
        columns = chunk.columns | {date: dates}
        yield replace(chunk, header=header, columns={name: columns[name] for name in names})


def _stacked_chunks(header: Header, wide: Wide, blocks: int) -> Iterator[RawChunk]:
    """Yield the rows of a wide file, which has columns for each stock, as if it had a row for each stock and date."""
    names = [name for columns in wide.stocks.values() for name in columns.values()]
    for chunk in read_chunks(wide.header, [wide.date, *names], blocks):
        yield _stack(header, wide, chunk)


def _stack(header: Header, wide: Wide, chunk: RawChunk) -> RawChunk:
    """Return a row for each stock and date, unless all its fields are blank, as they are before a listing."""
    id_name, date_name, *fields = header.cells
    date_count = len(chunk.rows)
    # For each stacked row: its stock, and the row of the wide chunk that it comes from.
    stock, row = np.divmod(np.arange(len(wide.stocks) * date_count), date_count)
    columns = {
        id_name: pa.array(list(wide.stocks)).take(stock),
        date_name: chunk.columns[wide.date].take(row),
    }
    is_filled = np.zeros(len(row), bool)
    for field in fields:
        columns[field] = _stack_field(wide, chunk, field)
        is_filled |= ~_is_blank(columns[field])
    stacked = RawChunk(header, columns, chunk.rows[row], chunk.position)
    return stacked.take(np.flatnonzero(is_filled))


def _stack_field(wide: Wide, chunk: RawChunk, field: str) -> pa.Array:
    """Return every stock's column for this field, end to end."""
    lacking = pa.nulls(len(chunk.rows))
    parts = [chunk.columns[names[field]] if field in names else lacking for names in wide.stocks.values()]
    has_text = any(pa.types.is_string(part.type) for part in parts)
    common_type = pa.string() if has_text else pa.float64()
    return pa.concat_arrays([part.cast(common_type, safe=False) for part in parts])


def _is_blank(cells: pa.Array) -> np.ndarray:
    if pa.types.is_string(cells.type):
        blank = pc.is_in(folded(cells), pa.array(MISSING_WORDS))
    else:
        blank = cells.is_null(nan_is_null=True)
    return blank.to_numpy(zero_copy_only=False)
