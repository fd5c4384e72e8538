"""Cut an epoch's labels into sequences, steps and micro-batches. It is all arithmetic on row numbers.

A sequence scores up to K labels of neighbouring windows in one forward pass, as docs/training.md draws. It is given
by `first`, the end row of its first window, and by `count`, its number of labels.

Here a run is an unbroken stretch of neighbouring windows, and a rank is one of the processes that train together.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class BlockLayout:
    """The places of an epoch's sequences in a grid of dates and stocks, where each step holds a block of dates."""

    first_days: list[int]  # of each step's block
    columns: np.ndarray  # of each sequence's stock
    dates: int
    stocks: int
    ranks: int


@dataclass(frozen=True)
class BatchPlan:
    """The sequences of an epoch, and this rank's micro-batches. Micro-batch i holds `first[starts[i]:stops[i]]`."""

    first: np.ndarray
    count: np.ndarray | None  # None when each sequence has one label
    starts: list[int]
    stops: list[int]
    labels: list[int]  # in each micro-batch
    labels_over_ranks: list[int]  # in the micro-batches that all ranks run at the same time
    longest: list[int]  # the largest count in each micro-batch
    weights: list[float]  # multiply each micro-batch's summed loss, so that together they give the step's mean loss
    wanted: np.ndarray | None = None  # [sequences, K], for shared scoring: the windows that are asked for
    blocks: BlockLayout | None = None


