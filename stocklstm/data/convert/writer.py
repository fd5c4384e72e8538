"""Write the table chunk by chunk, and collect its fingerprint and the facts that are shown when a run starts."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm import console
from stocklstm.data.convert.feature_checks import FeatureChecks
from stocklstm.data.convert.schema import is_label_name
from stocklstm.data.table import INDEX, INDEX_ROW, NO_LABEL, PARQUET, ClassValue
from stocklstm.errors import UserError
from stocklstm.storage import FORMAT_VERSIONS, flush_to_disk


@dataclass(frozen=True)
class Rows:
    """Finished rows of some whole stocks."""

    stock: np.ndarray
    day: np.ndarray
    features: dict[str, np.ndarray]
    label: np.ndarray  # the class, or NO_LABEL
    extras: dict[str, np.ndarray]  # columns that are stored but never fed to the model
    traded: np.ndarray | bool = True
    eligible: np.ndarray | bool = True
    number: np.ndarray | None = None  # a numeric label. `label` then says only whether there is one.

    @property
    def label_values(self) -> np.ndarray:
        return np.where(self.label == NO_LABEL, np.nan, self.label) if self.number is None else self.number


def numeric_label(values: np.ndarray) -> dict[str, Any]:
    """The fields of `Rows` for it."""
    return {"label": np.where(np.isnan(values), NO_LABEL, 0).astype(np.int8), "number": values.astype(np.float32)}


class TableWriter:
    def __init__(
        self, ids: list[str], calendar: np.ndarray | None, label: str | None, classes: list[ClassValue]
    ) -> None:
        numeric = all(word.isascii() and word.isdigit() and len(word) < 19 and str(int(word)) == word for word in ids)
        self._ids = pa.array([int(word) for word in ids] if numeric else ids)
        self._calendar, self._label, self._classes = calendar, label, classes
        mixed = len({isinstance(value, str) for value in classes}) > 1
        self._class_values = pa.array([str(value) for value in classes] if mixed else classes)
        self._stock_rows = np.zeros(len(ids), np.int64)
        self._hashes: dict[str, Any] = {}

    def write(self, chunks: Iterable[Rows], folder: Path, rows: int, counts: Counter[str]) -> dict[str, Any]:
        """Write the Parquet file and the index, and return what was learned on the way."""
        checks = FeatureChecks(rows, counts)
        parquet, bar = None, None
        with (folder / INDEX).open("wb") as index:
            try:
                for chunk in chunks:
                    table = self._arrow(chunk, checks.examine(chunk.features, self._label_columns(chunk)))
                    parquet = parquet or _parquet_writer(folder / PARQUET, table.schema)
                    parquet.write_table(table, row_group_size=len(table))
                    index.write(self._index(chunk).tobytes())
                    self._stock_rows += np.bincount(chunk.stock, minlength=len(self._ids))
                    counts["rows without a label"] += int((chunk.label == NO_LABEL).sum())
                    bar = console.progress("Writing Parquet", rows, " rows") if bar is None else bar
                    bar.update(len(table))
            finally:
                for opened in (bar, parquet):
                    if opened is not None:
                        opened.close()
        for name in (PARQUET, INDEX):
            flush_to_disk(folder / name)
        return {
            "fingerprint": self._fingerprint(),
            "ids": self._ids.to_pylist(),
            "stock_rows": self._stock_rows.tolist(),
            "dates": None if self._calendar is None else self._calendar.astype(str).tolist(),
            "largest": checks.largest(),
            "warnings": checks.warnings(),
            "parquet_bytes": (folder / PARQUET).stat().st_size,
        }

    def _label_columns(self, chunk: Rows) -> dict[str, np.ndarray]:
        others = {name: values for name, values in chunk.extras.items() if is_label_name(name)}
        return others | ({self._label: chunk.label_values} if self._label else {})

    def _arrow(self, chunk: Rows, features: dict[str, np.ndarray]) -> pa.Table:
        dates = chunk.day if self._calendar is None else self._calendar[chunk.day]
        columns = {"id": self._ids.take(chunk.stock), "date": pa.array(dates)}
        for name in features.keys() & {"id", "date", "forward_return", "eligible"} & {*columns, *chunk.extras}:
            fix = "Rename that column, or add it to --data.exclude."
            raise UserError(f"The table needs the name {name!r} itself. {fix}")
        columns |= {name: pa.array(values, from_pandas=True) for name, values in (features | chunk.extras).items()}
        if self._label and chunk.number is not None:
            columns[self._label] = pa.array(chunk.number, from_pandas=True)
        elif self._label:
            columns[self._label] = self._class_values.take(pa.array(chunk.label, mask=chunk.label == NO_LABEL))
        # Hash each column for the fingerprint, which ignores case and column order. "x " avoids clashes of names.
        content = {f"x {name}": values for name, values in features.items()} | chunk.extras
        content |= {} if chunk.number is None else {"number": chunk.number}
        for name, values in (content | {"date": dates.astype(np.int64), "label": chunk.label}).items():
            canonical = np.where(np.isnan(values), np.nan, values + 0) if values.dtype.kind == "f" else values
            self._hashes.setdefault(name, hashlib.sha256()).update(np.ascontiguousarray(canonical).data)
        return pa.table(columns)

    def _index(self, chunk: Rows) -> np.ndarray:
        index = np.empty(len(chunk.day), INDEX_ROW)
        for field in ("day", "label", "traded", "eligible"):
            index[field] = getattr(chunk, field)
        return index

    def _fingerprint(self) -> str:
        columns = sorted((name.casefold(), digest.hexdigest()) for name, digest in self._hashes.items())
        content = columns, self._ids.to_pylist(), self._stock_rows.tolist(), [str(value) for value in self._classes]
        return hashlib.sha256(repr(content).casefold().encode()).hexdigest()[:16]


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Float features barely compress, and dictionary-encoding them would take longer than the rest of the write.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    stamped = schema.with_metadata({"stocklstm.format_version": str(FORMAT_VERSIONS["table"])})
    return pq.ParquetWriter(path, stamped, use_dictionary=repeating, write_statistics=repeating, compression="none")
