"""The model and what it must beat, as the report sees them. To add a baseline, subclass `Forecaster` and list it."""

import copy
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from stocklstm.data.windows.splits import TRAIN
from stocklstm.research.contest import Contest
from stocklstm.research.past_returns import past_return_signals
from stocklstm.research.statistics import log_losses

PENALTIES = (1.0, 1e-2, 1e-4)  # for each sample, on standardised inputs. The search stops once the loss rises.
_LEAST_LEAF_SHARE = 0.005
_MOST_FEATURES_WITH_HISTORY = 24  # with the 36 built-in ones, earlier days doubled the trees' time and gained nothing
_MOST_MEANS = 32  # the mean of 200 days says little that the mean of 199 does not


@dataclass(frozen=True)
class Forecaster:
    """Its forecasts are columns in a frame of samples: KEY_0, KEY_1, ... for probabilities, or KEY for a score."""

    key: str
    name: str
    predicts_target: bool = False  # with a numeric target, its score is a forecast of that, and no mere ranking

    def forecast(self, contest: Contest) -> dict[str, np.ndarray]:
        """Its columns for the contest's windows. Nothing if the data cannot support it."""
        return {}

    def probabilities(self, frame: pd.DataFrame) -> np.ndarray | None:
        columns = frame.filter(regex=rf"^{self.key}_\d+$")
        return None if columns.empty else columns.to_numpy()

    def score(self, frame: pd.DataFrame) -> pd.Series | None:
        """What it ranks stocks by."""
        if (probabilities := self.probabilities(frame)) is not None:
            return pd.Series(probabilities[:, -1] - probabilities[:, 0], frame.index)
        return frame.get(self.key)

    def value(self, frame: pd.DataFrame) -> pd.Series | None:
        return self.score(frame) if self.predicts_target else None


class Model(Forecaster):
    """Its columns are those of `predict`."""

    def score(self, frame: pd.DataFrame) -> pd.Series:
        return frame["score"]


class ClassPrior(Forecaster):
    def forecast(self, contest: Contest) -> dict[str, np.ndarray]:
        shares = _class_shares(contest) if contest.data.num_classes > 1 else np.empty(0)
        return {f"prior_{i}": np.full(len(contest.end_rows), share, np.float32) for i, share in enumerate(shares)}

    def score(self, frame: pd.DataFrame) -> None:
        return None


class Zero(Forecaster):
    def value(self, frame: pd.DataFrame) -> pd.Series:
        return pd.Series(0.0, frame.index)


class Logistic(Forecaster):
    def forecast(self, contest: Contest) -> dict[str, np.ndarray]:
        if contest.data.num_classes == 1 or not contest.examples:
            return {}
        (training, validation), shares = contest.examples, _class_shares(contest)
        present, probabilities = np.unique(training.labels), np.zeros((len(shares), len(contest.end_rows)), np.float32)
        probabilities[present] = 1
        if len(present) > 1:
            scaler = StandardScaler().fit(_flat(training.inputs))
            x, x_val = (scaler.transform(_flat(each.inputs)) for each in contest.examples)
            known, best, lowest = np.isin(validation.labels, present), None, np.inf
            # Features are close copies of each other, and then a small Hessian is worth computing in full.
            in_full = contest.data.num_features > 1 and x.shape[1] * len(present) <= 1000
            solver, tolerance = ("newton-cholesky", 1e-3) if in_full else ("newton-cg", 1e-4)
            model = LogisticRegression(solver=solver, warm_start=True, tol=tolerance)
            for penalty in PENALTIES:
                model.set_params(C=1 / (penalty * len(x))).fit(x, training.labels)
                losses = log_losses(model.predict_proba(x_val)[known], present.searchsorted(validation.labels[known]))
                if best and losses.sum() >= lowest:
                    break
                best, lowest = copy.deepcopy(model), losses.sum()
            assert best
            best.coef_ /= scaler.scale_  # so that the test's inputs need no scaling
            best.intercept_ -= best.coef_ @ scaler.mean_
            parts = [best.predict_proba(_flat(part)) for part in contest.test_inputs()]
            probabilities[present] = np.concatenate(parts).T
        # A class that training lacks gets the prior's small share. At zero, its loss would be infinite.
        absent = np.where(np.isin(np.arange(len(shares)), present), 0, shares).astype(np.float32)
        probabilities = probabilities * (1 - absent.sum()) + absent[:, None]
        return {f"logistic_{i}": column for i, column in enumerate(probabilities)}


