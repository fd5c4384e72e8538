"""Sum up a simulated strategy: its returns by portfolio and by date, its costs and its risk."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.evaluation.statistics import newey_west
from stocklstm.ingest.table import Obstacle
from stocklstm.trading.benchmark import Benchmark
from stocklstm.trading.book import Ledger
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import Market
from stocklstm.trading.policies import Policy
from stocklstm.trading.schedule import Schedule
from stocklstm.trading.simulator import simulate

LEAST_YEARS_FOR_SHARPE = 0.5  # over a shorter time, it is mostly luck
_BASIS_POINTS = 1e4
_ROUNDING = 1e-12  # what may be left of a position that has been sold


def backtest(schedule: Schedule, policy: Policy, market: Market | None = None, in_detail: bool = False) -> "Backtest":
    """Simulate a policy, by default in the market of the schedule's holding.

    A long-only fund's benchmark takes the place of the short side, so its returns are those beyond the benchmark.
    """
    market = market or schedule.holding.market
    ledger = simulate(market, schedule, policy, in_detail)
    earned = ledger.earned.copy()
    benchmark_gains = np.zeros(market.days)
    if schedule.holding.fund.benchmark:
        of_portfolios, benchmark_gains = _benchmarks_gains(schedule.holding.fund.benchmark, schedule, market)
        earned[:, 1] = -of_portfolios

    def leg(side: int, sign: int) -> Leg:
        columns = (earned, ledger.traded, ledger.charges)
        return Leg(sign, *(pd.Series(column[:, side] / schedule.share, schedule.dates) for column in columns))

    return Backtest(leg(0, 1), leg(1, -1), schedule, ledger, benchmark_gains)


def _benchmarks_gains(benchmark: Benchmark, schedule: Schedule, market: Market) -> tuple[np.ndarray, np.ndarray]:
    """Return what each portfolio's money would have gained in the benchmark: by portfolio, and by day."""
    holding = schedule.holding
    bought, sold = (np.array([schedule.days, schedule.sold]) + holding.lag - market.first_day).clip(max=market.days - 1)
    if market.payoff is None:
        level = benchmark.level_in(market)
        benchmark.require_levels(
            level[bought[0] : sold.max() + 1], market.table.calendar[market.first_day + bought[0] :]
        )
        units = schedule.shares / level[bought]
        held = (np.bincount(bought, units, market.days) - np.bincount(sold, units, market.days)).cumsum()
        return units * (level[sold] - level[bought]), np.nan_to_num(np.append(0, held[:-1] * np.diff(level)))
    if benchmark.levels is None:
        weights = benchmark.weights[schedule.days - market.first_day] * (market.to_buy[bought] == Obstacle.NONE)
        growth = (weights * market.payoff[bought]).sum(axis=1) / weights.sum(axis=1).clip(min=_ROUNDING)
        return schedule.shares * (growth - 1) * weights.any(axis=1), np.zeros(market.days)
    dates = holding.dates(schedule.dates).to_numpy("datetime64[D]")
    levels = benchmark.level_on(dates.ravel())
    benchmark.require_levels(levels, dates.ravel())
    return schedule.shares * (levels[1::2] / levels[::2] - 1), np.zeros(market.days)


@dataclass(frozen=True)
class Leg:
    """What the long or the short side earns and trades. Each series has a value for each date's portfolio.

    Values are shares of the money that a portfolio usually has.
    """

    sign: int  # 1 for the long side, and -1 for the short one
    earned: pd.Series  # over the whole time that it is held. The short side earns minus its stocks' return.
    traded: pd.Series  # bought plus sold, as a multiple of the side's value: 2 if all of it is replaced
    charges: pd.Series  # for market impact and for borrowing

    @property
    def turnover(self) -> float:
        """The share of the side that a new portfolio replaces."""
        return self.traded.mean() / 2

    def costs(self, cost_bps: float | None) -> np.ndarray:
        """Return this cost on each purchase and sale, with the charges. None stands for no costs of any kind."""
        if cost_bps is None:
            return np.zeros(len(self.traded))
        return cost_bps / _BASIS_POINTS * self.traded.to_numpy() + self.charges.to_numpy()

    def after_costs(self, cost_bps: float) -> pd.Series:
        return self.earned - self.costs(cost_bps)