class TrainingPlan:
    """A plan for epochs that score each label once.

    All epochs have the same number of steps, since Lightning reads a loader's length once.
    """

    def __init__(
        self,
        is_end_row: np.ndarray,
        labels_per_sequence: int,
        batch_size: int,
        micro_batch_size: int,
        ranks: int = 1,
        sequence_multiple: int = 1,
        fewest_steps: int = 1,
        is_blank: np.ndarray | None = None,
    ) -> None:
        """Count an epoch's steps and micro-batches.

        Steps are cut to hold a multiple of `sequence_multiple` sequences, but so as to leave `fewest_steps`.
        `is_blank` marks the rows with a window whose label is padding. A sequence runs on through a few of those,
        since one that stopped would cost as much as a full one.
        """
        self._labels_per_sequence = labels_per_sequence
        self._batch_size = batch_size
        self._ranks = ranks
        self._blanks = (
            np.zeros(0, np.int32) if is_blank is None else _short_gaps(is_end_row, is_blank, labels_per_sequence // 2)
        )
        is_in_run = is_end_row.copy()
        is_in_run[self._blanks] = True
        self._run_first, self._run_length = runs_of(is_in_run)
        self.labels = int(np.count_nonzero(is_end_row))
        self.steps = self._count_steps(sequence_multiple, fewest_steps)

        # Micro-batches are made of whole groups. Between ranks, an even share matters more than full registers.
        self._group = sequence_multiple if ranks == 1 and micro_batch_size >= sequence_multiple else 1
        groups_in_step = divide_up(self._most_sequences_in_step(), self._group)
        self.micro_batches = divide_up(groups_in_step, micro_batch_size // self._group * ranks)  # in each step

    @property
    def labels_in_step(self) -> int:
        """The batch size, or a step's mean number of labels where `sequence_multiple` has changed that."""
        if self.steps == divide_up(self.labels, self._batch_size):
            return self._batch_size
        return round(self.labels / self.steps)

    def epoch(self, random: np.random.Generator | None, rank: int = 0) -> BatchPlan:
        """Draw an epoch. With `random`, sequences are cut anew and shuffled. Without, they keep their order."""
        step_numbers = np.arange(self.steps + 1)
        if self._labels_per_sequence == 1:
            first = self._exact_windows(random)
            count = None
            edges = self._split_steps(np.minimum(step_numbers * self._batch_size, len(first)))
            labels = np.diff(edges)
        else:
            first, count = self._shared_windows(random)
            edges = self._split_steps(step_numbers * len(first) // self.steps)
            blanks = np.searchsorted(self._blanks, first + count) - np.searchsorted(self._blanks, first)
            labels = sums_between(count - blanks, edges)

        # Lightning divides each loss by the number of micro-batches, and DDP averages over the ranks. Undo both.
        labels_in_step = labels.reshape(self.steps, -1).sum(axis=1)
        step_weights = self.micro_batches * self._ranks / labels_in_step
        weights = np.repeat(step_weights, self.micro_batches)
        return plan_for_rank(first, count, edges, labels, weights, rank, self._ranks)

    def _count_steps(self, multiple: int, fewest_steps: int) -> int:
        """Count an epoch's steps. With shared windows, a step's sequences just fit the nearest multiple.

        The count does not depend on the hardware, so a run has the same steps on any machine.
        """
        by_labels = divide_up(self.labels, self._batch_size)
        if self._labels_per_sequence == 1 or multiple == 1:
            return by_labels
        most_in_epoch = self._most_sequences_in_epoch()
        groups = most_in_epoch / by_labels / multiple
        if groups < 1:
            return by_labels
        steps = divide_up(most_in_epoch, round(groups) * multiple)
        if steps < fewest_steps:
            return divide_up(most_in_epoch, int(groups) * multiple)
        return steps

    def _most_sequences_in_epoch(self) -> int:
        """Count the sequences if each run's first cut falls after its first row, which is the worst case."""
        k = self._labels_per_sequence
        return int(divide_up(self._run_length + k - 1, k).sum())

    def _most_sequences_in_step(self) -> int:
        """Return the most sequences that a step of any epoch can have, wherever the cuts fall."""
        if self._labels_per_sequence == 1:
            return min(self._batch_size, self.labels)
        return divide_up(self._most_sequences_in_epoch(), self.steps)

    def _split_steps(self, step_edges: np.ndarray) -> np.ndarray:
        """Cut each step's sequences evenly into the micro-batches of all ranks, and return the edges of those."""
        parts = self.micro_batches * self._ranks
        step_starts = step_edges[:-1, None]
        groups = divide_up(np.diff(step_edges)[:, None], self._group)
        starts = step_starts + self._group * (groups * np.arange(parts) // parts)  # [steps, parts]
        return np.append(starts, step_edges[-1])

    def _exact_windows(self, random: np.random.Generator | None) -> np.ndarray:
        """Return every end row. They are counted out from the runs in int32, at half the memory of flatnonzero."""
        labels_before_run = np.cumsum(self._run_length, dtype=np.int32) - self._run_length
        first = np.arange(self.labels, dtype=np.int32)
        first += np.repeat(self._run_first - labels_before_run, self._run_length)
        if random:
            random.shuffle(first)
        return first

    def _shared_windows(self, random: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each sequence's `first` and `count`. A run is cut every K rows, from `shift` before its first."""
        k = self._labels_per_sequence
        runs = len(self._run_first)
        shift = random.integers(k, size=runs) if random else np.zeros(runs, np.int64)
        sequences_in_run = divide_up(self._run_length + shift, k)
        sequences_before_run = np.cumsum(sequences_in_run) - sequences_in_run

        # From here on, an array has a value for each sequence. `cut`, `begin` and `end` count rows within its run.
        run = np.repeat(np.arange(runs), sequences_in_run)
        cut = (np.arange(len(run)) - sequences_before_run[run]) * k - shift[run]
        begin = np.maximum(cut, 0)
        end = np.minimum(cut + k, self._run_length[run])
        first = (self._run_first[run] + begin).astype(np.int32)
        count = (end - begin).astype(np.int32)
        if not random:
            return first, count
        order = random.permutation(len(run))
        return first[order], count[order]


def plan_for_rank(
    first: np.ndarray,
    count: np.ndarray | None,
    edges: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    rank: int,
    ranks: int,
    wanted: np.ndarray | None = None,
    blocks: BlockLayout | None = None,
) -> BatchPlan:
    """Deal micro-batches to the ranks in turn.

    `edges` and `labels` describe the micro-batches of all ranks. `weights` has a value for each turn.
    """
    starts = edges[:-1][rank::ranks].tolist()
    stops = edges[1:][rank::ranks].tolist()
    if count is None:
        longest = [1] * len(starts)
    else:
        longest = [int(count[start:stop].max(initial=1)) for start, stop in zip(starts, stops, strict=True)]
    labels_by_rank = labels.reshape(len(starts), ranks)
    return BatchPlan(
        first=first,
        count=count,
        starts=starts,
        stops=stops,
        labels=labels_by_rank[:, rank].tolist(),
        labels_over_ranks=labels_by_rank.sum(axis=1).tolist(),
        longest=longest,
        weights=weights.tolist(),
        wanted=wanted,
        blocks=blocks,
    )


def runs_of(is_end_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row and the length of each run, which is an unbroken stretch of neighbouring windows."""
    changes = np.flatnonzero(np.diff(is_end_row, prepend=False, append=False)).astype(np.int32)
    starts = changes[::2]
    stops = changes[1::2]
    return starts, stops - starts


def _short_gaps(is_end_row: np.ndarray, is_blank: np.ndarray, longest: int) -> np.ndarray:
    """Return the rows of each run of up to `longest` blanks that lies between two end rows."""
    first, length = runs_of(is_blank)
    padded = np.pad(is_end_row, 1)
    is_gap = (length <= longest) & padded[first] & padded[first + length + 1]
    return np.flatnonzero(is_blank)[np.repeat(is_gap, length)]


def sums_between(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Sum `values` from each edge to the next. Unlike np.add.reduceat, it gives 0 between equal edges."""
    sum_before = np.append(0, np.cumsum(values))
    return np.diff(sum_before[edges])


def divide_up(numerator: Any, denominator: int) -> Any:
    """Divide an integer or an array of them, and round up."""
    return -(-numerator // denominator)
