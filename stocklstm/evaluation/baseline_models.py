"""Fit the baselines that learn: scikit-learn's logistic and ridge regressions, and boosted trees."""

import copy
from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

from stocklstm.common.threads import side_by_side
from stocklstm.evaluation.baseline_inputs import BaselineInputs, History, block_means, evenly_spaced
from stocklstm.evaluation.statistics import log_losses
from stocklstm.evaluation.trees.boosting import bin_edges, boost, to_bins

# The linear models' penalties are for each sample, on standardised inputs, from the strongest down.
_LOGISTIC_PENALTIES = (1.0, 1e-2, 1e-4)
_RIDGE_PENALTIES = np.logspace(2, -5, 15)
_SAMPLES_AT_A_TIME = 10_000
_LARGEST_FULL_HESSIAN = 1000  # in coefficients of the logistic regression

# The trees' limits.
MOST_SAMPLES = 4_000_000
MOST_VALUES = 300_000_000  # samples times inputs, which take a byte each
MOST_VALIDATION_SAMPLES = 500_000
_SAMPLES_FOR_BINS = 200_000
# With more features than this, the trees read only a window's last day. With the 36 built-in ones, earlier days
# doubled their time and gained nothing.
_MOST_FEATURES_WITH_HISTORY = 24
_MOST_MEANS = 20  # of each feature: the mean of 200 days says little that the mean of 199 does not
_LEAF_SHARE = 0.005  # of the training samples must be in each leaf, but no fewer or more than these:
_LEAF_SAMPLES = (20, 1000)


def logistic_forecasts(history: History, classes: np.ndarray, test_inputs: Iterable[np.ndarray]) -> np.ndarray:
    """Return a logistic regression's probabilities as [samples, classes], for the classes that training has."""
    model = _fit_logistic(history, classes)
    return np.concatenate([model.predict_proba(_flat(part)) for part in test_inputs])


def ridge_forecasts(history: History, test_inputs: Iterable[np.ndarray]) -> np.ndarray:
    """Return a ridge regression's forecasts, with the penalty that does best in validation."""
    scaler, x, x_val = _standardised(history)
    # The target is repeated for each penalty, so that one fit tries them all.
    targets = np.tile(history.y[:, None], len(_RIDGE_PENALTIES))
    model = Ridge(_RIDGE_PENALTIES * len(x), copy_X=False).fit(x.astype(np.float64), targets)
    errors = model.predict(x_val) - history.y_val[:, None]
    best = np.square(errors).mean(axis=0).argmin()
    parts = [model.predict(scaler.transform(_flat(part)))[:, best] for part in test_inputs]
    return np.concatenate(parts).astype(np.float32)


def _fit_logistic(history: History, classes: np.ndarray) -> LogisticRegression:
    """Fit with ever weaker penalties, until the validation loss rises. The model takes unscaled inputs."""
    scaler, x, x_val = _standardised(history)
    is_known_class = np.isin(history.y_val, classes)
    y_val = classes.searchsorted(history.y_val[is_known_class])

    # Features are often close copies of each other. A solver with the full Hessian then needs far fewer steps.
    features = history.x.shape[2]
    if features > 1 and x.shape[1] * len(classes) <= _LARGEST_FULL_HESSIAN:
        model = LogisticRegression(solver="newton-cholesky", tol=1e-3, warm_start=True)
    else:
        model = LogisticRegression(solver="newton-cg", tol=1e-4, warm_start=True)

    best = model
    lowest_loss = np.inf
    for penalty in _LOGISTIC_PENALTIES:
        _set_penalty(model, penalty * len(x))
        model.fit(x, history.y)
        loss = log_losses(model.predict_proba(x_val)[is_known_class], y_val).sum()
        if loss >= lowest_loss:
            break
        best = copy.deepcopy(model)
        lowest_loss = loss

    # Fold the scaler into the coefficients.
    best.coef_ /= scaler.scale_
    best.intercept_ -= best.coef_ @ scaler.mean_
    return best


