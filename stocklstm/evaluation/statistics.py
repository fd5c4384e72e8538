"""Scores of forecasts, and their uncertainty. Dates are the unit of evidence, since a date's stocks move together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.metrics import matthews_corrcoef
from statsmodels.stats.sandwich_covariance import S_hac_simple

MIN_STOCKS_FOR_IC = 3
# With fewer dates than this for each lag, Newey and West's variance is too low, so no t-statistic is given.
MIN_DATES_PER_LAG = 3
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
    if count >= MIN_DATES_PER_LAG * lags and variance_of_sum > 0:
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


class CrossSections:
    """Samples laid out as [dates, stocks], where a figure for each date is one array operation."""

    def __init__(self, date: pd.Series) -> None:
        self._row, self.dates = pd.factorize(date, sort=True)
        self._column = date.groupby(self._row).cumcount().to_numpy()

    def rank_ranges(self, values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, how many samples of its date are lower, and how many are no higher."""
        grid = pd.DataFrame(self._grid(values))
        lowest_rank = grid.rank(axis=1, method="min").to_numpy()[self._row, self._column]
        highest_rank = grid.rank(axis=1, method="max").to_numpy()[self._row, self._column]
        return lowest_rank - 1, highest_rank

    def figures(self, score: pd.Series, outcome: pd.Series) -> pd.DataFrame:
        """By date: Pearson's `ic`, Spearman's `rank_ic`, and the `spread`. NaN where they are undefined.

        The spread is the outcome of holding one unit long and one short, each stock by its rank less the mean rank.
        """
        known = score.notna() & outcome.notna()
        scores = self._grid(score.where(known))
        outcomes = self._grid(outcome.where(known))
        score_ranks = _centred_ranks(scores)
        outcome_ranks = _centred_ranks(outcomes)

        stocks = (~np.isnan(scores)).sum(axis=1)
        both_vary = score_ranks.any(axis=1) & outcome_ranks.any(axis=1)
        is_defined = both_vary & (stocks >= MIN_STOCKS_FOR_IC)
        with np.errstate(invalid="ignore", divide="ignore"):
            ic = _correlations(_centred(scores), _centred(outcomes))
            rank_ic = _correlations(score_ranks, outcome_ranks)
            spread = 2 * np.vecdot(score_ranks, np.nan_to_num(outcomes)) / np.abs(score_ranks).sum(axis=1)
        figures = {
            "ic": np.where(is_defined, ic, np.nan),
            "rank_ic": np.where(is_defined, rank_ic, np.nan),
            "spread": spread,
        }
        return pd.DataFrame(figures, self.dates.rename("date"))

    def _grid(self, values: pd.Series) -> np.ndarray:
        """[dates, stocks]. The row of a date that has fewer stocks ends in NaN."""
        grid = np.full((len(self.dates), self._column.max() + 1), np.nan)
        grid[self._row, self._column] = values
        return grid


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row, between two grids that are already centred."""
    return np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))


def _centred_ranks(grid: np.ndarray) -> np.ndarray:
    return _centred(pd.DataFrame(grid).rank(axis=1).to_numpy())


def _centred(grid: np.ndarray) -> np.ndarray:
    """The values less their row's mean. NaN becomes 0, so that it adds nothing to a sum."""
    known = ~np.isnan(grid)
    filled = np.where(known, grid, 0)
    means = filled.sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
    return (filled - means) * known
