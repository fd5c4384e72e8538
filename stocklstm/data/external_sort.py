"""Group more records than memory holds by a key, through one file of sorted runs.

DuckDB sorts about as fast but needs over four times the memory, and pyarrow sorts only in memory.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

RUN_BYTES = 64 << 20
CHUNK_BYTES = 32 << 20


@dataclass(frozen=True)
class _Run:
    """A stretch of the file whose records are sorted."""

    keys: np.ndarray  # each key that it holds, in order
    starts: np.ndarray  # the record of the file at which each key starts, and then the run's end


class ExternalSort:
    """Takes structured records in any order, and gives chunks that each hold all records of some keys.

    `key` names a field of small integers. `ranks()` gives an array of each key's place in the wanted order. It is a
    function because new keys may arrive with the records: the places may then change, but not the old keys' order.
    Records of one key keep the order in which they came.
    """

    def __init__(self, file: Path, key: str, ranks: Callable[[], np.ndarray]) -> None:
        self._file = file
        self._key = key
        self._ranks = ranks
        self._waiting: list[np.ndarray] = []  # records that are in no run yet
        self._waiting_bytes = 0
        self._runs: list[_Run] = []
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
        """All records in order. A chunk is a range of ranks, so each run holds its part of it in one piece."""
        self._write_run()
        ranks = self._ranks()
        records_of_rank = np.zeros(len(ranks), np.int64)
        for run in self._runs:
            records_of_rank[ranks[run.keys]] += np.diff(run.starts)

        chunk_edges = self._chunk_edges(records_of_rank)
        edges_in_file = [run.starts[np.searchsorted(ranks[run.keys], chunk_edges)] for run in self._runs]
        for chunk, (first_rank, end_rank) in enumerate(pairwise(chunk_edges)):
            if records_of_rank[first_rank:end_rank].any():
                yield self._read_chunk(chunk, edges_in_file, ranks)

    def _chunk_edges(self, records_of_rank: np.ndarray) -> np.ndarray:
        """The rank at which each chunk starts, and then the number of ranks."""
        records_before_rank = np.cumsum(records_of_rank) - records_of_rank
        chunk_of_rank = records_before_rank * self._dtype.itemsize // CHUNK_BYTES
        _, first_ranks = np.unique(chunk_of_rank, return_index=True)
        return np.append(first_ranks, len(records_of_rank))

    def _read_chunk(self, chunk: int, edges_in_file: list[np.ndarray], ranks: np.ndarray) -> np.ndarray:
        parts = [self._read(edges[chunk], edges[chunk + 1]) for edges in edges_in_file]
        return self._sorted(parts, ranks)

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
        self._runs.append(_Run(keys[starts], records_in_file + np.append(starts, len(records))))
        with self._file.open("ab") as file:
            file.write(records.view(np.uint8).data)

    def _sorted(self, parts: list[np.ndarray], ranks: np.ndarray) -> np.ndarray:
        # Joined as bytes, since NumPy joins structured arrays slowly, field by field.
        records = np.concatenate([part.view(np.uint8) for part in parts]).view(self._dtype)
        return sorted_by(records, ranks[records[self._key]])


def sorted_by(records: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A stable sort that makes no copy if the records are in order already."""
    if (keys[1:] >= keys[:-1]).all():
        return records
    return records.take(np.argsort(keys, kind="stable"))


def group_starts(keys: np.ndarray) -> np.ndarray:
    """Where each stretch of equal keys begins."""
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))


def groups(records: np.ndarray, key: str) -> list[np.ndarray]:
    """The records of each stretch of equal keys."""
    return np.split(records, group_starts(records[key])[1:])


def first_rows(stock: np.ndarray) -> np.ndarray:
    """For each row, the row on which its stock begins."""
    starts = group_starts(stock)
    lengths = np.diff(starts, append=len(stock))
    return np.repeat(starts, lengths)
