"""The formats that store typed columns. Each is read in pieces, by its library."""

import re
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.errors import UserError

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
    name: str
    signature: bytes  # a pattern for the first bytes of a file
    column_names: Callable[[Path], list[str]]
    pieces: Callable[[Path, list[str]], Pieces]  # of the named columns

    @contextmanager
    def reading(self, place: object) -> Iterator[None]:
        """Turn whatever the format's library raises on a damaged file into a message."""
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, LookupError, struct.error) as error:
            cause = f"the {self.name} file is cut short or damaged ({str(error)[:200]})"
            raise UserError(f"{place}: {cause}. Write or copy it again.") from error


def format_of(first_bytes: bytes) -> Format | None:
    """None for text."""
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
    """A number that has no label stands for itself."""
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
    """Some rows, and the file's metadata. pandas' own reader misreads the SAS files that R and Python write."""
    import pyreadstat

    read = getattr(pyreadstat, function)
    try:
        with warnings.catch_warnings(action="ignore"):
            return read(path, extra_date_formats=_SAS_DATE_FORMATS, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error  # which `Format.reading` catches without importing pyreadstat


_FORMATS = (
    Format("Parquet", b"PAR1", _parquet_names, _parquet_pieces),
    Format("Feather", b"ARROW1", _feather_names, _feather_pieces),
    Format("Stata", rb"<stata_dta>|[n-s][\x01\x02]\x01", _stata_names, _stata_pieces),
    Format("SAS", rb"\x00{12}\xc2\xea\x81\x60", _sas_names, _sas_pieces),
)
