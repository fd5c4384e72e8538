"""Stream a source's rows. Text stays text here, so no type is ever guessed from the first rows."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from stocklstm.data.reading.header import Header
from stocklstm.data.reading.text import Block, blocks
from stocklstm.errors import UserError


@dataclass(frozen=True)
class Chunk:
    header: Header
    columns: dict[str, pa.Array]
    lines: np.ndarray  # the line of each row, for errors
    position: int

    def place(self, row: int, column: str) -> str:
        return self.header.place(int(self.lines[row]), column)

    def keep(self, rows: np.ndarray) -> "Chunk":
        columns = {name: column.filter(pa.array(rows)) for name, column in self.columns.items()}
        return Chunk(self.header, columns, self.lines[rows], self.position)


def read_chunks(header: Header, names: list[str], block_bytes: int | None = None) -> Iterator[Chunk]:
    wanted = {name: header.index(name) for name in names}
    if header.separator is None:
        yield from _parquet_chunks(header, wanted)
        return
    for block in blocks(header.source, header.encoding, block_bytes):
        if (above := header.last_line + 1 - block.first_line) > 0:
            if above >= block.lines:
                continue
            block = Block(block.text.split(b"\n", above)[-1], header.last_line + 1, block.lines - above, block.position)
        yield _with_arrow(header, block, wanted) or _line_by_line(header, block, wanted)


def _with_arrow(header: Header, block: Block, wanted: dict[str, int]) -> Chunk | None:
    """The fast path, for blocks in which each line is one full row."""
    if b'"' in block.text and f'{header.separator} "'.encode() in block.text:
        return None  # Arrow does not see quotes behind padding
    keys = list(dict.fromkeys(map(str, wanted.values())))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.text),
            pyarrow.csv.ReadOptions(column_names=[str(i) for i in range(len(header.cells))], block_size=2 << 20),
            pyarrow.csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                include_columns=keys,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != block.lines:
        return None
    columns = {name: table[str(index)].combine_chunks() for name, index in wanted.items()}
    return Chunk(header, columns, block.first_line + np.arange(block.lines), block.position)


def _line_by_line(header: Header, block: Block, wanted: dict[str, int]) -> Chunk:
    """The slow path: cells that span lines, lines of spaces, and the exact place of a ragged row."""
    reader = csv.reader(io.StringIO(block.text.decode()), delimiter=str(header.separator), skipinitialspace=True)
    width = max(i for i, cell in enumerate(header.cells) if cell) + 1
    rows, lines, line = [], [], block.first_line
    try:
        for row in reader:
            if not "".join(row).strip():
                row = [""] * width
            elif len(row) < width or "".join(row[len(header.cells) :]).strip():
                raise _ragged(header, line, row, spans_lines=block.first_line + reader.line_num - line > 1)
            rows.append(row)
            lines.append(line)
            line = block.first_line + reader.line_num
    except csv.Error as error:
        raise UserError(f"{header.place(line)}: {error}. Look for a quote that is never closed.") from error
    columns = {name: pa.array([row[index] or None for row in rows], pa.string()) for name, index in wanted.items()}
    return Chunk(header, columns, np.array(lines, np.int64), block.position)


def _ragged(header: Header, line: int, row: list[str], spans_lines: bool) -> UserError:
    short = len(row) < len(header.cells)
    place = header.place(line, header.cells[len(row)] if short else header.names[-1])
    fix = "Complete or delete the row." if short else f"Put quotes around a cell that holds {header.separator!r}."
    fix = "Close the quote that opens on this line." if spans_lines else fix
    return UserError(f"{place}: the row has {len(row)} cells and the header has {len(header.cells)}. {fix}")


def _parquet_chunks(header: Header, wanted: dict[str, int]) -> Iterator[Chunk]:
    done = 0
    try:
        with pq.ParquetFile(header.source.path, pre_buffer=False, buffer_size=1 << 20) as file:
            stored = {name: file.schema_arrow.names[index] for name, index in wanted.items()}
            for batch in file.iter_batches(1 << 16, columns=list(dict.fromkeys(stored.values()))):
                columns = {name: _plain(batch[column]) for name, column in stored.items()}
                lines = done + 1 + np.arange(len(batch))
                done += len(batch)
                yield Chunk(header, columns, lines, header.source.size * done // file.metadata.num_rows)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{header.place(done + 1)}: the Parquet file is damaged ({error}). Write it again.") from error


def _plain(column: pa.Array) -> pa.Array:
    """Numbers stay numbers. All else becomes the text that a CSV would hold."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    if pa.types.is_nested(column.type):
        return pa.repeat(str(column.type), len(column))
    if pa.types.is_timestamp(column.type):
        column = pc.local_timestamp(column).cast(pa.date32(), safe=False)
    return column.cast(pa.string())
