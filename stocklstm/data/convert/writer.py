"""Write the table chunk by chunk, and collect the facts that are known only once all rows have been seen."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm import console
from stocklstm.data.convert.column_names import is_label_name
from stocklstm.data.convert.feature_checks import FeatureChecks
from stocklstm.data.convert.fingerprint import Fingerprint
from stocklstm.data.convert.rows import Labels, Rows
from stocklstm.data.table import INDEX, INDEX_ROW, PARQUET, TRAITS, ClassValue
from stocklstm.errors import UserError
from stocklstm.storage import FORMAT_VERSIONS, flush_to_disk

UNLABELLED = "rows without a label"
_MOST_DIGITS = 18  # any such number fits an int64


@dataclass(frozen=True)
class Written:
    """The fields mean what they do in `Table`."""

    fingerprint: str
    ids: list[Any]
    stock_rows: list[int]
    dates: list[str] | None
    largest: dict[str, float]
    extras: list[str]
    counts: Counter[str]
    warnings: list[str]
    parquet_bytes: int


class TableWriter:
    def __init__(
        self, ids: list[str], calendar: np.ndarray | None, label: str | None, classes: list[ClassValue]
    ) -> None:
        self._ids = _id_array(ids)
        self._calendar = calendar
        self._label = label
        self._classes = classes
        self._class_values = _class_array(classes)

    def write(self, chunks: Iterable[Rows], folder: Path, expected_rows: int) -> Written:
        """Write the Parquet file, with a row group for each chunk, and the index."""
        counts: Counter[str] = Counter()
        checks = FeatureChecks(expected_rows, counts)
        fingerprint = Fingerprint()
        stock_rows = np.zeros(len(self._ids), np.int64)
        parquet = None
        traits = None
        with ExitStack() as opened:
            index = opened.enter_context((folder / INDEX).open("wb"))
            for chunk in chunks:
                features = checks.examine(chunk.features, self._label_columns(chunk))
                dates = chunk.day if self._calendar is None else self._calendar[chunk.day]
                table = self._as_arrow(chunk, dates, features)
                fingerprint.add(chunk, dates, features)
                if parquet is None:  # the first chunk gives the columns' types
                    parquet = opened.enter_context(_parquet_writer(folder / PARQUET, table.schema))
                    bar = opened.enter_context(console.progress("Writing Parquet", expected_rows, " rows"))
                parquet.write_table(table, row_group_size=len(table))
                if chunk.traits:
                    columns = pa.table({name: values.astype(np.float32) for name, values in chunk.traits.items()})
                    traits = traits or opened.enter_context(_parquet_writer(folder / TRAITS, columns.schema))
                    traits.write_table(columns)
                index.write(_index_rows(chunk).tobytes())
                stock_rows += np.bincount(chunk.stock, minlength=len(self._ids))
                counts[UNLABELLED] += int(chunk.labels.missing.sum())
                bar.update(len(table))
        with ThreadPoolExecutor(1) as thread:  # while this one waits for the disk
            warnings = thread.submit(checks.warnings)
            flush_to_disk(folder / PARQUET)
        flush_to_disk(folder / INDEX)
        if traits:
            flush_to_disk(folder / TRAITS)

        ids = self._ids.to_pylist()
        return Written(
            fingerprint=fingerprint.finish(ids, stock_rows.tolist(), self._classes),
            ids=ids,
            stock_rows=stock_rows.tolist(),
            dates=None if self._calendar is None else self._calendar.astype(str).tolist(),
            largest=checks.largest(),
            extras=list(chunk.extras),
            counts=counts,
            warnings=warnings.result(),
            parquet_bytes=(folder / PARQUET).stat().st_size,
        )

    def _label_columns(self, chunk: Rows) -> dict[str, np.ndarray]:
        """Every label that a feature might leak, whether it is trained on or not."""
        columns = {name: values for name, values in chunk.extras.items() if is_label_name(name)}
        if self._label:
            columns[self._label] = chunk.labels.values
        return columns

    def _as_arrow(self, chunk: Rows, dates: np.ndarray, features: dict[str, np.ndarray]) -> pa.Table:
        _refuse_reserved_names(features, chunk.extras)
        columns = {"id": self._ids.take(chunk.stock), "date": pa.array(dates)}
        for name, values in (features | chunk.extras).items():
            columns[name] = _with_nulls(values)
        if self._label:
            columns[self._label] = self._label_array(chunk.labels)
        return pa.table(columns)

    def _label_array(self, labels: Labels) -> pa.Array:
        if labels.numbers is not None:
            return pa.array(labels.numbers, from_pandas=True)
        return self._class_values.take(pa.array(labels.classes, mask=labels.missing))


def _with_nulls(values: np.ndarray) -> pa.Array:
    """NaN becomes null. Arrow's own `from_pandas` looks at the values one by one, which takes several times as long."""
    if values.dtype.kind != "f":
        return pa.array(values)
    is_known = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(is_known), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _id_array(ids: list[str]) -> pa.Array:
    """Integers if that loses nothing, such as a leading zero. Otherwise text."""

    def is_integer(word: str) -> bool:
        return word.isascii() and word.isdigit() and len(word) <= _MOST_DIGITS and str(int(word)) == word

    if all(map(is_integer, ids)):
        return pa.array([int(word) for word in ids])
    return pa.array(ids)


def _class_array(classes: list[ClassValue]) -> pa.Array:
    """A column has one type, so numbers among words become words."""
    if any(isinstance(value, str) for value in classes):
        return pa.array([str(value) for value in classes])
    return pa.array(classes)


def _refuse_reserved_names(features: dict[str, np.ndarray], extras: dict[str, np.ndarray]) -> None:
    reserved = {"id", "date"} | (extras.keys() & {"forward_return", "eligible"})
    clashes = [name for name in features if name in reserved]
    if clashes:
        fix = "Rename that column, or add it to --data.exclude."
        raise UserError(f"The table needs the name {clashes[0]!r} itself. {fix}")


def _index_rows(chunk: Rows) -> np.ndarray:
    index = np.empty(len(chunk.day), INDEX_ROW)
    index["day"] = chunk.day
    index["label"] = chunk.labels.classes
    index["traded"] = chunk.traded
    index["eligible"] = chunk.eligible
    return index


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Float features barely compress, and dictionary-encoding them would take longer than the rest of the write.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    stamped = schema.with_metadata({"stocklstm.format_version": str(FORMAT_VERSIONS["table"])})
    return pq.ParquetWriter(path, stamped, use_dictionary=repeating, write_statistics=repeating, compression="none")
