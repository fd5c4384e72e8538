"""Reversal and momentum: the two oldest signals, which any model of prices must beat."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.data.periods import MARKET_DAYS_A_YEAR, Period
from stocklstm.data.table import FEATURE_FILE, Table

# In market days.
REVERSAL_DAYS = 5
MOMENTUM_DAYS = 250
MOMENTUM_SKIP = 21

_WORST_RETURN = -0.9999  # a total loss has no logarithm


@dataclass(frozen=True)
class PastReturns:
    """A value for each window."""

    reversal: np.ndarray  # minus the log return of the last week, or in a feature file of the last label's span
    momentum: np.ndarray  # the log return from a year before to a month before


def past_returns(table: Table, end_rows: np.ndarray) -> PastReturns | None:
    """The signals, from the returns known on each window's last day. None if the table has no returns."""
    if "forward_return" not in table.columns:
        return None
    # A feature file's `ret` could be anything, so its forward returns are used, once they have ended.
    is_feature_file = table.kind == FEATURE_FILE
    column = "forward_return" if is_feature_file else "ret"
    span = math.ceil(table.span) if is_feature_file else 1
    week, month, year = _spans_in_periods(table.period)

    reversals = []
    momentums = []
    for rows, chunk in table.chunks([column]):
        stock = table.stock_of(np.arange(rows.start, rows.stop))
        returns = chunk[column].to_pandas().astype(np.float64)
        if is_feature_file:
            returns = returns.groupby(stock).shift(span)
        log_returns: pd.Series = np.log1p(returns.fillna(0).clip(lower=_WORST_RETURN))
        # Overlapping returns count each period `span` times.
        log_price = log_returns.groupby(stock).cumsum().to_numpy() / span

        first, stop = np.searchsorted(end_rows, [rows.start, rows.stop])
        today = end_rows[first:stop] - rows.start
        # A young stock's signal reaches back only to its first row.
        oldest = table.stock_starts[stock[today]] - rows.start
        if is_feature_file:
            reversal = -log_returns.to_numpy()[today]
        else:
            reversal = log_price[np.maximum(today - week, oldest)] - log_price[today]
        momentum = log_price[np.maximum(today - month, oldest)] - log_price[np.maximum(today - year, oldest)]
        reversals.append(reversal.astype(np.float32))
        momentums.append(momentum.astype(np.float32))
    return PastReturns(np.concatenate(reversals), np.concatenate(momentums))


def _spans_in_periods(period: Period) -> tuple[int, int, int]:
    """The periods in reversal's week, in the month that momentum skips, and in momentum's year."""
    week = max(1, round(REVERSAL_DAYS / period.market_days))
    month = round(MOMENTUM_SKIP / period.market_days)
    if period.per_year == MARKET_DAYS_A_YEAR:
        return week, month, MOMENTUM_DAYS
    return week, month, max(1, round(period.per_year))
