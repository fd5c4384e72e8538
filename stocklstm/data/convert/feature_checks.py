"""Look at features as they are written: blanks, infinities, constants, and leaks of the label."""

import warnings
from collections import Counter

import numpy as np
import pandas as pd

SAMPLE_ROWS = 30_000
# Honest features of daily stock data stay below 0.1. Tomorrow's return reaches about 0.35 with a five-day label.
LEAK_CORRELATION = 0.3
HUGE = 1e8


class FeatureChecks:
    def __init__(self, rows: int, counts: Counter[str]) -> None:
        self._stride = max(1, rows // SAMPLE_ROWS)
        self._counts = counts
        self._low: dict[str, float] = {}
        self._high: dict[str, float] = {}
        self._features: list[pd.DataFrame] = []
        self._labels: list[pd.DataFrame] = []

    def examine(self, features: dict[str, np.ndarray], labels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The features as float32, with infinities blank."""
        finite = {}
        for name, values in features.items():
            with np.errstate(over="ignore"):
                values = values.astype(np.float32, copy=False)
            infinite = np.isinf(values)
            self._counts["blank feature values, fed as 0 after scaling"] += int(np.isnan(values).sum())
            self._counts["infinite feature values, treated as blank"] += int(infinite.sum())
            finite[name] = values = np.where(infinite, np.float32("nan"), values) if infinite.any() else values
            self._low[name] = float(np.fmin.reduce(values, initial=self._low.get(name, np.inf)))
            self._high[name] = float(np.fmax.reduce(values, initial=self._high.get(name, -np.inf)))
        for samples, columns in ((self._features, finite), (self._labels, labels)):
            samples.append(pd.DataFrame({name: values[:: self._stride] for name, values in columns.items()}))
        return finite

    def largest(self) -> dict[str, float]:
        return {name: max(0.0, -low, self._high[name]) for name, low in self._low.items()}

    def warnings(self) -> list[str]:
        huge = [name for name, size in self.largest().items() if size > HUGE]
        groups = {"blank on every row": [name for name, low in self._low.items() if low == np.inf]}
        groups["constant"] = [name for name, low in self._low.items() if low == self._high[name]]
        groups["over 1e8 in size, where float32 keeps 7 digits"] = huge
        plain = [f"{len(names)} feature(s) {state}: {', '.join(names)}." for state, names in groups.items() if names]
        return plain + self._leaks()

    def _leaks(self) -> list[str]:
        features, labels = pd.concat(self._features, ignore_index=True), pd.concat(self._labels, ignore_index=True)
        if labels.empty:
            return []
        ranks, label_ranks = features.rank(), labels.rank()
        # A correlation counts only if it is five standard errors from zero.
        with warnings.catch_warnings(action="ignore"):  # a constant feature has no correlation, and NumPy warns
            found = pd.DataFrame({label: ranks.corrwith(label_ranks[label]) for label in labels}, ranks.columns)
        pairs = ranks.notna().T.astype(int) @ label_ranks.notna().astype(int)
        found = found.where((found.abs() * pairs**0.5 > 5) & (found.abs() > LEAK_CORRELATION)).dropna(how="all")
        return [
            f"the feature {name!r} has a rank correlation of {found[label][name]:+.2f} with {label!r} on its own row, "
            "as a future return would. If it looks ahead, leave it out with --data.exclude."
            for name, label in (found.abs().idxmax(axis=1).items() if len(found) else ())
        ]
