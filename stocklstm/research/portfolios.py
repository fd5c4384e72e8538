"""Overlapping long-short portfolios, as in Jegadeesh and Titman (1993).

On each date, stocks are sorted by score into groups. That date's portfolio is held for h periods, and takes the
place of the one formed h periods before. So the strategy has 1/h of its money in each of h portfolios.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.research.holdings import Holding
from stocklstm.research.statistics import CrossSections, newey_west, overlap_lags

COSTS_BPS = (0, 5, 10, 20)
_STOCKS_PER_GROUP = 5


@dataclass(frozen=True)
class Sort:
    groups: int
    top: int | None = None  # the stocks on each side, in place of the outer groups

    @property
    def least_stocks(self) -> int:
        return max(self.groups, 2 * (self.top or 0))


@dataclass(frozen=True)
class Backtest:
    """The first four have a row for each date's portfolio, over the whole time that it is held."""

    groups: pd.DataFrame  # a column for each group from the lowest score up
    legs: pd.DataFrame  # what the `long` and the `short` side earn. The latter is minus its stocks' return.
    legs_traded: pd.DataFrame  # bought plus sold, as a multiple of the side's value; 2 replaces it
    market: pd.Series  # all stocks that were sorted, with the same weighting
    returns: pd.Series  # of the whole strategy, by the date on which they are earned
    steady: pd.Series  # those of `returns` from when all h portfolios are open
    holding: Holding

    @property
    def long_short(self) -> pd.Series:
        return self.legs.long + self.legs.short

    @property
    def traded(self) -> pd.Series:
        return self.legs_traded.long + self.legs_traded.short

    @property
    def independent_per_year(self) -> float:
        """Without returns by period, `returns` overlap, and the portfolios' diversification cannot be counted."""
        return self.holding.table.period.per_year if self.holding.has_returns_by_period else self.holding.per_year

    def volatility(self, returns: pd.Series) -> float:
        """Annual."""
        return float(returns.std() * self.holding.table.period.per_year / np.sqrt(self.independent_per_year))

    def t(self, by_portfolio: pd.Series) -> float:
        return newey_west(by_portfolio, overlap_lags(self.holding.periods, len(by_portfolio))).t


def group_count(stocks_per_date: float) -> int:
    return next((groups for groups in (10, 5, 3) if stocks_per_date >= groups * _STOCKS_PER_GROUP), 2)


