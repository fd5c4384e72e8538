"""The policy `optimal`: each date, weigh the forecast against risk and the cost of trading from what is held."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from stocklstm.common.errors import UserError
from stocklstm.ingest.table import Obstacle
from stocklstm.trading.cross_sections import Ranked
from stocklstm.trading.policies import OPTIMAL, Candidates, Policy
from stocklstm.trading.schedule import NONE
from stocklstm.trading.solver import NotSolved, Problem, solve

# In basis points: the gain that a score of one standard deviation forecasts for a stock of the usual volatility, where
# scores come daily.
SCALES = (7, 10, 15, 25)
DEFAULT_SCALE = 10
# The aversion to risk is such that, if trading were free, the sizes of all active weights would add up to about this.
_FREE_GROSS = 2.5
_MEAN_SIZE_OF_SCORE = 0.8
_MOST_AVERSION = 1024  # as a multiple of the usual
_BASIS_POINTS = 1e4
_ROUNDING = 1e-9
# By obstacle. What blocks this close is likely to block the next, but only a later row shows a print to be bad.
_SEEMS_OPEN = np.isin(list(Obstacle), (Obstacle.NONE, Obstacle.BAD_PRINT))


def policy_of(candidates: Candidates, score: Ranked, scales: pd.Series | float, cost_bps: float) -> Policy:
    """Return the policy of the candidates' weighting. Only the optimiser needs the scales and the cost."""
    if candidates.weighting == OPTIMAL:
        return Optimiser(candidates, cost_bps).policy(score, scales)
    return candidates.policy(score)


def scales_by_date(scales: dict[str, float | None]) -> pd.Series | None:
    """Return the scales by the first date of each, with the default for None. It is None if all are."""
    if not any(scales.values()):
        return None
    return pd.Series([scale or DEFAULT_SCALE for scale in scales.values()], pd.to_datetime(list(scales)))


