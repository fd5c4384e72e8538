"""The table of alphas and loadings."""

import pandas as pd

from stocklstm.evaluation.alphas import FactorRegression
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.report.section import Column, Findings, ReportTable, Section, View, t_of
from stocklstm.report.sections.referee import NOVELTY
from stocklstm.report.sections.strategies import named, net

_FACTOR_HEADINGS = {"mkt": "market", "smb": "SMB", "hml": "HML", "mom": "momentum", "rmw": "RMW", "cma": "CMA"}
_OWN_COLUMNS = ["forecaster", "weighting", "factors", "annual_alpha", "t", "periods"]


def alphas(findings: Findings) -> ReportTable | None:
    evaluation = findings.evaluation
    portfolios = evaluation.portfolios
    if evaluation.alphas is None or not evaluation.alphas.regressions or portfolios is None:
        return None
    regressions = evaluation.alphas.regressions
    frame = pd.DataFrame([_row(evaluation, regression) for regression in regressions])

    loadings = {}
    for factor in dict.fromkeys(factor for each in regressions for factor in each.loadings):
        name = _column_of(factor)
        loadings[name] = Column(_FACTOR_HEADINGS.get(factor, factor), ".2f")
        loadings[f"{name}_t"] = t_of(name)
    after_costs = {}
    for cost in filter(None, portfolios.costs_bps):
        frame[net("annual_alpha", cost)] = [each.after_costs[cost].mean for each in regressions]
        frame[net("t", cost)] = [each.after_costs[cost].t for each in regressions]
        after_costs[net("annual_alpha", cost)] = Column(f"net of {cost:g} bp", ".1%")
        after_costs[net("t", cost)] = t_of(net("annual_alpha", cost))

    columns = {"annual_alpha": Column("annual alpha", ".1%"), "t": t_of("annual_alpha"), **loadings, **after_costs}
    is_ours = frame["forecaster"] == evaluation.model.name
    is_main = frame["weighting"] == portfolios.weighting
    ours = frame[is_ours].drop(columns="forecaster")
    views = [
        View(
            chapter=NOVELTY,
            place=10,
            title="The model's alphas, before and after costs",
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


def _row(evaluation: Evaluation, regression: FactorRegression) -> dict[str, object]:
    row = {
        **named(evaluation, regression.strategy),
        "factors": regression.factor_model,
        "annual_alpha": regression.annual_alpha.mean,
        "t": regression.annual_alpha.t,
        "periods": regression.periods,
    }
    for factor, loading in regression.loadings.items():
        row[_column_of(factor)] = loading.mean
        row[f"{_column_of(factor)}_t"] = loading.t
    return row


def _column_of(factor: str) -> str:
    """A user's factor may be named like one of the table's own columns."""
    return f"factor_{factor}" if factor in _OWN_COLUMNS else factor


SECTIONS = (Section("alphas", alphas),)
