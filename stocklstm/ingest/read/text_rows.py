"""The rows of a CSV or other text file.

Arrow parses the regular rows, which have as many cells as the first one. It sets the irregular ones aside, such as a
blank line or a row with one more separator at its end, and Python's csv module parses those.
"""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stocklstm.common.errors import UserError
from stocklstm.ingest.read.find_header import LINE_TOO_LONG, MAX_LINE_LENGTH, fits_header, is_blank_row, split_line
from stocklstm.ingest.read.header import Header, Place, undecodable_cell_error

_Cells = dict[str, pa.Array]  # by column
_MANY_COLUMNS = 500
_CLOSE_THE_QUOTE = "Close the quote that opens on this line."
# An undecodable byte alone or among digits, as Windows-1252's dashes, currency signs and hard spaces are in UTF-8.
_UNDECODABLE_NUMBER = "^ *\ufffd *$|^\\PL*(\\d *\ufffd|\ufffd[ .,-]*\\d)\\PL*$"


def read_text_rows(
    header: Header, positions: dict[str, int], block_length: int, blocks: int
) -> Iterator[tuple[_Cells, np.ndarray, int]]:
    """Yield each chunk's columns, its rows' numbers, and the bytes of the source that have been read.

    `positions` gives each wanted column's place in the file. Irregular rows come in chunks of their own.
    """
    if len(positions) > _MANY_COLUMNS:
        # Each column of each block has a fixed cost, so a chunk of a wide table is one long block.
        block_length *= 2 * blocks
        blocks = 1
    with header.open_rows() as (text, bytes_read):
        try:
            for columns, rows in _TextReader(header, positions, text).chunks(block_length, blocks):
                yield columns, rows, bytes_read()
        except pa.ArrowInvalid as error:
            raise UserError(f"{Place(header, _first_long_row(header))}: {LINE_TOO_LONG}") from error