class RidgeRegression(Forecaster):
    def forecast(self, contest: Contest) -> dict[str, np.ndarray]:
        if contest.data.num_classes > 1 or not contest.examples:
            return {}
        training, validation = contest.examples
        scaler, penalties = StandardScaler().fit(_flat(training.inputs)), np.logspace(2, -5, 15)
        x, x_val = (scaler.transform(_flat(each.inputs)) for each in contest.examples)
        # A copy of the target for each penalty, so that one fit tries them all.
        model = Ridge(penalties * len(x)).fit(x.astype(np.float64), np.tile(training.labels[:, None], len(penalties)))
        best = np.square(model.predict(x_val) - validation.labels[:, None]).mean(axis=0).argmin()
        parts = [model.predict(scaler.transform(_flat(part)))[:, best] for part in contest.test_inputs()]
        return {self.key: np.concatenate(parts).astype(np.float32)}


class BoostedTrees(Forecaster):
    """They learn the numeric target, or the class as a number. Validation sets their number."""

    def forecast(self, contest: Contest) -> dict[str, np.ndarray]:
        if not contest.examples:
            return {}
        # A tree cannot add up days, so it gets the mean since each block's start.
        blocks = 1 if contest.data.num_features > _MOST_FEATURES_WITH_HISTORY else len(contest.edges) - 1
        weights = np.tril(np.diff(contest.edges) / contest.edges[1:, None]).astype(np.float32)[:blocks, :blocks]
        if blocks > _MOST_MEANS:
            weights = weights[np.unique(np.geomspace(1, blocks, _MOST_MEANS).round().astype(int)) - 1]

        def means(inputs: np.ndarray) -> np.ndarray:
            return _flat(np.tensordot(inputs[:, :blocks], weights, (1, 1)))

        x, x_val = (means(each.inputs) for each in contest.examples)
        y, y_val = (each.labels for each in contest.examples)
        size = float(y.std()) or 1.0  # so that the tolerance of early stopping means the same for any target
        model = HistGradientBoostingRegressor(
            learning_rate=0.1, max_iter=200, max_leaf_nodes=8, max_bins=32, n_iter_no_change=6
        )
        model.set_params(min_samples_leaf=max(20, int(_LEAST_LEAF_SHARE * len(x))), early_stopping=True, random_state=0)
        model.fit(x, y / size, X_val=x_val, y_val=y_val / size)
        parts = [model.predict(means(part)) for part in contest.test_inputs(blocks)]
        return {self.key: (size * np.concatenate(parts)).astype(np.float32)}


class PastReturn(Forecaster):
    def forecast(self, contest: Contest) -> dict[str, np.ndarray]:
        signals = past_return_signals(contest.data.samples.table, contest.end_rows)
        return {self.key: signals[self.key]} if signals else {}


MODEL, PRIOR, ZERO = Model("p", "LSTM", True), ClassPrior("prior", "class prior"), Zero("zero", "zero forecast")
TREES = BoostedTrees("trees", "boosted trees", True)
BASELINES = (
    PRIOR,
    ZERO,
    Logistic("logistic", "logistic regression"),
    RidgeRegression("ridge", "ridge regression", True),
    PastReturn("reversal", "short-term reversal"),
    PastReturn("momentum", "momentum"),
    TREES,
)


def baseline_forecasts(contest: Contest) -> dict[str, np.ndarray]:
    with threadpool_limits(torch.get_num_threads()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # a fit that stops early is still judged on validation
        return {name: column for each in BASELINES for name, column in each.forecast(contest).items()}


def _flat(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), -1)


def _class_shares(contest: Contest) -> np.ndarray:
    """In training, with one more of each class, so that none is impossible."""
    counts = np.ones(contest.data.num_classes)
    if contest.training:
        samples = contest.training.samples
        counts += np.bincount(samples.labels[samples.status == TRAIN], minlength=len(counts))
    return counts / counts.sum()
