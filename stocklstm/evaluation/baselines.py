"""What the model must beat. To add a baseline, subclass `Baseline`, and list it at the end of this file.

scikit-learn is imported only to fit one, since a later report needs just the forecasts.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from stocklstm import console
from stocklstm.evaluation.baseline_inputs import BaselineInputs
from stocklstm.evaluation.forecasters import Forecaster

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Forecast:
    """One baseline's. It has no columns if the data cannot support it."""

    columns: Columns
    samples: int | None = None  # that it learnt from, if it learns


@dataclass(frozen=True)
class BaselineForecasts:
    columns: Columns
    samples: dict[str, int]  # by the name of each baseline that learns


class Baseline(Forecaster):
    is_learnt: ClassVar[bool] = True  # from the training samples

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        """For the windows to score."""
        raise NotImplementedError

    def _class_columns(self, by_class: Sequence[np.ndarray] | np.ndarray) -> Columns:
        return {f"{self.key}_{number}": column for number, column in enumerate(by_class)}


class ClassPrior(Baseline):
    """Gives every stock the classes' shares in training, and so ranks nothing."""

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        samples = len(inputs.end_rows)
        columns = self._class_columns([np.full(samples, share, np.float32) for share in inputs.class_shares])
        return Forecast(columns, inputs.training.samples.counts["train"] if inputs.training else 0)

    def score(self, frame: pd.DataFrame) -> None:
        return None


class Zero(Baseline):
    """Forecasts zero for every stock, which needs no column."""

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        return Forecast({})

    def value(self, frame: pd.DataFrame) -> pd.Series:
        return pd.Series(0.0, frame.index)


class HistoricalMean(Baseline):
    """Forecasts the mean label of training and validation. On monthly returns, it often has most of a model's R²."""

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        if inputs.training is None or inputs.learning_rows is None:
            return Forecast({})
        labels = inputs.training.samples.labels[np.concatenate(inputs.learning_rows)]
        return Forecast(
            {self.key: np.full(len(inputs.end_rows), labels.mean(dtype=np.float64), np.float32)}, len(labels)
        )

    def score(self, frame: pd.DataFrame) -> None:
        return None

    def value(self, frame: pd.DataFrame) -> pd.Series | None:
        return frame.get(self.key)


class Logistic(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Forecast:
        from stocklstm.evaluation.linear_models import logistic_forecasts

        history = inputs.history()
        if history is None:
            return Forecast({})
        shares = inputs.class_shares
        present = np.unique(history.training.labels)
        probabilities = np.zeros((len(shares), len(inputs.end_rows)), np.float32)  # [classes, samples]
        if len(present) == 1:
            probabilities[present] = 1
        else:
            probabilities[present] = logistic_forecasts(history, present, inputs.test_inputs()).T

        # A class that training lacks gets the prior's small share. At zero, its loss would be infinite.
        absent_shares = shares.astype(np.float32)
        absent_shares[present] = 0
        columns = self._class_columns(probabilities * (1 - absent_shares.sum()) + absent_shares[:, None])
        return Forecast(columns, len(history.training.labels))


class RidgeRegression(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Forecast:
        from stocklstm.evaluation.linear_models import ridge_forecasts

        history = inputs.history()
        if history is None:
            return Forecast({})
        return Forecast({self.key: ridge_forecasts(history, inputs.test_inputs())}, len(history.training.labels))


class BoostedTrees(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Forecast:
        from stocklstm.evaluation.trees import forecast_with_trees

        found = forecast_with_trees(inputs)
        return Forecast({self.key: found.values}, found.samples) if found else Forecast({})


class Reversal(Baseline):
    is_learnt = False

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        if inputs.past_returns is None:
            return Forecast({})
        return Forecast({self.key: inputs.past_returns.reversal})


class Momentum(Baseline):
    is_learnt = False

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        if inputs.past_returns is None:
            return Forecast({})
        return Forecast({self.key: inputs.past_returns.momentum})


def baseline_forecasts(baselines: Sequence[Baseline], inputs: BaselineInputs) -> BaselineForecasts:
    import_module("sklearn.ensemble")  # the limit on threads holds only for libraries that are loaded by then
    columns: Columns = {}
    samples = {}
    with threadpool_limits(inputs.threads), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # a fit that stops early is still judged on validation
        for baseline in console.progress(
            "Baselines", len(baselines), "", iterable=baselines, unit_scale=False, delay=1
        ):
            forecast = baseline.forecast(inputs)
            columns.update(forecast.columns)
            if forecast.samples is not None:
                samples[baseline.name] = forecast.samples
    return BaselineForecasts(columns, samples)


PRIOR = ClassPrior("prior", "class prior")
ZERO = Zero("zero", "zero forecast")
MEAN = HistoricalMean("historical_mean", "historical mean")
LOGISTIC = Logistic("logistic", "logistic regression")
RIDGE = RidgeRegression("ridge", "ridge regression", predicts_target=True)
REVERSAL = Reversal("reversal", "short-term reversal")
MOMENTUM = Momentum("momentum", "momentum")
TREES = BoostedTrees("trees", "boosted trees", predicts_target=True)

FOR_CLASSES = (PRIOR, LOGISTIC, REVERSAL, MOMENTUM, TREES)
FOR_NUMBERS = (ZERO, RIDGE, REVERSAL, MOMENTUM, TREES, MEAN)
