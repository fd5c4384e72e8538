"""Judge out-of-sample predictions against the baselines."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.data.overview import SURVIVORS
from stocklstm.data.periods import Period
from stocklstm.data.table import ClassValue
from stocklstm.research import portfolios
from stocklstm.research import statistics as stats
from stocklstm.research.answer import Evidence, against_baselines, conclude
from stocklstm.research.forecasters import BASELINES, MODEL
from stocklstm.research.holdings import Holding
from stocklstm.research.portfolios import Backtest

COLLAPSE_SHARE = 0.95
OUT_OF_ORDER_SHARE = 0.05  # for scale: 5-day returns against classes cut from 20-day ones give over 0.2


@dataclass
class Evaluation:
    answer: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    method: dict[str, Any] = field(default_factory=dict)


def evaluate_predictions(frame: pd.DataFrame, holding: Holding) -> Evaluation:
    """`frame` has a row for each sample: the columns of `predict` and of the baselines, `end_row` and `class`."""
    table, days = holding.table, frame.date.nunique()
    lags = stats.overlap_lags(holding.periods, days)
    has_returns = "forward_return" in frame and frame.forward_return.notna().any()
    result = Evaluation(method={"samples": len(frame), "days": days, "newey_west_lags": lags})
    result.method |= {"first_date": str(frame.date.min().date()), "last_date": str(frame.date.max().date())}
    result.method |= {"period": table.period.name, "label_span": table.span, "label_lag": holding.lag}
    result.method["ic_against"] = "forward return" if has_returns else "class"

    scores = {each.name: score for each in (MODEL, *BASELINES) if (score := each.score(frame)) is not None}
    outcome = frame.forward_return if has_returns else frame["class"]
    spreads = {name: stats.daily_rank_spread(frame.date, score, outcome) for name, score in scores.items()}
    losses, rank_ics = _forecasts(frame, table.classes, result), _rankings(frame.date, scores, outcome, lags, result)
    evidence = Evidence(losses, rank_ics, spreads, lags)
    tests = result.tables["against_baselines"] = against_baselines(evidence)
    result.answer |= conclude(evidence, tests, frame.groupby("date").size().max())
    result.method["t_limit"] = evidence.limit()
    if has_returns:
        if _out_of_order_share(frame) > OUT_OF_ORDER_SHARE:
            result.notes.append(
                "The classes do not follow forward_return, so it may span another time than the label. IC, portfolios, "
                f"reversal and momentum take it for the return over {table.period.count(table.span)}, and are wrong if "
                "it is not. Name the right column with --data.columns.forward_return, and train again."
            )
        held = frame[frame.columns.intersection(["id", "date", "end_row", "forward_return", "market_cap"])]
        _portfolios(held.assign(**scores), list(scores), holding, result)
    else:
        result.notes.append(
            "The file has no forward returns, so portfolios, reversal and momentum are missing, and IC is measured "
            "against the class. Name a column of them with --data.columns.forward_return, and train again."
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


def _forecasts(frame: pd.DataFrame, classes: list[ClassValue], result: Evaluation) -> dict[str, pd.Series]:
    """Returns each forecaster's mean log loss by date."""
    truth, daily, rows = frame["class"].to_numpy(), {}, []
    for forecaster in (MODEL, *BASELINES):
        name, probabilities = forecaster.name, forecaster.probabilities(frame)
        if probabilities is None:
            continue
        losses = stats.log_losses(probabilities, truth)
        confusion = stats.confusion_matrix(truth, probabilities.argmax(axis=1), len(classes))
        daily[name] = pd.Series(losses, frame.index).groupby(frame.date).mean()
        accuracy = np.trace(confusion) / len(truth)
        rows.append((name, losses.mean(), accuracy, stats.matthews(confusion)))
        if name == MODEL.name:
            predicted = confusion.sum(axis=0) / len(truth)
            table = {"class": [str(value) for value in classes], "true_share": confusion.sum(axis=1) / len(truth)}
            table["predicted_share"] = predicted
            table |= {f"predicted_as_{i}": confusion[:, i] for i in range(len(classes))}
            result.tables["confusion"] = pd.DataFrame(table)
            result.answer["collapsed"] = bool(predicted.max() >= COLLAPSE_SHARE)
            if result.answer["collapsed"]:
                share = f"{classes[predicted.argmax()]!r} for {predicted.max():.0%} of the samples"
                result.notes.append(f"The model has collapsed to one class: it predicts {share}.")
    result.tables["forecasts"] = pd.DataFrame(rows, columns=["forecaster", "log_loss", "accuracy", "mcc"])
    return daily


