"""The result of a backtest, and the figures that sum it up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.schedule import Schedule
from stocklstm.evaluation.statistics import newey_west

LEAST_YEARS_FOR_SHARPE = 0.5  # over a shorter time, it is mostly luck
_BASIS_POINTS = 1e4


@dataclass(frozen=True)
class Leg:
    """The long or the short side. Each series has a value for each date's portfolio."""

    sign: int  # 1 for the long side, and -1 for the short one
    earned: pd.Series  # over the whole time that it is held. The short side earns minus its stocks' return.
    traded: pd.Series  # bought plus sold, as a multiple of the side's value: 2 if all of it is replaced

    @property
    def turnover(self) -> float:
        """The share of the side that a new portfolio replaces."""
        return self.traded.mean() / 2

    def after_costs(self, cost_bps: float) -> pd.Series:
        return self.earned - cost_bps / _BASIS_POINTS * self.traded


@dataclass(frozen=True)
class Year:
    """The strategy's figures from the returns that it earned in one calendar year."""

    year: int
    periods: int
    total_return: float
    sharpe: float
    max_drawdown: float
    turnover: float
    volatility: float


@dataclass(frozen=True)
class Backtest:
    """One strategy's returns, seen by portfolio and by calendar date."""

    # A row for each date's portfolio, with its return over the whole time that it is held.
    long: Leg
    short: Leg
    market: pd.Series  # all stocks that were sorted, with the same weighting
    # A row for each date on which the whole strategy earns something.
    returns: pd.Series
    steady: pd.Series  # the part of `returns` in which the usual number of portfolios is open
    schedule: Schedule

    @property
    def holding(self) -> Holding:
        return self.schedule.holding

    @property
    def independent_returns_per_year(self) -> float:
        """Without returns by period, each return covers a whole holding, and so overlaps its neighbours."""
        return self._returns_per_year if self.holding.has_returns_by_period else self.schedule.per_year

    @property
    def years_judged(self) -> float:
        """The time from which volatility is measured."""
        return len(self.steady) / self._returns_per_year

    @cached_property
    def long_short(self) -> pd.Series:
        return self.long.earned + self.short.earned

    @cached_property
    def traded(self) -> pd.Series:
        return self.long.traded + self.short.traded

    @property
    def turnover(self) -> float:
        return _turnover(self.traded)

    @cached_property
    def volatility(self) -> float:
        return self._annual_volatility(self.steady)

    @property
    def break_even_bps(self) -> float:
        """The cost at which the mean return is zero."""
        if not self.traded.any():
            return np.nan
        return _BASIS_POINTS * self.long_short.mean() / self.traded.mean()

    def after_costs(self, cost_bps: float) -> pd.Series:
        """Each portfolio's long-short return, after this cost on each purchase and sale."""
        return self.long_short - cost_bps / _BASIS_POINTS * self.traded

    def returns_after_costs(self, cost_bps: float) -> pd.Series:
        """As `returns`. A portfolio pays with its first return."""
        costs = cost_bps / _BASIS_POINTS * self.schedule.share * self.traded.to_numpy()
        if not self.holding.has_returns_by_period:
            return self.returns - costs
        periods_since_first = (self.schedule.days - self.schedule.days[0]).clip(max=len(self.returns) - 1)
        return self.returns - np.bincount(periods_since_first, costs, len(self.returns))

    def annual_return(self, cost_bps: float = 0) -> float:
        return self.annualised(self.after_costs(cost_bps))

    def sharpe(self, cost_bps: float = 0) -> float:
        return _sharpe(self.annual_return(cost_bps), self.volatility)

    def beyond_market(self, leg: Leg) -> pd.Series:
        """What a side earns beyond holding, or shorting, all stocks."""
        return leg.earned - leg.sign * self.market

    def annualised(self, by_portfolio: pd.Series) -> float:
        return by_portfolio.mean() * self.schedule.per_year

    def t(self, by_portfolio: pd.Series) -> float:
        """The t-statistic of the mean, allowing for the portfolios' overlap."""
        return newey_west(by_portfolio, self.schedule.lags).t

    def years(self) -> list[Year]:
        traded = self.traded
        year_sold = self.holding.dates(traded.index)["held_to"].dt.year
        years = []
        for year, returns in self.returns.groupby(self.returns.index.year):
            volatility = self._annual_volatility(returns)
            is_long_enough = len(returns) >= LEAST_YEARS_FOR_SHARPE * self._returns_per_year
            sharpe = _sharpe(returns.mean() * self._returns_per_year, volatility)
            figures = Year(
                year=int(year),
                periods=len(returns),
                total_return=wealth(returns).iloc[-1] - 1,
                sharpe=sharpe if is_long_enough else np.nan,
                max_drawdown=max_drawdown(returns),
                turnover=_turnover(traded[year_sold == year]),
                volatility=volatility,
            )
            years.append(figures)
        return years

    @property
    def _returns_per_year(self) -> float:
        if self.holding.has_returns_by_period:
            return self.holding.table.period.per_year
        return self.schedule.portfolios_per_year

    def _annual_volatility(self, returns: pd.Series) -> float:
        return float(returns.std() * self._returns_per_year / np.sqrt(self.independent_returns_per_year))


def wealth(returns: pd.Series) -> pd.Series:
    """What 1 grows to. A short side can lose more than everything; the account then stays at zero."""
    return (1 + returns).clip(lower=0).cumprod()


def max_drawdown(returns: pd.Series) -> float:
    value = wealth(returns)
    peak = value.cummax().clip(lower=1)
    return float((1 - value / peak).max())


def _turnover(traded: pd.Series) -> float:
    """The share of each side that a new portfolio replaces. Selling and buying all of both sides trades 4."""
    return traded.mean() / 4


def _sharpe(annual_return: float, volatility: float) -> float:
    if volatility > 0:
        return annual_return / volatility
    return np.nan
