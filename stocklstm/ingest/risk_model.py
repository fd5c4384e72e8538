"""The risk model: the leading principal components of past returns, and each stock's own variance.

The optimiser and the features of the set `peers` share it.
"""

from dataclasses import dataclass

import numpy as np

from stocklstm.ingest.periods import Period

MOST_FACTORS = 20
MOST_PERIODS = 250
_RETURNS_PER_FACTOR = 10
_STOCKS_PER_FACTOR = 4
_LEAST_OWN_SHARE = 0.15  # of a stock's variance. The components were fitted to it, and so explain too much.
_LEAST_VARIANCE = 0.1  # of the median stock's. A price that has hardly moved is stale, and not safe.
_PRIOR_RETURNS = 5  # a new listing counts as having had so many with the variance of a risky stock
_MOST_DEVIATIONS = 5


@dataclass(frozen=True)
class Risk:
    """The covariance of one period's returns is `loadings @ loadings.T + diag(own_variance)`."""

    loadings: np.ndarray  # [stocks, factors]
    own_variance: np.ndarray
    usual_variance: float  # the median member's own

    def of(self, stocks: np.ndarray) -> "Risk":
        return Risk(self.loadings[stocks], self.own_variance[stocks], self.usual_variance)


def fit_risk(returns: np.ndarray, is_member: np.ndarray, usual_variance: float) -> Risk:
    """Fit the model to returns [periods, stocks], with NaN for blanks. Only the members shape the factors."""
    periods = len(returns)
    counts = np.count_nonzero(~np.isnan(returns), axis=0)
    returns = np.nan_to_num(returns).astype(np.float64)
    squares = np.square(returns).sum(axis=0)
    is_member = is_member & (2 * counts >= counts[is_member].max(initial=0)) & (squares > 0)
    if not is_member.any():
        return Risk(np.zeros((len(counts), 0)), np.full(len(counts), usual_variance), usual_variance)

    median, risky = np.quantile(squares[is_member] / counts[is_member], [0.5, 0.75])
    variance = np.maximum((squares + _PRIOR_RETURNS * risky) / (counts + _PRIOR_RETURNS), _LEAST_VARIANCE * median)
    standardised = (returns / np.sqrt(variance)).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    members = standardised[:, is_member]
    most = min(MOST_FACTORS, periods // _RETURNS_PER_FACTOR, max(1, members.shape[1] // _STOCKS_PER_FACTOR))
    _, vectors = np.linalg.eigh(members @ members.T)
    factors = vectors[:, periods - most :] * np.sqrt(periods)  # their returns, with a variance of 1
    loadings = standardised.T @ factors / periods
    # On the days without a return, a stock counts as the average one.
    known_share = counts / periods
    loadings += (1 - known_share[:, None]) * loadings[is_member].sum(axis=0) / known_share[is_member].sum()
    own_share = np.maximum(1 - np.square(loadings).sum(axis=1), _LEAST_OWN_SHARE)
    own_variance = own_share * variance
    return Risk(loadings * np.sqrt(variance)[:, None], own_variance, float(np.median(own_variance[is_member])))


def periods_of_history(period: Period) -> int:
    """Return how many past returns the model is fitted to: a year of days, two of weeks, or five of months."""
    years = 1 if period.market_days < 3 else 2 if period.market_days < 12 else 5
    return min(MOST_PERIODS, round(years * period.per_year))


def renewal_days(calendar: np.ndarray) -> np.ndarray:
    """Return the day on which each day's model is fitted: its month's first, wherever the file begins."""
    months = calendar.astype("datetime64[M]")
    return np.searchsorted(months, months)
