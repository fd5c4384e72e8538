"""Write the table chunk by chunk, and on the way hash its content and check its features."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.storage import FORMAT_VERSIONS, flush_to_disk
from stocklstm.common.threads import prefetch
from stocklstm.ingest.future import FutureSearch
from stocklstm.ingest.rows import Labels, Rows
from stocklstm.ingest.table import INDEX, INDEX_ROW, PARQUET, TRAITS, ClassValue

UNLABELLED = "rows without a label"
_MOST_DIGITS = 18  # any such number fits an int64
_HUGE_FEATURE = 1e8


class TableWriter:
    """The writer of a table's Parquet file, index and traits."""

    def __init__(
        self,
        ids: list[str],
        calendar: np.ndarray | None,
        label: str | None,
        classes: list[ClassValue],
        is_tail: bool = False,
    ) -> None:
        self._is_tail = is_tail
        self._ids = _id_array(ids)
        self._calendar = calendar
        self._label = label
        self._classes = classes
        self._class_values = _class_array(classes)
        self.counts: Counter[str] = Counter()  # of blank features and missing labels

    def write(self, chunks: Iterator[Rows], folder: Path, expected_rows: int, search: FutureSearch) -> dict[str, Any]:
        """Write the rows into `folder`, and return the fields of `Table` that are known only once all are seen.

        The Parquet file gets a row group for each chunk. Another thread makes the next chunk meanwhile.
        """
        checks = _FeatureChecks(self.counts)
        fingerprint = _Fingerprint()
        stock_rows = np.zeros(len(self._ids), np.int64)
        parquet = None
        traits = None
        with closing(prefetch(chunks)) as coming, ExitStack() as opened:
            index = opened.enter_context((folder / INDEX).open("wb"))
            for chunk in coming:
                features = checks.examine(chunk.features)
                search.add(chunk, features)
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
                self.counts[UNLABELLED] += int(chunk.labels.missing.sum())
                bar.update(len(table))
        with ThreadPoolExecutor(1) as thread:  # the search runs while this thread waits for the disk
            doubts = thread.submit(search.doubts)
            flush_to_disk(folder / PARQUET)
        flush_to_disk(folder / INDEX)
        if traits:
            flush_to_disk(folder / TRAITS)

        ids = self._ids.to_pylist()
        return {
            "fingerprint": fingerprint.finish(ids, stock_rows.tolist(), self._classes),
            "ids": ids,
            "stock_rows": stock_rows.tolist(),
            "dates": None if self._calendar is None else self._calendar.astype(str).tolist(),
            "largest": checks.largest(),
            "extras": list(chunk.extras),
            "feature_warnings": checks.warnings(self._is_tail),
            "doubts": doubts.result(),
            "parquet_bytes": (folder / PARQUET).stat().st_size,
        }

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
    """Return an Arrow array with nulls for NaN. Arrow's own `from_pandas` takes several times as long."""
    if values.dtype.kind != "f":
        return pa.array(values)
    is_known = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(is_known), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _id_array(ids: list[str]) -> pa.Array:
    """Return the ids as integers if that loses nothing, such as a leading zero, and else as text."""

    def is_integer(word: str) -> bool:
        return word.isascii() and word.isdigit() and len(word) <= _MOST_DIGITS and str(int(word)) == word

    if all(map(is_integer, ids)):
        return pa.array([int(word) for word in ids])
    return pa.array(ids)


def _class_array(classes: list[ClassValue]) -> pa.Array:
    """Return the classes as one Arrow type, in which numbers among words become words."""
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
    index["overrun"] = np.minimum(chunk.overrun, np.iinfo(INDEX_ROW["overrun"]).max)
    index["eligible"] = chunk.eligible
    return index


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Float features barely compress, and dictionary-encoding them would take longer than the rest of the write.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    stamped = schema.with_metadata({"stocklstm.format_version": str(FORMAT_VERSIONS["table"])})
    return pq.ParquetWriter(path, stamped, use_dictionary=repeating, write_statistics=repeating, compression="none")


class _Fingerprint:
    """The hash of a table's content. It ignores the case and order of the columns, and how rows fall into chunks.

    Checkpoints store it to know their data again, so the same content must always give the same hash.
    """

    def __init__(self) -> None:
        self._column_hashes: defaultdict[str, Any] = defaultdict(hashlib.sha256)

    def add(self, chunk: Rows, dates: np.ndarray, features: dict[str, np.ndarray]) -> None:
        """Hash a chunk, whose `features` are given as they are stored."""
        for name, values in features.items():
            self._add_column(f"x {name}", values)  # the prefix keeps a feature named `label` apart from the label
        for name, values in chunk.extras.items():
            self._add_column(name, values)
        if chunk.labels.numbers is not None:
            self._add_column("number", chunk.labels.numbers)
        self._add_column("date", dates.astype(np.int64))
        self._add_column("label", chunk.labels.classes)

    def finish(self, ids: list[Any], stock_rows: list[int], classes: list[ClassValue]) -> str:
        columns = sorted((name.casefold(), digest.hexdigest()) for name, digest in self._column_hashes.items())
        content = (columns, ids, stock_rows, [str(value) for value in classes])
        return hashlib.sha256(repr(content).casefold().encode()).hexdigest()[:16]

    def _add_column(self, name: str, values: np.ndarray) -> None:
        if values.dtype.kind == "f":
            # Equal values must have equal bytes: NaN has many bit patterns, and adding 0 turns -0.0 into 0.0.
            values = values + 0
            values[np.isnan(values)] = np.nan
        self._column_hashes[name].update(np.ascontiguousarray(values).data)


class _FeatureChecks:
    """Checks the features for blanks, infinities and constants as they are written."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._lowest: dict[str, float] = {}
        self._highest: dict[str, float] = {}

    def examine(self, features: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Take note of a chunk, and give its features as they are stored: as float32, with infinities blank."""
        stored = {}
        for name, values in features.items():
            stored[name] = self._finite_float32(values)
            self._note_range(name, stored[name])
        return stored

    def largest(self) -> dict[str, float]:
        """Return each feature's largest absolute value."""
        return {name: max(0.0, -lowest, self._highest[name]) for name, lowest in self._lowest.items()}

    def warnings(self, is_tail: bool) -> list[str]:
        blank = [name for name, lowest in self._lowest.items() if lowest == np.inf]
        constant = [name for name, lowest in self._lowest.items() if lowest == self._highest[name]]
        huge = [name for name, size in self.largest().items() if size > _HUGE_FEATURE]
        groups = {
            f"blank on every {'recent ' if is_tail else ''}row": blank,
            "constant": [] if is_tail else constant,  # a slow one may well be, for a while
            "over 1e8 in size, where float32 keeps 7 digits": huge,
        }
        return [f"{len(names)} feature(s) {state}: {', '.join(names)}." for state, names in groups.items() if names]

    def _finite_float32(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # what is too large for float32 becomes infinite
            values = values.astype(np.float32, copy=False)
        infinite = np.isinf(values)
        self._counts["blank feature values, fed as 0 after scaling"] += int(np.count_nonzero(np.isnan(values)))
        self._counts["infinite feature values, treated as blank"] += int(np.count_nonzero(infinite))
        return np.where(infinite, np.float32("nan"), values) if infinite.any() else values

    def _note_range(self, name: str, values: np.ndarray) -> None:
        self._lowest[name] = float(np.fmin.reduce(values, initial=self._lowest.get(name, np.inf)))
        self._highest[name] = float(np.fmax.reduce(values, initial=self._highest.get(name, -np.inf)))
