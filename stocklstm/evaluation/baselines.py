"""The baselines that the model must beat. To add a baseline, subclass `Baseline`, and list it at the end of this file.

scikit-learn is imported only to fit one, since a later report needs just the forecasts.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import ClassVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from stocklstm.common import console
from stocklstm.evaluation.baseline_inputs import BaselineInputs
from stocklstm.evaluation.forecasters import Forecaster

Columns = dict[str, np.ndarray]
Forecast = tuple[Columns, int | None]  # and the number of samples that it learnt from, if it learns


class Baseline(Forecaster):
    """A forecaster that the report makes itself, from the data alone."""

    is_learnt: ClassVar[bool] = True  # from the training samples

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        """Forecast the windows to score. There are no columns if the data cannot support it."""
        raise NotImplementedError

    def _class_columns(self, by_class: Sequence[np.ndarray] | np.ndarray) -> Columns:
        return {f"{self.key}_{number}": column for number, column in enumerate(by_class)}


class ClassPrior(Baseline):
    """Gives every stock the classes' shares in training, and so ranks nothing."""

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        samples = len(inputs.end_rows)
        columns = self._class_columns([np.full(samples, share, np.float32) for share in inputs.class_shares])
        return columns, len(inputs.training.train_rows) if inputs.training else 0

    def score(self, frame: pd.DataFrame) -> None:
        return None


class Zero(Baseline):
    """Forecasts zero for every stock, which needs no column."""

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        return {}, None

    def value(self, frame: pd.DataFrame) -> pd.Series:
        return pd.Series(0.0, frame.index)


class HistoricalMean(Baseline):
    """Forecasts the mean label of training and validation. On monthly returns, it often has most of a model's R²."""

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        if inputs.training is None or inputs.learning_rows is None:
            return {}, None
        labels = inputs.training.labels[np.concatenate(inputs.learning_rows)]
        return {self.key: np.full(len(inputs.end_rows), labels.mean(dtype=np.float64), np.float32)}, len(labels)

    def score(self, frame: pd.DataFrame) -> None:
        return None

    def value(self, frame: pd.DataFrame) -> pd.Series | None:
        return frame.get(self.key)


class Logistic(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Forecast:
        from stocklstm.evaluation.baseline_models import logistic_forecasts

        history = inputs.history()
        if history is None:
            return {}, None
        shares = inputs.class_shares
        present = np.unique(history.y)
        probabilities = np.zeros((len(shares), len(inputs.end_rows)), np.float32)  # [classes, samples]
        if len(present) == 1:
            probabilities[present] = 1
        else:
            probabilities[present] = logistic_forecasts(history, present, inputs.test_inputs()).T

        # A class that training lacks gets the prior's small share. At zero, its loss would be infinite.
        absent_shares = shares.astype(np.float32)
        absent_shares[present] = 0
        columns = self._class_columns(probabilities * (1 - absent_shares.sum()) + absent_shares[:, None])
        return columns, len(history.y)


class RidgeRegression(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Forecast:
        from stocklstm.evaluation.baseline_models import ridge_forecasts

        history = inputs.history()
        if history is None:
            return {}, None
        return {self.key: ridge_forecasts(history, inputs.test_inputs())}, len(history.y)


class BoostedTrees(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Forecast:
        from stocklstm.evaluation.baseline_models import tree_forecasts

        if inputs.learning_rows is None:
            return {}, None
        values, samples = tree_forecasts(inputs)
        return {self.key: values}, samples


class PastReturn(Baseline):
    """Ranks stocks by reversal or by momentum: the two oldest signals, which any model of prices must beat."""

    is_learnt = False

    def forecast(self, inputs: BaselineInputs) -> Forecast:
        if self.key not in inputs.past_returns:
            return {}, None
        return {self.key: inputs.past_returns[self.key]}, None


def baseline_forecasts(
    baselines: Sequence[Baseline], inputs: BaselineInputs, threads: int = 1
) -> tuple[Columns, dict[str, int]]:
    """Return the columns of all baselines, and by name how many samples each learnt from."""
    import_module("sklearn.linear_model")  # the limit on threads holds only for libraries that are loaded by then
    inputs = replace(inputs, threads=threads)
    columns: Columns = {}
    learnt_from = {}
    with threadpool_limits(threads), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # a fit that stops early is still judged on validation
        for baseline in console.progress(
            "Baselines", len(baselines), "", iterable=baselines, unit_scale=False, delay=1
        ):
            its_columns, samples = baseline.forecast(inputs)
            columns.update(its_columns)
            if samples is not None:
                learnt_from[baseline.name] = samples
    return columns, learnt_from


PRIOR = ClassPrior("prior", "class prior")
ZERO = Zero("zero", "zero forecast")
MEAN = HistoricalMean("historical_mean", "historical mean")
LOGISTIC = Logistic("logistic", "logistic regression")
RIDGE = RidgeRegression("ridge", "ridge regression", predicts_target=True)
REVERSAL = PastReturn("reversal", "short-term reversal")
MOMENTUM = PastReturn("momentum", "momentum")
TREES = BoostedTrees("trees", "boosted trees", predicts_target=True)

FOR_CLASSES = (PRIOR, LOGISTIC, REVERSAL, MOMENTUM, TREES)
FOR_NUMBERS = (ZERO, RIDGE, REVERSAL, MOMENTUM, TREES, MEAN)
