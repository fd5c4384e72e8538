"""All that a report says, before any of it is written: the answer, the notes, the method and the tables."""

import math
from dataclasses import dataclass, replace
from typing import Any

from stocklstm.evaluation.answer import SKILL_LEVEL, Answer
from stocklstm.reporting.section import Findings, ReportTable
from stocklstm.reporting.sections import SECTIONS
from stocklstm.reporting.sections.trading import price_limits
from stocklstm.trading.optimiser import DEFAULT_SCALE
from stocklstm.trading.policies import OPTIMAL

_NOTABLE_T = 2
_LEAST_SURE = 0.95  # a deflated Sharpe ratio below this is a doubt


@dataclass(frozen=True)
class Contents:
    findings: Findings
    answer: Answer
    doubts: list[str]  # the reasons to distrust the answer, which stand directly below it
    other_notes: list[str]
    method: dict[str, Any]  # as in evaluation.json
    tables: dict[str, ReportTable]  # by their section's key

    @property
    def notes(self) -> list[str]:
        """The doubts and then all else, as programs get them."""
        return [*self.doubts, *self.other_notes]


def compile_contents(findings: Findings) -> Contents:
    figures = findings.figures
    tables = {key: section(figures[key], findings) for key, section in SECTIONS.items() if key in figures}
    on_trials = _on_trials(findings)
    may_be_luck = on_trials and figures["deflated_sharpe"]["deflated_sharpe"].iloc[0] < _LEAST_SURE
    doubts = _distinct([*findings.evaluation.doubts, _on_other_models(findings), on_trials if may_be_luck else ""])
    notes = [*_on_scope(findings), *findings.selection.notes, *findings.evaluation.notes]
    notes += [_on_scales(findings), on_trials, _on_alphas(findings)]
    method = _method(findings) | {"doubts": doubts}
    for table in tables.values():
        notes.extend(table.notes)
        method.update(table.method)
    other_notes = [note for note in _distinct(notes) if note not in doubts]
    answer = _with_doubts(_if_only_just_live(_with_strategy(findings), findings), findings)
    return Contents(findings, answer, doubts, other_notes, method, tables)