def backtest(frame: pd.DataFrame, sort: Sort, holding: Holding, weight: str | None) -> Backtest | None:
    """`frame` has id, date, end_row, forward_return, score and the weight. None if no date has enough stocks."""
    held = frame.dropna(subset=["forward_return", "score", *([weight] if weight else [])])
    held = held[held[weight] > 0] if weight else held
    day, dates = pd.factorize(held.date, sort=True)
    if not (enough := np.bincount(day, minlength=len(dates)) >= sort.least_stocks).any():
        return None
    held, day, dates = held[enough[day]], np.cumsum(enough)[day[enough[day]]] - 1, dates[enough].rename("date")
    (lower, no_higher), stocks = CrossSections(held.date).places(held.score), np.bincount(day)[day]
    size, outcome = held[weight].to_numpy(np.float64) if weight else np.ones(len(held)), held.forward_return.to_numpy()

    def shares(first: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        """Of a portfolio of these places in the order. Tied stocks share their places, or ids would pick among them."""
        amounts = size * (np.minimum(no_higher, stop) - np.maximum(lower, first)).clip(0) / (no_higher - lower)
        return amounts / np.bincount(day, amounts)[day]

    edges = [-(-group * stocks // sort.groups) for group in range(sort.groups + 1)]
    by_group = pd.DataFrame(
        np.transpose([np.bincount(day, shares(*pair) * outcome) for pair in pairwise(edges)]), dates
    )
    market = pd.Series(np.bincount(day, shares(0, stocks) * outcome), dates)
    outer = shares(stocks - sort.top if sort.top else edges[-2], stocks), shares(0, sort.top or edges[1])
    long, short = (held[share > 0].assign(share=share[share > 0]) for share in outer)
    sides = {"long": (long, 1), "short": (short, -1)}
    legs = pd.DataFrame(
        {name: sign * (leg.share * leg.forward_return).groupby(leg.date).sum() for name, (leg, sign) in sides.items()}
    )
    traded = pd.DataFrame({name: _traded(leg, dates, holding) for name, (leg, _) in sides.items()})
    if holding.has_returns_by_period:
        gains = holding.gains_by_day(np.append(long.end_row, short.end_row), np.append(long.share, -short.share))
        first, last = holding.days(dates[[0, -1]]) + holding.lag + 1
        days = np.arange(first, min(len(gains), max(last + holding.periods, np.flatnonzero(gains).max(initial=0) + 1)))
        returns = pd.Series(gains[days] / holding.periods, pd.DatetimeIndex(holding.date_of(days), name="date"))
        steady = returns[(days >= first + holding.periods - 1) & (days <= last)]
    else:
        sold = pd.DatetimeIndex(holding.dates(dates).held_to, name="date")
        returns = steady = legs.sum(axis=1).set_axis(sold) / max(1.0, holding.table.span)
    return Backtest(by_group, legs, traded, market, returns, steady, holding)


def _traded(leg: pd.DataFrame, dates: pd.Index, holding: Holding) -> pd.Series:
    """Bought plus sold on each date, against the weights to which the portfolio that it replaces has drifted."""
    if holding.table.span < 1:  # it is sold before the next one is bought
        return pd.Series(2.0, dates)
    grown = leg.share * (1 + leg.forward_return)
    total = grown.groupby(leg.date).transform("sum")
    place, stock = dates.get_indexer(leg.date), pd.factorize(leg.id)[0]
    changes = pd.Series(np.append(leg.share, -grown / total.where(total > 0, 1)))
    trades = changes.groupby([np.append(place, place + holding.periods), np.tile(stock, 2)]).sum().abs()
    return trades.groupby(level=0).sum().reindex(range(len(dates))).set_axis(dates)


def performance(test: Backtest, costs: Sequence[float] = ()) -> dict[str, Any]:
    per_year, volatility = test.holding.per_year, test.volatility(test.steady)
    figures = {
        "periods": len(test.long_short),
        "annual_return": test.long_short.mean() * per_year,
        "t": test.t(test.long_short),
        "sharpe": _ratio(test.long_short.mean() * per_year, volatility),
        "max_drawdown": max_drawdown(test.returns),
        "turnover": test.traded.mean() / 4,  # the share of each side that a new portfolio replaces
        "break_even_bps": 1e4 * test.long_short.mean() / test.traded.mean(),
    }
    for cost in dict.fromkeys([*COSTS_BPS, *costs]):
        net = (test.long_short - cost / 1e4 * test.traded).mean() * per_year
        figures |= {f"return_net_{cost:g}bps": net, f"sharpe_net_{cost:g}bps": _ratio(net, volatility)}
    return figures | {"volatility": volatility}


def by_leg(test: Backtest, costs: Sequence[float]) -> list[dict[str, Any]]:
    """Each side alone, and against the market: what it earns beyond holding, or shorting, all stocks."""
    per_year, rows = test.holding.per_year, []
    for leg, sign in (("long", 1), ("short", -1)):
        earned, traded = test.legs[leg], test.legs_traded[leg]
        beyond = earned - sign * test.market
        row = {"leg": leg, "annual_return": earned.mean() * per_year, "t": test.t(earned)}
        row |= {
            "beyond_market": beyond.mean() * per_year,
            "beyond_market_t": test.t(beyond),
            "turnover": traded.mean() / 2,
        }
        rows.append(
            row | {f"return_net_{cost:g}bps": (earned - cost / 1e4 * traded).mean() * per_year for cost in costs}
        )
    return rows


def by_year(test: Backtest) -> list[dict[str, Any]]:
    """By the year in which returns are earned."""
    sold_in = test.holding.dates(test.traded.index).held_to.dt.year
    return [
        {
            "year": int(year),
            "periods": len(returns),
            "return": wealth(returns).iloc[-1] - 1,
            "sharpe": _ratio(returns.mean() * test.holding.table.period.per_year, test.volatility(returns)),
            "max_drawdown": max_drawdown(returns),
            "turnover": test.traded[sold_in == year].mean() / 4,
            "volatility": test.volatility(returns),
        }
        for year, returns in test.returns.groupby(test.returns.index.year)
    ]


def wealth(returns: pd.Series) -> pd.Series:
    """A short side can lose more than everything; the account then stays at zero."""
    return (1 + returns).clip(lower=0).cumprod()


def max_drawdown(returns: pd.Series) -> float:
    value = wealth(returns)
    return float((1 - value / value.cummax().clip(lower=1)).max())


def _ratio(annual_return: float, volatility: float) -> float:
    return annual_return / volatility if volatility > 0 else np.nan
