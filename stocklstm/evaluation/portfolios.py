"""Backtest every forecaster: sorted with equal and with value weights, weighted by score, and optimised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.common.threads import side_by_side
from stocklstm.config.commands import PortfolioOptions
from stocklstm.evaluation.forecasters import MODEL_KEY, Forecaster
from stocklstm.evaluation.performance import LEAST_YEARS_FOR_SHARPE, Backtest, backtest
from stocklstm.ingest.side_files.index_file import IndexFile
from stocklstm.trading.cross_sections import CrossSections, Ranked
from stocklstm.trading.funds import Index, holding_for, holding_of_fund
from stocklstm.trading.holding import Fund, Holding
from stocklstm.trading.market import Market
from stocklstm.trading.optimiser import DEFAULT_SCALE, SCALES, policy_of
from stocklstm.trading.policies import (
    BY_SCORE,
    BY_VALUE,
    EQUAL,
    OPTIMAL,
    Candidates,
    Policy,
    Sort,
    checked_sort,
    main_weighting,
    note_on_weighting,
)
from stocklstm.trading.schedule import Schedule

DEFAULT_COSTS_BPS = (0, 5, 10, 20)
_NEEDED_COLUMNS = ["date", "end_row", "market_cap"]
_NOTABLE_IDLE_SHARE = 0.05
_CAPITALS = (1e6, 1e7, 1e8, 1e9, 1e10)
_LEAST_DATES_FOR_SCALE = 12


class Strategy(NamedTuple):
    forecaster: str  # its key
    weighting: str  # EQUAL, BY_VALUE, BY_SCORE or OPTIMAL

    def columns(self, names: dict[str, str]) -> dict[str, str]:
        """Return the columns that say whose row of a table it is. `names` are the forecasters', by key."""
        return {"forecaster": names[self.forecaster], "weighting": self.weighting}

    def label(self, names: dict[str, str]) -> str:
        """Return the heading of its series of returns."""
        return f"{names[self.forecaster]}, {self.weighting}"


Backtests = dict[Strategy, Backtest]


@dataclass(frozen=True)
class Portfolios:
    """The backtests of all strategies, with the rules that formed them."""

    holding: Holding
    sort: Sort
    weighting: str  # of the main strategy, which the tables with room for only one are about
    costs_bps: list[float]
    candidates: dict[str, Candidates]  # by weighting
    backtests: Backtests  # the model's come first within each weighting; empty if no date has enough stocks
    delayed: Backtests  # if stocks are traded at the close that made the signal: the same, a period later
    # `headline` in other markets: one in which every order fills, and one in which stocks that leave lose 30%.
    on_paper: Backtest | None
    with_losses: Backtest | None
    capacity: dict[float, Backtest]  # `headline` with other capitals, if the file has volumes
    notes: list[str]

    @property
    def main(self) -> Backtest:
        """The model's backtest with the main weighting."""
        return self.backtests[Strategy(MODEL_KEY, self.weighting)]

    @property
    def leading(self) -> Backtests:
        """The backtests whose figures come first: the delayed ones, if the others trade at the signal's own close."""
        return self.delayed or self.backtests

    @property
    def headline(self) -> Backtest:
        """The model's backtest with the main weighting among `leading`. Its ledger is in detail."""
        return self.leading[Strategy(MODEL_KEY, self.weighting)]

    @cached_property
    def plain(self) -> Candidates:
        """The main strategy's candidates for a small long-short fund, with no optimiser. They show the signal."""
        candidates = self.candidates[BY_SCORE if self.weighting == OPTIMAL else self.weighting]
        if self.holding.fund == Fund():
            return candidates
        holding = replace(self.holding, fund=Fund())
        if self.sort.top and 2 * self.sort.top > candidates.sections.stocks.min():  # it has no room for two sides
            return replace(candidates, holding=holding, weighting=BY_SCORE)
        return replace(candidates, holding=holding, sort=replace(self.sort, sides=2))

    @property
    def of_model(self) -> dict[str, Backtest]:
        """The model's backtests, by weighting."""
        return {
            strategy.weighting: test for strategy, test in self.backtests.items() if strategy.forecaster == MODEL_KEY
        }

    @property
    def with_main_weighting(self) -> dict[str, Backtest]:
        """Each forecaster's backtest with the main weighting, by its key."""
        return {each.forecaster: test for each, test in self.backtests.items() if each.weighting == self.weighting}

    @property
    def is_too_short_for_sharpe(self) -> bool:
        return self.main.years_judged < LEAST_YEARS_FOR_SHARPE


