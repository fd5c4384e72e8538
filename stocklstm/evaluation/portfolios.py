"""Every forecaster's long-short strategy, sorted with equal and with value weights, and weighted by score."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from stocklstm.config.commands import PortfolioOptions
from stocklstm.errors import UserError
from stocklstm.evaluation.backtest import Sort, backtest, group_count, score_weighted_backtest
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.performance import Backtest

DEFAULT_COSTS_BPS = (0, 5, 10, 20)
BY_SCORE = "score"
_NEEDED_COLUMNS = ["id", "date", "end_row", "forward_return", "market_cap"]


class Strategy(NamedTuple):
    forecaster: str  # its key
    weighting: str  # "equal", "value" or BY_SCORE


Backtests = dict[Strategy, Backtest]


@dataclass(frozen=True)
class Portfolios:
    sort: Sort
    costs_bps: list[float]
    backtests: Backtests  # the model's come first within each weighting; empty if no date has enough stocks
    delayed: Backtests  # if stocks are traded at the close that made the signal: the same, a period later
    notes: list[str]

    @property
    def of_model(self) -> dict[str, Backtest]:
        """The model's backtests, by weighting."""
        return {
            strategy.weighting: test for strategy, test in self.backtests.items() if strategy.forecaster == MODEL_KEY
        }

    @property
    def sorts_of_model(self) -> dict[str, Backtest]:
        return {weighting: test for weighting, test in self.of_model.items() if weighting != BY_SCORE}


def form_portfolios(
    frame: pd.DataFrame, scores: dict[str, pd.Series], holding: Holding, options: PortfolioOptions
) -> Portfolios:
    """`scores` holds, by forecaster's key, a score for each sample in `frame`."""
    frame = frame[frame.columns.intersection(_NEEDED_COLUMNS)]
    stocks_by_date = frame.groupby("date").size()
    sort = _sort(stocks_by_date, options)
    backtests = _backtests(frame, scores, sort, holding)

    delayed: Backtests = {}
    if backtests and holding.lag == 0:
        later = replace(holding, lag=1)
        later_returns = later.forward_returns(frame["end_row"].to_numpy())
        delayed = _backtests(frame.assign(forward_return=later_returns), scores, sort, later)

    notes = []
    thin_dates = int((stocks_by_date < sort.least_stocks).sum())
    if thin_dates:
        notes.append(f"{thin_dates:,} dates have fewer than {sort.least_stocks} stocks, and so no portfolio.")
    if "market_cap" not in frame:
        notes.append("The file has no market cap, so value-weighted portfolios are missing.")
    if not backtests:
        notes.append("No date has two stocks with a forward return, so portfolios are missing.")
    costs_bps = list(dict.fromkeys(options.costs or DEFAULT_COSTS_BPS))
    return Portfolios(sort, costs_bps, backtests, delayed, notes)


def score_weighted_sharpe(frame: pd.DataFrame, holding: Holding, cost_bps: float) -> float:
    """The report's figure for the column `score`, with its default options. NaN if there is no portfolio."""
    test = score_weighted_backtest(frame, _sort(frame.groupby("date").size(), PortfolioOptions()), holding)
    return float(test.sharpe(cost_bps)) if test else math.nan


def _sort(stocks_by_date: pd.Series, options: PortfolioOptions) -> Sort:
    sort = Sort(options.groups or group_count(stocks_by_date.median()), options.top)
    most_stocks = stocks_by_date.max()
    if (options.groups or options.top) and most_stocks < sort.least_stocks:
        raise UserError(
            f"--groups and --top need {sort.least_stocks} stocks, and no date has over {most_stocks}. Lower them."
        )
    return sort


def _backtests(frame: pd.DataFrame, scores: dict[str, pd.Series], sort: Sort, holding: Holding) -> Backtests:
    weight_columns: dict[str, str | None] = {"equal": None}
    if "market_cap" in frame:
        weight_columns["value"] = "market_cap"
    backtests = {}
    for weighting, column in weight_columns.items():
        for key, score in scores.items():
            test = backtest(frame.assign(score=score), sort, holding, column)
            if test is not None:
                backtests[Strategy(key, weighting)] = test
    for key, score in scores.items():
        test = score_weighted_backtest(frame.assign(score=score), sort, holding)
        if test is not None:
            backtests[Strategy(key, BY_SCORE)] = test
    return backtests
