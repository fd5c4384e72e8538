"""The tables that a referee asks for: is the result robust, how fast does it fade, is it new, and was it a search?"""

import pandas as pd

from stocklstm.evaluation import novelty, search
from stocklstm.evaluation.decay import Decay, Timing
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.robustness import subsets
from stocklstm.evaluation.statistics import Estimate, newey_west
from stocklstm.report.section import Chapter, Column, Findings, ReportTable, Section, View, t_of
from stocklstm.report.sections.forecasts import IC_COLUMNS, P_VALUES
from stocklstm.report.sections.strategies import is_too_short_for_sharpe, sharpe_column

ROBUSTNESS = Chapter(22, "Robustness and decay")
NOVELTY = Chapter(24, "Is it new?")
SEARCH = Chapter(26, "The search")

_COLUMNS = {**IC_COLUMNS, "annual_return": Column("annual return", ".1%"), "t": t_of("annual_return")}


def robustness(findings: Findings) -> ReportTable:
    evaluation = findings.evaluation
    frame = pd.DataFrame(
        {"subset": each.name, "stocks": each.stocks, **_figures(each.rank_ic, each.annual_return)}
        for each in subsets(evaluation)
    )
    sentences = ["Stocks are ranked and sorted anew within each subset, as they stood on the signal's date."]
    if evaluation.portfolios:
        sentences.append(f"Returns are with {evaluation.portfolios.weighting} weights, before costs.")
    notes = []
    if evaluation.size_column == "traded_value":
        notes.append("Traded value stands in for size, since the file has no market cap.")
    sentences += notes
    lacking = {
        "a market cap or a volume": evaluation.size_column is None,
        "a price": "price" not in evaluation.frame,
        "SICCD or --sectors": findings.selection.sectors is None,
    }
    if any(lacking.values()):
        sentences.append(f"More subsets would need {'; '.join(what for what in lacking if lacking[what])}.")
    return ReportTable(
        frame,
        columns={**_COLUMNS, "stocks": Column("stocks a date", ",.0f")},
        views=[
            View(
                chapter=ROBUSTNESS,
                place=10,
                title="In parts of the sample",
                explanation=" ".join(sentences),
                rows=frame,
            )
        ],
        notes=notes,
        method={"size": evaluation.size_column, "sectors": findings.selection.sectors},
    )


def decay(findings: Findings) -> ReportTable | None:
    evaluation = findings.evaluation
    if evaluation.portfolios is None:
        return None
    frame = _timings_frame(Decay(evaluation, evaluation.portfolios).by_horizon()).drop(columns="delay")
    explanation = "The same portfolios, held for other times. Returns are before costs."
    view = View(chapter=ROBUSTNESS, place=20, title="By horizon", explanation=explanation, rows=frame)
    return ReportTable(frame, {**_COLUMNS, "horizon": Column(f"horizon, {evaluation.period.name}s", "g")}, [view])


def delay(findings: Findings) -> ReportTable | None:
    evaluation = findings.evaluation
    if evaluation.portfolios is None:
        return None
    frame = _timings_frame(Decay(evaluation, evaluation.portfolios).by_delay()).drop(columns="horizon")
    explanation = (
        "The same portfolios, bought later. The delay runs from the signal's close to the purchase, and the rank IC "
        "is of the time that they are held."
    )
    view = View(chapter=ROBUSTNESS, place=30, title="By delay", explanation=explanation, rows=frame)
    return ReportTable(frame, {**_COLUMNS, "delay": Column(f"delay, {evaluation.period.name}s")}, [view])


def _timings_frame(timings: list[Timing]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "horizon": _whole_if_so(each.holding.span),
            "delay": each.holding.lag,
            **_figures(each.rank_ic, each.annual_return),
        }
        for each in timings
    )


def _whole_if_so(number: float) -> float:
    return int(number) if number.is_integer() else number


def _figures(rank_ic: Estimate, annual_return: Estimate) -> dict[str, float]:
    return {"rank_ic": rank_ic.mean, "rank_ic_t": rank_ic.t, "annual_return": annual_return.mean, "t": annual_return.t}


