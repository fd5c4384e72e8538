"""Judge out-of-sample predictions against the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from stocklstm.config.commands import PortfolioOptions
from stocklstm.data.overview import SURVIVORS
from stocklstm.data.periods import Period
from stocklstm.data.table import ClassValue
from stocklstm.errors import UserError
from stocklstm.research import portfolios
from stocklstm.research import statistics as stats
from stocklstm.research.alphas import alphas
from stocklstm.research.answer import Evidence, against_baselines, conclude
from stocklstm.research.factors import read_factors
from stocklstm.research.forecasters import BASELINES, MODEL, PRIOR, ZERO, Forecaster
from stocklstm.research.holdings import Holding
from stocklstm.research.losses import class_losses, squared_errors
from stocklstm.research.portfolios import COSTS_BPS, Backtest, Sort

COLLAPSE_SHARE = 0.95
OUT_OF_ORDER_SHARE = 0.05  # for scale: 5-day returns against classes cut from 20-day ones give over 0.2


@dataclass
class Evaluation:
    answer: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    method: dict[str, Any] = field(default_factory=dict)


def evaluate_predictions(
    frame: pd.DataFrame,
    holding: Holding,
    options: PortfolioOptions | None = None,
    forecasters: Sequence[Forecaster] = (MODEL, *BASELINES),
) -> Evaluation:
    """`frame` has a row for each sample: the columns of `predict` and of the others, `end_row` and `class`.

    The first forecaster is the model.
    """
    options, model = options or PortfolioOptions(), forecasters[0].name
    table, days = holding.table, frame.date.nunique()
    lags = stats.overlap_lags(holding.periods, days)
    has_returns = "forward_return" in frame and frame.forward_return.notna().any()
    result = Evaluation(method={"samples": len(frame), "days": days, "newey_west_lags": lags})
    result.method |= {"first_date": str(frame.date.min().date()), "last_date": str(frame.date.max().date())}
    result.method |= {"period": table.period.name, "label_span": table.span, "label_lag": holding.lag}
    result.method["ic_against"] = "forward return" if has_returns else "class" if table.classes else "label"
    result.method["model"] = model

    scores = {each.name: score for each in forecasters if (score := each.score(frame)) is not None}
    outcome = frame.forward_return if has_returns else frame["class" if table.classes else "label"]
    sections = stats.CrossSections(frame.date)
    by_date = {name: sections.figures(score, outcome) for name, score in scores.items()}
    if table.classes:
        (losses, tables), chance, loss_name = class_losses(frame, [*forecasters], table.classes), PRIOR.name, "log loss"
    else:
        (losses, tables), chance, loss_name = squared_errors(frame, [*forecasters], lags), ZERO.name, "squared error"
    result.tables |= tables
    _note_collapse(tables.get("confusion"), table.classes, result)
    result.tables |= {"daily_ic": by_date[model][["ic", "rank_ic"]].reset_index(), "ic": _mean_ics(by_date, lags)}
    rank_ics, spreads = ({name: each[key] for name, each in by_date.items()} for key in ("rank_ic", "spread"))
    evidence = Evidence(model, chance, days, loss_name, losses, rank_ics, spreads, lags)
    tests = result.tables["against_baselines"] = against_baselines(evidence)
    result.answer |= conclude(evidence, tests, frame.groupby("date").size().max())
    result.method["t_limit"] = evidence.limit()
    if has_returns:
        if table.classes and _out_of_order_share(frame) > OUT_OF_ORDER_SHARE:
            result.notes.append(
                "The classes do not follow forward_return, so it may span another time than the label. IC, portfolios, "
                f"reversal and momentum take it for the return over {table.period.count(table.span)}, and are wrong if "
                "it is not. Name the right column with --data.columns.forward_return."
            )
        held = frame[frame.columns.intersection(["id", "date", "end_row", "forward_return", "market_cap"])]
        _portfolios(held, scores, holding, options, result)
    else:
        result.notes.append(
            "The file has no forward returns, so portfolios, reversal and momentum are missing, and IC is measured "
            "against the label. Add a column forward_return, or name one with --data.columns.forward_return."
        )
    if holding.lag == 0:
        result.notes.append(_same_close_caveat(result.tables, table.period))
    if table.has_only_survivors:
        result.notes.append(SURVIVORS)
    if days < 3 * lags:
        length = table.period.count(days)
        result.notes.append(f"The test period has {length}, too few for a t-statistic with {lags} lags. Lengthen it.")
    return result


def _out_of_order_share(frame: pd.DataFrame) -> float:
    """How often a date's next higher return has a lower class: never, if the classes were cut from these returns."""
    ordered = frame[["date", "forward_return", "class"]].dropna().sort_values(["date", "forward_return", "class"])
    return (ordered.groupby("date")["class"].diff().dropna() < 0).mean()


