"""The formats that store typed columns: Parquet, Feather, Stata and SAS. Each is read in pieces, by its library."""

import re
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stocklstm.common.errors import UserError

Pieces = Iterator[tuple[pa.Table | pa.RecordBatch, float]]  # some rows, and the share of the file read so far
PIECE_ROWS = 1 << 16
SAS_PIECE_CELLS = 1 << 22  # large, since each piece of a SAS file is found by skipping from the file's start
# Matches the name of a column that is likely to identify the stock.
_NAMES_A_STOCK = re.compile(r"(?i)tic|sym|stock|name|firm|comp|asset|secur|instr|cusip|isin|gvkey|^iid|id$|^code$")
_STATA_MONTH_FORMAT = re.compile(r"%-?t?m")
# SAS formats that mean a date, for pyreadstat to add to those that it knows.
_SAS_DATE_FORMATS = [f"YYMMDD{mark}{width}" for mark in ("", "N", "D", "S") for width in ("", 6, 8, 10)]


@dataclass(frozen=True)
class Format:
    """A binary file format: how it is recognised, and how its library reads it."""

    name: str
    signature: bytes  # a pattern for the first bytes of a file
    column_names: Callable[[Path], list[str]]
    pieces: Callable[[Path, list[str]], Pieces]  # of the named columns

    def read_rows(
        self, path: Path, positions: dict[str, int]
    ) -> Iterator[tuple[dict[str, pa.Array], np.ndarray, float]]:
        """Yield each piece's columns, its rows' numbers, and the share of the file that has been read.

        `positions` gives each wanted column's place in the file, since the header's names are tidied.
        """
        all_names = self.column_names(path)
        stored_names = {name: all_names[position] for name, position in positions.items()}
        to_read = list(dict.fromkeys(stored_names.values()))
        if not to_read:
            to_read = all_names[:1]  # only to count the rows

        rows_read = 0
        for piece, share_read in self.pieces(path, to_read):
            columns = {name: _as_numbers_or_text(piece[stored]) for name, stored in stored_names.items()}
            yield columns, rows_read + np.arange(len(piece)), share_read
            rows_read += len(piece)

    @contextmanager
    def reading(self, place: object) -> Iterator[None]:
        """Turn whatever the format's library raises on a damaged file into a message."""
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, LookupError, struct.error) as error:
            cause = f"the {self.name} file is cut short or damaged ({str(error)[:200]})"
            raise UserError(f"{place}: {cause}. Write or copy it again.") from error


def format_of(first_bytes: bytes) -> Format | None:
    """Return the format that begins with these bytes, or None for text."""
    for file_format in _FORMATS:
        if re.match(file_format.signature, first_bytes, re.DOTALL):
            return file_format
    return None


def _parquet_names(path: Path) -> list[str]:
    return pq.read_schema(path).names


def _parquet_pieces(path: Path, names: list[str]) -> Pieces:
    rows_read = 0
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        for batch in file.iter_batches(PIECE_ROWS, columns=names):
            rows_read += len(batch)
            yield batch, rows_read / file.metadata.num_rows


def _feather_names(path: Path) -> list[str]:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).schema.names


def _feather_pieces(path: Path, names: list[str]) -> Pieces:
    positions = [position for position, name in enumerate(_feather_names(path)) if name in names]
    options = pa.ipc.IpcReadOptions(included_fields=positions)
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file, options=options)
        for number in range(reader.num_record_batches):
            yield reader.get_batch(number), (number + 1) / reader.num_record_batches


def _stata_names(path: Path) -> list[str]:
    with pd.read_stata(path, iterator=True) as reader:
        return list(reader.variable_labels())


