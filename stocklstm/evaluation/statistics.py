"""Statistical tests, and measures of forecasts. Dates are the unit of evidence, since a date's stocks move together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special  # scipy.stats would take a quarter of a second report's time to import

from stocklstm.trading.schedule import Schedule

# With fewer dates than this for each lag, Newey and West's variance is too low, so no t-statistic is given.
MIN_DATES_PER_LAG = 3
_LEAST_OBSERVATIONS = 12  # for a regression
# For a regression's t, before the regressors'. With 6 of each, pure noise reaches t = 7 one time in twenty.
LEAST_INDEPENDENT = 12
_ROUNDING = 1e-6  # a series that varies by less than this share of its mean is constant, and has no t
_LEAST_PROBABILITY = 1e-15  # keeps the loss of a forecast that is sure, and wrong, finite


@dataclass(frozen=True)
class Estimate:
    """A mean or a coefficient, with its t-statistic."""

    mean: float
    t: float

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.mean * factor, self.t)


UNKNOWN = Estimate(np.nan, np.nan)


def newey_west(series: pd.Series, lags: int) -> Estimate:
    """Return the mean and its t-statistic, with Bartlett weights over `lags` autocovariances."""
    values = series.to_numpy(np.float64)
    values = values[~np.isnan(values)]
    count = len(values)
    if count == 0:
        return UNKNOWN
    mean = values.mean()
    variance_of_sum = _variance_of_sum(values - mean, min(lags, count))
    if count >= MIN_DATES_PER_LAG * lags and variance_of_sum > (_ROUNDING * mean * count) ** 2:
        return Estimate(float(mean), float(mean * count / np.sqrt(variance_of_sum)))
    return Estimate(float(mean), np.nan)


def _variance_of_sum(values: np.ndarray, lags: int) -> float:
    """Return Newey and West's estimate. statsmodels has it too, but takes a tenth of a second report to import."""
    products = [(1 - lag / (lags + 1)) * (values[lag:] @ values[:-lag]) for lag in range(1, lags + 1)]
    return max(0.0, float(values @ values + 2 * sum(products)))


def are_enough_for_t(independent_returns: float, regressors: int) -> bool:
    """Tell whether a regression leaves enough returns that do not overlap to measure the noise by."""
    return independent_returns >= LEAST_INDEPENDENT + MIN_DATES_PER_LAG * regressors


def annual_mean(by_portfolio: pd.Series, schedule: Schedule) -> Estimate:
    """Return what a whole strategy earns in a year, with a t that allows for its portfolios' overlap."""
    return newey_west(by_portfolio, schedule.lags).times(schedule.per_year)


def t_limit(level: float, dates: int, lags: int, overlap: int) -> float:
    """Return the one-sided critical value of a Newey-West t, when each label overlaps those of `overlap` dates.

    The variance is itself uncertain, so the distribution is Student's, widened by `_inflation`.
    """
    freedom = _degrees_of_freedom(dates, lags, overlap)
    return float(special.stdtrit(freedom, 1 - level) * _inflation(dates, lags, overlap))


def p_value(t: float, dates: int, lags: int, overlap: int) -> float:
    """Return the one-sided p-value of a Newey-West t, by the same distribution as `t_limit`."""
    return float(special.stdtr(_degrees_of_freedom(dates, lags, overlap), -t / _inflation(dates, lags, overlap)))


def _degrees_of_freedom(dates: int, lags: int, overlap: int) -> float:
    """Return those of the variance. The labels' own overlap smooths the series, as a wider kernel would."""
    return max(1, 1.5 * dates / (lags + 1 + (overlap - 1) / 2) - 1)


def _inflation(dates: int, lags: int, overlap: int) -> float:
    """Return the factor by which a Newey-West t is too large for scores that hardly change from date to date.

    Their figures on two dates correlate as far as the labels overlap. Bartlett's weights count only a part of that,
    and subtracting the sample's mean hides some more.
    """
    distance = np.arange(1, overlap)
    weights = np.maximum(1 - distance / (lags + 1), 0)
    counted = (1 + 2 * weights @ (1 - distance / overlap)) / overlap
    hidden = min(0.5, (lags + 1) / dates)
    return float((counted * (1 - hidden)) ** -0.5)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjust p-values for their number, by Holm's method. A test that has none counts as one that failed."""
    from statsmodels.stats.multitest import multipletests  # slow to import, and most reports test one model

    adjusted = multipletests(np.nan_to_num(p_values, nan=1.0), method="holm")[1]
    return np.where(np.isnan(p_values), np.nan, adjusted)


def regress(y: np.ndarray, regressors: np.ndarray, lags: int) -> tuple[Estimate, list[Estimate]] | None:
    """Return the intercept and the slopes of least squares with their Newey-West t, or None for too few rows."""
    x = np.column_stack([np.ones(len(y)), regressors])
    if len(y) < max(_LEAST_OBSERVATIONS, MIN_DATES_PER_LAG * lags, x.shape[1] + 2):
        return None
    solver = np.linalg.pinv(x)
    slopes = solver @ y
    residuals = y - x @ slopes
    errors = np.sqrt([_variance_of_sum(row * residuals, lags) for row in solver])
    is_exact_fit = residuals.std() <= _ROUNDING * y.std()
    t = np.divide(slopes, errors, out=np.full(len(slopes), np.nan), where=(errors > 0) & (not is_exact_fit))
    intercept, *others = [Estimate(float(slope), float(its_t)) for slope, its_t in zip(slopes, t, strict=True)]
    return intercept, others


def log_losses(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each sample's log loss, from `probabilities` [samples, classes] and its true class."""
    of_true_class = probabilities[np.arange(len(classes)), classes].astype(np.float64)
    return -np.log(np.maximum(of_true_class, _LEAST_PROBABILITY))


def matthews(confusion: np.ndarray) -> float:
    """Return Matthews' correlation of a confusion matrix. It is 0 if only one class occurs or is predicted."""
    shares = confusion / confusion.sum()
    true = shares.sum(axis=1)
    predicted = shares.sum(axis=0)
    if min(np.count_nonzero(true), np.count_nonzero(predicted)) < 2:
        return 0.0
    return float((np.trace(shares) - true @ predicted) / np.sqrt((1 - true @ true) * (1 - predicted @ predicted)))
