"""The hash of a table's content. It ignores the case and the order of the columns, and how rows fall into chunks.

Checkpoints store it to know their data again, so the same content must always give the same hash.
"""

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np

from stocklstm.data.convert.rows import Rows
from stocklstm.data.table import ClassValue


class Fingerprint:
    def __init__(self) -> None:
        self._column_hashes: defaultdict[str, Any] = defaultdict(hashlib.sha256)

    def add(self, chunk: Rows, dates: np.ndarray, features: dict[str, np.ndarray]) -> None:
        """`features` are the chunk's, as they are stored."""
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
