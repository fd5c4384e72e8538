"""The model's rank IC and return in parts of the sample: by size, by price, by time and by sector."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.evaluation.backtest import Backtester
from stocklstm.evaluation.cross_sections import CrossSections, rank_ics
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.parallel import side_by_side
from stocklstm.evaluation.schedule import Schedule
from stocklstm.evaluation.statistics import UNKNOWN, Estimate, newey_west
from stocklstm.evaluation.weights import Candidates, Sort

LOW_PRICE = 5


@dataclass(frozen=True)
class Subset:
    name: str
    stocks: float  # on a median date
    rank_ic: Estimate
    annual_return: Estimate  # of the main strategy, before costs


def subsets(evaluation: Evaluation) -> list[Subset]:
    """Stocks are ranked and sorted anew within each subset."""
    by_time = [_of_dates(evaluation, name, dates) for name, dates in _spans_of_time(evaluation)]
    kinds = [(name, rows) for name, rows in _kinds_of_stock(evaluation) if len(rows)]
    by_stock = side_by_side(lambda kind: _of_samples(evaluation, *kind), kinds)
    return [by_time[0], *by_stock, *by_time[1:]]


def _spans_of_time(evaluation: Evaluation) -> Iterator[tuple[str, pd.Index]]:
    dates = evaluation.sections.dates
    yield "all", dates
    if len(dates) > 1:
        yield "first half", dates[: len(dates) // 2]
        yield "second half", dates[len(dates) // 2 :]


def _kinds_of_stock(evaluation: Evaluation) -> Iterator[tuple[str, np.ndarray]]:
    """Each subset's name, and the places of its samples. All is judged as it was on the signal's date."""
    frame = evaluation.frame
    if evaluation.size is not None:
        percentile = evaluation.size.percentiles
        third = np.floor(3 * percentile)
        for number, name in enumerate(["small", "medium", "large"]):
            yield f"size: {name}", np.flatnonzero(third == number)
        yield "without the smallest fifth", np.flatnonzero(percentile > 0.2)
    if "price" in frame:
        yield f"without prices under {LOW_PRICE}", np.flatnonzero(frame["price"] >= LOW_PRICE)
    if "sector" in frame:
        for sector, rows in frame.groupby("sector", observed=True).indices.items():
            yield f"sector: {sector}", rows


def _of_dates(evaluation: Evaluation, name: str, dates: pd.Index) -> Subset:
    stocks = pd.Series(evaluation.sections.stocks, evaluation.sections.dates)[dates]
    rank_ic = evaluation.evidence.rankings[MODEL_KEY]["rank_ic"][dates]
    annual_return = UNKNOWN
    if evaluation.portfolios:
        long_short = evaluation.portfolios.main.long_short[dates[0] : dates[-1]]
        schedule = Schedule(long_short.index, evaluation.portfolios.holding)
        # Each portfolio has the money that it has in the whole strategy.
        annual_return = schedule.annual_mean(long_short).times(
            evaluation.portfolios.main.schedule.share / schedule.share
        )
    return Subset(name, stocks.median(), newey_west(rank_ic, Schedule(dates, evaluation.holding).lags), annual_return)


def _of_samples(evaluation: Evaluation, name: str, rows: np.ndarray) -> Subset:
    sections = CrossSections(evaluation.frame["date"].iloc[rows])
    score = sections.rank(evaluation.scores[MODEL_KEY].values[rows])
    outcome = sections.rank(evaluation.outcome.values[rows])
    rank_ic = newey_west(rank_ics(score, outcome), Schedule(sections.dates, evaluation.holding).lags)

    annual_return = UNKNOWN
    portfolios = evaluation.portfolios
    if portfolios:
        sort = Sort.of(evaluation.options, sections.stocks)
        candidates = Candidates.among(
            portfolios.frame.iloc[rows], sections, portfolios.holding, sort, portfolios.weighting
        )
        if candidates and np.median(sections.stocks) >= sort.least_stocks:
            backtester = Backtester(candidates)
            long, short = candidates.sides(score)
            annual_return = candidates.schedule.annual_mean(backtester.earned(long) - backtester.earned(short))
    return Subset(name, float(np.median(sections.stocks)), rank_ic, annual_return)
