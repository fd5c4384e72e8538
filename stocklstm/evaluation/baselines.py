"""What the model must beat. To add a baseline, subclass `Baseline`, and list it at the end of this file."""

import copy
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from stocklstm.evaluation.baseline_inputs import BaselineInputs, History
from stocklstm.evaluation.forecasters import Forecaster
from stocklstm.evaluation.statistics import log_losses

Columns = dict[str, np.ndarray]

# Penalties are for each sample, on standardised inputs, from the strongest down.
_LOGISTIC_PENALTIES = (1.0, 1e-2, 1e-4)
_RIDGE_PENALTIES = np.logspace(2, -5, 15)
_SAMPLES_AT_A_TIME = 10_000
_LARGEST_FULL_HESSIAN = 1000  # in coefficients of the logistic regression
_LEAST_LEAF_SHARE = 0.005  # of the training samples, in each leaf of a tree
# With more features than this, the trees read only a window's last day. With the 36 built-in ones, earlier days
# doubled their time and gained nothing.
_MOST_FEATURES_WITH_HISTORY = 24
_MOST_MEANS = 32  # of each feature, for the trees: the mean of 200 days says little that the mean of 199 does not


class Baseline(Forecaster):
    def forecast(self, inputs: BaselineInputs) -> Columns:
        """Its columns for the windows to score. It gives none if the data cannot support it."""
        raise NotImplementedError

    def _class_columns(self, by_class: Sequence[np.ndarray] | np.ndarray) -> Columns:
        return {f"{self.key}_{number}": column for number, column in enumerate(by_class)}


class ClassPrior(Baseline):
    """Gives every stock the classes' shares in training, and so ranks nothing."""

    def forecast(self, inputs: BaselineInputs) -> Columns:
        samples = len(inputs.end_rows)
        return self._class_columns([np.full(samples, share, np.float32) for share in inputs.class_shares])

    def score(self, frame: pd.DataFrame) -> None:
        return None


class Zero(Baseline):
    """Forecasts zero for every stock, which needs no column."""

    def forecast(self, inputs: BaselineInputs) -> Columns:
        return {}

    def value(self, frame: pd.DataFrame) -> pd.Series:
        return pd.Series(0.0, frame.index)


class Logistic(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Columns:
        if inputs.history is None:
            return {}
        shares = inputs.class_shares
        present = np.unique(inputs.history.training.labels)
        probabilities = np.zeros((len(shares), len(inputs.end_rows)), np.float32)  # [classes, samples]
        if len(present) == 1:
            probabilities[present] = 1
        else:
            model = _fit_logistic(inputs.history, present)
            parts = [model.predict_proba(_flat(part)) for part in inputs.test_inputs()]
            probabilities[present] = np.concatenate(parts).T

        # A class that training lacks gets the prior's small share. At zero, its loss would be infinite.
        absent_shares = shares.astype(np.float32)
        absent_shares[present] = 0
        return self._class_columns(probabilities * (1 - absent_shares.sum()) + absent_shares[:, None])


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
    def forecast(self, inputs: BaselineInputs) -> Columns:
        history = inputs.history
        if history is None:
            return {}
        scaler, x, x_val = _standardised(history)
        # The target is repeated for each penalty, so that one fit tries them all.
        targets = np.tile(history.training.labels[:, None], len(_RIDGE_PENALTIES))
        model = Ridge(_RIDGE_PENALTIES * len(x), copy_X=False).fit(x.astype(np.float64), targets)
        errors = model.predict(x_val) - history.validation.labels[:, None]
        best = np.square(errors).mean(axis=0).argmin()
        parts = [model.predict(scaler.transform(_flat(part)))[:, best] for part in inputs.test_inputs()]
        return {self.key: np.concatenate(parts).astype(np.float32)}


class BoostedTrees(Baseline):
    """They learn the numeric target, or the class as a number. Validation sets how many there are."""

    def forecast(self, inputs: BaselineInputs) -> Columns:
        history = inputs.history
        if history is None:
            return {}
        blocks = len(inputs.edges) - 1
        if inputs.num_features > _MOST_FEATURES_WITH_HISTORY:
            blocks = 1
        weights = _trailing_mean_weights(inputs.edges[: blocks + 1])

        def trailing_means(block_means: np.ndarray) -> np.ndarray:
            return _flat(np.tensordot(block_means[:, :blocks], weights, (1, 1)))

        x = trailing_means(history.training.inputs)
        x_val = trailing_means(history.validation.inputs)
        # In this unit, the tolerance of early stopping means the same for any target.
        unit = float(history.training.labels.std()) or 1.0
        model = HistGradientBoostingRegressor(
            learning_rate=0.1,
            max_iter=200,
            max_leaf_nodes=8,
            max_bins=32,
            min_samples_leaf=max(20, int(_LEAST_LEAF_SHARE * len(x))),
            early_stopping=True,
            n_iter_no_change=6,
            random_state=0,
        )
        model.fit(x, history.training.labels / unit, X_val=x_val, y_val=history.validation.labels / unit)
        parts = [model.predict(trailing_means(part)) for part in inputs.test_inputs(blocks)]
        return {self.key: (unit * np.concatenate(parts)).astype(np.float32)}


def _trailing_mean_weights(edges: np.ndarray) -> np.ndarray:
    """[means, blocks]. Each row turns the blocks' means into one mean over the latest days.

    Trees cannot add their inputs up, so they are given such means.
    """
    days_in_block = np.diff(edges)
    days_in_mean = edges[1:, None]
    weights = np.tril(days_in_block / days_in_mean).astype(np.float32)
    if len(weights) <= _MOST_MEANS:
        return weights
    kept = np.unique(np.geomspace(1, len(weights), _MOST_MEANS).round().astype(int)) - 1
    return weights[kept]


class Reversal(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Columns:
        if inputs.past_returns is None:
            return {}
        return {self.key: inputs.past_returns.reversal}


class Momentum(Baseline):
    def forecast(self, inputs: BaselineInputs) -> Columns:
        if inputs.past_returns is None:
            return {}
        return {self.key: inputs.past_returns.momentum}


def baseline_forecasts(baselines: Sequence[Baseline], inputs: BaselineInputs, threads: int) -> Columns:
    """Fit the baselines, and return the columns of all."""
    columns: Columns = {}
    with threadpool_limits(threads), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # a fit that stops early is still judged on validation
        for baseline in baselines:
            columns.update(baseline.forecast(inputs))
    return columns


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
LOGISTIC = Logistic("logistic", "logistic regression")
RIDGE = RidgeRegression("ridge", "ridge regression", predicts_target=True)
REVERSAL = Reversal("reversal", "short-term reversal")
MOMENTUM = Momentum("momentum", "momentum")
TREES = BoostedTrees("trees", "boosted trees", predicts_target=True)

FOR_CLASSES = (PRIOR, LOGISTIC, REVERSAL, MOMENTUM, TREES)
FOR_NUMBERS = (ZERO, RIDGE, REVERSAL, MOMENTUM, TREES)
