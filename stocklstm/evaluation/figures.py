"""Compute every table of figures in a report. The report only formats them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stocklstm.evaluation import novelty, robustness
from stocklstm.evaluation.account import account_tables, against_benchmark, relative_figures
from stocklstm.evaluation.answer import Comparison, Evidence
from stocklstm.evaluation.evaluate import Evaluation, evaluate
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.performance import Backtest, max_drawdown
from stocklstm.evaluation.portfolios import DEFAULT_COSTS_BPS, Backtests, Portfolios, Strategy, net
from stocklstm.evaluation.statistics import annual_mean, holm, newey_west
from stocklstm.ingest.table import Obstacle
from stocklstm.trading.cross_sections import Ranked
from stocklstm.trading.market import LOSS_OF_A_LEAVER
from stocklstm.trading.policies import BY_SCORE, OPTIMAL, Candidates

AS_TRADED = "as it could be traded"
ON_PAPER = "on paper: every order fills"
WITH_LOSSES = f"with {LOSS_OF_A_LEAVER:.0%} on each stock that leaves"
_OUTCOMES = {
    Obstacle.NONE: "filled",
    Obstacle.NO_PRICE: "no price",
    Obstacle.NO_VOLUME: "no volume",
    Obstacle.SUSPENDED: "suspended",
    Obstacle.BAD_PRINT: "bad print",
    Obstacle.DELISTED: "delisted",
    Obstacle.NEW_FIRM: "the ticker changed hands",
    Obstacle.NO_ROW: "no row",
    Obstacle.UPPER_LIMIT: "locked at the upper limit",
    Obstacle.LOWER_LIMIT: "locked at the lower limit",
    Obstacle.NO_MONEY: "cut down, as unsold stocks held the money",
    Obstacle.TOO_LARGE: "cut down to a tenth of the day's volume",
}
_LEAST_RETURNS_FOR_SHARPE = 6
_ROUNDING = 1e-12

Tables = dict[str, pd.DataFrame | None]


def all_figures(
    evaluation: Evaluation,
    rival_keys: Sequence[str],
    by_seed: dict[int, pd.DataFrame],
    sharpes_of_trials: Sequence[float] = (),
) -> dict[str, pd.DataFrame]:
    """Return the tables that this evaluation allows, by their keys.

    `by_seed` is empty, or has the model's columns from each seed of a walk-forward.
    """
    portfolios = evaluation.portfolios
    plain = robustness.plain_backtest(evaluation, portfolios) if portfolios else None
    tables: Tables = {
        "overview": _overview(evaluation),
        "confusion": _confusion(evaluation),
        "forecasts": evaluation.evidence.losses.overall.rename(index=evaluation.names).reset_index(names="forecaster"),
        "diebold_mariano": _diebold_mariano(evaluation),
        "daily_ic": evaluation.evidence.rankings[MODEL_KEY][["ic", "rank_ic"]].reset_index(),
        "ic": _ic(evaluation),
        "against_baselines": _against_baselines(evaluation.evidence, rival_keys),
        "robustness": robustness.by_subset(evaluation, plain),
        "holm": novelty.holm_over_models(evaluation, rival_keys) if rival_keys else None,
        "seeds": _seeds(evaluation, by_seed) if by_seed else None,
    }
    if portfolios and plain:
        tables |= _of_portfolios(evaluation, portfolios, sharpes_of_trials)
        tables["decay"] = robustness.by_horizon(evaluation, portfolios, plain)
        tables["delay"] = robustness.by_delay(evaluation, portfolios, plain)
    return {key: table for key, table in tables.items() if table is not None}


def main_holdings(evaluation: Evaluation) -> pa.Table | None:
    """Return each stock's weight in the model's main strategy, date by date, if there is a strategy."""
    portfolios = evaluation.portfolios
    if portfolios is None:
        return None
    weights = portfolios.main.ledger.weights
    market = portfolios.holding.market
    day, stock = np.nonzero(np.abs(weights) > _ROUNDING)
    columns = {
        "date": market.table.calendar[day + market.first_day],
        "id": pa.array(market.table.ids).take(market.stocks[stock]),
        "weight": weights[day, stock],
    }
    return pa.table(columns)


def _of_portfolios(evaluation: Evaluation, portfolios: Portfolios, sharpes_of_trials: Sequence[float]) -> Tables:
    names = evaluation.names
    costs = portfolios.costs_bps
    trials = evaluation.options.trials
    backtests = {strategy.label(names): test for strategy, test in portfolios.backtests.items()}
    by_portfolio = pd.DataFrame({label: test.long_short for label, test in backtests.items()})
    by_date = pd.DataFrame({label: test.returns for label, test in backtests.items()})
    on_paper = _returns_on_paper(evaluation, portfolios)
    return {
        "portfolios": _performance(portfolios.backtests, names, costs),
        "portfolios_delayed": _performance(portfolios.delayed, names, costs) if portfolios.delayed else None,
        "fills": _fills(portfolios),
        "markets": _markets(portfolios, evaluation.headline_cost_bps),
        "capacity": _capacity(portfolios, evaluation.headline_cost_bps),
        "benchmark": against_benchmark(portfolios.headline, evaluation.headline_cost_bps),
        "legs": _legs(portfolios, names, on_paper),
        "groups": _groups(evaluation, portfolios, on_paper),
        "years": _years(portfolios),
        "long_short": by_portfolio.join(portfolios.holding.dates(by_portfolio.index)).reset_index(),
        "strategy": by_date.reset_index(),
        **account_tables(portfolios.headline, evaluation.headline_cost_bps),
        "alphas": evaluation.alphas,
        "spanning": novelty.spanning_regressions(evaluation, portfolios),
        "fama_macbeth": novelty.fama_macbeth(evaluation),
        "deflated_sharpe": None if trials is None else novelty.deflated_sharpe(portfolios, trials, sharpes_of_trials),
    }


def _overview(evaluation: Evaluation) -> pd.DataFrame:
    """Return each forecaster's rank IC and return, and how the model compares with it."""
    evidence = evaluation.evidence
    verdicts = {each.opponent.key: each.model_is.value for each in evidence.by_rank_ic()}
    cost = evaluation.headline_cost_bps
    rows = []
    for key in evidence.rankings:
        rank_ic = evidence.rank_ic(key)
        row = {"forecaster": evaluation.names[key], "rank_ic": rank_ic.mean, "rank_ic_t": rank_ic.t}
        if evaluation.portfolios:
            test = evaluation.portfolios.leading[Strategy(key, evaluation.portfolios.weighting)]
            row |= _returns(test, cost) | relative_figures(test, cost)
        rows.append(row | {"model_is": verdicts.get(key, "")})
    return pd.DataFrame(rows)