def _distinct(sentences: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, sentences)))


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
            "holding_periods": evaluation.portfolios.main.holding.periods,
            "top": evaluation.portfolios.sort.top,
            "costs_bps": evaluation.portfolios.costs_bps,
            "buffer": evaluation.portfolios.sort.buffer,
            "weighting": evaluation.portfolios.weighting,
            "price_limits": evaluation.holding.market.price_limits,
            **{name: getattr(evaluation.options, name) for name in ("max_weight", "capital", "borrow_bps")},
            "long_only": evaluation.options.is_long_only,
        }
        if evaluation.portfolios.weighting == OPTIMAL:
            on_portfolios["forecast_scales"] = {name: scales for name, scales, _ in _scales(findings)}
    return {
        "samples": int(evaluation.has_label.sum()),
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


def _with_strategy(findings: Findings) -> Answer:
    """Return the answer, with a sentence on what the main strategy earns."""
    evaluation = findings.evaluation
    answer = evaluation.answer
    if evaluation.portfolios is None:
        return answer
    strategy = evaluation.portfolios.headline
    cost = evaluation.headline_cost_bps
    fund = strategy.holding.fund
    earns = f"long-short strategy earns {strategy.annual_return(cost):z.1%} a year"
    if fund.benchmark:
        earns = f"long-only strategy earns {strategy.annual_return(cost):z.1%} a year beyond its benchmark"
    if not evaluation.portfolios.is_too_short_for_sharpe and not math.isnan(strategy.sharpe(cost)):
        earns += f", with {'an information' if fund.benchmark else 'a Sharpe'} ratio of {strategy.sharpe(cost):z.2f}"
    delay = f" a {evaluation.period.name} later" if evaluation.portfolios.delayed else ""
    costs = [f"{cost:g} basis points a trade"]
    costs += ["market impact"] if fund.capital and evaluation.portfolios.capacity else []
    costs += ["borrowing fees"] if fund.borrow_bps else []
    sentence = f"As it could have been traded{delay}, after {' and '.join(costs)}, its {earns}."
    return replace(answer, detail=f"{answer.detail} {sentence}".strip())


def _if_only_just_live(answer: Answer, findings: Findings) -> Answer:
    """Replace a "no" in a model's first live year, if it had shown skill and has not fallen short of that."""
    live = findings.figures.get("live")
    if live is None or answer.has_skill or answer.collapsed or (live["verdict"] == "below").any():
        return answer
    rank_ic = live.iloc[0]
    is_all_live = rank_ic["since"] == findings.evaluation.sections.dates[0]
    is_brief = rank_ic["dates"] < findings.evaluation.period.per_year
    if not (is_all_live and is_brief and rank_ic["expected_t"] > _NOTABLE_T):
        return answer
    return replace(answer, headline="Cannot tell yet. The model has been live too briefly to tell skill from noise.")


def _with_doubts(answer: Answer, findings: Findings) -> Answer:
    """Return the answer, whose headline names the doubts for which a new run would be refused."""
    names = dict.fromkeys(doubt.name for doubt in findings.evaluation.holding.table.doubts if doubt.fix)
    if not names:
        return answer
    return replace(
        answer, headline=f"{answer.headline.removesuffix('.')}, on data that is in doubt ({', '.join(names)})."
    )


def _on_scope(findings: Findings) -> list[str]:
    """Say which stocks the answer is about, and which price limits its trades respect."""
    evaluation = findings.evaluation
    sentences = [findings.selection.filters.in_words()]
    if evaluation.options.neutral:
        sentences.append("Stocks are ranked within their sectors.")
    limits = price_limits(findings)
    if limits:
        source = "found in the file" if findings.predictions.samples.options.price_limits == "auto" else "given"
        sentences.append(
            f"Daily price limits of {limits} were {source} (data.price_limits). "
            "Nothing is bought at the upper one, or sold at the lower."
        )
    return sentences


def _scales(findings: Findings) -> list[tuple[str, list[float], bool]]:
    """Return each forecaster's name, the optimiser's scales for it, and whether validation chose those."""
    ranking = [each for each in findings.evaluation.forecasters if each.key in findings.evaluation.scores]
    return [
        (each.name, [DEFAULT_SCALE] if each.scales is None else each.scales.tolist(), each.scales is not None)
        for each in ranking
    ]


def _on_scales(findings: Findings) -> str:
    portfolios = findings.evaluation.portfolios
    if portfolios is None or portfolios.weighting != OPTIMAL:
        return ""
    scales = _scales(findings)
    chosen = [f"{name} {' then '.join(map(str, values))}" for name, values, is_chosen in scales if is_chosen]
    others = [name for name, _, is_chosen in scales if not is_chosen]
    sentences = (
        [f"Validation chose the optimiser's scale of each forecast, in basis points: {', '.join(chosen)}."]
        if chosen
        else []
    )
    if others:
        sentences.append(
            f"With no validation period at hand, the optimiser takes the default scale of {DEFAULT_SCALE} basis points "
            f"for {', '.join(others)}."
        )
    return " ".join(sentences)


def _on_alphas(findings: Findings) -> str:
    """Say why the answer can be no while an alpha looks significant."""
    figures = findings.figures
    if findings.evaluation.answer.has_skill or "alphas" not in figures:
        return ""
    model = findings.evaluation.model.name
    ours = figures["alphas"][figures["alphas"]["forecaster"] == model]
    if not (ours["t"] >= _NOTABLE_T).any():
        return ""
    best = ours.loc[ours["t"].idxmax()]
    unhedged = figures["portfolios"].set_index(["forecaster", "weighting"])["t"][model, best["weighting"]]
    among = f", the highest of {len(ours)}" if len(ours) > 1 else ""
    return (
        f"Its alpha ({best['factors']}, {best['weighting']} weights) has t = {best['t']:.1f}{among}. "
        "That does not change the answer, which rests on the ranking of all stocks as it is. An alpha is what one "
        f"portfolio would have earned with its factors hedged in hindsight; unhedged, it has t = {unhedged:z.1f}."
    )


def _on_other_models(findings: Findings) -> str:
    if not findings.evaluation.answer.has_skill or "holm" not in findings.figures:
        return ""
    p_values = findings.figures["holm"]["p_holm"]
    ours = p_values.iloc[0]
    if ours > SKILL_LEVEL:
        return f"As one of {len(p_values)} models that were tried, its rank IC is within noise (Holm's p = {ours:.3f})."
    return ""


def _on_trials(findings: Findings) -> str:
    if "deflated_sharpe" not in findings.figures or findings.portfolios.is_too_short_for_sharpe:
        return ""
    row = findings.figures["deflated_sharpe"].iloc[0]
    if math.isnan(row["deflated_sharpe"]):
        return ""
    return (
        f"Allowing for {row['trials']:,.0f} trials, its Sharpe ratio before costs is above luck's best with "
        f"a probability of {row['deflated_sharpe']:.0%}."
    )