def _rankings(
    date: pd.Series, scores: dict[str, pd.Series], outcome: pd.Series, lags: int, result: Evaluation
) -> dict[str, pd.Series]:
    """Returns each score's rank IC by date."""
    rows, rank_ics = [], {}
    for name, score in scores.items():
        ic, rank_ics[name] = (stats.daily_correlation(date, score, outcome, ranked) for ranked in (False, True))
        plain, ranked = stats.newey_west(ic, lags), stats.newey_west(rank_ics[name], lags)
        rows.append((name, plain.mean, plain.t, ranked.mean, ranked.t))
        if name == MODEL.name:
            result.tables["daily_ic"] = pd.DataFrame({"ic": ic, "rank_ic": rank_ics[name]}).reset_index()
    result.tables["ic"] = pd.DataFrame(rows, columns=["forecaster", "ic", "ic_t", "rank_ic", "rank_ic_t"])
    return rank_ics


def _portfolios(frame: pd.DataFrame, scores: list[str], holding: Holding, result: Evaluation) -> None:
    groups = portfolios.group_count(frame.groupby("date").size().median())
    if "market_cap" not in frame:
        result.notes.append("The file has no market cap, so value-weighted portfolios are missing.")
    tests = _backtests(frame, scores, groups, holding)
    if not tests:
        result.notes.append("No date has two stocks with a forward return, so portfolios are missing.")
        return
    result.method |= {"groups": groups, "periods_per_year": holding.per_year, "holding_periods": holding.periods}
    ours = {weighting: test for (name, weighting), test in tests.items() if name == MODEL.name}
    by_group = {"group": range(1, groups + 1)} | {
        key: test.groups.mean() * holding.per_year for key, test in ours.items()
    }
    by_group |= {f"{weighting}_t": test.groups.apply(test.t) for weighting, test in ours.items()}
    years = [{"weighting": key, **row} for key, test in ours.items() for row in portfolios.by_year(test)]
    long_short = pd.DataFrame({", ".join(key): test.long_short for key, test in tests.items()})
    result.tables |= {
        "portfolios": _performances(tests),
        "groups": pd.DataFrame(by_group).reset_index(drop=True),
        "years": pd.DataFrame(years),
        "long_short": long_short.join(holding.dates(long_short.index)).reset_index(),
        "strategy": pd.DataFrame({", ".join(key): test.returns for key, test in tests.items()}).reset_index(),
    }
    if holding.lag == 0:
        later = replace(holding, lag=1)
        frame = frame.assign(forward_return=later.forward_returns(frame.end_row.to_numpy()))
        if tests := _backtests(frame, scores, groups, later):
            result.tables["portfolios_delayed"] = _performances(tests)


def _backtests(
    frame: pd.DataFrame, scores: list[str], groups: int, holding: Holding
) -> dict[tuple[str, str], Backtest]:
    """By forecaster and weighting."""
    weights = {"equal": None} | ({"value": "market_cap"} if "market_cap" in frame else {})
    return {
        (name, weighting): test
        for weighting, column in weights.items()
        for name in scores
        if (test := portfolios.backtest(frame, name, groups, holding, column))
    }


def _performances(tests: dict[tuple[str, str], Backtest]) -> pd.DataFrame:
    return pd.DataFrame(
        {"forecaster": name, "weighting": weighting, **portfolios.performance(test)}
        for (name, weighting), test in tests.items()
    )


def _same_close_caveat(tables: dict[str, pd.DataFrame], period: Period) -> str:
    caveat = "With data.label_lag 0, stocks are traded at the same close that made the signal, which nobody can do."
    if "portfolios_delayed" not in tables:
        return caveat
    at_once, delayed = (tables[name].annual_return[0] for name in ("portfolios", "portfolios_delayed"))
    return f"{caveat} The long-short return is {at_once:z.1%} a year, and {delayed:z.1%} with a {period.name}'s delay."
