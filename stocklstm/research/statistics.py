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
    pairs = pd.DataFrame({"x": score, "y": outcome}).astype(np.float64).dropna()
    date = date[pairs.index]
    if ranked:
        pairs = pairs.groupby(date).rank()
    by_date = pairs.groupby(date)
    defined = (by_date.size() >= MIN_STOCKS_FOR_IC) & (by_date.max() > by_date.min()).all(axis=1)
    pairs = pairs - by_date.transform("mean")
    sums = pd.DataFrame({"xy": pairs.x * pairs.y, "xx": pairs.x**2, "yy": pairs.y**2}).groupby(date).sum()
    return (sums.xy / np.sqrt(sums.xx * sums.yy)).where(defined)
