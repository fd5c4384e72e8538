"""Stream a source's rows. Text stays text here, so no type is ever guessed from the first rows."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.data.read.header import Header, Wide
from stocklstm.data.read.raw_chunk import MISSING_WORDS, RawChunk, folded
from stocklstm.data.read.text_chunks import read_text_chunks
from stocklstm.data.read.text_header import MAX_LINE_LENGTH
from stocklstm.data.read.typed_chunks import read_typed_chunks

BLOCK_LENGTH = MAX_LINE_LENGTH  # Arrow parses text in blocks, and a row must fit in one
BLOCKS_IN_CHUNK = 8


def read_chunks(header: Header, names: list[str], blocks: int = BLOCKS_IN_CHUNK) -> Generator[RawChunk, None, None]:
    """All rows of the named columns. From a text file, a chunk holds `blocks` megabytes or so."""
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
    if header.format:
        chunks = read_typed_chunks(stored, header.format, positions)
    else:
        chunks = read_text_chunks(stored, positions, BLOCK_LENGTH, blocks)

    for chunk in chunks:
        constants = {name: pa.repeat(value, len(chunk.rows)) for name, value in header.constants.items()}
        yield replace(chunk, columns=chunk.columns | constants)


def read_small_chunks(header: Header, names: list[str], size: int = 100) -> Iterator[RawChunk]:
    """The same rows in small chunks, for checks that usually need only the first few rows."""
    for chunk in read_chunks(header, names, blocks=1):
        yield from chunk.small_chunks(names, size)


def first_filled_chunk(header: Header, names: list[str], size: int = 100) -> RawChunk | None:
    """A look at the first rows. Blank lines may come before them, in chunks of their own."""
    for chunk in islice(read_small_chunks(header, names, size), 10):
        if any(cells.null_count < len(cells) for cells in chunk.columns.values()):
            return chunk
    return None


def _with_dates_from_parts(header: Header, names: list[str], blocks: int) -> Iterator[RawChunk]:
    """A year, a month or a quarter, and perhaps a day become one cell, such as 2019-1 or 2019-q1."""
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
    """The rows of a wide file, which has columns for each stock, as if it had a row for each stock and date."""
    names = [name for columns in wide.stocks.values() for name in columns.values()]
    for chunk in read_chunks(wide.header, [wide.date, *names], blocks):
        yield _stack(header, wide, chunk)


def _stack(header: Header, wide: Wide, chunk: RawChunk) -> RawChunk:
    """A row for each stock and date, unless all its fields are blank, as they are before the stock's listing."""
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
    """Every stock's column for this field, end to end."""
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