def _confusion(evaluation: Evaluation) -> pd.DataFrame | None:
    counts = evaluation.evidence.losses.confusion
    if counts is None:
        return None
    columns = {
        "class": [str(value) for value in evaluation.holding.table.classes],
        "true_share": counts.sum(axis=1) / counts.sum(),
        "predicted_share": counts.sum(axis=0) / counts.sum(),
    }
    return pd.DataFrame(columns | {f"predicted_as_{number}": column for number, column in enumerate(counts.T)})


def _diebold_mariano(evaluation: Evaluation) -> pd.DataFrame | None:
    names = evaluation.names
    error_saved = evaluation.evidence.losses.error_saved
    rows = [(names[first], names[second], saved.mean, saved.t) for (first, second), saved in error_saved.items()]
    return pd.DataFrame(rows, columns=["forecaster", "against", "error_saved", "t"]) if rows else None


def _ic(evaluation: Evaluation) -> pd.DataFrame:
    evidence = evaluation.evidence
    rows = []
    for key, by_date in evidence.rankings.items():
        ic = newey_west(by_date["ic"], evidence.lags)
        rank_ic = evidence.rank_ic(key)
        rows.append((evaluation.names[key], ic.mean, ic.t, rank_ic.mean, rank_ic.t))
    return pd.DataFrame(rows, columns=["forecaster", "ic", "ic_t", "rank_ic", "rank_ic_t"])


def _against_baselines(evidence: Evidence, rival_keys: Sequence[str]) -> pd.DataFrame:
    """Return the model's advantage over each opponent. Those over rivals get Holm's correction for their number."""
    table = []
    for measure, comparisons in ((evidence.task.loss_name, evidence.by_loss()), ("rank IC", evidence.by_rank_ic())):
        rows = {each.opponent.key: _comparison_row(measure, each) for each in comparisons}
        with_rivals = [each for each in comparisons if each.opponent.key in rival_keys]
        if with_rivals:
            p_values = [evidence.p_value(each.advantage) for each in with_rivals]
            for comparison, p, p_holm in zip(with_rivals, p_values, holm(p_values), strict=True):
                rows[comparison.opponent.key] |= {"p": p, "p_holm": p_holm}
        table += list(rows.values())
    return pd.DataFrame(table)


def _comparison_row(measure: str, comparison: Comparison) -> dict[str, object]:
    return {
        "baseline": comparison.opponent.name,
        "measure": measure,
        "advantage": comparison.advantage.mean,
        "t": comparison.advantage.t,
        "model_is": comparison.model_is.value,
    }


