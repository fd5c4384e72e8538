"""Judge out-of-sample predictions against the baselines."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.data.table import ClassValue
from stocklstm.research import portfolios
from stocklstm.research import statistics as stats
from stocklstm.research.forecasters import BASELINES, MODEL, PRIOR

T_LIMIT = 2.33  # one-sided 1%: stricter than 2, because several things are tested
COLLAPSE_SHARE = 0.95
OUT_OF_ORDER_SHARE = 0.05  # 5-day returns give over 0.2 with the terciles of 20-day ones


@dataclass
class Evaluation:
    answer: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    method: dict[str, Any] = field(default_factory=dict)


def evaluate_predictions(frame: pd.DataFrame, classes: list[ClassValue], horizon: int) -> Evaluation:
    """`frame` has a row a sample: the columns of `predict`, `class`, and those of the baselines."""
    days = frame.date.nunique()
    lags = stats.overlap_lags(horizon, days)
    has_returns = "forward_return" in frame and frame.forward_return.notna().any()
    result = Evaluation(method={"samples": len(frame), "days": days, "newey_west_lags": lags, "t_limit": T_LIMIT})
    result.method |= {"first_date": str(frame.date.min().date()), "last_date": str(frame.date.max().date())}
    result.method["ic_against"] = "forward return" if has_returns else "class"

    scores = {each.name: score for each in (MODEL, *BASELINES) if (score := each.score(frame)) is not None}
    losses = _forecasts(frame, classes, result)
    rank_ics = _rankings(frame.date, scores, frame.forward_return if has_returns else frame["class"], lags, result)
    gains = {(name, "log loss"): losses[name] - losses[MODEL.name] for name in losses if name != MODEL.name}
    gains |= {(name, "rank IC"): rank_ics[MODEL.name] - rank_ics[name] for name in scores if name != MODEL.name}
    _conclude(gains, stats.newey_west(rank_ics[MODEL.name], lags), lags, result)
    if has_returns:
        if _out_of_order_share(frame) > OUT_OF_ORDER_SHARE:
            result.notes.append(
                "The classes do not follow forward_return, so it may span other days than the label. IC, portfolios, "
                f"reversal and momentum take it for the label's {horizon}-day return, and are wrong if it is not. "
                "Name the right column with --data.columns.forward_return, and train again."
            )
        held = frame[["id", "date", "forward_return", *frame.columns.intersection(["market_cap"])]]
        _portfolios(held.assign(**scores), list(scores), horizon, result)
    else:
        result.notes.append(
            "The file has no forward returns, so portfolios, reversal and momentum are missing, and IC is measured "
            "against the class. Name a column of them with --data.columns.forward_return, and train again."
        )
    if days < 3 * lags:
        result.notes.append(f"The test period has {days} days, too few for a t-statistic with {lags} lags.")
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


def _conclude(gains: dict[tuple[str, str], pd.Series], rank_ic: stats.Estimate, lags: int, result: Evaluation) -> None:
    rows = []
    for (name, measure), gain in gains.items():
        estimate = stats.newey_west(gain, lags)
        outcome = "better" if estimate.t > T_LIMIT else "worse" if estimate.t < -T_LIMIT else "within noise"
        rows.append((name, measure, estimate.mean, estimate.t, outcome))
    table = pd.DataFrame(rows, columns=["baseline", "measure", "advantage", "t", "model_is"])
    result.tables["against_baselines"] = table
    outcomes = table.groupby("baseline", sort=False).model_is.agg(set)
    beaten = [name for name, found in outcomes.items() if "better" in found and "worse" not in found]
    unbeaten = [name for name in outcomes.index if name not in beaten]
    forecasts, ranks = PRIOR.name in beaten, bool(rank_ic.t > T_LIMIT)
    if table.t.isna().all() and np.isnan(rank_ic.t):
        headline = "Cannot tell. The test period is too short to separate skill from noise."
    elif not forecasts and not ranks:
        headline, beaten = "No. The model shows no skill beyond noise.", []
    elif unbeaten:
        headline = f"Partly. The model has some skill, but is not reliably better than {' or '.join(unbeaten)}."
    else:
        headline = "Yes. The model beats every baseline by more than noise."
    detail = (
        f"Its log loss is {_standing(table.t[0])} the class prior's (t = {_t(table.t[0])}). "
        f"Its ranking of stocks is {_standing(rank_ic.t)} chance (t = {_t(rank_ic.t)})."
    )
    result.answer |= {"headline": headline, "detail": detail, "has_skill": forecasts or ranks, "beats": beaten}
    result.answer["beats_all_baselines"] = not unbeaten


def _standing(t: Any) -> str:
    if np.isnan(t):
        return "not testable against"
    return "reliably better than" if t > T_LIMIT else "reliably worse than" if t < -T_LIMIT else "within noise of"


def _t(value: Any) -> str:
    return "undefined" if np.isnan(value) else f"{value:.1f}"


def _portfolios(frame: pd.DataFrame, scores: list[str], horizon: int, result: Evaluation) -> None:
    dates = pd.Series(frame.date.unique()).sort_values()
    spacing = dates.diff().median() / pd.Timedelta(days=1) if len(dates) > 1 else 1
    per_year = (252 if spacing <= 3 else 365.25 / spacing) / horizon
    frame = frame[frame.date.isin(dates[::horizon])]
    groups = portfolios.group_count(frame.groupby("date").size().median())
    weights: dict[str, str | None] = {"equal": None}
    if "market_cap" in frame:
        weights["value"] = "market_cap"
    else:
        result.notes.append("The file has no market cap, so value-weighted portfolios are missing.")
    tests = {
        (name, weighting): portfolios.backtest(frame, name, groups, column)
        for weighting, column in weights.items()
        for name in scores
    }
    tests = {key: test for key, test in tests.items() if len(test.long_short)}
    if not tests:
        result.notes.append("No date has two stocks with a forward return, so portfolios are missing.")
        return
    result.method |= {"groups": groups, "periods_per_year": per_year}
    ours = {weighting: test for (name, weighting), test in tests.items() if name == MODEL.name}
    result.tables |= {
        "portfolios": pd.DataFrame(
            {"forecaster": name, "weighting": weighting, **portfolios.performance(test, per_year)}
            for (name, weighting), test in tests.items()
        ),
        "groups": pd.DataFrame(
            {"group": range(1, groups + 1)}
            | {weighting: test.groups.mean().to_numpy() * per_year for weighting, test in ours.items()}
        ),
        "years": pd.DataFrame(
            {"weighting": weighting, **row}
            for weighting, test in ours.items()
            for row in portfolios.by_year(test, per_year)
        ),
        "long_short": pd.DataFrame(
            {f"{name}, {weighting}": test.long_short for (name, weighting), test in tests.items()}
        ).reset_index(),
    }