def spanning(findings: Findings) -> ReportTable | None:
    evaluation = findings.evaluation
    regressions = novelty.spanning_regressions(evaluation, evaluation.portfolios) if evaluation.portfolios else []
    if not regressions:
        return None
    frame = pd.DataFrame(
        {
            "against": each.against,
            "annual_alpha": each.annual_alpha.mean,
            "t": each.annual_alpha.t,
            "loading": each.loading.mean,
            "loading_t": each.loading.t,
        }
        for each in regressions
    )
    columns = {
        "annual_alpha": Column("annual alpha", ".1%"),
        "t": t_of("annual_alpha"),
        "loading": Column("loading", ".2f"),
        "loading_t": t_of("loading"),
    }
    explanation = "The model's long-short return on that of each opponent, formed in the same way, before costs."
    view = View(chapter=NOVELTY, place=20, title="Spanning regressions", explanation=explanation, rows=frame)
    return ReportTable(frame, columns, [view])


def fama_macbeth(findings: Findings) -> ReportTable | None:
    evaluation = findings.evaluation
    found = novelty.fama_macbeth(evaluation) if evaluation.portfolios else None
    if found is None:
        return None
    frame = pd.DataFrame(
        {"regressor": name, "annual_slope": slope.mean, "t": slope.t} for name, slope in found.annual_slopes.items()
    )
    explanation = (
        f"On each of {found.dates:,} dates, forward returns are regressed on these together, each as a percentile. "
        "A slope is the annual return from the lowest stock to the highest, with the others held fixed."
    )
    view = View(
        chapter=NOVELTY, place=30, title="Fama\N{EN DASH}MacBeth regression", explanation=explanation, rows=frame
    )
    return ReportTable(frame, {"annual_slope": Column("annual slope", ".1%"), "t": t_of("annual_slope")}, [view])


def holm(findings: Findings) -> ReportTable | None:
    if not findings.selection.rivals:
        return None
    evaluation = findings.evaluation
    evidence = evaluation.evidence
    rows = []
    for key in [MODEL_KEY, *(rival.key for rival in findings.selection.rivals)]:
        rank_ic = newey_west(evidence.rankings[key]["rank_ic"], evidence.lags)
        rows.append((evaluation.name_of(key), rank_ic.mean, rank_ic.t, evidence.p_value(rank_ic)))
    frame = pd.DataFrame(rows, columns=["forecaster", "rank_ic", "rank_ic_t", "p"])
    frame["p_holm"] = search.holm(frame["p"].tolist())
    explanation = (
        "The model and those of --against count as one family of tests, each of a rank IC above zero. Holm's "
        "correction allows for their number."
    )
    view = View(chapter=SEARCH, place=10, title="Several models on one test", explanation=explanation, rows=frame)
    return ReportTable(frame, {**IC_COLUMNS, **P_VALUES}, [view])


def deflated_sharpe(findings: Findings) -> ReportTable | None:
    portfolios = findings.evaluation.portfolios
    trials = findings.evaluation.options.trials
    if portfolios is None or trials is None:
        return None
    rows = []
    for cost in dict.fromkeys([0, *portfolios.costs_bps]):
        found = search.deflated_sharpe(portfolios.main, cost, trials)
        rows.append((cost, trials, found.sharpe, found.expected_best, found.probability))
    frame = pd.DataFrame(rows, columns=["cost_bps", "trials", "sharpe", "expected_best_sharpe", "deflated_sharpe"])
    columns = {
        "cost_bps": Column("cost, bp", "g"),
        "sharpe": sharpe_column("Sharpe", portfolios),
        "expected_best_sharpe": Column("luck's best", ".2f"),
        "deflated_sharpe": Column("deflated Sharpe ratio", ".1%", is_withheld=is_too_short_for_sharpe(portfolios)),
    }
    explanation = (
        "The probability that the true Sharpe ratio is above the best that so many independent trials without skill "
        "would show, as in Bailey and López de Prado (2014). It errs against trials that are alike, or that were "
        "chosen on validation data, as a sweep's are."
    )
    view = View(chapter=SEARCH, place=20, title="Deflated Sharpe ratio", explanation=explanation, rows=frame)
    return ReportTable(frame, columns, [view], method={"trials": trials})


SECTIONS = (
    Section("robustness", robustness),
    Section("decay", decay),
    Section("delay", delay),
    Section("spanning", spanning),
    Section("fama_macbeth", fama_macbeth),
    Section("holm", holm),
    Section("deflated_sharpe", deflated_sharpe),
)
