"""Cut an epoch's labels into sequences, steps and micro-batches. Pure arithmetic on row numbers.

A sequence scores up to K labels of neighbouring windows in one forward pass. It is given by `first`, the end row
of its first window, and by `count`, its number of labels.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class BatchPlan:
    """This rank's sequences. Micro-batch i is `first[starts[i]:stops[i]]`."""

    first: np.ndarray
    count: np.ndarray | None  # None when each sequence has one label
    starts: list[int]
    stops: list[int]
    labels: list[int]  # in each micro-batch
    labels_over_ranks: list[int]  # in the micro-batches that all ranks run at the same time
    longest: list[int]  # the largest count in each micro-batch
    weights: list[float]  # multiply each micro-batch's summed loss, so that together they give the step's mean loss
    wanted: np.ndarray | None = None  # [sequences, K], for shared scoring: the windows that are asked for


class TrainingPlan:
    """Every epoch scores each label once, in the same number of steps: Lightning reads a loader's length once."""

    def __init__(
        self, is_end_row: np.ndarray, labels_per_sequence: int, batch_size: int, micro_batch_size: int, ranks: int = 1
    ) -> None:
        """`is_end_row` marks the rows on which a training window ends."""
        self.labels = int(np.count_nonzero(is_end_row))
        self._k, self._batch_size, self._ranks = labels_per_sequence, batch_size, ranks
        self.steps = _ceil(self.labels, batch_size)
        self._run_first, self._run_length = runs_of(is_end_row)
        if self._k == 1:
            most = min(batch_size, self.labels)
        else:
            most = _ceil(int(_ceil(self._run_length + self._k - 1, self._k).sum()), self.steps)
        self.micro_batches = _ceil(most, micro_batch_size * ranks)

    def epoch(self, random: np.random.Generator | None, rank: int = 0) -> BatchPlan:
        """With `random`, sequences get new boundaries and are shuffled. Without, they keep the table's order."""
        first, count = self._sequences(random)
        if count is None:
            step_edges = np.minimum(np.arange(self.steps + 1) * self._batch_size, len(first))
        else:
            step_edges = np.arange(self.steps + 1) * len(first) // self.steps
        parts = self.micro_batches * self._ranks
        edges = step_edges[:-1, None] + np.diff(step_edges)[:, None] * np.arange(parts + 1) // parts
        labels = np.diff(edges if count is None else np.append(0, np.cumsum(count))[edges])  # [steps, parts]
        # Lightning divides each loss by the number of micro-batches, and DDP averages over the ranks.
        weights = np.repeat(parts / labels.sum(axis=1), self.micro_batches)
        starts, stops = edges[:, :-1][:, rank :: self._ranks].ravel(), edges[:, 1:][:, rank :: self._ranks].ravel()
        longest = [1 if count is None else int(count[a:b].max(initial=1)) for a, b in zip(starts, stops, strict=True)]
        by_rank = labels.reshape(-1, self._ranks)
        own, over_ranks = by_rank[:, rank].tolist(), by_rank.sum(axis=1).tolist()
        return BatchPlan(first, count, starts.tolist(), stops.tolist(), own, over_ranks, longest, weights.tolist())

    def _sequences(self, random: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray | None]:
        k, run_first, run_length = self._k, self._run_first, self._run_length
        if k == 1:
            first = np.arange(self.labels, dtype=np.int32)
            first += np.repeat(run_first - (np.cumsum(run_length, dtype=np.int32) - run_length), run_length)
            if random:
                random.shuffle(first)
            return first, None
        # Each run of neighbouring windows is cut on a grid of K that starts `shift` rows before it.
        shift = random.integers(k, size=len(run_first)) if random else np.zeros(len(run_first), np.int64)
        sequences_in_run = _ceil(run_length + shift, k)
        run = np.repeat(np.arange(len(sequences_in_run)), sequences_in_run)
        grid = (np.arange(len(run)) - (np.cumsum(sequences_in_run) - sequences_in_run)[run]) * k - shift[run]
        begin, end = np.maximum(grid, 0), np.minimum(grid + k, run_length[run])
        order = random.permutation(len(run)) if random else slice(None)
        return (run_first[run] + begin).astype(np.int32)[order], (end - begin).astype(np.int32)[order]


def runs_of(is_end_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row and the length of each stretch of neighbouring windows."""
    edges = np.flatnonzero(np.diff(is_end_row, prepend=False, append=False)).astype(np.int32)
    return edges[::2], edges[1::2] - edges[::2]


def _ceil(numerator: Any, denominator: int) -> Any:
    return -(-numerator // denominator)
