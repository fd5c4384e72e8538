"""Scores of forecasts, and their uncertainty. Days are the unit of evidence, since stocks on one day move together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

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
    n, centred = len(values), values - values.mean()
    variance = centred @ centred + 2 * sum(
        (1 - k / (lags + 1)) * (centred[k:] @ centred[:-k]) for k in range(1, min(lags, n - 1) + 1)
    )
    # With few days beside the lags the variance is too small to trust, so there is no t.
    reliable = n >= 3 * lags and variance > 0
    return Estimate(float(values.mean()), float(values.mean() * n / np.sqrt(variance)) if reliable else np.nan)


def overlap_lags(horizon: int, days: int) -> int:
    """Labels `horizon` days long overlap for that many days; Bartlett's weights need twice as many to take it in."""
    return max(2 * (horizon - 1), int(4 * (days / 100) ** (2 / 9)))


def log_losses(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probabilities[np.arange(len(classes)), classes].astype(np.float64), 1e-15))


def confusion_matrix(classes: np.ndarray, predicted: np.ndarray, size: int) -> np.ndarray:
    """A row for each true class."""
    return np.bincount(classes.astype(np.int64) * size + predicted, minlength=size * size).reshape(size, size)


def matthews(confusion: np.ndarray) -> float:
    shares = confusion / confusion.sum()
    true, predicted = shares.sum(axis=1), shares.sum(axis=0)
    spread = (1 - true @ true) * (1 - predicted @ predicted)
    return float((np.trace(shares) - true @ predicted) / np.sqrt(spread)) if spread > 1e-12 else 0.0


def daily_correlation(date: pd.Series, score: pd.Series, outcome: pd.Series, ranked: bool) -> pd.Series:
    """Pearson's, or with `ranked` Spearman's, on each date. NaN where it is undefined."""
    x, y = score.to_numpy(np.float64), outcome.to_numpy(np.float64)
    known = ~(np.isnan(x) | np.isnan(y))
    x, y, by_date = x[known], y[known], date[known].groupby(date[known])
    correlations = {day: _correlation(x[rows], y[rows], ranked) for day, rows in by_date.indices.items()}
    return pd.Series(correlations.values(), pd.Index(correlations, date.dtype, name=date.name), np.float64).sort_index()


def _correlation(x: np.ndarray, y: np.ndarray, ranked: bool) -> float:
    if len(x) < MIN_STOCKS_FOR_IC or x.min() == x.max() or y.min() == y.max():
        return np.nan
    x, y = (_ranks(x), _ranks(y)) if ranked else (x, y)
    x, y = x - x.mean(), y - y.mean()
    return float(x @ y / np.sqrt((x @ x) * (y @ y)))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share the mean of their ranks."""
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[place]