class _Utf8Stream(io.RawIOBase):
    """Text in any encoding as the UTF-8 that Arrow parses."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self.is_empty = True  # so far
        self.has_undecodable_bytes = False
        self.last_character = ""  # the last that is not white space

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        # Joined files have a byte order mark at each seam, and DOS ends a file with Ctrl-Z.
        block = self._text.read(size).replace("\ufeff", "").replace("\x1a", "")
        if block:
            self.is_empty = False
        if "\ufffd" in block:
            self.has_undecodable_bytes = True
        ending = block[-100:].rstrip()
        if ending:
            self.last_character = ending[-1]
        return block.encode()


class _TextReader:
    """One pass over a file. Arrow knows each column by its position, written as text."""

    def __init__(self, header: Header, positions: dict[str, int], text: TextIO) -> None:
        self._header = header
        self._positions = positions
        self._stream = _Utf8Stream(text)
        self._last_position = header.row_width - 1
        self._positions_beyond_header = range(len(header.cells), header.row_width)
        self._set_aside: list[pyarrow.csv.InvalidRow] = []
        # Arrow numbers only the irregular rows. The regular ones get the numbers that are left.
        self._next_row = 0  # one more than the latest regular row's number
        self._irregular_rows_ahead = np.empty(0, np.int64)  # the irregular rows' numbers, from `_next_row` on
        self._last_cell = ""

    def chunks(self, block_length: int, blocks: int) -> Iterator[tuple[_Cells, np.ndarray]]:
        reader = self._open_arrow_reader(block_length)
        while True:
            batches = list(islice(reader, blocks))
            irregular = self._take_set_aside()
            if not batches and not irregular:
                break
            if irregular:
                yield self._irregular_chunk(irregular)
            if any(len(batch) for batch in batches):
                yield self._regular_chunk(pa.concat_batches(batches))
        self._refuse_unclosed_quote()

    def _open_arrow_reader(self, block_length: int) -> Iterator[pa.RecordBatch]:
        needed = {*self._positions.values(), self._last_position, *self._positions_beyond_header}
        needed_names = [str(position) for position in sorted(needed)]
        read_options = pyarrow.csv.ReadOptions(
            column_names=[str(position) for position in range(self._header.row_width)],
            block_size=block_length,
            use_threads=False,  # with threads, Arrow does not know the number of an irregular row
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self._header.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=self._set_row_aside,
        )
        convert_options = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(needed_names, pa.string()),
            include_columns=needed_names,
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        )
        try:
            return pyarrow.csv.open_csv(pa.PythonFile(self._stream, "r"), read_options, parse_options, convert_options)
        except pa.ArrowInvalid:
            if self._stream.is_empty:  # a header and no rows
                return iter([])
            raise

    def _set_row_aside(self, row: pyarrow.csv.InvalidRow) -> str:
        self._set_aside.append(row)
        return "skip"

    def _take_set_aside(self) -> list[pyarrow.csv.InvalidRow]:
        """Take the irregular rows so far. Arrow's thread may be adding more, so only those copied are removed."""
        taken = self._set_aside.copy()
        del self._set_aside[: len(taken)]
        return taken

    def _regular_chunk(self, batch: pa.RecordBatch) -> tuple[_Cells, np.ndarray]:
        rows = self._number_regular_rows(len(batch))
        self._refuse_cells_beyond_header(batch, rows)
        self._last_cell = batch[str(self._last_position)][-1].as_py() or ""
        columns = {name: _unquoted(batch[str(position)]) for name, position in self._positions.items()}
        self._refuse_undecodable_numbers(columns, rows)
        return columns, rows

    def _number_regular_rows(self, count: int) -> np.ndarray:
        """Return the next `count` row numbers that no irregular row has."""
        taken = self._irregular_rows_ahead
        candidates = np.arange(self._next_row, self._next_row + count + len(taken))
        rows = np.setdiff1d(candidates, taken, assume_unique=True)[:count]
        self._next_row = int(rows[-1]) + 1
        self._irregular_rows_ahead = taken[taken >= self._next_row]
        return rows

    def _irregular_chunk(self, irregular: list[pyarrow.csv.InvalidRow]) -> tuple[_Cells, np.ndarray]:
        rows = np.array([row.number - 1 for row in irregular])
        self._irregular_rows_ahead = np.append(self._irregular_rows_ahead, rows)
        cells_by_row = [self._split_irregular(row) for row in irregular]
        columns = {
            name: pa.array([cells[position] or None for cells in cells_by_row], pa.string())
            for name, position in self._positions.items()
        }
        self._refuse_undecodable_numbers(columns, rows)
        return columns, rows

    def _split_irregular(self, row: pyarrow.csv.InvalidRow) -> list[str]:
        cells = split_line(row.text, str(self._header.separator))
        if is_blank_row(cells):
            return [""] * len(self._header.cells)
        if not fits_header(cells, self._header.cells):
            raise _ragged_row_error(self._header, row.number - 1, len(cells), spans_lines="\n" in row.text)
        return cells

    def _refuse_cells_beyond_header(self, batch: pa.RecordBatch, rows: np.ndarray) -> None:
        """Refuse a filled cell beyond the header's end. More separators with nothing between them do no harm."""
        for position in self._positions_beyond_header:
            is_filled = pc.match_substring_regex(batch[str(position)], r"\S")
            first_filled = pc.index(is_filled, True).as_py()
            if first_filled >= 0:
                raise _ragged_row_error(self._header, int(rows[first_filled]), position + 1, spans_lines=False)

    def _refuse_undecodable_numbers(self, columns: _Cells, rows: np.ndarray) -> None:
        """Refuse a number that an undecodable byte has turned into a word, which some columns would read as a blank."""
        if not self._stream.has_undecodable_bytes:
            return
        for name, cells in columns.items():
            row = pc.index(pc.match_substring_regex(cells, _UNDECODABLE_NUMBER), True).as_py()
            if row >= 0:
                raise undecodable_cell_error(Place(self._header, int(rows[row]), name), cells[row].as_py())

    def _refuse_unclosed_quote(self) -> None:
        """Refuse a quote that opens in the last column and never closes. Arrow takes all later rows for that cell."""
        _, _, later_lines = self._last_cell.partition("\n")
        holds_a_row = later_lines.count(str(self._header.separator)) >= self._last_position
        if holds_a_row and self._stream.last_character != '"':
            place = Place(self._header, self._next_row - 1)
            raise UserError(f"{place}: a quote is never closed. {_CLOSE_THE_QUOTE}")


def _unquoted(column: pa.Array) -> pa.Array:
    """Strip the quotes that Arrow leaves in a cell when spaces come before the opening one."""
    if not pc.any(pc.starts_with(column, " ")).as_py():
        return column
    inner = pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1")
    had_no_quotes = pc.equal(inner, column)
    return pc.if_else(had_no_quotes, column, pc.replace_substring(inner, '""', '"'))


def _ragged_row_error(header: Header, row: int, cells: int, spans_lines: bool) -> UserError:
    if cells < len(header.cells):
        column = header.cells[cells]
        fix = "Complete or delete the row."
    else:
        column = header.names[-1]
        fix = f"Put quotes around a cell that holds {header.separator!r}."
    if spans_lines:
        fix = _CLOSE_THE_QUOTE
    cause = f"the row has {cells} cells and the header has {len(header.cells)}"
    return UserError(f"{Place(header, row, column)}: {cause}. {fix}")


def _first_long_row(header: Header) -> int:
    """Find the row that passes the limit on length. Arrow does not say which, so the file is read again."""
    row = 0
    with header.open_rows() as (text, _), suppress(csv.Error):
        for cells in csv.reader(text, delimiter=str(header.separator)):
            length = sum(map(len, cells)) + len(cells)
            if length >= MAX_LINE_LENGTH:
                break
            row += 1
    return row
