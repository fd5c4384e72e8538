"""The rows of a file that stores typed columns, such as Parquet."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.data.read.formats import Format
from stocklstm.data.read.header import Header
from stocklstm.data.read.raw_chunk import RawChunk


def read_typed_chunks(header: Header, file_format: Format, positions: dict[str, int]) -> Iterator[RawChunk]:
    """`positions` gives each wanted column's place in the file."""
    source = header.source
    with file_format.reading(source):
        # The header's names are tidied, so they may differ from those that the file's library knows.
        all_names = file_format.column_names(source.path)
        stored_names = {name: all_names[position] for name, position in positions.items()}
        to_read = list(dict.fromkeys(stored_names.values()))
        if not to_read:
            to_read = all_names[:1]  # only to count the rows

        rows_read = 0
        for piece, share_read in file_format.pieces(source.path, to_read):
            columns = {name: _as_numbers_or_text(piece[stored]) for name, stored in stored_names.items()}
            rows = rows_read + np.arange(len(piece))
            yield RawChunk(header, columns, rows, int(source.size * share_read))
            rows_read += len(piece)


def _as_numbers_or_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Numbers stay numbers. All else becomes the text that a CSV would hold."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column.type, pa.BaseExtensionType) and column.type.extension_name == "pandas.period":
        column = pa.array(column.to_pandas().dt.to_timestamp(how="end"))
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()

    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    if pa.types.is_nested(column.type):  # a list has no text form, so its type's name stands in for it
        return pa.repeat(str(column.type), len(column))
    if pa.types.is_timestamp(column.type):
        return _timestamps_as_text(column)
    return column.cast(pa.string())


def _timestamps_as_text(column: pa.Array) -> pa.Array:
    """Spelling a time is slow, so each distinct one is spelled once."""
    in_seconds = column.cast(pa.timestamp("s", column.type.tz), safe=False)
    coded = in_seconds.dictionary_encode()
    words = _with_offsets(coded.dictionary) if column.type.tz else coded.dictionary.cast(pa.string())
    words = pc.replace_substring_regex(words, " 00:00:00$", "")
    return words.take(coded.indices)


def _with_offsets(moments: pa.Array) -> pa.Array:
    """As Arrow would spell them. On Windows it may have no database of time zones, while pandas brings its own."""
    zone = re.sub(r"^([+-]\d\d)(\d\d)$", r"\1:\2", moments.type.tz)  # pandas would read +0530 as +05:00
    in_utc = pd.DatetimeIndex(moments.cast(pa.timestamp("s")).to_pandas(), tz="UTC")
    spelling = "%Y-%m-%d %H:%M:%S" + ("Z" if zone == "UTC" else "%z")
    return pa.array(in_utc.tz_convert(zone).strftime(spelling), pa.string(), from_pandas=True)