def _stata_pieces(path: Path, names: list[str]) -> Pieces:
    _, metadata = _call_pyreadstat("read_dta", path, metadataonly=True)
    month_columns = [name for name in names if _STATA_MONTH_FORMAT.match(metadata.original_variable_types[name] or "")]
    # Stata's `encode` turns tickers into numbers with labels. Other labelled columns, such as classes, stay numbers.
    labels = metadata.variable_value_labels
    encoded_columns = [name for name in names if name in labels and _NAMES_A_STOCK.search(name)]

    with path.open("rb") as file, pd.read_stata(file, convert_categoricals=False, iterator=True) as reader:
        for _ in range(0, metadata.number_rows, PIECE_ROWS):
            frame = reader.read(PIECE_ROWS, columns=names)
            month_ends = {name: frame[name] + pd.offsets.MonthEnd(0) for name in month_columns}
            frame = frame.assign(**month_ends)
            decoded = {name: _as_labels(frame[name], labels[name]) for name in encoded_columns}
            frame = frame.assign(**decoded)
            yield pa.Table.from_pandas(frame, preserve_index=False), file.tell() / path.stat().st_size


def _as_labels(numbers: pd.Series, labels: dict[int, str]) -> pd.Series:
    """Replace numbers by their labels. A number that has no label stands for itself."""
    return numbers.map(labels).fillna(numbers.astype(str))


def _sas_names(path: Path) -> list[str]:
    return _sas_metadata(path).column_names


def _sas_pieces(path: Path, names: list[str]) -> Pieces:
    rows = _sas_metadata(path).number_rows or 0
    piece_rows = max(1, SAS_PIECE_CELLS // len(names))
    for start in range(0, rows, piece_rows):
        frame, _ = _call_pyreadstat(
            "read_sas7bdat",
            path,
            usecols=names,
            row_offset=start,
            row_limit=piece_rows,
            dates_as_pandas_datetime=True,
        )
        yield pa.Table.from_pandas(frame, preserve_index=False), (start + len(frame)) / rows


def _sas_metadata(path: Path) -> Any:
    _, metadata = _call_pyreadstat("read_sas7bdat", path, metadataonly=True)
    return metadata


def _call_pyreadstat(function: str, path: Path, **options: object) -> tuple[pd.DataFrame, Any]:
    """Read some rows and the file's metadata. pandas' own reader misreads the SAS files that R and Python write."""
    import pyreadstat

    read = getattr(pyreadstat, function)
    try:
        with warnings.catch_warnings(action="ignore"):
            return read(path, extra_date_formats=_SAS_DATE_FORMATS, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error  # which `Format.reading` catches without importing pyreadstat


def _as_numbers_or_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column of numbers as it is, and any other as the text that a CSV would hold."""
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
    """Spell timestamps. That is slow, so each distinct one is spelled once."""
    in_seconds = column.cast(pa.timestamp("s", column.type.tz), safe=False)
    coded = in_seconds.dictionary_encode()
    words = _with_offsets(coded.dictionary) if column.type.tz else coded.dictionary.cast(pa.string())
    words = pc.replace_substring_regex(words, " 00:00:00$", "")
    return words.take(coded.indices)


def _with_offsets(moments: pa.Array) -> pa.Array:
    """Spell times with their UTC offsets, as Arrow would.

    On Windows, Arrow may have no database of time zones, while pandas brings its own.
    """
    zone = re.sub(r"^([+-]\d\d)(\d\d)$", r"\1:\2", moments.type.tz)  # pandas would read +0530 as +05:00
    in_utc = pd.DatetimeIndex(moments.cast(pa.timestamp("s")).to_pandas(), tz="UTC")
    spelling = "%Y-%m-%d %H:%M:%S" + ("Z" if zone == "UTC" else "%z")
    return pa.array(in_utc.tz_convert(zone).strftime(spelling), pa.string(), from_pandas=True)


_FORMATS = (
    Format("Parquet", b"PAR1", _parquet_names, _parquet_pieces),
    Format("Feather", b"ARROW1", _feather_names, _feather_pieces),
    Format("Stata", rb"<stata_dta>|[n-s][\x01\x02]\x01", _stata_names, _stata_pieces),
    Format("SAS", rb"\x00{12}\xc2\xea\x81\x60", _sas_names, _sas_pieces),
)
