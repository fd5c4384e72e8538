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


def daily_correlation(date: pd.Series, score: pd.Series, outcome: pd.Series, ranked: bool) -> pd.Series:
    """Pearson's, or with `ranked` Spearman's, on each date. NaN where it is undefined."""
    pairs = pd.DataFrame({"score": score, "outcome": outcome}).dropna().groupby(date)
    if not pairs.ngroups:
        return pd.Series(np.nan, pd.Index(date.unique(), name=date.name))
    return pairs.corr("spearman" if ranked else "pearson", MIN_STOCKS_FOR_IC).xs("score", level=1).outcome


def daily_rank_spread(date: pd.Series, score: pd.Series, outcome: pd.Series) -> pd.Series:
    """On each date, the outcome of holding one unit long and one short, each stock by its rank less the mean rank."""
    ranks = score.where(outcome.notna()).groupby(date).rank()
    weights = ranks - ranks.groupby(date).transform("mean")
    sizes = weights.abs().groupby(date).sum()
    return 2 * (weights * outcome).groupby(date).sum() / sizes.where(sizes > 0)