def _note_collapse(confusion: pd.DataFrame | None, classes: list[ClassValue], result: Evaluation) -> None:
    result.answer["collapsed"] = confusion is not None and bool(confusion.predicted_share.max() >= COLLAPSE_SHARE)
    if confusion is not None and result.answer["collapsed"]:
        share = (
            f"{classes[confusion.predicted_share.argmax()]!r} for {confusion.predicted_share.max():.0%} of the samples"
        )
        result.notes.append(f"The model has collapsed to one class: it predicts {share}.")


def _mean_ics(by_date: dict[str, pd.DataFrame], lags: int) -> pd.DataFrame:
    means = {name: [stats.newey_west(each[key], lags) for key in ("ic", "rank_ic")] for name, each in by_date.items()}
    rows = [(name, plain.mean, plain.t, ranked.mean, ranked.t) for name, (plain, ranked) in means.items()]
    return pd.DataFrame(rows, columns=["forecaster", "ic", "ic_t", "rank_ic", "rank_ic_t"])


def _portfolios(
    frame: pd.DataFrame, scores: dict[str, pd.Series], holding: Holding, options: PortfolioOptions, result: Evaluation
) -> None:
    stocks = frame.groupby("date").size()
    sort = Sort(options.groups or portfolios.group_count(stocks.median()), options.top)
    if (options.groups or options.top) and stocks.max() < sort.least_stocks:
        raise UserError(
            f"--groups and --top need {sort.least_stocks} stocks, and no date has over {stocks.max()}. Lower them."
        )
    if thin := int((stocks < sort.least_stocks).sum()):
        result.notes.append(f"{thin:,} dates have fewer than {sort.least_stocks} stocks, and so no portfolio.")
    if "market_cap" not in frame:
        result.notes.append("The file has no market cap, so value-weighted portfolios are missing.")
    tests = _backtests(frame, scores, sort, holding)
    if not tests:
        result.notes.append("No date has two stocks with a forward return, so portfolios are missing.")
        return
    costs = list(dict.fromkeys(options.costs or COSTS_BPS))
    result.method |= {"groups": sort.groups, "periods_per_year": holding.per_year, "holding_periods": holding.periods}
    result.method |= {"top": sort.top, "costs_bps": costs}
    ours = {weighting: test for (name, weighting), test in tests.items() if name == result.method["model"]}
    by_group = {"group": range(1, sort.groups + 1)} | {
        key: test.groups.mean() * holding.per_year for key, test in ours.items()
    }
    by_group |= {f"{weighting}_t": test.groups.apply(test.t) for weighting, test in ours.items()}
    years = [{"weighting": key, **row} for key, test in ours.items() for row in portfolios.by_year(test)]
    long_short = pd.DataFrame({", ".join(key): test.long_short for key, test in tests.items()})
    result.tables |= {
        "portfolios": _performances(tests, costs),
        "legs": pd.DataFrame(
            {"forecaster": name, "weighting": weighting, **row}
            for (name, weighting), test in tests.items()
            for row in portfolios.by_leg(test, costs)
        ),
        "groups": pd.DataFrame(by_group).reset_index(drop=True),
        "years": pd.DataFrame(years),
        "long_short": long_short.join(holding.dates(long_short.index)).reset_index(),
        "strategy": pd.DataFrame({", ".join(key): test.returns for key, test in tests.items()}).reset_index(),
    }
    if options.factors:
        result.tables["alphas"] = alphas(tests, read_factors(options.factors, result.notes), result.notes)
    if holding.lag == 0:
        later = replace(holding, lag=1)
        frame = frame.assign(forward_return=later.forward_returns(frame.end_row.to_numpy()))
        if tests := _backtests(frame, scores, sort, later):
            result.tables["portfolios_delayed"] = _performances(tests, costs)


def _backtests(
    frame: pd.DataFrame, scores: dict[str, pd.Series], sort: Sort, holding: Holding
) -> dict[tuple[str, str], Backtest]:
    """By forecaster and weighting."""
    weights = {"equal": None} | ({"value": "market_cap"} if "market_cap" in frame else {})
    return {
        (name, weighting): test
        for weighting, column in weights.items()
        for name, score in scores.items()
        if (test := portfolios.backtest(frame.assign(score=score), sort, holding, column))
    }


def _performances(tests: dict[tuple[str, str], Backtest], costs: list[float]) -> pd.DataFrame:
    return pd.DataFrame(
        {"forecaster": name, "weighting": weighting, **portfolios.performance(test, costs)}
        for (name, weighting), test in tests.items()
    )


def _same_close_caveat(tables: dict[str, pd.DataFrame], period: Period) -> str:
    caveat = "With data.label_lag 0, stocks are traded at the same close that made the signal, which nobody can do."
    if "portfolios_delayed" not in tables:
        return caveat
    at_once, delayed = (tables[name].annual_return[0] for name in ("portfolios", "portfolios_delayed"))
    return f"{caveat} The long-short return is {at_once:z.1%} a year, and {delayed:z.1%} with a {period.name}'s delay."
