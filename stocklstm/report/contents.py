"""All that a report says, before any of it is written: the answer, the notes, the method and the tables."""

import math
from dataclasses import dataclass
from typing import Any

from stocklstm.evaluation.portfolios import BY_SCORE
from stocklstm.report.section import Findings, ReportTable
from stocklstm.report.sections import all_sections


@dataclass(frozen=True)
class Contents:
    findings: Findings
    notes: list[str]
    method: dict[str, Any]  # as in evaluation.json
    tables: dict[str, ReportTable]  # by their section's key


def compile_contents(findings: Findings, sample_notes: list[str]) -> Contents:
    """`sample_notes` say which samples are judged. They come before the other notes."""
    tables = {}
    for section in all_sections():
        table = section.table(findings)
        if table is not None:
            tables[section.key] = table

    notes = [*sample_notes, *_on_its_own_portfolio(findings), *findings.evaluation.notes]
    method = _method(findings)
    for table in tables.values():
        notes.extend(table.notes)
        method.update(table.method)
    return Contents(findings, notes, method, tables)


def _on_its_own_portfolio(findings: Findings) -> list[str]:
    cost = findings.predictions.trained_for_cost_bps
    portfolios = findings.evaluation.portfolios
    if cost is None or portfolios is None:
        return []
    strategy = portfolios.of_model[BY_SCORE]
    if math.isnan(strategy.sharpe(cost)):
        return []
    return [
        f"The model was trained for the portfolio that is weighted by score, and not to rank. After {cost:g} basis "
        f"points, that has a Sharpe ratio of {strategy.sharpe(cost):z.2f} and earns "
        f"{strategy.annual_return(cost):z.1%} a year."
    ]


def _method(findings: Findings) -> dict[str, Any]:
    evaluation = findings.evaluation
    evidence = evaluation.evidence
    holding = evaluation.holding
    dates = evaluation.frame["date"]
    on_portfolios = {}
    if evaluation.portfolios:
        on_portfolios = {
            "groups": evaluation.portfolios.sort.groups,
            "periods_per_year": holding.per_year,
            "holding_periods": holding.periods,
            "top": evaluation.portfolios.sort.top,
            "costs_bps": evaluation.portfolios.costs_bps,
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
    }
