"""Overlapping long-short portfolios, as in Jegadeesh and Titman (1993).

On each date, stocks are sorted by score into groups. That date's portfolio is held for h periods, and takes the
place of the one formed h periods before. So the strategy has 1/h of its money in each of h portfolios.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from stocklstm.data.convert.keys import stock_day_keys
from stocklstm.evaluation.cross_sections import CrossSections
from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.performance import Backtest, Leg

_STOCKS_PER_GROUP = 5


@dataclass(frozen=True)
class Sort:
    """How each date's stocks are divided by score."""

    groups: int
    top: int | None = None  # hold this many stocks on each side, in place of the highest and the lowest group

    @property
    def least_stocks(self) -> int:
        return max(self.groups, 2 * (self.top or 0))


def group_count(stocks_per_date: float) -> int:
    """As many groups as leave a handful of stocks in each."""
    for groups in (10, 5, 3):
        if stocks_per_date >= groups * _STOCKS_PER_GROUP:
            return groups
    return 2


class _Ranking:
    """Each date's stocks in the order of their scores. Every array has a value for each sample."""

    def __init__(self, held: pd.DataFrame, weight: str | None) -> None:
        self.day, dates = pd.factorize(held["date"], sort=True)
        self.dates = dates.rename("date")
        self.stocks = np.bincount(self.day)[self.day]  # how many there are on the sample's date
        # How many stocks of the sample's date score lower than it, and how many score no higher.
        self._lower, self._no_higher = CrossSections(held["date"]).rank_ranges(held["score"])
        self._tied = self._no_higher - self._lower  # the stocks that have the sample's score, itself included
        self._size = held[weight].to_numpy(np.float64) if weight else np.ones(len(held))
        self._returns = held["forward_return"].to_numpy()

    def weights(self, first: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        """Each sample's weight in the portfolio that holds the ranks from `first` up to `stop`. The lowest rank is 0.

        Stocks with equal scores share their ranks, so each is held in part. Otherwise their ids would pick among them.
        """
        ranks_inside = (np.minimum(self._no_higher, stop) - np.maximum(self._lower, first)).clip(0)
        amounts = self._size * ranks_inside / self._tied
        return amounts / np.bincount(self.day, amounts)[self.day]

    def returns(self, first: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        """By date, the return of the portfolio that holds the ranks from `first` up to `stop`."""
        return np.bincount(self.day, self.weights(first, stop) * self._returns)


def backtest(frame: pd.DataFrame, sort: Sort, holding: Holding, weight: str | None) -> Backtest | None:
    """`frame` has id, date, end_row, forward_return, score and the `weight` column, if one is named.

    Returns None if no date has enough stocks.
    """
    held = _tradable(frame, sort, weight)
    if held.empty:
        return None
    ranking = _Ranking(held, weight)
    dates = ranking.dates
    stocks = ranking.stocks

    # Group i holds the ranks from edges[i] up to edges[i + 1]. The division rounds up.
    edges = [(group * stocks + sort.groups - 1) // sort.groups for group in range(sort.groups + 1)]
    group_returns = [ranking.returns(first, stop) for first, stop in pairwise(edges)]
    if sort.top:
        long = ranking.weights(stocks - sort.top, stocks)
        short = ranking.weights(0, sort.top)
    else:
        long = ranking.weights(edges[-2], stocks)
        short = ranking.weights(0, edges[1])
    groups = pd.DataFrame(np.transpose(group_returns), dates)
    market = pd.Series(ranking.returns(0, stocks), dates)
    return _strategy(held.assign(day=ranking.day), long, short, groups, market, holding)


def score_weighted_backtest(frame: pd.DataFrame, sort: Sort, holding: Holding) -> Backtest | None:
    """Every stock is held, in proportion to its score less its date's mean. It trades on the same dates as the sort."""
    held = _tradable(frame, sort, weight=None)
    if held.empty:
        return None
    day, dates = pd.factorize(held["date"], sort=True)
    dates = dates.rename("date")
    stocks = np.bincount(day)
    score = held["score"].to_numpy(np.float64)
    centred = score - (np.bincount(day, score) / stocks)[day]
    # With equal scores, rounding may leave them all a little above or below their mean. Such a date holds nothing.
    long = centred.clip(min=0)
    short = -centred.clip(max=0)
    side = np.minimum(np.bincount(day, long), np.bincount(day, short))
    scale = np.divide(1, side, out=np.zeros(len(side)), where=side > 0)[day]
    market = pd.Series(np.bincount(day, held["forward_return"]) / stocks, dates)
    return _strategy(held.assign(day=day), long * scale, short * scale, pd.DataFrame(index=dates), market, holding)


def _strategy(
    held: pd.DataFrame,
    long_weights: np.ndarray,
    short_weights: np.ndarray,
    groups: pd.DataFrame,
    market: pd.Series,
    holding: Holding,
) -> Backtest:
    """The weights are those of the samples in `held`, whose column `day` has their place among the market's dates."""
    dates = market.index
    held = held.assign(stock=pd.factorize(held["id"])[0])
    long_positions = _positions(held, long_weights)
    short_positions = _positions(held, short_weights)
    long = _leg(long_positions, 1, dates, holding)
    short = _leg(short_positions, -1, dates, holding)

    if holding.has_returns_by_period:
        returns, steady = _returns_by_period(long_positions, short_positions, dates, holding)
    else:
        returns = _returns_when_sold(long.earned + short.earned, holding)
        steady = returns
    return Backtest(groups, long, short, market, returns, steady, holding)


def _tradable(frame: pd.DataFrame, sort: Sort, weight: str | None) -> pd.DataFrame:
    """The samples that have a return, a score and a weight, on the dates that have enough of them."""
    held = frame.dropna(subset=["forward_return", "score"])
    if weight:
        held = held[held[weight] > 0]
    stocks_on_date = held.groupby("date")["score"].transform("size")
    return held[stocks_on_date >= sort.least_stocks]


def _positions(held: pd.DataFrame, weights: np.ndarray) -> pd.DataFrame:
    is_held = weights > 0
    return held.loc[is_held, ["stock", "day", "end_row", "forward_return"]].assign(weight=weights[is_held])


def _leg(positions: pd.DataFrame, sign: int, dates: pd.Index, holding: Holding) -> Leg:
    gains = np.bincount(positions["day"], positions["weight"] * positions["forward_return"], len(dates))
    return Leg(sign, pd.Series(sign * gains, dates), _traded(positions, dates, holding))


def _traded(positions: pd.DataFrame, dates: pd.Index, holding: Holding) -> pd.Series:
    """Bought plus sold on each date, against the weights to which the portfolio that is replaced has drifted."""
    if holding.table.span < 1:  # each portfolio is sold whole before the next one is bought
        return pd.Series(2.0, dates)
    day = positions["day"].to_numpy()
    bought = positions["weight"].to_numpy()
    grown = bought * (1 + positions["forward_return"].to_numpy())
    total = np.bincount(day, grown)[day]
    drifted = grown / np.where(total > 0, total, 1)  # the weights by the time that the portfolio is sold

    # Each position is a purchase on its own date and a sale h dates later. Those of one stock and date cancel out.
    keys = stock_day_keys(positions["stock"].to_numpy(), day)
    _, purchases, sales = np.intersect1d(keys, keys + holding.periods, assume_unique=True, return_indices=True)
    cancelled = np.minimum(bought[purchases], drifted[sales])
    days = len(dates)
    traded = np.bincount(day, bought, days) + np.bincount(day + holding.periods, drifted, days)[:days]
    return pd.Series(traded - 2 * np.bincount(day[purchases], cancelled, days), dates)


def _returns_by_period(
    long: pd.DataFrame, short: pd.DataFrame, dates: pd.Index, holding: Holding
) -> tuple[pd.Series, pd.Series]:
    """The strategy's return in each period, and the part of that series in which all h portfolios are open."""
    end_rows = np.append(long["end_row"], short["end_row"])
    weights = np.append(long["weight"], -short["weight"])
    gains = holding.gains_by_day(end_rows, weights)

    # The days on which the first and the last portfolio begin to earn.
    first, last = holding.days(dates[[0, -1]]) + holding.lag + 1
    last_gain = np.flatnonzero(gains).max(initial=0)
    stop = min(len(gains), max(last + holding.periods, last_gain + 1))
    days = np.arange(first, stop)
    returns = pd.Series(gains[days] / holding.periods, pd.DatetimeIndex(holding.date_of(days), name="date"))
    all_are_open = (days >= first + holding.periods - 1) & (days <= last)
    return returns, returns[all_are_open]


def _returns_when_sold(long_short: pd.Series, holding: Holding) -> pd.Series:
    """Without returns by period, a portfolio's 1/h of the money earns its whole return on the day that it is sold."""
    sold = pd.DatetimeIndex(holding.dates(long_short.index)["held_to"], name="date")
    return long_short.set_axis(sold) / max(1.0, holding.table.span)