class Optimiser:
    """Makes the optimal policy of any score for these candidates. With a column `sector`, it holds sectors level."""

    def __init__(self, candidates: Candidates, cost_bps: float) -> None:
        self._candidates = candidates
        self._cost = cost_bps / _BASIS_POINTS
        self._holding = candidates.holding
        self._fund = candidates.holding.fund
        self._market = candidates.holding.prices
        self._days = candidates.schedule.days - self._market.first_day
        self._require_enough_stocks()

    def policy(self, score: Ranked, scales: pd.Series | float) -> Policy:
        """Return the policy for a score of all samples. Each of several `scales` holds from its date on."""
        candidates = self._candidates
        schedule = candidates.schedule
        ranked = candidates.ranked(score)
        standardised = candidates.by_date_and_stock(special.ndtri(ranked.percentiles), np.nan)
        by_date = scales
        if isinstance(scales, pd.Series):
            by_date = scales.to_numpy()[(scales.index.searchsorted(schedule.dates, side="right") - 1).clip(min=0)]
        scale = by_date / _BASIS_POINTS * np.sqrt(schedule.gaps_so_far * self._holding.table.period.market_days)

        def target(portfolio: int, held: np.ndarray) -> np.ndarray:
            try:
                return self._target(portfolio, standardised[portfolio], scale[portfolio], held)
            except NotSolved as error:
                fix = "Check that date's returns and scores for extreme values, or choose another --weighting."
                raise UserError(f"The optimiser found no solution on {schedule.dates[portfolio]:%F}. {fix}") from error

        if self._holding.is_rebalanced:
            return lambda portfolio, held: target(portfolio, held)[None]

        # A feature file has no returns within a holding, so each portfolio starts from the one that it replaces.
        targets = np.zeros_like(standardised)
        for portfolio, replaced in enumerate(schedule.replaced):
            targets[portfolio] = target(portfolio, targets[portfolio if replaced == NONE else replaced])
        return lambda portfolio, held: targets[portfolio:]

    def _target(self, portfolio: int, score: np.ndarray, scale: float, held: np.ndarray) -> np.ndarray:
        day = self._days[portfolio]
        benchmark = self._fund.benchmark.weights[day] if self._fund.benchmark else np.zeros(len(held))
        stocks = np.flatnonzero(~np.isnan(score) | (held != 0) | (benchmark != 0))
        score, benchmark, all_held, held = score[stocks], benchmark[stocks], held, held[stocks]
        is_scored = ~np.isnan(score)
        lowest, highest, impact = self._room(portfolio, stocks, is_scored, held)
        group = np.where(is_scored, self._groups[portfolio, stocks], NONE)
        totals = self._totals(group, benchmark, lowest, highest)

        risk = self._market.risk.on(day + self._market.first_day).of(stocks)
        unit = risk.usual_variance  # the solver wants variances near 1
        variance = risk.own_variance / unit
        loadings = risk.loadings / np.sqrt(unit)
        volatility = np.sqrt(variance)
        forecast = scale * volatility * np.where(is_scored, score, 0)
        usual_aversion = scale * _MEAN_SIZE_OF_SCORE * (1 / volatility[is_scored]).sum() / _FREE_GROSS

        def weights(more_aversion: float) -> np.ndarray:
            aversion = more_aversion * usual_aversion
            problem = Problem(
                gain=forecast / aversion + variance * benchmark,
                variance=variance,
                loadings=loadings,
                exposures=benchmark @ loadings,
                group=group,
                totals=totals,
                lowest=lowest,
                highest=highest,
                held=held,
                impact=impact / aversion,
                cost=self._cost / aversion,
                borrow=self._holding.borrow_rate * self._holding.table.span / aversion,
            )
            return solve(problem)

        target = np.zeros_like(all_held)
        target[stocks] = weights(1) if self._fund.benchmark else _within_the_money(weights)
        return target

    def _room(
        self, portfolio: int, stocks: np.ndarray, is_scored: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the lowest and the highest weight that orders can reach, and the orders' impact."""
        market = self._market
        day = self._days[portfolio]
        most_traded = np.full(len(stocks), np.inf)
        impact = np.zeros(len(stocks))
        money = (self._fund.capital or 0) * self._candidates.schedule.shares[portfolio]
        if money and market.liquidity:
            most_traded = market.liquidity.most_ordered[day, stocks] / money
            impact = market.liquidity.impact[day, stocks] * np.sqrt(money)

        def room(obstacles: np.ndarray) -> np.ndarray:
            return np.where(_SEEMS_OPEN[obstacles], most_traded, 0)

        reach = (held - room(market.to_sell[day, stocks]), held + room(market.to_buy[day, stocks]))
        largest = np.where(is_scored, self._fund.max_weight or 1.0, 0.0)
        smallest = np.zeros(len(stocks)) if self._fund.benchmark else -largest
        return smallest.clip(*reach), largest.clip(*reach), impact

    def _totals(self, group: np.ndarray, benchmark: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
        """Return what each group's weights add up to: as in the benchmark or else to 0, as nearly as orders allow."""

        def by_group(values: np.ndarray) -> np.ndarray:
            return np.bincount(group + 1, values, group.max() + 2)[1:]

        least, most = by_group(lowest), by_group(highest)
        totals = by_group(benchmark).clip(least, most)
        lacking = bool(self._fund.benchmark) - totals.sum() - lowest[group == NONE].sum()
        room = most - totals if lacking > 0 else least - totals
        return totals + room * min(1, lacking / room.sum()) if room.any() else totals

    @cached_property
    def _groups(self) -> np.ndarray:
        frame = self._candidates.frame
        codes = frame["sector"].cat.codes.to_numpy(np.int64) if "sector" in frame else np.zeros(len(frame), np.int64)
        return self._candidates.by_date_and_stock(codes, NONE)

    def _require_enough_stocks(self) -> None:
        stocks = self._candidates.sections.stocks.max()
        largest = self._fund.max_weight
        if self._fund.benchmark and largest and largest * stocks < 1 - _ROUNDING:
            raise UserError(f"--max_weight={largest:g} cannot invest all the money in {stocks:,} stocks. Raise it.")


def _within_the_money(weights: Callable[[float], np.ndarray]) -> np.ndarray:
    """Return the weights at the least aversion to risk that keeps each side within all the money."""

    def excess(found: np.ndarray) -> float:
        return (np.abs(found).sum() + abs(found.sum())) / 2 - 1

    aversion = 1.0
    found = weights(aversion)
    while excess(found) > 0 and aversion < _MOST_AVERSION:  # at the most, the excess cannot be sold
        aversion *= 2
        found = weights(aversion)
    if aversion == 1 or excess(found) > 0:
        return found
    from scipy.optimize import brentq  # slow to import, and seldom needed

    return weights(brentq(lambda each: excess(weights(each)), aversion / 2, aversion, xtol=1e-6))
