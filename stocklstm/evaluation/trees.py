"""Boosted trees, the strongest of the usual opponents. They gain from every sample, so they get all that fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from stocklstm.evaluation.baseline_inputs import BaselineInputs, Windows, evenly_spaced

MOST_SAMPLES = 4_000_000
MOST_VALUES = 150_000_000  # samples times inputs, which take 1.2 GB
MOST_VALIDATION_SAMPLES = 500_000
# With more features than this, the trees read only a window's last day. With the 36 built-in ones, earlier days
# doubled their time and gained nothing.
_MOST_FEATURES_WITH_HISTORY = 24
_MOST_MEANS = 20  # of each feature: the mean of 200 days says little that the mean of 199 does not
_LEAF_SHARE = 0.005  # of the training samples must be in each leaf, but no fewer or more than these:
_LEAF_SAMPLES = (20, 1000)


@dataclass(frozen=True)
class TreeForecast:
    values: np.ndarray
    samples: int  # that the trees were fitted on


def forecast_with_trees(inputs: BaselineInputs) -> TreeForecast | None:
    """They learn the numeric target, or the class as a number. Validation sets how many there are."""
    if inputs.training is None or inputs.learning_rows is None:
        return None
    means = _TrailingMeans(inputs)
    all_training_rows, all_validation_rows = inputs.learning_rows
    most = min(MOST_SAMPLES, MOST_VALUES // means.width)
    training_rows = evenly_spaced(all_training_rows, most)
    validation_rows = evenly_spaced(all_validation_rows, min(most, MOST_VALIDATION_SAMPLES))

    labels = inputs.training.samples.labels
    # In this unit, the tolerance of early stopping means the same for any target.
    unit = float(labels[training_rows].std()) or 1.0
    # LightGBM saves a tenth or two of the time, and needs an OpenMP library that Macs and slim images lack.
    model = HistGradientBoostingRegressor(
        learning_rate=0.1,
        max_iter=500,
        max_leaf_nodes=31,
        max_features=0.5,
        max_bins=63,
        min_samples_leaf=int(np.clip(_LEAF_SHARE * len(training_rows), *_LEAF_SAMPLES)),
        early_stopping=True,
        n_iter_no_change=10,
        random_state=0,
    )
    model.fit(
        means.matrix(inputs.training, training_rows),
        labels[training_rows] / unit,
        X_val=means.matrix(inputs.training, validation_rows),
        y_val=labels[validation_rows] / unit,
    )
    parts = [model.predict(part) for part in means.parts(inputs.test, inputs.end_rows)]
    return TreeForecast((unit * np.concatenate(parts)).astype(np.float32), len(training_rows))


class _TrailingMeans:
    """Trees cannot add their inputs up, so they are given each feature's means over the latest days."""

    def __init__(self, inputs: BaselineInputs) -> None:
        has_history = inputs.num_features <= _MOST_FEATURES_WITH_HISTORY
        self._edges = inputs.edges if has_history else inputs.edges[:2]
        self._weights = _trailing_mean_weights(self._edges)
        self.width = len(self._weights) * inputs.num_features

    def parts(self, windows: Windows, end_rows: np.ndarray) -> Iterator[np.ndarray]:
        """[samples, width], some samples at a time."""
        for block_means in windows.block_means(end_rows, self._edges):
            if len(self._weights) > 1:
                block_means = np.tensordot(block_means, self._weights, (1, 1))
            yield block_means.reshape(len(block_means), -1)

    def matrix(self, windows: Windows, end_rows: np.ndarray) -> np.ndarray:
        matrix = np.empty((len(end_rows), self.width))  # float64, since scikit-learn copies any other type
        start = 0
        for part in self.parts(windows, end_rows):
            matrix[start : start + len(part)] = part
            start += len(part)
        return matrix


def _trailing_mean_weights(edges: np.ndarray) -> np.ndarray:
    """[means, blocks]. Each row turns the blocks' means into one mean over the latest days."""
    days_in_block = np.diff(edges)
    days_in_mean = edges[1:, None]
    weights = np.tril(days_in_block / days_in_mean).astype(np.float32)
    if len(weights) <= _MOST_MEANS:
        return weights
    kept = np.unique(np.geomspace(1, len(weights), _MOST_MEANS).round().astype(int)) - 1
    return weights[kept]
