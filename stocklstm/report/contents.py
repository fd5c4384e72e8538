"""All that a report says, before any of it is written: the answer, the notes, the method and the tables."""

import math
from dataclasses import dataclass
from typing import Any

from stocklstm.config.commands import PortfolioOptions
from stocklstm.evaluation.answer import Answer
from stocklstm.evaluation.weights import BY_SCORE
from stocklstm.report.remarks import qualified_answer
from stocklstm.report.section import Findings, ReportTable
from stocklstm.report.sections import all_sections
from stocklstm.report.sections.strategies import is_too_short_for_sharpe


@dataclass(frozen=True)
class Contents:
    findings: Findings
    answer: Answer
    notes: list[str]
    method: dict[str, Any]  # as in evaluation.json
    tables: dict[str, ReportTable]  # by their section's key


def compile_contents(findings: Findings) -> Contents:
    tables = {}
    for section in all_sections():
        table = section.table(findings)
        if table is not None:
            tables[section.key] = table

    notes = [
        *findings.selection.notes,
        *_on_its_own_portfolio(findings),
        *findings.evaluation.notes,
        *_on_idle_options(findings),
    ]
    method = _method(findings)
    for table in tables.values():
        notes.extend(table.notes)
        method.update(table.method)
    return Contents(findings, qualified_answer(findings, tables), notes, method, tables)


def _on_its_own_portfolio(findings: Findings) -> list[str]:
    cost = findings.predictions.trained_for_cost_bps
    portfolios = findings.evaluation.portfolios
    if cost is None or portfolios is None:
        return []
    strategy = portfolios.of_model[BY_SCORE]
    earns = f"earns {strategy.annual_return(cost):z.1%} a year"
    if not math.isnan(strategy.sharpe(cost)) and not is_too_short_for_sharpe(portfolios):
        earns = f"has a Sharpe ratio of {strategy.sharpe(cost):z.2f} and {earns}"
    if portfolios.weighting != BY_SCORE:
        earns += f". The options make the main strategy another: a sort, with {portfolios.weighting} weights"
    return [
        f"The model was trained for the portfolio that is weighted by score, and not to rank. After {cost:g} basis "
        f"points, that {earns}."
    ]


def _on_idle_options(findings: Findings) -> list[str]:
    evaluation = findings.evaluation
    if evaluation.portfolios:
        return []
    for_portfolios = [name for name in PortfolioOptions.declared() if name not in ("sectors", "neutral")]
    given = [f"--{name}" for name in for_portfolios if getattr(evaluation.options, name)]
    return [f"Without portfolios, these have no effect: {', '.join(given)}."] if given else []


def _method(findings: Findings) -> dict[str, Any]:
    evaluation = findings.evaluation
    evidence = evaluation.evidence
    holding = evaluation.holding
    dates = evaluation.frame["date"]
    on_portfolios = {}
    if evaluation.portfolios:
        on_portfolios = {
            "groups": evaluation.portfolios.sort.groups,
            "periods_per_year": evaluation.portfolios.main.schedule.per_year,
            "holding_periods": evaluation.portfolios.holding.periods,
            "top": evaluation.portfolios.sort.top,
            "costs_bps": evaluation.portfolios.costs_bps,
            "buffer": evaluation.portfolios.sort.buffer,
            "weighting": evaluation.portfolios.weighting,
        }
    return {
        "samples": len(dates),
        "days": evidence.dates,
        "newey_west_lags": evidence.lags,
        "first_date": str(dates.min().date()),
        "last_date": str(dates.max().date()),
        "period": evaluation.period.name,
        "label_span": holding.table.span,
        "label_lag": holding.lag,
        "ic_against": evaluation.ic_against,
        "model": evaluation.model.name,
        "t_limit": evidence.t_limit(),
        **on_portfolios,
        "scoring": findings.predictions.scoring,
        "target": findings.predictions.samples.options.target,
        "baseline_samples": findings.predictions.baseline_samples,
        "filters": findings.selection.filters.in_effect,
        "neutral": evaluation.options.neutral,
        "part": findings.selection.part,
    }
