"""The formats that store typed columns. Each is read in pieces, by its library."""

import re
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.errors import UserError

Pieces = Iterator[tuple[pa.Table | pa.RecordBatch, float]]  # some columns, and the share of the file read so far
PIECE_ROWS = 1 << 16
SAS_PIECE_CELLS = 1 << 22  # large, since each piece of a SAS file is found by skipping from the file's start
_NAMING = re.compile(r"(?i)tic|sym|stock|name|firm|comp|asset|secur|instr|cusip|isin|gvkey|^iid|id$|^code$")
_SAS_DATES = [f"YYMMDD{mark}{width}" for mark in ("", "N", "D", "S") for width in ("", 6, 8, 10)]


@dataclass(frozen=True)
class Format:
    name: str
    signature: bytes  # a pattern for the first bytes of a file
    column_names: Callable[[Path], list[str]]
    pieces: Callable[[Path, list[str]], Pieces]

    @contextmanager
    def reading(self, place: object) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, LookupError, struct.error) as error:
            cause = f"the {self.name} file is cut short or damaged ({str(error)[:200]})"
            raise UserError(f"{place}: {cause}. Write or copy it again.") from error


def format_of(first_bytes: bytes) -> Format | None:
    return next((each for each in _FORMATS if re.match(each.signature, first_bytes, re.DOTALL)), None)


def _parquet(path: Path, names: list[str]) -> Pieces:
    done = 0
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        for batch in file.iter_batches(PIECE_ROWS, columns=names):
            done += len(batch)
            yield batch, done / file.metadata.num_rows


def _feather_names(path: Path) -> list[str]:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).schema.names


def _feather(path: Path, names: list[str]) -> Pieces:
    options = pa.ipc.IpcReadOptions(included_fields=[i for i, name in enumerate(_feather_names(path)) if name in names])
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file, options=options)
        for number in range(reader.num_record_batches):
            yield reader.get_batch(number), (number + 1) / reader.num_record_batches


def _stata_names(path: Path) -> list[str]:
    with pd.read_stata(path, iterator=True) as reader:
        return list(reader.variable_labels())


def _stata(path: Path, names: list[str]) -> Pieces:
    facts = _read_stat("read_dta", path, metadataonly=True)[1]
    months = [name for name in names if re.match(r"%-?t?m", facts.original_variable_types[name] or "")]
    # Stata's `encode` turns tickers into numbers with labels. Other labelled columns, such as classes, stay numbers.
    labels = {
        name: words for name, words in facts.variable_value_labels.items() if name in names and _NAMING.search(name)
    }
    with path.open("rb") as file, pd.read_stata(file, convert_categoricals=False, iterator=True) as reader:
        for _ in range(0, facts.number_rows, PIECE_ROWS):
            frame = reader.read(PIECE_ROWS, columns=names)
            frame = frame.assign(**{name: frame[name] + pd.offsets.MonthEnd(0) for name in months})
            frame = frame.assign(
                **{name: frame[name].map(words).fillna(frame[name].astype(str)) for name, words in labels.items()}
            )
            yield pa.Table.from_pandas(frame, preserve_index=False), file.tell() / path.stat().st_size


def _read_stat(function: str, path: Path, **options: object) -> tuple[pd.DataFrame, Any]:
    """Some rows, and the file's metadata."""
    import pyreadstat  # pandas' own reader misreads the SAS files that R and Python write

    try:
        with warnings.catch_warnings(action="ignore"):
            return getattr(pyreadstat, function)(path, extra_date_formats=_SAS_DATES, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error


_read_sas = partial(_read_stat, "read_sas7bdat")


def _sas(path: Path, names: list[str]) -> Pieces:
    rows, size = _read_sas(path, metadataonly=True)[1].number_rows or 0, max(1, SAS_PIECE_CELLS // len(names))
    for start in range(0, rows, size):
        frame = _read_sas(path, usecols=names, row_offset=start, row_limit=size, dates_as_pandas_datetime=True)[0]
        yield pa.Table.from_pandas(frame, preserve_index=False), (start + len(frame)) / rows


_FORMATS = (
    Format("Parquet", b"PAR1", lambda path: pq.read_schema(path).names, _parquet),
    Format("Feather", b"ARROW1", _feather_names, _feather),
    Format("Stata", rb"<stata_dta>|[n-s][\x01\x02]\x01", _stata_names, _stata),
    Format("SAS", rb"\x00{12}\xc2\xea\x81\x60", lambda path: _read_sas(path, metadataonly=True)[1].column_names, _sas),
)
