"""What a baseline may learn from, and the windows that it must score."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional

from stocklstm.data.module import StockDataModule
from stocklstm.data.windows.splits import VAL

TRAINING_SAMPLES, VALIDATION_SAMPLES = 120_000, 40_000
_MOST_INPUTS = 256
_CHUNK = 20_000


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray  # [samples, blocks, features]
    labels: np.ndarray


@dataclass(frozen=True)
class Contest:
    data: StockDataModule
    end_rows: np.ndarray
    training: StockDataModule | None  # usually `data` again. None if what the model was trained on is not at hand.

    @cached_property
    def edges(self) -> np.ndarray:
        """A window is cut into blocks of days, counted back from its last: single days if they fit, else growing."""
        days, features = self.data.options.look_back, self.data.num_features
        if days * features <= _MOST_INPUTS:
            return np.arange(days + 1)
        return np.unique([0, *np.geomspace(1, days, max(3, _MOST_INPUTS // 2 // features)).round().astype(int)])

    @cached_property
    def examples(self) -> tuple[Examples, Examples] | None:
        """Even samples of the training and the validation windows. Without a split, the last dates validate."""
        if self.training is None or not (samples := self.training.samples).counts["train"]:
            return None
        training = samples.end_rows("train")
        if samples.counts["val"]:
            validation = np.flatnonzero(samples.status == VAL)
        else:
            day = samples.table.index["day"][training]
            cut, purge = np.quantile(day, 0.85), samples.options.label_lag + samples.table.horizon
            training, validation = training[day < cut - purge], training[day >= cut]
        if not len(training):
            return None
        sizes = ((training, TRAINING_SAMPLES), (validation, VALIDATION_SAMPLES))
        chosen = [rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)] for rows, most in sizes]
        first, second = (
            Examples(np.concatenate([*self._inputs(self.training, rows)]), samples.labels[rows]) for rows in chosen
        )
        return first, second

    def test_inputs(self, blocks: int | None = None) -> Iterator[np.ndarray]:
        return self._inputs(self.data, self.end_rows, blocks)

    def _inputs(self, data: StockDataModule, end_rows: np.ndarray, blocks: int | None = None) -> Iterator[np.ndarray]:
        """The mean of each scaled feature over each block, or over the latest `blocks`."""
        panel, edges = (
            data.windows(torch.device("cpu"), torch.float32).panel,
            torch.from_numpy(self.edges[: blocks and blocks + 1]),
        )
        for rows in torch.from_numpy(end_rows).split(_CHUNK):
            if len(edges) > (length := int(edges[-1])):
                windows = panel.unfold(0, length, 1).transpose(1, 2)  # a view, so each window is copied in one piece
                yield windows.index_select(0, rows - (length - 1)).flip(1).numpy()
            else:
                days = rows[:, None] - torch.arange(length)
                starts = torch.arange(len(rows))[:, None] * length + edges[:-1]
                means = functional.embedding_bag(days.view(-1), panel, starts.view(-1))
                yield means.view(len(rows), len(edges) - 1, -1).numpy()
