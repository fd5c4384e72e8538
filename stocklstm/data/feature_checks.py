"""Look at features as they are written: blanks, infinities, constants, and leaks of the label."""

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
        groups = {
            "blank on every row": [name for name, low in self._low.items() if low == np.inf],
            "constant": [name for name, low in self._low.items() if low == self._high[name]],
            "over 1e8 in size, where float32 keeps 7 digits": [
                name for name, size in self.largest().items() if size > HUGE
            ],
        }
        plain = [f"{len(names)} feature(s) {state}: {', '.join(names)}." for state, names in groups.items() if names]
        return plain + self._leaks()

    def _leaks(self) -> list[str]:
        features, labels = pd.concat(self._features, ignore_index=True), pd.concat(self._labels, ignore_index=True)
        ranks, label_ranks = features.rank(), labels.rank()
        leaks = []
        for name in ranks:
            found = {
                label: _sure_correlation(ranks[name].to_numpy(), label_ranks[label].to_numpy()) for label in labels
            }
            label = max(found, key=lambda each: abs(found[each]), default=None)
            if label and abs(found[label]) > LEAK_CORRELATION:
                leaks.append(
                    f"the feature {name!r} has a rank correlation of {found[label]:+.2f} with {label!r} on its own "
                    "row, as a future return would. If it looks ahead, leave it out with --data.exclude."
                )
        return leaks


def _sure_correlation(x: np.ndarray, y: np.ndarray) -> float:
    """0 unless the correlation is five standard errors from it."""
    known = ~(np.isnan(x) | np.isnan(y))
    x, y = x[known], y[known]
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0.0
    correlation = float(np.corrcoef(x, y)[0, 1])
    return correlation if abs(correlation) * len(x) ** 0.5 > 5 else 0.0
