"""Look at features as they are written: blanks, infinities, constants, and leaks of the label."""

import warnings
from collections import Counter

import numpy as np
import pandas as pd

SAMPLE_ROWS = 30_000  # about so many rows are searched for leaks
# Honest features of daily stock data stay below 0.1. Tomorrow's return reaches about 0.35 with a five-day label.
LEAK_CORRELATION = 0.3
LEAK_STANDARD_ERRORS = 5  # in a small file, a large correlation may be chance
HUGE = 1e8


class FeatureChecks:
    def __init__(self, rows: int, counts: Counter[str]) -> None:
        self._stride = max(1, rows // SAMPLE_ROWS)
        self._counts = counts
        self._lowest: dict[str, float] = {}
        self._highest: dict[str, float] = {}
        self._feature_samples: list[pd.DataFrame] = []
        self._label_samples: list[pd.DataFrame] = []

    def examine(self, features: dict[str, np.ndarray], labels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Take note of a chunk, and give its features as they are stored: as float32, with infinities blank."""
        stored = {}
        for name, values in features.items():
            stored[name] = self._finite_float32(values)
            self._note_range(name, stored[name])
        self._feature_samples.append(self._sample(stored))
        self._label_samples.append(self._sample(labels))
        return stored

    def largest(self) -> dict[str, float]:
        """Each feature's largest absolute value."""
        return {name: max(0.0, -lowest, self._highest[name]) for name, lowest in self._lowest.items()}

    def warnings(self) -> list[str]:
        blank = [name for name, lowest in self._lowest.items() if lowest == np.inf]
        constant = [name for name, lowest in self._lowest.items() if lowest == self._highest[name]]
        huge = [name for name, size in self.largest().items() if size > HUGE]
        groups = {
            "blank on every row": blank,
            "constant": constant,
            "over 1e8 in size, where float32 keeps 7 digits": huge,
        }
        found = [f"{len(names)} feature(s) {state}: {', '.join(names)}." for state, names in groups.items() if names]
        return found + self._leak_warnings()

    def _finite_float32(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # what is too large for float32 becomes infinite
            values = values.astype(np.float32, copy=False)
        infinite = np.isinf(values)
        self._counts["blank feature values, fed as 0 after scaling"] += int(np.count_nonzero(np.isnan(values)))
        self._counts["infinite feature values, treated as blank"] += int(np.count_nonzero(infinite))
        return np.where(infinite, np.float32("nan"), values) if infinite.any() else values

    def _note_range(self, name: str, values: np.ndarray) -> None:
        self._lowest[name] = float(np.fmin.reduce(values, initial=self._lowest.get(name, np.inf)))
        self._highest[name] = float(np.fmax.reduce(values, initial=self._highest.get(name, -np.inf)))

    def _sample(self, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame({name: values[:: self._stride] for name, values in columns.items()})

    def _leak_warnings(self) -> list[str]:
        features = pd.concat(self._feature_samples, ignore_index=True)
        labels = pd.concat(self._label_samples, ignore_index=True)
        if labels.empty:
            return []
        found = []
        for feature, correlations in _suspect_correlations(features, labels).iterrows():
            label = correlations.abs().idxmax()
            found.append(
                f"the feature {feature!r} has a rank correlation of {correlations[label]:+.2f} with {label!r} on its "
                "own row, as a future return would. If it looks ahead, leave it out with --data.exclude."
            )
        return found


def _suspect_correlations(features: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """Rank correlations that are too high, with a row for each feature that has one and a column for each label."""
    feature_ranks = features.rank()
    label_ranks = labels.rank()
    with warnings.catch_warnings(action="ignore"):  # a constant feature has no correlation, and NumPy warns
        by_label = {label: feature_ranks.corrwith(label_ranks[label]) for label in labels}
    correlations = pd.DataFrame(by_label, feature_ranks.columns)
    rows_with_both = feature_ranks.notna().T.astype(int) @ label_ranks.notna().astype(int)
    # A correlation's standard error is about one over the root of its number of rows.
    is_significant = correlations.abs() * rows_with_both**0.5 > LEAK_STANDARD_ERRORS
    is_large = correlations.abs() > LEAK_CORRELATION
    return correlations.where(is_significant & is_large).dropna(how="all")
