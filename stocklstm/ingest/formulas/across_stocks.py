"""The operators that compare a stock with the others of its date. Only eligible stocks make up the others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from stocklstm.common.threads import side_by_side
from stocklstm.ingest.periods import Period
from stocklstm.ingest.risk_model import MOST_PERIODS, fit_risk, periods_of_history, renewal_days

PEERS_HISTORY = MOST_PERIODS + 23  # dates, with those since the month's first
_MOST_DEVIATIONS = 5  # that one stock's move counts for in its peers'


@dataclass(frozen=True)
class Dates:
    """All rows of some consecutive dates, sorted by stock and day."""

    stock: np.ndarray
    day: np.ndarray
    eligible: np.ndarray
    first_wanted_day: int  # the earlier ones are only history
    calendar: np.ndarray
    period: Period

    @cached_property
    def number(self) -> np.ndarray:
        """Each row's date, counted from the first here."""
        return self.day - self.day.min()


def mean(dates: Dates, x: np.ndarray) -> np.ndarray:
    return _mean_in(dates.number, x, dates.eligible)


def sector_mean(dates: Dates, x: np.ndarray, sector: np.ndarray) -> np.ndarray:
    codes, sectors = pd.factorize(sector)
    groups, _ = pd.factorize(dates.number.astype(np.int64) * (len(sectors) + 1) + codes + 1)
    return np.where(codes < 0, np.nan, _mean_in(groups, x, dates.eligible))


def zscore(dates: Dates, x: np.ndarray) -> np.ndarray:
    gaps = x - mean(dates, x)
    counts = np.bincount(dates.number, dates.eligible & np.isfinite(x))[dates.number]
    deviation = np.sqrt(mean(dates, gaps * gaps) * counts / (counts - 1))
    return np.where(deviation > 1e-14 * np.abs(x), gaps / deviation, np.nan)  # equal values leave only rounding


def rank(dates: Dates, x: np.ndarray) -> np.ndarray:
    """Return the rank as a share, up to 1, with ties averaged."""
    known = np.flatnonzero(np.isfinite(x))
    ranks = np.full(len(x), np.nan)
    if not len(known):
        return ranks
    order = known[np.argsort(x[known])]
    order = order[np.argsort(dates.number[order].astype(np.min_scalar_type(dates.number.max())), kind="stable")]
    number, values = dates.number[order], x[order]
    starts_tie = np.append(True, (values[1:] != values[:-1]) | (number[1:] != number[:-1]))
    tie = np.cumsum(starts_tie) - 1
    tied = np.bincount(tie, dates.eligible[order])
    on_date = np.bincount(number, dates.eligible[order])
    lower = (np.cumsum(tied) - tied)[tie] - (np.cumsum(on_date) - on_date)[number]
    ranks[order] = np.where(on_date[number] > 0, np.minimum((lower + (tied[tie] + 1) / 2) / on_date[number], 1), np.nan)
    return ranks


def peer_mean(dates: Dates, x: np.ndarray) -> np.ndarray:
    """Return the part of each value that the risk model's components explain from the date's other stocks."""
    renewals = renewal_days(dates.calendar)
    periods = periods_of_history(dates.period)
    wanted = np.unique(renewals[np.flatnonzero(np.bincount(dates.day[dates.day >= dates.first_wanted_day]))])
    top = min(int(dates.day.min()), max(0, wanted[0] + 1 - periods))  # the grid's first day
    cells = (dates.day - top, np.cumsum(np.diff(dates.stock, prepend=dates.stock[0]) != 0))
    shape = (int(dates.day.max()) + 1 - top, cells[1][-1] + 1)
    values = np.full(shape, np.nan, np.float32)
    has_row = np.zeros(shape, bool)
    eligible = np.zeros(shape, bool)
    values[cells] = np.where(np.isfinite(x), x, np.nan)
    has_row[cells] = True
    eligible[cells] = dates.eligible
    found = np.full(shape, np.nan)

    def fill_month(renewal: int) -> None:
        first = max(0, renewal + 1 - periods) - top
        month = slice(renewal - top, int(np.searchsorted(renewals, renewal, side="right")) - top)
        stocks = np.flatnonzero(has_row[first : month.stop].any(axis=0))
        past = values[first : month.start + 1].take(stocks, axis=1)
        found[month, stocks] = _explained(
            past, values[month].take(stocks, axis=1), eligible[month].take(stocks, axis=1)
        )

    with threadpool_limits(1, "blas"):
        side_by_side(fill_month, wanted.tolist())
    return found[cells]


def _explained(past: np.ndarray, values: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Return each stock's expected value given the others', as [days, stocks], by the model of the `past`."""
    risk = fit_risk(past, eligible[0], usual_variance=1.0)
    factors = risk.loadings.shape[1]
    if not factors:
        return np.full(values.shape, np.nan)
    loadings = risk.loadings
    limit = _MOST_DEVIATIONS * np.sqrt(risk.own_variance + np.square(loadings).sum(axis=1))
    precision = (eligible & ~np.isnan(values)) / risk.own_variance
    values = np.nan_to_num(values).clip(-limit, limit)
    spread = loadings @ np.linalg.inv((loadings.T * precision[:, None]) @ loadings + np.eye(factors))
    fitted = np.einsum("dsf,df->ds", spread, (precision * values) @ loadings)
    own_part = np.einsum("dsf,sf->ds", spread, loadings) * precision
    return (fitted - own_part * values) / (1 - own_part)


def _mean_in(groups: np.ndarray, x: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    counts = eligible & np.isfinite(x)
    return (np.bincount(groups, np.where(counts, x, 0)) / np.bincount(groups, counts))[groups]