def _set_penalty(model: LogisticRegression, strength: float) -> None:
    """Set the penalty under either of its names: scikit-learn 1.10 replaced C with its inverse, alpha."""
    if "alpha" in model.get_params():
        model.set_params(alpha=strength)
    else:
        model.set_params(C=1 / strength)


def _standardised(history: History) -> tuple[StandardScaler, np.ndarray, np.ndarray]:
    """Return the scaler of the training inputs, and the training and validation inputs after it."""
    unscaled = _flat(history.x)
    scaler = StandardScaler()
    for start in range(0, len(unscaled), _SAMPLES_AT_A_TIME):  # one `fit` would copy them all in float64
        scaler.partial_fit(unscaled[start : start + _SAMPLES_AT_A_TIME])
    x = scaler.transform(unscaled)
    x_val = scaler.transform(_flat(history.x_val))
    return scaler, x, x_val


def _flat(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), -1)


def tree_forecasts(inputs: BaselineInputs) -> tuple[np.ndarray, int]:
    """Return the forecasts of boosted trees, and the number of samples that they were fitted on.

    They learn the numeric target, or the class as a number, and validation sets how many there are. They are the
    strongest of the usual opponents and gain from every sample, so they get all that fit in memory.
    """
    assert inputs.training and inputs.learning_rows and inputs.panel is not None
    means = _TrailingMeans(inputs)
    all_training_rows, all_validation_rows = inputs.learning_rows
    most = min(MOST_SAMPLES, MOST_VALUES // means.width)
    training_rows = evenly_spaced(all_training_rows, most)
    validation_rows = evenly_spaced(all_validation_rows, min(most, MOST_VALIDATION_SAMPLES))

    labels = inputs.training.labels
    panel = inputs.training.panel
    edges = bin_edges(np.concatenate(list(means.parts(panel, evenly_spaced(training_rows, _SAMPLES_FOR_BINS)))))

    def bins(panel: np.ndarray, end_rows: np.ndarray) -> np.ndarray:
        return np.concatenate([to_bins(part, edges) for part in means.parts(panel, end_rows)])

    forest = boost(
        bins(panel, training_rows),
        labels[training_rows],
        bins(panel, validation_rows),
        labels[validation_rows],
        leaf_samples=int(np.clip(_LEAF_SHARE * len(training_rows), *_LEAF_SAMPLES)),
        threads=inputs.threads,
    )
    test_bins = bins(inputs.panel, inputs.end_rows)
    parts = side_by_side(forest.predict, np.array_split(test_bins, 1 + len(test_bins) // _SAMPLES_AT_A_TIME))
    return np.concatenate(parts).astype(np.float32), len(training_rows)


class _TrailingMeans:
    """Each feature's means over the latest days, which trees need since they cannot add their inputs up."""

    def __init__(self, inputs: BaselineInputs) -> None:
        has_history = inputs.num_features <= _MOST_FEATURES_WITH_HISTORY
        self._edges = inputs.edges if has_history else inputs.edges[:2]
        self._weights = _trailing_mean_weights(self._edges)
        self.width = len(self._weights) * inputs.num_features

    def parts(self, panel: np.ndarray, end_rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield [samples, width], some samples at a time."""
        for means in block_means(panel, end_rows, self._edges):
            if len(self._weights) > 1:
                means = np.tensordot(means, self._weights, (1, 1))
            yield _flat(means)


def _trailing_mean_weights(edges: np.ndarray) -> np.ndarray:
    """Return [means, blocks], in which each row turns the blocks' means into one mean over the latest days."""
    days_in_block = np.diff(edges)
    days_in_mean = edges[1:, None]
    weights = np.tril(days_in_block / days_in_mean).astype(np.float32)
    if len(weights) <= _MOST_MEANS:
        return weights
    kept = np.unique(np.geomspace(1, len(weights), _MOST_MEANS).round().astype(int)) - 1
    return weights[kept]
