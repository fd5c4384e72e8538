"""Test how robust the model's signal is: in parts of the sample, held for longer, and bought later."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.common.threads import side_by_side
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.performance import Backtest, backtest
from stocklstm.evaluation.portfolios import Portfolios, sold_within_data
from stocklstm.evaluation.ranking import rank_ics
from stocklstm.evaluation.statistics import UNKNOWN, Estimate, annual_mean, newey_west
from stocklstm.trading.cross_sections import CrossSections, Ranked
from stocklstm.trading.holding import Holding, can_hold_for
from stocklstm.trading.policies import Sort
from stocklstm.trading.schedule import Schedule

LOW_PRICE = 5
_NYSE_CODES = (1, 31)  # CRSP's
# In periods, by the period's name.
HORIZONS = {"day": (1, 5, 10, 21, 63), "week": (1, 2, 4, 13), "month": (1, 3, 6, 12)}
OTHER_HORIZONS = (1, 2, 4)
_EXTRA_DELAYS = {"day": (0, 1, 2, 5)}
_OTHER_EXTRA_DELAYS = (0, 1, 2)

Row = dict[str, Any]


def plain_backtest(evaluation: Evaluation, portfolios: Portfolios) -> Backtest:
    """Return the backtest that these tables vary: that of the model's `plain` portfolios."""
    plain = portfolios.plain
    if plain is portfolios.candidates[plain.weighting]:
        return portfolios.of_model[plain.weighting]
    return backtest(plain.schedule, plain.policy(evaluation.scores[MODEL_KEY]))


def by_subset(evaluation: Evaluation, plain: Backtest | None) -> pd.DataFrame:
    """Return the model's figures by size, price, sector and time. Stocks are ranked and sorted anew in each subset.

    `stocks` is their number on a median date.
    """
    by_time = [_of_dates(evaluation, plain, name, dates) for name, dates in _spans_of_time(evaluation)]
    kinds = [(name, rows) for name, rows in _kinds_of_stock(evaluation) if len(rows)]
    by_stock = side_by_side(lambda kind: _of_samples(evaluation, *kind), kinds)
    return pd.DataFrame([by_time[0], *by_stock, *by_time[1:]])


def by_horizon(evaluation: Evaluation, portfolios: Portfolios, plain: Backtest) -> pd.DataFrame:
    """Return the figures of the main strategy's portfolios when they are held for other times."""
    holding = plain.holding
    usual = HORIZONS.get(holding.table.period.name, OTHER_HORIZONS)
    label_span = holding.table.span
    if not holding.has_returns_by_period:
        usual = tuple(round(label_span) * labels for labels in OTHER_HORIZONS)
    possible = [span for span in usual if span and can_hold_for(holding.table, span)]
    spans = sorted({label_span, holding.span, *possible})
    holdings = [replace(holding, hold=None if span == label_span else int(span)) for span in spans]
    return _by_timing(evaluation, portfolios, plain, holdings).drop(columns="delay")


def by_delay(evaluation: Evaluation, portfolios: Portfolios, plain: Backtest) -> pd.DataFrame:
    """Return the figures of the main strategy's portfolios when they are bought later."""
    holding = plain.holding
    delays = _EXTRA_DELAYS.get(holding.table.period.name, _OTHER_EXTRA_DELAYS)
    holdings = [replace(holding, lag=holding.lag + delay) for delay in delays]
    return _by_timing(evaluation, portfolios, plain, holdings).drop(columns="horizon")


def _figures(rank_ic: Estimate, annual_return: Estimate) -> Row:
    """Return the columns that all three tables share. The return is the plain strategy's, before costs."""
    return {"rank_ic": rank_ic.mean, "rank_ic_t": rank_ic.t, "annual_return": annual_return.mean, "t": annual_return.t}


