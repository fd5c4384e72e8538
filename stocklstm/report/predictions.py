"""Out-of-sample predictions, whether they come from a run, a walk-forward or a file."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.config.settings import Settings
from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.forecasters import Forecaster
from stocklstm.evaluation.tasks import task_of
from stocklstm.run_store.folds import Fold
from stocklstm.run_store.run import Run


@dataclass(frozen=True)
class Predictions:
    frame: pd.DataFrame  # as `evaluate` takes it
    samples: Samples
    settings: Settings  # those by which they were scored
    model: Forecaster
    facts: dict[str, Any]  # the `data` of a run's summary
    scoring: str | None = None  # "exact" or "shared"; None for a file
    notes: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    baseline_samples: dict[str, int] = field(default_factory=dict)  # by name; in a walk-forward, the most of any fold
    trained_for_cost_bps: float | None = None  # of a model whose loss was a portfolio's Sharpe ratio
    is_of_other_data: bool = False  # of a run that has a test period of its own
    # Only for a walk-forward.
    folds: list[Fold] = field(default_factory=list)
    by_seed: dict[int, pd.DataFrame] = field(default_factory=dict)  # the model's columns, row by row as in `frame`


@dataclass(frozen=True)
class Importance:
    """The harm that is done when a feature is shuffled among each date's stocks. Both series are by feature."""

    loss_increase: pd.Series  # the mean over the samples
    rank_ic_fall: pd.Series  # the mean over the dates
    samples: int


def with_truth(frame: pd.DataFrame, samples: Samples, end_rows: np.ndarray) -> pd.DataFrame:
    """Add the two columns that `evaluate` needs beyond those of `predict`: the label, and `end_row`."""
    columns = {task_of(samples.table).column: samples.labels[end_rows], "end_row": end_rows}
    return frame.assign(**columns)