@dataclass(frozen=True)
class Backtest:
    """One strategy's returns, seen by portfolio and by calendar date."""

    # A row for each date's portfolio, with its return over the whole time that it is held.
    long: Leg
    short: Leg
    schedule: Schedule
    ledger: Ledger
    benchmark_gains: np.ndarray  # for each day of the market

    @cached_property
    def returns(self) -> pd.Series:
        """The whole strategy's return on each date on which it earns something."""
        holding = self.holding
        if not holding.has_returns_by_period:  # each portfolio's whole return is booked on the day of its sale
            sold = pd.DatetimeIndex(holding.dates(self.long_short.index)["held_to"], name="date")
            return self.long_short.set_axis(sold) * self.schedule.share
        gains = self.ledger.gains - self.benchmark_gains
        gains[np.abs(gains) < _ROUNDING] = 0
        first_day = holding.prices.first_day
        first, last = self.schedule.days[[0, -1]] + holding.lag + 1 - first_day
        stop = min(len(gains), max(last + holding.periods, np.flatnonzero(gains).max(initial=0) + 1))
        days = np.arange(first, stop)
        return pd.Series(gains[days], pd.DatetimeIndex(holding.date_of(days + first_day), name="date"))

    @property
    def benchmark_returns(self) -> pd.Series:
        """What the money in use would have earned in the benchmark, on the dates of `returns`."""
        dates = self.returns.index
        if not self.holding.has_returns_by_period:
            return -self.short.earned.set_axis(dates) * self.schedule.share
        return pd.Series(self.benchmark_gains[self.holding.days(dates) - self.holding.prices.first_day], dates)

    @cached_property
    def steady(self) -> pd.Series:
        """The part of `returns` in which the usual number of portfolios is open."""
        if not self.holding.has_returns_by_period:
            return self.returns
        periods = self.holding.periods
        periods_to_fill = round(periods * (1 - self.schedule.share))
        stop = self.schedule.days[-1] - self.schedule.days[0] + periods - periods_to_fill
        return self.returns.iloc[periods_to_fill:stop]

    @property
    def holding(self) -> Holding:
        return self.schedule.holding

    @property
    def independent_returns_per_year(self) -> float:
        """How many returns in a year do not overlap. Without returns by period, each covers a whole holding."""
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
        return self._turnover(self.traded)

    @cached_property
    def volatility(self) -> float:
        return self._annual_volatility(self.steady)

    @property
    def break_even_bps(self) -> float:
        """The cost of each purchase and sale at which the mean return is zero."""
        if not self.traded.any():
            return np.nan
        return _BASIS_POINTS * self.after_costs(0).mean() / self.traded.mean()

    def costs(self, cost_bps: float | None) -> np.ndarray:
        return self.long.costs(cost_bps) + self.short.costs(cost_bps)

    def after_costs(self, cost_bps: float | None) -> pd.Series:
        """Return each portfolio's long-short return, after its `costs`."""
        return self.long_short - self.costs(cost_bps)

    def returns_after_costs(self, cost_bps: float | None) -> pd.Series:
        """Return `returns` after its `costs`. A portfolio pays with its first return."""
        costs = self.schedule.share * self.costs(cost_bps)
        if not self.holding.has_returns_by_period:
            return self.returns - costs
        periods_since_first = (self.schedule.days - self.schedule.days[0]).clip(max=len(self.returns) - 1)
        return self.returns - np.bincount(periods_since_first, costs, len(self.returns))

    def annual_return(self, cost_bps: float | None = None) -> float:
        return self.annualised(self.after_costs(cost_bps))

    def sharpe(self, cost_bps: float | None = None) -> float:
        return _sharpe(self.annual_return(cost_bps), self.volatility)

    def annualised(self, by_portfolio: pd.Series) -> float:
        return by_portfolio.mean() * self.schedule.per_year

    def t(self, by_portfolio: pd.Series) -> float:
        """Return the t-statistic of the mean, allowing for the portfolios' overlap."""
        return newey_west(by_portfolio, self.schedule.lags).t

    def years(self) -> list[dict[str, float]]:
        """Return the strategy's figures from the returns that it earned in each calendar year."""
        traded = self.traded
        year_sold = self.holding.dates(traded.index)["held_to"].dt.year
        years = []
        for year, returns in self.returns.groupby(self.returns.index.year):
            volatility = self._annual_volatility(returns)
            is_long_enough = len(returns) >= LEAST_YEARS_FOR_SHARPE * self._returns_per_year
            sharpe = _sharpe(returns.mean() * self._returns_per_year, volatility)
            figures = {
                "year": int(year),
                "periods": len(returns),
                "return": wealth(returns).iloc[-1] - 1,
                "sharpe": sharpe if is_long_enough else np.nan,
                "max_drawdown": max_drawdown(returns),
                "turnover": self._turnover(traded[year_sold == year]),
                "volatility": volatility,
            }
            years.append(figures)
        return years

    @property
    def _returns_per_year(self) -> float:
        if self.holding.has_returns_by_period:
            return self.holding.table.period.per_year
        return self.schedule.portfolios_per_year

    def _turnover(self, traded: pd.Series) -> float:
        """Return the share of each side that a new portfolio replaces. Selling and buying all of one side trades 2."""
        return traded.mean() / (2 if self.holding.fund.benchmark else 4)

    def _annual_volatility(self, returns: pd.Series) -> float:
        return float(returns.std() * self._returns_per_year / np.sqrt(self.independent_returns_per_year))


def wealth(returns: pd.Series) -> pd.Series:
    """Return what 1 grows to. A short side can lose more than everything; the account then stays at zero."""
    return np.maximum(1 + returns, 0).cumprod()


def max_drawdown(returns: pd.Series) -> float:
    value = wealth(returns)
    peak = np.maximum(value.cummax(), 1)
    return float((1 - value / peak).max())


def _sharpe(annual_return: float, volatility: float) -> float:
    if volatility > 0:
        return annual_return / volatility
    return np.nan
