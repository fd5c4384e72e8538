"""What the model must beat. To add a baseline, subclass `Baseline`, and list it at the end of this file."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from stocklstm import console
from stocklstm.evaluation.baseline_inputs import BaselineInputs, History
from stocklstm.evaluation.forecasters import Forecaster
from stocklstm.evaluation.statistics import log_losses
from stocklstm.evaluation.trees import forecast_with_trees

Columns = dict[str, np.ndarray]

# Penalties are for each sample, on standardised inputs, from the strongest down.
_LOGISTIC_PENALTIES = (1.0, 1e-2, 1e-4)
_RIDGE_PENALTIES = np.logspace(2, -5, 15)
_SAMPLES_AT_A_TIME = 10_000
_LARGEST_FULL_HESSIAN = 1000  # in coefficients of the logistic regression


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
        history = inputs.history()
        if history is None:
            return Forecast({})
        shares = inputs.class_shares
        present = np.unique(history.training.labels)
        probabilities = np.zeros((len(shares), len(inputs.end_rows)), np.float32)  # [classes, samples]
        if len(present) == 1:
            probabilities[present] = 1
        else:
            model = _fit_logistic(history, present)
            parts = [model.predict_proba(_flat(part)) for part in inputs.test_inputs()]
            probabilities[present] = np.concatenate(parts).T

        # A class that training lacks gets the prior's small share. At zero, its loss would be infinite.
        absent_shares = shares.astype(np.float32)
        absent_shares[present] = 0
        columns = self._class_columns(probabilities * (1 - absent_shares.sum()) + absent_shares[:, None])
        return Forecast(columns, len(history.training.labels))


def _fit_logistic(history: History, classes: np.ndarray) -> LogisticRegression:
    """Weakens the penalty until the validation loss rises. The model that is returned takes unscaled inputs."""
    scaler, x, x_val = _standardised(history)
    is_known_class = np.isin(history.validation.labels, classes)
    y_val = classes.searchsorted(history.validation.labels[is_known_class])

    # Features are often close copies of each other. A solver with the full Hessian then needs far fewer steps.
    features = history.training.inputs.shape[2]
    if features > 1 and x.shape[1] * len(classes) <= _LARGEST_FULL_HESSIAN:
        model = LogisticRegression(solver="newton-cholesky", tol=1e-3, warm_start=True)
    else:
        model = LogisticRegression(solver="newton-cg", tol=1e-4, warm_start=True)

    best = model
    lowest_loss = np.inf
    for penalty in _LOGISTIC_PENALTIES:
        model.set_params(C=1 / (penalty * len(x)))
        model.fit(x, history.training.labels)
        loss = log_losses(model.predict_proba(x_val)[is_known_class], y_val).sum()
        if loss >= lowest_loss:
            break
        best = copy.deepcopy(model)
        lowest_loss = loss

    # Fold the scaler into the coefficients.
    best.coef_ /= scaler.scale_
    best.intercept_ -= best.coef_ @ scaler.mean_
    return best


class RidgeRegression(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Forecast:
        history = inputs.history()
        if history is None:
            return Forecast({})
        scaler, x, x_val = _standardised(history)
        # The target is repeated for each penalty, so that one fit tries them all.
        targets = np.tile(history.training.labels[:, None], len(_RIDGE_PENALTIES))
        model = Ridge(_RIDGE_PENALTIES * len(x), copy_X=False).fit(x.astype(np.float64), targets)
        errors = model.predict(x_val) - history.validation.labels[:, None]
        best = np.square(errors).mean(axis=0).argmin()
        parts = [model.predict(scaler.transform(_flat(part)))[:, best] for part in inputs.test_inputs()]
        return Forecast({self.key: np.concatenate(parts).astype(np.float32)}, len(x))


class BoostedTrees(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Forecast:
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


def _standardised(history: History) -> tuple[StandardScaler, np.ndarray, np.ndarray]:
    """The scaler of the training inputs, and the training and validation inputs after it."""
    unscaled = _flat(history.training.inputs)
    scaler = StandardScaler()
    for start in range(0, len(unscaled), _SAMPLES_AT_A_TIME):  # one `fit` would copy them all in float64
        scaler.partial_fit(unscaled[start : start + _SAMPLES_AT_A_TIME])
    x = scaler.transform(unscaled)
    x_val = scaler.transform(_flat(history.validation.inputs))
    return scaler, x, x_val


def _flat(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), -1)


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