def _spans_of_time(evaluation: Evaluation) -> Iterator[tuple[str, pd.Index]]:
    dates = evaluation.sections.dates
    yield "all", dates
    if len(dates) > 1:
        yield "first half", dates[: len(dates) // 2]
        yield "second half", dates[len(dates) // 2 :]


def _kinds_of_stock(evaluation: Evaluation) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each subset's name and the places of its samples, as the stocks stood on the signal's date."""
    frame = evaluation.frame
    if evaluation.size is not None:
        percentile = _size_percentiles(evaluation, evaluation.size)
        third = np.minimum(np.floor(3 * percentile), 2)
        for number, name in enumerate(["small", "medium", "large"]):
            yield f"size: {name}", np.flatnonzero(third == number)
        yield "without the smallest fifth", np.flatnonzero(percentile > 0.2)
    if "price" in frame:
        yield f"without prices under {LOW_PRICE}", np.flatnonzero(frame["price"] >= LOW_PRICE)
    if "sector" in frame:
        for sector, rows in frame.groupby("sector", observed=True).indices.items():
            yield f"sector: {sector}", rows


def has_nyse_breakpoints(evaluation: Evaluation) -> bool:
    """Tell whether every date has NYSE stocks with a market cap, against which sizes are then measured."""
    frame = evaluation.frame
    if evaluation.size_column != "market_cap" or "exchange" not in frame:
        return False
    is_on_nyse = frame["exchange"].isin(_NYSE_CODES) & frame["market_cap"].notna()
    return bool(evaluation.sections.sums(is_on_nyse.to_numpy()).min() >= 3)


def _size_percentiles(evaluation: Evaluation, size: Ranked) -> np.ndarray:
    """Return each stock's percentile by size: among its date's NYSE stocks where possible, as in Fama and French."""
    if not has_nyse_breakpoints(evaluation):
        return size.percentiles
    sections = size.sections
    is_known = ~np.isnan(size.values)
    is_on_nyse = evaluation.frame["exchange"].isin(_NYSE_CODES).to_numpy() & is_known
    width = sections.stocks.max()
    places = sections.day * width + np.where(is_known, size.lower, 0)
    at_place = np.bincount(places, is_on_nyse, len(sections.dates) * width).reshape(-1, width)
    below = (at_place.cumsum(axis=1) - at_place / 2).ravel()[places]
    return np.where(is_known, below / at_place.sum(axis=1)[sections.day], np.nan)


def _of_dates(evaluation: Evaluation, plain: Backtest | None, name: str, dates: pd.Index) -> Row:
    stocks = pd.Series(evaluation.sections.stocks, evaluation.sections.dates)[dates]
    by_date = evaluation.evidence.rankings[MODEL_KEY]["rank_ic"][dates]
    rank_ic = newey_west(by_date, Schedule(dates, evaluation.holding).lags)
    annual_return = UNKNOWN
    if plain:
        long_short = plain.long_short[dates[0] : dates[-1]]
        schedule = Schedule(long_short.index, plain.holding)
        per_year = schedule.portfolios_per_year * plain.schedule.share
        annual_return = newey_west(long_short, schedule.lags).times(per_year)
    return {"subset": name, "stocks": stocks.median(), **_figures(rank_ic, annual_return)}


def _of_samples(evaluation: Evaluation, name: str, rows: np.ndarray) -> Row:
    sections = CrossSections(evaluation.frame["date"].iloc[rows])
    score = sections.rank(evaluation.scores[MODEL_KEY].values[rows])
    outcome = sections.rank(evaluation.outcome.values[rows])
    rank_ic = newey_west(rank_ics(score, outcome), Schedule(sections.dates, evaluation.holding).lags)

    annual_return = UNKNOWN
    portfolios = evaluation.portfolios
    if portfolios:
        sort = replace(Sort.of(evaluation.options, sections.stocks), sides=2)
        frame = evaluation.frame.filter(["date", "end_row", "market_cap"]).iloc[rows]
        candidates = sold_within_data(frame, sections, portfolios.plain.holding, sort, portfolios.plain.weighting)
        if candidates and np.median(sections.stocks) >= sort.least_stocks:
            test = backtest(candidates.schedule, candidates.policy(score))
            annual_return = annual_mean(test.long_short, candidates.schedule)
    return {"subset": name, "stocks": float(np.median(sections.stocks)), **_figures(rank_ic, annual_return)}


def _by_timing(
    evaluation: Evaluation, portfolios: Portfolios, plain: Backtest, holdings: list[Holding]
) -> pd.DataFrame:
    """Return a row for each holding, unless the data ends before any such holding does."""
    sections = evaluation.sections
    score = evaluation.scores[MODEL_KEY]
    end_rows = evaluation.frame["end_row"].to_numpy()
    candidates = portfolios.plain
    policy = candidates.policy(score)

    def row(holding: Holding) -> Row | None:
        if (holding.lag, holding.span) == (evaluation.holding.lag, evaluation.holding.span):
            outcome = evaluation.outcome
        else:
            outcome = sections.rank(holding.forward_returns(end_rows))
        dates = sections.dates[outcome.counts > 0]
        traded_dates = candidates.schedule.dates[holding.ends_in_data(candidates.schedule.days)]
        if dates.empty or traded_dates.empty:
            return None
        rank_ic = newey_west(rank_ics(score, outcome), Schedule(dates, holding).lags)
        is_main = (holding.lag, holding.span) == (portfolios.holding.lag, portfolios.holding.span)
        test = plain if is_main else backtest(Schedule(traded_dates, holding), policy)
        annual_return = annual_mean(test.long_short, test.schedule)
        horizon = int(holding.span) if holding.span.is_integer() else holding.span
        return {"horizon": horizon, "delay": holding.lag, **_figures(rank_ic, annual_return)}

    return pd.DataFrame(filter(None, side_by_side(row, holdings)))
