"""Fit the baselines on the same scaled windows that the model reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from stocklstm import console
from stocklstm.data.windows.panel import load_panel
from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.baseline_inputs import BaselineInputs
from stocklstm.evaluation.baselines import BaselineForecasts, baseline_forecasts
from stocklstm.evaluation.tasks import task_of
from stocklstm.hardware.memory import release_freed_memory

_WINDOWS_AT_A_TIME = 10_000


@dataclass(frozen=True)
class PanelWindows:
    """Hands the windows to the baselines as arrays. torch gathers them, on all cores."""

    samples: Samples

    def block_means(self, end_rows: np.ndarray, edges: np.ndarray) -> Iterator[np.ndarray]:
        panel = load_panel(self.samples.table, self.samples.fitted.scaler, torch.float32)
        days = int(edges[-1])
        has_a_block_for_each_day = len(edges) - 1 == days
        for start in range(0, len(end_rows), _WINDOWS_AT_A_TIME):
            rows = torch.tensor(end_rows[start : start + _WINDOWS_AT_A_TIME])
            if has_a_block_for_each_day:
                yield _latest_days(panel, rows, days).numpy()
            else:
                yield _means_over_blocks(panel, rows, torch.from_numpy(edges)).numpy()


def _latest_days(panel: torch.Tensor, end_rows: torch.Tensor, days: int) -> torch.Tensor:
    """[samples, days, features], the latest day first."""
    windows = panel.unfold(0, days, 1).transpose(1, 2)  # a view, so each window is copied in one piece
    return windows.index_select(0, end_rows - (days - 1)).flip(1)


def _means_over_blocks(panel: torch.Tensor, end_rows: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
    """[samples, blocks, features]. `embedding_bag` averages rows as it gathers them, so no window is copied whole."""
    days = int(edges[-1])
    rows = end_rows[:, None] - torch.arange(days)  # [samples, days]
    block_starts = torch.arange(len(end_rows))[:, None] * days + edges[:-1]  # [samples, blocks]: places in `rows`
    means = functional.embedding_bag(rows.view(-1), panel, block_starts.view(-1))
    return means.view(*block_starts.shape, -1)


def baseline_inputs(test: Samples, end_rows: np.ndarray, training: Samples | None) -> BaselineInputs:
    """The baselines learn from `training`, if there is any, and score the windows of `test` that end on these rows."""
    training_windows = None if training is None else PanelWindows(training)
    return BaselineInputs(PanelWindows(test), end_rows, training_windows, torch.get_num_threads())


def fit_baselines(test: Samples, end_rows: np.ndarray, training: Samples | None) -> BaselineForecasts:
    console.say("Fitting the baselines.")
    release_freed_memory()
    forecasts = baseline_forecasts(task_of(test.table).baselines, baseline_inputs(test, end_rows, training))
    release_freed_memory()
    return forecasts