def form_portfolios(
    frame: pd.DataFrame,
    forecasters: Sequence[Forecaster],
    scores: dict[str, Ranked],
    holding: Holding,
    options: PortfolioOptions,
    index: Index,
    cost_bps: float,
) -> Portfolios:
    """Backtest each of `scores` with each weighting. The optimiser runs only if it is the main one.

    The scores are by forecaster's key, with a value for each row of `frame`. `holding` is the label's.
    """
    weighting = main_weighting(options, forecasters[0].weighting)
    frame = frame[frame.columns.intersection([*_NEEDED_COLUMNS, "sector"] if options.neutral else _NEEDED_COLUMNS)]
    sections = scores[MODEL_KEY].sections
    sort = checked_sort(options, sections.stocks)
    holding = holding_of_fund(holding, options, index, frame)
    scales = {each.key: DEFAULT_SCALE if each.scales is None else each.scales for each in forecasters}

    def policy(among: Candidates, key: str = MODEL_KEY) -> Policy:
        return policy_of(among, scores[key], scales[key], cost_bps)

    def backtest_all(holding: Holding) -> tuple[dict[str, Candidates], Backtests]:
        def test(strategy: Strategy) -> Backtest:
            among = candidates[strategy.weighting]
            return backtest(
                among.schedule, policy(among, strategy.forecaster), None, strategy == (MODEL_KEY, weighting)
            )

        candidates = _candidates(frame, sections, holding, sort, weighting)
        strategies = [Strategy(key, each) for each in candidates for key in scores] if weighting in candidates else []
        return candidates, dict(zip(strategies, side_by_side(test, strategies), strict=True))

    candidates, backtests = backtest_all(holding)
    _require_what_was_asked(candidates, options)
    later, delayed = backtest_all(replace(holding, lag=1)) if backtests and holding.lag == 0 else ({}, {})

    on_paper = None
    with_losses = None
    capacity = {}
    if backtests:
        main = (later if delayed else candidates)[weighting]
        main_policy = policy(main)

        def with_capital(capital: float | None) -> Candidates:
            return replace(main, holding=replace(main.holding, fund=replace(holding.fund, capital=capital)))

        def of_size(capital: float) -> Backtest:
            among = with_capital(capital)
            return backtest(among.schedule, policy(among) if weighting == OPTIMAL else main_policy)

        if holding.has_returns_by_period:
            # The optimiser still plans for the fund's size, so that only the fills differ.
            on_paper = backtest(with_capital(None).schedule, main_policy, holding.market.on_paper())
        if holding.market.leavers:
            with_losses = backtest(main.schedule, main_policy, holding.market.with_losses_of_leavers())
        if holding.prices.liquidity:
            sizes = sorted({*_CAPITALS, options.capital or _CAPITALS[0]})
            capacity = dict(zip(sizes, side_by_side(of_size, sizes), strict=True))

    notes = index.notes.copy() if isinstance(index, IndexFile) else []
    thin_dates = int((sections.stocks < sort.least_stocks).sum())
    if thin_dates:
        notes.append(f"{thin_dates:,} dates have fewer than {sort.least_stocks} stocks, and so no portfolio.")
    if "market_cap" not in frame:
        notes.append("The file has no market cap, so value-weighted portfolios are missing.")
    if backtests:
        notes += filter(None, [note_on_weighting(options, forecasters[0].weighting)])
        notes += filter(None, (each.note_on_cash(scores[MODEL_KEY]) for each in candidates.values()))
        notes += _notes_on_schedule(candidates[weighting].schedule)
        notes += _notes_on_hold(backtests[Strategy(MODEL_KEY, weighting)], len(sections.dates))
    else:
        notes.append("No date has two stocks with a forward return, so portfolios are missing.")
    costs_bps = list(dict.fromkeys(options.costs or DEFAULT_COSTS_BPS))
    return Portfolios(
        holding, sort, weighting, costs_bps, candidates, backtests, delayed, on_paper, with_losses, capacity, notes
    )


