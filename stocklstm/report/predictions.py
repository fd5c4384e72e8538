"""Out-of-sample predictions, whether they come from a run, a walk-forward or a file."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.forecasters import Forecaster
from stocklstm.evaluation.holdings import Holding
from stocklstm.run_store.folds import Fold
from stocklstm.run_store.run import Run


@dataclass(frozen=True)
class Predictions:
    frame: pd.DataFrame  # as `evaluate` takes it
    samples: Samples
    model: Forecaster
    facts: dict[str, Any]  # the `data` of a run's summary
    scoring: str | None = None  # "exact" or "shared"; None for a file
    notes: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    baseline_samples: dict[str, int] = field(default_factory=dict)  # by name; in a walk-forward, the most of any fold
    trained_for_cost_bps: float | None = None  # of a model whose loss was a portfolio's Sharpe ratio
    # Only for a walk-forward.
    folds: list[Fold] = field(default_factory=list)
    by_seed: dict[int, pd.DataFrame] = field(default_factory=dict)  # the model's columns, row by row as in `frame`

    @property
    def holding(self) -> Holding:
        return Holding(self.samples.table, self.samples.options.label_lag)


@dataclass(frozen=True)
class Importance:
    """How much the model's loss rises when a feature is shuffled among each date's stocks."""

    loss_increase: pd.Series  # by feature: the mean over the samples
    samples: int
