"""Scores of forecasts, and their uncertainty. Dates are the unit of evidence, since a date's stocks move together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special  # scipy.stats would take a quarter of a second report's time to import
from statsmodels.stats.sandwich_covariance import S_hac_simple

# With fewer dates than this for each lag, Newey and West's variance is too low, so no t-statistic is given.
MIN_DATES_PER_LAG = 3
_LEAST_OBSERVATIONS = 12  # for a regression
_ROUNDING = 1e-6  # a series that varies by less than this share of its mean is constant, and has no t
_LEAST_PROBABILITY = 1e-15  # keeps the loss of a forecast that is sure, and wrong, finite


@dataclass(frozen=True)
class Estimate:
    mean: float
    t: float

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.mean * factor, self.t)


UNKNOWN = Estimate(np.nan, np.nan)


def newey_west(series: pd.Series, lags: int) -> Estimate:
    """The mean and its t-statistic, with Bartlett weights over `lags` autocovariances."""
    values = series.dropna().to_numpy(np.float64)
    count = len(values)
    if count == 0:
        return UNKNOWN
    mean = values.mean()
    variance_of_sum = S_hac_simple(values - mean, min(lags, count)).item()
    if count >= MIN_DATES_PER_LAG * lags and variance_of_sum > (_ROUNDING * mean * count) ** 2:
        return Estimate(float(mean), float(mean * count / np.sqrt(variance_of_sum)))
    return Estimate(float(mean), np.nan)


def t_limit(level: float, dates: int, lags: int) -> float:
    """The one-sided critical value of a Newey-West t. Its variance is itself uncertain, so the limit is Student's."""
    return float(special.stdtrit(_degrees_of_freedom(dates, lags), 1 - level))


def p_value(t: float, dates: int, lags: int) -> float:
    """One-sided, of a Newey-West t, by the same distribution as `t_limit`."""
    return float(special.stdtr(_degrees_of_freedom(dates, lags), -t))


def _degrees_of_freedom(dates: int, lags: int) -> float:
    return max(1, 1.5 * dates / (lags + 1) - 1)


def regress(y: np.ndarray, regressors: np.ndarray, lags: int) -> tuple[Estimate, list[Estimate]] | None:
    """The intercept and the slopes of least squares, with Newey and West's t. None if there are too few rows."""
    x = np.column_stack([np.ones(len(y)), regressors])
    if len(y) < max(_LEAST_OBSERVATIONS, MIN_DATES_PER_LAG * lags, x.shape[1] + 2):
        return None
    solver = np.linalg.pinv(x)
    slopes = solver @ y
    residuals = y - x @ slopes
    errors = np.sqrt(np.diag(S_hac_simple(solver.T * residuals[:, None], lags)))
    is_exact_fit = residuals.std() <= _ROUNDING * y.std()
    t = np.divide(slopes, errors, out=np.full(len(slopes), np.nan), where=(errors > 0) & (not is_exact_fit))
    intercept, *others = [Estimate(float(slope), float(its_t)) for slope, its_t in zip(slopes, t, strict=True)]
    return intercept, others


def overlap_lags(horizon: int, days: int) -> int:
    """Newey-West lags. Labels overlap by `horizon - 1` days, which is doubled because Bartlett's weights taper."""
    rule_of_thumb = int(4 * (days / 100) ** (2 / 9))
    return max(2 * (horizon - 1), rule_of_thumb)


def log_losses(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each sample's loss, from `probabilities` [samples, classes] and its true class."""
    of_true_class = probabilities[np.arange(len(classes)), classes].astype(np.float64)
    return -np.log(np.maximum(of_true_class, _LEAST_PROBABILITY))


def matthews(confusion: np.ndarray) -> float:
    """Matthews' correlation, from a confusion matrix. It is 0 if only one class occurs or is predicted."""
    shares = confusion / confusion.sum()
    true = shares.sum(axis=1)
    predicted = shares.sum(axis=0)
    if min(np.count_nonzero(true), np.count_nonzero(predicted)) < 2:
        return 0.0
    return float((np.trace(shares) - true @ predicted) / np.sqrt((1 - true @ true) * (1 - predicted @ predicted)))