def best_scale(
    frame: pd.DataFrame, score: Ranked, holding: Holding, is_long_only: bool, cost_bps: float
) -> float | None:
    """Return the scale of the forecast at which the optimiser has the best Sharpe ratio after costs.

    `frame` and `score` are of the validation period, and `holding` is the label's. None if it has too few dates.
    """
    frame = frame[["date", "end_row"]]
    holding = holding_of_fund(holding, PortfolioOptions(), EQUAL if is_long_only else None, frame)
    candidates = sold_within_data(frame, score.sections, holding, Sort(2), OPTIMAL)
    if candidates is None or len(candidates.schedule.dates) < _LEAST_DATES_FOR_SCALE:
        return None

    def sharpe(scale: float) -> float:
        return backtest(candidates.schedule, policy_of(candidates, score, scale, cost_bps)).sharpe(cost_bps)

    sharpes = np.nan_to_num(list(side_by_side(sharpe, SCALES)))  # one that never trades earns nothing
    return SCALES[int(sharpes.argmax())]


def weighted_by_score(
    frame: pd.DataFrame, score: Ranked, holding: Holding, market: Market | None = None
) -> Backtest | None:
    """Backtest weights in proportion to the score, with the report's default options. None without a portfolio."""
    sort = Sort.of(PortfolioOptions(), score.sections.stocks)
    candidates = sold_within_data(frame[["date", "end_row"]], score.sections, holding, sort, BY_SCORE)
    return backtest(candidates.schedule, candidates.policy(score), market) if candidates else None


def sold_within_data(
    frame: pd.DataFrame, sections: CrossSections, holding: Holding, sort: Sort, weighting: str
) -> Candidates | None:
    """Return the candidates of the dates whose portfolios are sold by the end of the data, if there are any."""
    holding = holding_for(weighting, holding, sections.dates)
    is_sold = holding.ends_in_data(holding.days(sections.dates))
    return Candidates.among(frame, sections, holding, sort, weighting, is_sold)


def net(figure: str, cost_bps: float) -> str:
    """Return the name of the column that holds a figure after this cost."""
    return f"{figure}_net_{cost_bps:g}bps"


def _candidates(
    frame: pd.DataFrame, sections: CrossSections, holding: Holding, sort: Sort, main_weighting: str
) -> dict[str, Candidates]:
    weightings = [EQUAL, BY_VALUE, BY_SCORE] if "market_cap" in frame else [EQUAL, BY_SCORE]
    weightings += [OPTIMAL] if main_weighting == OPTIMAL else []
    found = {weighting: sold_within_data(frame, sections, holding, sort, weighting) for weighting in weightings}
    return {weighting: each for weighting, each in found.items() if each}


def _require_what_was_asked(candidates: dict[str, Candidates], options: PortfolioOptions) -> None:
    if options.hold and not candidates:
        raise UserError(f"--hold is {options.hold}, and the data ends before any portfolio would be sold. Lower it.")
    if options.weighting == BY_VALUE and BY_VALUE not in candidates:
        raise UserError("--weighting=value needs a market cap, and the data has none. Choose equal or score.")


def _notes_on_hold(test: Backtest, dates: int) -> list[str]:
    portfolios = len(test.long_short)
    if not test.holding.hold or test.holding.span <= test.holding.table.span or portfolios == dates:
        return []
    note = f"With --hold={test.holding.hold}, only {portfolios:,} of {dates:,} dates' portfolios end within the data."
    if test.steady.empty:
        note += " They never have all the money, as the annual return supposes."
    return [note]


def _notes_on_schedule(schedule: Schedule) -> list[str]:
    holding = schedule.holding
    period = holding.table.period
    notes = []
    if schedule.usual_gap > 1 and len(schedule.dates) > 1:
        notes.append(
            f"Scores come about every {period.count(schedule.usual_gap)}, and each portfolio is held for "
            f"{period.count(holding.span)} with {schedule.share:.0%} of the money."
        )
    if schedule.slack and not holding.is_rebalanced:
        notes.append(
            f"The dates are uneven, so a portfolio may be sold up to {period.count(schedule.slack)} early or late, as "
            "the next is bought."
        )
    smaller = int((schedule.shares < 0.9 * schedule.share).sum())
    if smaller:
        notes.append(
            f"{smaller:,} of {len(schedule.dates):,} portfolios have less than the usual share of the money, since it "
            "was still in use, or the dates so far had come more often."
        )
    if schedule.idle_share > _NOTABLE_IDLE_SHARE:
        note = f"No portfolio is open for {schedule.idle_share:.0%} of the time, and the money earns nothing then."
        if schedule.usual_gap > holding.span:
            note += f" --hold={round(schedule.usual_gap)} keeps each until about the next."
        notes.append(note)
    return notes
