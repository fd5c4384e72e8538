"""Stream a source's rows. Text stays text here, so no type is ever guessed from the first rows."""

import io
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stocklstm.data.read.header import LINE_TOO_LONG, MAX_LINE_LENGTH, Header, Place, Wide, fits_header, split_line
from stocklstm.errors import UserError

BLOCK_LENGTH = MAX_LINE_LENGTH  # Arrow cannot parse a row that is longer than its block
BLOCKS_IN_CHUNK = 8
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#num!", "#null!")
MISSING_WORDS = frozenset(
    ["", ".", "-", "--", "\u2013", "\u2014", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "none", "\\n"]
).union(_SPREADSHEET_ERRORS)


@dataclass(frozen=True)
class RawChunk:
    header: Header
    columns: dict[str, pa.Array]
    rows: np.ndarray  # each row's number in the file
    position: int  # bytes of the source that have been read, for the progress bar

    def place(self, row: int | np.integer, column: str) -> Place:
        if (wide := self.header.wide) and column in self.header.cells[2:]:
            column = wide.stocks[self.columns[self.header.cells[0]][row].as_py()].get(column, column)
        return Place(self.header, int(self.rows[row]), column)

    def take(self, rows: np.ndarray) -> "RawChunk":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return RawChunk(self.header, columns, self.rows[rows], self.position)

    def small_chunks(self, names: list[str], size: int = 100) -> Iterator["RawChunk"]:
        """They grow, so that a check that must see all rows is not slowed."""
        start, wanted = 0, replace(self, columns={name: self.columns[name] for name in names})
        while start < len(self.rows):
            yield wanted.take(np.arange(start, start := min(2 * start + size, len(self.rows))))


def read_chunks(header: Header, names: list[str], blocks: int = BLOCKS_IN_CHUNK) -> Generator[RawChunk, None, None]:
    if header.wide:
        yield from (_stacked(header, header.wide, chunk) for chunk in _wide_chunks(header.wide, blocks))
        return
    stored = replace(header, cells=header.cells[: len(header.cells) - len(header.constants)])
    wanted = {name: header.index(name) for name in names if name not in header.constants}
    for chunk in _typed_chunks(stored, wanted) if header.format else _text_chunks(stored, wanted, blocks):
        constants = {name: pa.repeat(value, len(chunk.rows)) for name, value in header.constants.items()}
        yield replace(chunk, columns=chunk.columns | constants)


def _wide_chunks(wide: Wide, blocks: int) -> Iterator[RawChunk]:
    names = [name for columns in wide.stocks.values() for name in columns.values()]
    return read_chunks(wide.header, [wide.date, *names], blocks)


def _stacked(header: Header, wide: Wide, chunk: RawChunk) -> RawChunk:
    """A row for each stock and date, unless it is all blank, as before the stock's listing."""
    size, (id_name, date_name, *fields) = len(chunk.rows), header.cells
    stock, row = np.divmod(np.arange(len(wide.stocks) * size), size)
    columns = {id_name: pa.array(list(wide.stocks)).take(stock), date_name: chunk.columns[wide.date].take(row)}
    filled = np.zeros(len(row), bool)
    for name in fields:
        parts = [chunk.columns[own[name]] if name in own else pa.nulls(size) for own in wide.stocks.values()]
        kind = pa.string() if any(pa.types.is_string(part.type) for part in parts) else pa.float64()
        columns[name] = cells = pa.concat_arrays([part.cast(kind, safe=False) for part in parts])
        blank = (
            pc.is_in(folded(cells), pa.array(MISSING_WORDS)) if kind == pa.string() else cells.is_null(nan_is_null=True)
        )
        filled |= ~blank.to_numpy(zero_copy_only=False)
    return RawChunk(header, columns, chunk.rows[row], chunk.position).take(np.flatnonzero(filled))


def folded(column: pa.Array) -> pa.Array:
    """As text in lower case, with no padding and no nulls."""
    return pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null("")))


def _text_chunks(header: Header, wanted: dict[str, int], blocks: int) -> Iterator[RawChunk]:
    """Arrow reads the rows that have the usual number of cells. Any others follow in chunks of their own."""
    irregular: list[pyarrow.csv.InvalidRow] = []
    skipped, done, last_cell = np.empty(0, np.int64), 0, None
    spare = range(min(len(header.cells), header.row_width - 1), header.row_width)  # the last column, and any beyond it
    with header.open_rows() as (text, position):
        stream = _Utf8Stream(text)
        # Each column of each block has a fixed cost, so a wide table is read in one long block.
        length, blocks = (2 * blocks * BLOCK_LENGTH, 1) if len(wanted) > 500 else (BLOCK_LENGTH, blocks)
        try:
            reader = _arrow_reader(header, stream, {*wanted.values(), *spare}, irregular, length)
            while (batches := list(islice(reader, blocks))) or irregular:
                if found := irregular[:]:  # a copy, since Arrow's thread may be adding to it
                    del irregular[: len(found)]
                    skipped = np.append(skipped, [row.number - 1 for row in found])
                    yield _irregular_chunk(header, wanted, found, position())
                if count := sum(map(len, batches)):
                    rows = np.setdiff1d(np.arange(done, done + count + len(skipped)), skipped, True)[:count]
                    batch, done = pa.concat_batches(batches), int(rows[-1]) + 1
                    skipped, last_cell = skipped[skipped >= done], batch[str(spare[-1])][-1].as_py()
                    _refuse_extra_cells(header, batch, rows)
                    columns = {name: _unquoted(batch[str(index)]) for name, index in wanted.items()}
                    yield RawChunk(header, columns, rows, position())
        except pa.ArrowInvalid as error:
            raise UserError(f"{Place(header, header.first_long_row())}: {LINE_TOO_LONG}") from error
    # A quote that opens in the last column and never closes takes in all later rows.
    holds_rows = (last_cell or "").partition("\n")[2].count(str(header.separator)) >= header.row_width - 1
    if holds_rows and stream.last_character != '"':
        raise UserError(f"{Place(header, done - 1)}: a quote is never closed. Close the quote that opens on this line.")


