"""Scores of forecasts, and their uncertainty. Dates are the unit of evidence, since a date's stocks move together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.metrics import matthews_corrcoef
from statsmodels.stats.sandwich_covariance import S_hac_simple

MIN_STOCKS_FOR_IC = 3


@dataclass(frozen=True)
class Estimate:
    mean: float
    t: float


def newey_west(series: pd.Series, lags: int) -> Estimate:
    """The mean and its t-statistic, with Bartlett weights over `lags` autocovariances."""
    values = series.dropna().to_numpy(np.float64)
    if not len(values):
        return Estimate(np.nan, np.nan)
    n, variance = len(values), S_hac_simple(values - values.mean(), min(lags, len(values))).item()
    # With few days relative to the lags, the variance is underestimated, so no t-statistic is given.
    reliable = n >= 3 * lags and variance > 0
    return Estimate(float(values.mean()), float(values.mean() * n / np.sqrt(variance)) if reliable else np.nan)


def t_limit(level: float, dates: int, lags: int) -> float:
    """The one-sided critical value. A Newey-West variance is as uncertain as one from this many degrees of freedom."""
    return float(scipy.stats.t.isf(level, max(1, 1.5 * dates / (lags + 1) - 1)))


def overlap_lags(horizon: int, days: int) -> int:
    """Newey-West lags. Labels overlap by `horizon - 1` days, which is doubled because Bartlett's weights taper."""
    return max(2 * (horizon - 1), int(4 * (days / 100) ** (2 / 9)))


def log_losses(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probabilities[np.arange(len(classes)), classes].astype(np.float64), 1e-15))


def confusion_matrix(classes: np.ndarray, predicted: np.ndarray, size: int) -> np.ndarray:
    """A row for each true class."""
    return np.bincount(classes.astype(np.int64) * size + predicted, minlength=size * size).reshape(size, size)


def matthews(confusion: np.ndarray) -> float:
    true, predicted = np.indices(confusion.shape).reshape(2, -1)
    return matthews_corrcoef(true, predicted, sample_weight=confusion.ravel())


class CrossSections:
    """Samples laid out as [dates, stocks], where a figure for each date is one array operation."""

    def __init__(self, date: pd.Series) -> None:
        self._row, self.dates = pd.factorize(date, sort=True)
        self._column = date.groupby(self._row).cumcount().to_numpy()

    def of(self, values: pd.Series) -> np.ndarray:
        """NaN where a date has fewer stocks."""
        table = np.full((len(self.dates), self._column.max() + 1), np.nan)
        table[self._row, self._column] = values
        return table

    def places(self, values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, how many of its date's are lower, and how many are no higher."""
        table = pd.DataFrame(self.of(values))
        first, last = (table.rank(axis=1, method=end).to_numpy()[self._row, self._column] for end in ("min", "max"))
        return first - 1, last

    def figures(self, score: pd.Series, outcome: pd.Series) -> pd.DataFrame:
        """By date: Pearson's `ic`, Spearman's `rank_ic`, and the `spread`. NaN where they are undefined.

        The spread is the outcome of holding one unit long and one short, each stock by its rank less the mean rank.
        """
        known = score.notna() & outcome.notna()
        scores, outcomes = (self.of(each.where(known)) for each in (score, outcome))
        ranks, outcome_ranks = (_centred(pd.DataFrame(each).rank(axis=1).to_numpy()) for each in (scores, outcomes))
        varies = ranks.any(axis=1) & outcome_ranks.any(axis=1) & ((~np.isnan(scores)).sum(axis=1) >= MIN_STOCKS_FOR_IC)

        def correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return np.where(varies, np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)), np.nan)

        with np.errstate(invalid="ignore", divide="ignore"):
            figures = {
                "ic": correlation(_centred(scores), _centred(outcomes)),
                "rank_ic": correlation(ranks, outcome_ranks),
            }
            figures["spread"] = 2 * np.vecdot(ranks, np.nan_to_num(outcomes)) / np.abs(ranks).sum(axis=1)
        return pd.DataFrame(figures, self.dates.rename("date"))


def _centred(table: np.ndarray) -> np.ndarray:
    """Less each row's mean, with 0 for NaN."""
    known = ~np.isnan(table)
    filled = np.where(known, table, 0)
    return (filled - filled.sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)) * known
