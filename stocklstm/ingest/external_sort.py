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
    """A sort through the disk. It takes structured records in any order, and gives chunks of whole keys.

    `key` names a field of small integers. `ranks()` gives an array of each key's place in the wanted order. It is a
    function because new keys may arrive with the records: the places may then change, but not the old keys' order.
    Records of one key keep the order in which they came.
    """

    def __init__(self, file: Path, key: str, ranks: Callable[[], np.ndarray]) -> None:
        self._file = file
        file.unlink(missing_ok=True)  # runs are appended to it
        self._key = key
        self._ranks = ranks
        self._waiting: list[np.ndarray] = []  # records that are in no run yet
        self._waiting_bytes = 0
        # A run is a sorted stretch of the file. Each has its keys in order, and the record at which each key starts,
        # followed by the run's end.
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []
        self._dtype: np.dtype = np.dtype(np.uint8)  # the first records bring the real one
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
        """Yield all records in order. A chunk is a range of ranks, so each run holds its part of it in one piece."""
        self._write_run()
        ranks = self._ranks()
        records_of_rank = np.zeros(len(ranks), np.int64)
        for keys, starts in self._runs:
            records_of_rank[ranks[keys]] += np.diff(starts)

        chunk_edges = self._chunk_edges(records_of_rank)
        edges_in_file = [starts[np.searchsorted(ranks[keys], chunk_edges)] for keys, starts in self._runs]
        for chunk, (first_rank, end_rank) in enumerate(pairwise(chunk_edges)):
            if records_of_rank[first_rank:end_rank].any():
                yield self._sorted([self._read(edges[chunk], edges[chunk + 1]) for edges in edges_in_file], ranks)

    def _chunk_edges(self, records_of_rank: np.ndarray) -> np.ndarray:
        """Return the rank at which each chunk starts, and then the number of ranks."""
        records_before_rank = np.cumsum(records_of_rank) - records_of_rank
        chunk_of_rank = records_before_rank * self._dtype.itemsize // CHUNK_BYTES
        _, first_ranks = np.unique(chunk_of_rank, return_index=True)
        return np.append(first_ranks, len(records_of_rank))

    def _read(self, start: int, stop: int) -> np.ndarray:
        return np.fromfile(self._file, self._dtype, count=stop - start, offset=start * self._dtype.itemsize)

    def _write_run(self) -> None:
        if not self._waiting:
            return
        records = self._sorted(self._waiting, self._ranks())
        self._waiting = []
        self._waiting_bytes = 0

        keys = records[self._key]
        starts = group_starts(keys)
        records_in_file = self.rows - len(records)
        self._runs.append((keys[starts], records_in_file + np.append(starts, len(records))))
        with self._file.open("ab") as file:
            file.write(records.view(np.uint8).data)

    def _sorted(self, parts: list[np.ndarray], ranks: np.ndarray) -> np.ndarray:
        # Joined as bytes, since NumPy joins structured arrays slowly, field by field.
        records = np.concatenate([part.view(np.uint8) for part in parts]).view(self._dtype)
        return sorted_by(records, ranks[records[self._key]])


def sorted_by(records: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Sort the records stably by these keys. No copy is made if they are in order already."""
    if (keys[1:] >= keys[:-1]).all():
        return records
    return records.take(np.argsort(keys, kind="stable"))


def group_starts(keys: np.ndarray) -> np.ndarray:
    """Return where each stretch of equal keys begins."""
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))


def groups(records: np.ndarray, key: str) -> list[np.ndarray]:
    """Split the records into stretches of equal keys."""
    return np.split(records, group_starts(records[key])[1:])


def first_rows(stock: np.ndarray) -> np.ndarray:
    """Return, for each row, the row on which its stock begins."""
    starts = group_starts(stock)
    lengths = np.diff(starts, append=len(stock))
    return np.repeat(starts, lengths)