class _Utf8Stream(io.RawIOBase):
    def __init__(self, text: TextIO) -> None:
        self._text, self.last_character = text, ""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        # Joined files have a byte order mark at each seam, and DOS ends a file with Ctrl-Z.
        block = self._text.read(size).replace("\ufeff", "").replace("\x1a", "")
        self.last_character = block[-100:].rstrip()[-1:] or self.last_character
        return block.encode()


def _arrow_reader(
    header: Header, stream: _Utf8Stream, columns: set[int], irregular: list[Any], block_length: int
) -> Iterator[pa.RecordBatch]:
    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        irregular.append(row)
        return "skip"

    names, wanted = [str(index) for index in range(header.row_width)], [str(index) for index in sorted(columns)]
    # With threads, Arrow does not know the number of an irregular row.
    read = pyarrow.csv.ReadOptions(column_names=names, block_size=block_length, use_threads=False)
    parse = pyarrow.csv.ParseOptions(delimiter=header.separator, newlines_in_values=True, ignore_empty_lines=False)
    parse.invalid_row_handler = set_aside
    convert = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted)
    convert.null_values, convert.strings_can_be_null, convert.check_utf8 = [""], True, False
    try:
        return pyarrow.csv.open_csv(pa.PythonFile(stream, "r"), read, parse, convert)
    except pa.ArrowInvalid as error:
        if "Empty CSV" not in str(error):
            raise
        return iter([])


def _unquoted(column: pa.Array) -> pa.Array:
    """Strip the quotes that Arrow leaves in a cell when spaces come before the opening one."""
    if not pc.any(pc.starts_with(column, " ")).as_py():
        return column
    inner = pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1")
    return pc.if_else(pc.equal(inner, column), column, pc.replace_substring(inner, '""', '"'))


def _irregular_chunk(header: Header, wanted: dict[str, int], found: list[Any], position: int) -> RawChunk:
    rows = []
    for each in found:
        row = split_line(each.text, str(header.separator))
        if not "".join(row).strip():
            row = [""] * len(header.cells)
        elif not fits_header(row, header):
            raise _ragged(header, each.number - 1, len(row), spans_lines="\n" in each.text)
        rows.append(row)
    columns = {name: pa.array([row[index] or None for row in rows], pa.string()) for name, index in wanted.items()}
    return RawChunk(header, columns, np.array([each.number - 1 for each in found]), position)


def _refuse_extra_cells(header: Header, batch: pa.RecordBatch, rows: np.ndarray) -> None:
    for index in range(len(header.cells), header.row_width):
        if (row := pc.index(pc.match_substring_regex(batch[str(index)], r"\S"), True).as_py()) >= 0:
            raise _ragged(header, int(rows[row]), index + 1, spans_lines=False)


def _ragged(header: Header, row: int, cells: int, spans_lines: bool) -> UserError:
    short = cells < len(header.cells)
    place = Place(header, row, header.cells[cells] if short else header.names[-1])
    fix = "Complete or delete the row." if short else f"Put quotes around a cell that holds {header.separator!r}."
    fix = "Close the quote that opens on this line." if spans_lines else fix
    return UserError(f"{place}: the row has {cells} cells and the header has {len(header.cells)}. {fix}")


def read_small_chunks(header: Header, names: list[str], size: int = 100) -> Iterator[RawChunk]:
    """The same rows in small chunks, for checks that usually need only the first few rows."""
    for chunk in read_chunks(header, names, blocks=1):
        yield from chunk.small_chunks(names, size)


def first_filled_chunk(header: Header, names: list[str], size: int = 100) -> RawChunk | None:
    """A look at the first rows. Blank lines may come before them, in a chunk of their own."""
    chunks = islice(read_small_chunks(header, names, size), 10)
    return next(
        (each for each in chunks if any(cells.null_count < len(cells) for cells in each.columns.values())), None
    )


def _typed_chunks(header: Header, wanted: dict[str, int]) -> Iterator[RawChunk]:
    assert header.format
    done, source = 0, header.source
    with header.format.reading(source):
        all_names = header.format.column_names(source.path)
        stored = {name: all_names[index] for name, index in wanted.items()}
        for piece, share in header.format.pieces(source.path, list(dict.fromkeys(stored.values())) or all_names[:1]):
            columns = {name: _plain(piece[column]) for name, column in stored.items()}
            yield RawChunk(header, columns, done + np.arange(len(piece)), int(source.size * share))
            done += len(piece)


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Numbers stay numbers. All else becomes the text that a CSV would hold."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column.type, pa.BaseExtensionType) and column.type.extension_name == "pandas.period":
        column = pa.array(column.to_pandas().dt.to_timestamp(how="end"))
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    if pa.types.is_nested(column.type):
        return pa.repeat(str(column.type), len(column))
    if pa.types.is_timestamp(column.type):  # each distinct time is spelled once, since that is slow
        coded = column.cast(pa.timestamp("s", column.type.tz), safe=False).dictionary_encode()
        return pc.replace_substring_regex(coded.dictionary.cast(pa.string()), " 00:00:00$", "").take(coded.indices)
    return column.cast(pa.string())
