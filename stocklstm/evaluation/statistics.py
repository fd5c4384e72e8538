"""Scores of forecasts, and their uncertainty. Dates are the unit of evidence, since a date's stocks move together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.metrics import matthews_corrcoef
from statsmodels.stats.sandwich_covariance import S_hac_simple

# With fewer dates than this for each lag, Newey and West's variance is too low, so no t-statistic is given.
MIN_DATES_PER_LAG = 3
_ROUNDING = 1e-6  # a series that varies by less than this share of its mean is constant, and has no t
_LEAST_PROBABILITY = 1e-15  # keeps the loss of a forecast that is sure, and wrong, finite


@dataclass(frozen=True)
class Estimate:
    mean: float
    t: float


def newey_west(series: pd.Series, lags: int) -> Estimate:
    """The mean and its t-statistic, with Bartlett weights over `lags` autocovariances."""
    values = series.dropna().to_numpy(np.float64)
    count = len(values)
    if count == 0:
        return Estimate(np.nan, np.nan)
    mean = values.mean()
    variance_of_sum = S_hac_simple(values - mean, min(lags, count)).item()
    if count >= MIN_DATES_PER_LAG * lags and variance_of_sum > (_ROUNDING * mean * count) ** 2:
        return Estimate(float(mean), float(mean * count / np.sqrt(variance_of_sum)))
    return Estimate(float(mean), np.nan)


def t_limit(level: float, dates: int, lags: int) -> float:
    """The one-sided critical value of a Newey-West t. Its variance is itself uncertain, so the limit is Student's."""
    degrees_of_freedom = max(1, 1.5 * dates / (lags + 1) - 1)
    return float(scipy.stats.t.isf(level, degrees_of_freedom))


def overlap_lags(horizon: int, days: int) -> int:
    """Newey-West lags. Labels overlap by `horizon - 1` days, which is doubled because Bartlett's weights taper."""
    rule_of_thumb = int(4 * (days / 100) ** (2 / 9))
    return max(2 * (horizon - 1), rule_of_thumb)


def log_losses(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each sample's loss, from `probabilities` [samples, classes] and its true class."""
    of_true_class = probabilities[np.arange(len(classes)), classes].astype(np.float64)
    return -np.log(np.maximum(of_true_class, _LEAST_PROBABILITY))


def matthews(confusion: np.ndarray) -> float:
    """Matthews' correlation. Each cell counts as one weighted sample, which saves a pass over the real ones."""
    true, predicted = np.indices(confusion.shape).reshape(2, -1)
    return matthews_corrcoef(true, predicted, sample_weight=confusion.ravel())
