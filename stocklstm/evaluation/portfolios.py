"""Every forecaster's long-short strategy, sorted with equal and with value weights, and weighted by score."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from stocklstm.config.commands import PortfolioOptions
from stocklstm.errors import UserError
from stocklstm.evaluation.backtest import Backtester
from stocklstm.evaluation.cross_sections import CrossSections, Ranked
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.holdings import Holding, require_possible_hold
from stocklstm.evaluation.parallel import side_by_side
from stocklstm.evaluation.performance import Backtest
from stocklstm.evaluation.schedule import Schedule
from stocklstm.evaluation.weights import BY_SCORE, BY_VALUE, EQUAL, Candidates, Sort, checked_sort

DEFAULT_COSTS_BPS = (0, 5, 10, 20)
_NEEDED_COLUMNS = ["date", "end_row", "forward_return", "market_cap"]
_NOTABLE_IDLE_SHARE = 0.05
_NOTABLE_LEVERAGE = 1.25


class Strategy(NamedTuple):
    forecaster: str  # its key
    weighting: str  # EQUAL, BY_VALUE or BY_SCORE


Backtests = dict[Strategy, Backtest]


@dataclass(frozen=True)
class Portfolios:
    frame: pd.DataFrame  # all samples, with what they earn over the time that they are held
    holding: Holding
    sort: Sort
    weighting: str  # of the main strategy, which the tables with room for only one are about
    costs_bps: list[float]
    backtesters: dict[str, Backtester]  # by weighting
    backtests: Backtests  # the model's come first within each weighting; empty if no date has enough stocks
    delayed: Backtests  # if stocks are traded at the close that made the signal: the same, a period later
    notes: list[str]

    @property
    def main(self) -> Backtest:
        return self.backtests[Strategy(MODEL_KEY, self.weighting)]

    @property
    def of_model(self) -> dict[str, Backtest]:
        """The model's backtests, by weighting."""
        return {
            strategy.weighting: test for strategy, test in self.backtests.items() if strategy.forecaster == MODEL_KEY
        }

    @property
    def with_main_weighting(self) -> dict[str, Backtest]:
        """By forecaster's key."""
        return {each.forecaster: test for each, test in self.backtests.items() if each.weighting == self.weighting}


def form_portfolios(
    frame: pd.DataFrame, scores: dict[str, Ranked], holding: Holding, options: PortfolioOptions, weighting: str
) -> Portfolios:
    """`scores` holds, by forecaster's key, a score for each sample in `frame`."""
    frame = frame[frame.columns.intersection(_NEEDED_COLUMNS)]
    sections = scores[MODEL_KEY].sections
    sort = checked_sort(options, sections.stocks)
    if options.hold:
        require_possible_hold(holding.table, options.hold)
        holding = replace(holding, hold=options.hold)
        frame = _with_returns_of(holding, frame)
    backtesters = _backtesters(frame, sections, holding, sort)
    _require_what_was_asked(backtesters, options)
    backtests = _backtests(backtesters, scores)

    delayed: Backtests = {}
    if backtests and holding.lag == 0:
        later = replace(holding, lag=1)
        delayed = _backtests(_backtesters(_with_returns_of(later, frame), sections, later, sort), scores)

    notes = []
    thin_dates = int((sections.stocks < sort.least_stocks).sum())
    if thin_dates:
        notes.append(f"{thin_dates:,} dates have fewer than {sort.least_stocks} stocks, and so no portfolio.")
    if "market_cap" not in frame:
        notes.append("The file has no market cap, so value-weighted portfolios are missing.")
    if backtests:
        notes += _notes_on_schedule(backtesters[weighting].candidates.schedule)
        notes += _notes_on_hold(backtests[Strategy(MODEL_KEY, weighting)], len(sections.dates))
    else:
        notes.append("No date has two stocks with a forward return, so portfolios are missing.")
    costs_bps = list(dict.fromkeys(options.costs or DEFAULT_COSTS_BPS))
    return Portfolios(frame, holding, sort, weighting, costs_bps, backtesters, backtests, delayed, notes)


def score_weighted_sharpe(frame: pd.DataFrame, score: Ranked, holding: Holding, cost_bps: float) -> float:
    """The report's figure, with its default options. NaN if there is no portfolio."""
    sort = Sort.of(PortfolioOptions(), score.sections.stocks)
    candidates = Candidates.among(frame, score.sections, holding, sort, BY_SCORE)
    if candidates is None:
        return math.nan
    return float(Backtester(candidates).run(score).sharpe(cost_bps))


def _with_returns_of(holding: Holding, frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(forward_return=holding.forward_returns(frame["end_row"].to_numpy()))


def _backtesters(frame: pd.DataFrame, sections: CrossSections, holding: Holding, sort: Sort) -> dict[str, Backtester]:
    weightings = [EQUAL, BY_VALUE, BY_SCORE] if "market_cap" in frame else [EQUAL, BY_SCORE]
    candidates = {weighting: Candidates.among(frame, sections, holding, sort, weighting) for weighting in weightings}
    return {weighting: Backtester(each) for weighting, each in candidates.items() if each}


def _require_what_was_asked(backtesters: dict[str, Backtester], options: PortfolioOptions) -> None:
    if options.hold and not backtesters:
        raise UserError(f"--hold is {options.hold}, and the data ends before any portfolio would be sold. Lower it.")
    if options.weighting == BY_VALUE and BY_VALUE not in backtesters:
        raise UserError("--weighting=value needs a market cap, and the data has none. Choose equal or score.")


def _backtests(backtesters: dict[str, Backtester], scores: dict[str, Ranked]) -> Backtests:
    strategies = [Strategy(key, weighting) for weighting in backtesters for key in scores]
    tests = side_by_side(lambda each: backtesters[each.weighting].run(scores[each.forecaster]), strategies)
    return dict(zip(strategies, tests, strict=True))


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
    if schedule.slack:
        notes.append(
            f"The dates are uneven. For costs, a sale and a purchase within {period.count(schedule.slack)} of each "
            "other count as one trade."
        )
    if schedule.most_in_use > _NOTABLE_LEVERAGE:
        notes.append(
            f"Each portfolio has {schedule.share:.0%} of the money, so that all of it is in use on average. Where "
            f"dates lie closer together than usual, up to {schedule.most_in_use:.1f} times the money is."
        )
    if schedule.idle_share > _NOTABLE_IDLE_SHARE:
        note = f"No portfolio is open for {schedule.idle_share:.0%} of the time, and the money earns nothing then."
        if schedule.usual_gap > holding.span:
            note += f" --hold={round(schedule.usual_gap)} keeps each until about the next."
        notes.append(note)
    return notes