def _seeds(average: Evaluation, by_seed: dict[int, pd.DataFrame]) -> pd.DataFrame:
    """Return the main figures of each seed on its own, with their mean and their spread."""
    figures = {}
    for seed, own_columns in by_seed.items():
        if len(by_seed) == 1:
            alone = average
        else:
            frame = average.frame.assign(**own_columns)
            alone = evaluate(frame, average.holding, [average.model], average.options, index=average.index)
        figures[str(seed)] = _main_figures(alone)
    table = pd.DataFrame(figures).T
    if len(table) > 1:
        spread = table.agg(["mean", "std"]).rename({"std": "standard deviation"})
        table = pd.concat([table, spread])
    return table.reset_index(names="seed")


def _main_figures(evaluation: Evaluation) -> dict[str, float]:
    evidence = evaluation.evidence
    figures = {}
    if MODEL_KEY in evidence.losses.overall.index:  # a model that was trained for a portfolio forecasts nothing
        figures = evidence.losses.overall.loc[MODEL_KEY].filter(["log_loss", "mcc", "r2"]).to_dict()
    figures["rank_ic"] = evidence.rank_ic(MODEL_KEY).mean
    if evaluation.portfolios:
        strategy = evaluation.portfolios.main
        figures["annual_return"] = strategy.annual_return()
        figures["sharpe"] = _sharpe(strategy)
    return figures


def _performance(backtests: Backtests, names: dict[str, str], costs_bps: list[float]) -> pd.DataFrame:
    # CSV and JSON always hold the default costs, so that a program can rely on their columns.
    costs = dict.fromkeys([*DEFAULT_COSTS_BPS, *costs_bps])
    rows = []
    for strategy, test in backtests.items():
        row: dict[str, Any] = {
            **strategy.columns(names),
            "periods": len(test.long_short),
            "annual_return": test.annual_return(),
            "t": test.t(test.long_short),
            "sharpe": _sharpe(test),
            "max_drawdown": max_drawdown(test.returns),
            "turnover": test.turnover,
            "break_even_bps": test.break_even_bps,
        }
        for cost in costs:
            row[net("return", cost)] = test.annual_return(cost)
            row[net("sharpe", cost)] = _sharpe(test, cost)
        row["volatility"] = test.volatility
        for cost in costs:
            row[net("t", cost)] = test.t(test.after_costs(cost))
        rows.append(row)
    return pd.DataFrame(rows)


def _fills(portfolios: Portfolios) -> pd.DataFrame:
    """Return the main strategy's orders by what became of them, the filled first. A sale tried again counts once.

    Every row repeats the whole strategy's annual return before costs, as traded and on paper.
    """
    ledger = portfolios.headline.ledger
    table = pd.DataFrame(
        {
            "outcome": [_OUTCOMES[obstacle] for obstacle in Obstacle],
            "orders": ledger.orders.astype(int),
            "share_of_orders": ledger.orders / max(ledger.orders.sum(), 1),
            "share_of_value": ledger.amounts / (ledger.amounts.sum() or 1),
            "annual_return_as_traded": portfolios.headline.annual_return(),
            "annual_return_on_paper": portfolios.on_paper.annual_return() if portfolios.on_paper else math.nan,
        }
    )
    return table[(table["share_of_value"] > _ROUNDING) | (table.index == Obstacle.NONE)].reset_index(drop=True)


def _markets(portfolios: Portfolios, cost_bps: float) -> pd.DataFrame | None:
    """Return the main strategy's figures as it could be traded, on paper, and with a loss on each stock that leaves."""
    if portfolios.on_paper is None:
        return None
    tests = {AS_TRADED: portfolios.headline, ON_PAPER: portfolios.on_paper, WITH_LOSSES: portfolios.with_losses}
    return pd.DataFrame({"market": name, **_returns(test, cost_bps)} for name, test in tests.items() if test)


def _capacity(portfolios: Portfolios, cost_bps: float) -> pd.DataFrame | None:
    """Return the main strategy's figures for funds of several sizes, after all costs."""
    rows = [
        {
            "capital": capital,
            "net_return": test.annual_return(cost_bps),
            "net_sharpe": _sharpe(test, cost_bps),
            "impact_and_borrowing": test.annual_return() - test.annual_return(0),
            "share_filled": test.ledger.amounts[Obstacle.NONE] / (test.ledger.amounts.sum() or math.nan),
        }
        for capital, test in portfolios.capacity.items()
    ]
    return pd.DataFrame(rows) if rows else None


def _returns(test: Backtest, cost_bps: float) -> dict[str, float]:
    return {
        "annual_return": test.annual_return(),
        "t": test.t(test.long_short),
        "net_return": test.annual_return(cost_bps),
        "net_t": test.t(test.after_costs(cost_bps)),
        "net_sharpe": _sharpe(test, cost_bps),
    }


