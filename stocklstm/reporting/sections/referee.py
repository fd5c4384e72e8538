"""Format the tables that a referee asks for: is the result robust, does it fade, is it new, and was it a search?"""

import pandas as pd

from stocklstm.evaluation.portfolios import net
from stocklstm.evaluation.robustness import has_nyse_breakpoints
from stocklstm.reporting.section import Chapter, Column, Findings, ReportTable, View, sharpe_column, t_of
from stocklstm.reporting.sections.forecasts import IC_COLUMNS, P_VALUES

ROBUSTNESS = Chapter(22, "Robustness and decay")
NOVELTY = Chapter(24, "Is it new?")
SEARCH = Chapter(26, "The search")

_COLUMNS = {**IC_COLUMNS, "annual_return": Column("annual return", ".1%"), "t": t_of("annual_return")}
_FACTOR_HEADINGS = {"mkt": "market", "smb": "SMB", "hml": "HML", "mom": "momentum", "rmw": "RMW", "cma": "CMA"}


def robustness(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    evaluation = findings.evaluation
    sentences = ["Stocks are ranked and sorted anew within each subset, as they stood on the signal's date."]
    if evaluation.portfolios:
        sentences.append(_on_returns(findings))
        sentences.append("Rank ICs are on paper.")
    by_nyse = has_nyse_breakpoints(evaluation)
    if by_nyse:
        sentences.append("Size groups use NYSE breakpoints.")
    elif evaluation.size_column:
        sentences.append("Size groups use breakpoints from all stocks.")
    notes = []
    if evaluation.size_column == "traded_value":
        notes.append("Traded value stands in for size, since the file has no market cap.")
        sentences.append("Size is traded value.")
    lacking = {
        "a market cap or a volume": evaluation.size_column is None,
        "a price": "price" not in evaluation.frame,
        "SICCD or --sectors": findings.selection.sectors is None,
    }
    if any(lacking.values()):
        sentences.append(f"More subsets would need {'; '.join(what for what in lacking if lacking[what])}.")
    view = View(
        chapter=ROBUSTNESS,
        place=10,
        title="In parts of the sample",
        explanation=" ".join(sentences),
        warning=findings.same_close_warning,
        rows=frame,
    )
    columns = {**_COLUMNS, "stocks": Column("stocks a date", ",.0f")}
    method = {"size": evaluation.size_column, "nyse_breakpoints": by_nyse, "sectors": findings.selection.sectors}
    return ReportTable(frame, columns, [view], notes, method)


def _on_returns(findings: Findings) -> str:
    return f"Returns are long-short with {findings.portfolios.plain.weighting} weights, before costs."


def decay(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    period = findings.evaluation.period
    explanation = f"The same portfolios, held for other times. {_on_returns(findings)}"
    warning = findings.same_close_warning
    view = View(chapter=ROBUSTNESS, place=20, title="By horizon", explanation=explanation, warning=warning, rows=frame)
    return ReportTable(frame, {**_COLUMNS, "horizon": Column(f"horizon, {period.name}s", "g")}, [view])


def delay(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    period = findings.evaluation.period
    explanation = (
        "The same portfolios, bought later. The delay runs from the signal's close to the purchase, and the rank IC "
        f"is of the time that they are held. {_on_returns(findings)}"
    )
    view = View(chapter=ROBUSTNESS, place=30, title="By delay", explanation=explanation, rows=frame)
    return ReportTable(frame, {**_COLUMNS, "delay": Column(f"delay, {period.name}s")}, [view])


def alphas(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    portfolios = findings.portfolios
    loadings = {}
    for name, factor in frame.attrs["factors"].items():
        loadings[name] = Column(_FACTOR_HEADINGS.get(factor, factor), ".2f")
        loadings[f"{name}_t"] = t_of(name)
    after_costs = {}
    for cost in filter(None, portfolios.costs_bps):
        after_costs[net("annual_alpha", cost)] = Column(f"net of {cost:g} bp", ".1%")
        after_costs[net("t", cost)] = t_of(net("annual_alpha", cost))

    columns = {"annual_alpha": Column("annual alpha", ".1%"), "t": t_of("annual_alpha"), **loadings, **after_costs}
    is_ours = frame["forecaster"] == findings.evaluation.model.name
    is_main = frame["weighting"] == portfolios.weighting
    ours = frame[is_ours].drop(columns="forecaster")
    views = [
        View(
            chapter=NOVELTY,
            place=10,
            title="The model's alphas, before and after costs",
            warning=findings.same_close_warning,
            rows=ours.drop(columns=[*loadings]),
        ),
        View(
            chapter=NOVELTY,
            place=15,
            title=f"Alphas and loadings with {portfolios.weighting} weights, before costs",
            rows=frame.loc[is_main, ["forecaster", "factors", "annual_alpha", "t", *loadings]],
        ),
    ]
    in_paper = frame.loc[is_ours & is_main, ["factors", "annual_alpha", "t", *after_costs, *loadings]]
    return ReportTable(frame, columns, views, in_paper=in_paper)


def spanning(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    columns = {
        "annual_alpha": Column("annual alpha", ".1%"),
        "t": t_of("annual_alpha"),
        "loading": Column("loading", ".2f"),
        "loading_t": t_of("loading"),
    }
    kind = findings.portfolios.holding.fund.kind_of_return
    explanation = f"The model's {kind} on that of each opponent, formed in the same way, before costs."
    view = View(
        chapter=NOVELTY,
        place=20,
        title="Spanning regressions",
        explanation=explanation,
        warning=findings.same_close_warning,
        rows=frame,
    )
    return ReportTable(frame, columns, [view])


def fama_macbeth(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    dates = frame.attrs["dates"]
    explanation = (
        f"On each of {dates:,} dates, forward returns are regressed on these together, each as a percentile. "
        "A slope is the annual return from the lowest stock to the highest, with the others held fixed."
    )
    view = View(
        chapter=NOVELTY,
        place=30,
        title="Fama\N{EN DASH}MacBeth regression, on paper",
        explanation=explanation,
        warning=findings.same_close_warning,
        rows=frame,
    )
    return ReportTable(frame, {"annual_slope": Column("annual slope", ".1%"), "t": t_of("annual_slope")}, [view])


def holm(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    explanation = (
        "The model and those of --against count as one family of tests, each of a rank IC above zero. Holm's "
        "correction allows for their number."
    )
    view = View(chapter=SEARCH, place=10, title="Several models on one test", explanation=explanation, rows=frame)
    return ReportTable(frame, {**IC_COLUMNS, **P_VALUES}, [view])


def deflated_sharpe(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    portfolios = findings.portfolios
    columns = {
        "cost_bps": Column("cost, bp", "g"),
        "sharpe": sharpe_column("Sharpe", portfolios),
        "expected_best_sharpe": Column("luck's best", ".2f"),
        "deflated_sharpe": Column("deflated Sharpe ratio", ".1%", is_withheld=portfolios.is_too_short_for_sharpe),
    }
    explanation = (
        "The probability that the true Sharpe ratio is above the best that so many independent trials without skill "
        "would show, as in Bailey and López de Prado (2014). The trials' Sharpe ratios vary as noise would or, if "
        "that is more, as those of the sweep did on validation. It errs against trials that are alike, or that were "
        "chosen on validation data, as a sweep's are."
    )
    view = View(chapter=SEARCH, place=20, title="Deflated Sharpe ratio", explanation=explanation, rows=frame)
    return ReportTable(frame, columns, [view], method={"trials": findings.evaluation.options.trials})
