"""What a baseline may learn from, and the windows that it must score."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from stocklstm.data.windows.samples import Samples
from stocklstm.data.windows.splits import TRAIN, VAL
from stocklstm.evaluation.past_returns import PastReturns, past_returns

# For the linear models, which gain nothing from more.
TRAINING_SAMPLES = 120_000
VALIDATION_SAMPLES = 40_000
_MOST_INPUTS = 256  # days times features: a larger window is averaged over blocks of days
_TRAINING_SHARE = 0.85  # of the samples, when the run had no validation period


class Windows(Protocol):
    """A data set whose windows can be read as arrays, scaled as the model saw them."""

    @property
    def samples(self) -> Samples: ...

    def block_means(self, end_rows: np.ndarray, edges: np.ndarray) -> Iterator[np.ndarray]:
        """[samples, blocks, features], some samples at a time: each feature's mean over each block of days.

        Block i runs from `edges[i]` days before the window's last day back to, and not including, `edges[i + 1]`.
        """


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray  # [samples, blocks, features]
    labels: np.ndarray  # [samples]


@dataclass(frozen=True)
class History:
    """The examples that a baseline is fitted on, and those that choose its penalty or its number of trees."""

    training: Examples
    validation: Examples


@dataclass(frozen=True)
class BaselineInputs:
    """All that the baselines share. Each part is computed once, when the first baseline asks for it."""

    test: Windows
    end_rows: np.ndarray  # the windows of `test` that are to be scored
    training: Windows | None  # usually the same as `test`; None if the model's training data is not at hand
    threads: int = 1

    @property
    def num_features(self) -> int:
        return len(self.test.samples.features)

    @cached_property
    def edges(self) -> np.ndarray:
        """Where a window is cut into blocks: at each day if that gives few enough inputs, else ever further apart."""
        days = self.test.samples.options.look_back
        if days * self.num_features <= _MOST_INPUTS:
            return np.arange(days + 1)
        blocks = max(3, _MOST_INPUTS // 2 // self.num_features)
        block_ends = np.geomspace(1, days, blocks).round().astype(int)
        return np.unique([0, *block_ends])

    @cached_property
    def learning_rows(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The end rows for fitting, and those for validation. None if there is nothing to learn from."""
        if self.training is None or not self.training.samples.counts["train"]:
            return None
        training_rows, validation_rows = _training_and_validation_rows(self.training.samples)
        return (training_rows, validation_rows) if len(training_rows) else None

    def history(self) -> History | None:
        """For a linear model. It is not kept, so that its memory is free for the trees."""
        if self.training is None or self.learning_rows is None:
            return None
        training_rows, validation_rows = self.learning_rows
        return History(
            training=self._examples(self.training, training_rows, TRAINING_SAMPLES),
            validation=self._examples(self.training, validation_rows, VALIDATION_SAMPLES),
        )

    @cached_property
    def class_shares(self) -> np.ndarray:
        """Each class's share of the training labels, with one more sample of each, so that none is impossible."""
        counts = np.ones(len(self.test.samples.table.classes))
        if self.training is not None:
            samples = self.training.samples
            counts += np.bincount(samples.labels[samples.status == TRAIN], minlength=len(counts))
        return counts / counts.sum()

    @cached_property
    def past_returns(self) -> PastReturns | None:
        return past_returns(self.test.samples.table, self.end_rows)

    def test_inputs(self) -> Iterator[np.ndarray]:
        """The windows to score, some at a time, as `Examples.inputs`."""
        return self.test.block_means(self.end_rows, self.edges)

    def _examples(self, windows: Windows, end_rows: np.ndarray, most: int) -> Examples:
        chosen = evenly_spaced(end_rows, most)
        inputs = np.concatenate(list(windows.block_means(chosen, self.edges)))
        return Examples(inputs, windows.samples.labels[chosen])


def evenly_spaced(end_rows: np.ndarray, most: int) -> np.ndarray:
    if len(end_rows) <= most:
        return end_rows
    return end_rows[np.linspace(0, len(end_rows) - 1, most).astype(int)]


def _training_and_validation_rows(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The run's own periods. If it had no validation period, the last training dates serve as one, after a purge."""
    end_rows = samples.end_rows("train")
    if samples.counts["val"]:
        return end_rows, np.flatnonzero(samples.status == VAL)
    day = samples.table.index["day"][end_rows]
    validation_start = np.quantile(day, _TRAINING_SHARE)
    purge = samples.options.label_lag + samples.table.horizon
    return end_rows[day < validation_start - purge], end_rows[day >= validation_start]