def _returns_on_paper(evaluation: Evaluation, portfolios: Portfolios) -> np.ndarray:
    """Return each sample's forward return over the portfolios' holding, with NaN where it has none."""
    if portfolios.holding.span == evaluation.holding.span:
        return evaluation.outcome.values
    return portfolios.holding.forward_returns(evaluation.frame["end_row"].to_numpy())


def _mean_return(candidates: Candidates, returns: np.ndarray) -> pd.Series:
    """Return what all candidates of each date earn, with their weighting and each portfolio's money."""
    sizes = candidates.sizes * ~np.isnan(returns)
    sections = candidates.sections
    mean = sections.sums(sizes * np.nan_to_num(returns)) / sections.sums(sizes).clip(min=_ROUNDING)
    return pd.Series(mean * candidates.schedule.shares / candidates.schedule.share, sections.dates)


def _legs(portfolios: Portfolios, names: dict[str, str], on_paper: np.ndarray) -> pd.DataFrame:
    market = {}
    for weighting, each in portfolios.candidates.items():
        has_own_span = each.holding.is_rebalanced
        market[weighting] = _mean_return(
            each, each.holding.forward_returns(each.end_rows) if has_own_span else on_paper[each.rows]
        )
    rows = []
    for strategy, test in portfolios.backtests.items():
        for side, leg in (("long", test.long), ("short", test.short))[: portfolios.sort.sides]:
            beyond_market = leg.earned - leg.sign * market[strategy.weighting]
            row = {
                **strategy.columns(names),
                "leg": side,
                "annual_return": test.annualised(leg.earned),
                "t": test.t(leg.earned),
                "beyond_market": test.annualised(beyond_market),
                "beyond_market_t": test.t(beyond_market),
                "turnover": leg.turnover,
            }
            for cost in portfolios.costs_bps:
                row[net("return", cost)] = test.annualised(leg.after_costs(cost))
            rows.append(row)
    return pd.DataFrame(rows)


def _groups(evaluation: Evaluation, portfolios: Portfolios, on_paper: np.ndarray) -> pd.DataFrame:
    """Return the annual return of each of the model's groups on paper, with a column for each weighting."""
    returns = {}
    t_statistics = {}
    for weighting, candidates in portfolios.candidates.items():
        if weighting in (BY_SCORE, OPTIMAL):  # they sort nothing
            continue
        by_date = _group_returns(candidates, evaluation.scores[MODEL_KEY], on_paper)
        estimates = [annual_mean(by_date[group], candidates.schedule) for group in by_date]
        returns[weighting] = [estimate.mean for estimate in estimates]
        t_statistics[f"{weighting}_t"] = [estimate.t for estimate in estimates]
    return pd.DataFrame({"group": range(1, portfolios.sort.groups + 1), **returns, **t_statistics})


def _group_returns(candidates: Candidates, score: Ranked, returns: np.ndarray) -> pd.DataFrame:
    """Return a row for each date, and a column for each group. A stock without a forward return earns nothing."""
    score = candidates.ranked(score)
    gains = _totals_by_rank(score, candidates.sizes * np.nan_to_num(returns[candidates.rows]))
    sizes = _totals_by_rank(score, candidates.sizes)
    stocks = candidates.sections.stocks
    day = np.flatnonzero(stocks >= candidates.sort.groups)
    by_group = {}
    for group in range(candidates.sort.groups):
        first, stop = candidates.sort.ranks_of_group(group, stocks[day])
        by_group[group] = (gains[day, stop] - gains[day, first]) / (sizes[day, stop] - sizes[day, first])
    return pd.DataFrame(by_group, candidates.schedule.dates[day])


def _totals_by_rank(score: Ranked, values: np.ndarray) -> np.ndarray:
    """Sum the values below each rank, as [dates, ranks + 1]. Tied stocks share theirs evenly among their ranks."""
    sections = score.sections
    width = sections.stocks.max() + 2
    cells = len(sections.dates) * width
    first_cell = sections.day * width + score.lower + 1
    shares = values / score.tied
    changes = np.bincount(first_cell, shares, cells) - np.bincount(first_cell + score.tied, shares, cells)
    at_rank = changes.reshape(-1, width).cumsum(axis=1)
    return at_rank.cumsum(axis=1)


def _years(portfolios: Portfolios) -> pd.DataFrame:
    backtests = portfolios.of_model.items()
    return pd.DataFrame({"weighting": weighting, **year} for weighting, test in backtests for year in test.years())


def _sharpe(test: Backtest, cost_bps: float | None = None) -> float:
    """Return the Sharpe ratio, or NaN for a handful of returns, whose volatility is no estimate at all."""
    return test.sharpe(cost_bps) if len(test.steady) >= _LEAST_RETURNS_FOR_SHARPE else math.nan
