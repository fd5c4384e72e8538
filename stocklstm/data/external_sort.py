"""Group more records than memory holds by a key, through one file of sorted runs.

DuckDB sorts about as fast but needs over four times the memory, and pyarrow sorts only in memory.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

RUN_BYTES = 64 << 20
CHUNK_BYTES = 32 << 20


class ExternalSort:
    """Takes structured records in any order, and gives chunks that each hold all records of some keys.

    Keys are small integers. `ranks()` maps each to its place in the order; it may renumber as new keys
    arrive, but must keep the old ones' order. Records of one key keep the order in which they came.
    """

    def __init__(self, file: Path, key: str, ranks: Callable[[], np.ndarray]) -> None:
        self._file, self._key, self._ranks = file, key, ranks
        self._waiting: list[np.ndarray] = []
        self._waiting_bytes = 0
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []  # each run's keys, and where they start in the file
        self._dtype: np.dtype = np.dtype(np.uint8)
        self.rows = 0

    def add(self, records: np.ndarray) -> None:
        if len(records):
            self._dtype = records.dtype
            self._waiting.append(records)
            self._waiting_bytes += records.nbytes
            self.rows += len(records)
        if self._waiting_bytes >= RUN_BYTES:
            self._write_run()

    def chunks(self) -> Iterator[np.ndarray]:
        self._write_run()
        ranks = self._ranks()
        counts = np.zeros(len(ranks), np.int64)
        for keys, starts in self._runs:
            counts[ranks[keys]] += np.diff(starts)
        chunk_of_rank = (np.cumsum(counts) - counts) * self._dtype.itemsize // CHUNK_BYTES
        edges = np.append(np.unique(chunk_of_rank, return_index=True)[1], len(ranks))
        cuts = [starts[np.searchsorted(ranks[keys], edges)] for keys, starts in self._runs]
        for chunk, (first, last) in enumerate(pairwise(edges)):
            if counts[first:last].any():
                yield self._sorted([self._read(cut[chunk], cut[chunk + 1]) for cut in cuts], ranks)

    def _write_run(self) -> None:
        if not self._waiting:
            return
        run = self._sorted(self._waiting, self._ranks())
        self._waiting, self._waiting_bytes = [], 0
        starts = group_starts(run[self._key])
        self._runs.append((run[self._key][starts], self.rows - len(run) + np.append(starts, len(run))))
        with self._file.open("ab") as file:
            file.write(run.view(np.uint8).data)

    def _read(self, start: int, stop: int) -> np.ndarray:
        return np.fromfile(self._file, self._dtype, count=stop - start, offset=start * self._dtype.itemsize)

    def _sorted(self, parts: list[np.ndarray], ranks: np.ndarray) -> np.ndarray:
        # As bytes, since NumPy joins structured arrays field by field.
        records = np.concatenate([part.view(np.uint8) for part in parts]).view(self._dtype)
        return sorted_by(records, ranks[records[self._key]])


def sorted_by(records: np.ndarray, keys: np.ndarray) -> np.ndarray:
    in_order = bool((keys[1:] >= keys[:-1]).all())
    return records if in_order else records.take(np.argsort(keys, kind="stable"))


def group_starts(keys: np.ndarray) -> np.ndarray:
    """Where each stretch of equal keys begins."""
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))


def groups(records: np.ndarray, key: str) -> list[np.ndarray]:
    return np.split(records, group_starts(records[key])[1:])


def first_rows(stock: np.ndarray) -> np.ndarray:
    """For each row, the row on which its stock begins."""
    starts = group_starts(stock)
    return np.repeat(starts, np.diff(starts, append=len(stock)))
