"""The sentences that qualify the answer: which stocks it is about, and which other figures seem to contradict it."""

import math
from dataclasses import replace

from stocklstm.evaluation.answer import SKILL_LEVEL, Answer
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.report.section import Findings, ReportTable

_NOTABLE_T = 2


def qualified_answer(findings: Findings, tables: dict[str, ReportTable]) -> Answer:
    evaluation = findings.evaluation
    sentences = [
        findings.selection.filters.in_words(),
        "Stocks are ranked within their sectors." if evaluation.options.neutral else "",
        evaluation.answer.detail,
        _on_alphas(evaluation),
        _on_search(evaluation, tables),
    ]
    return replace(evaluation.answer, detail=" ".join(filter(None, sentences)))


def _on_alphas(evaluation: Evaluation) -> str:
    """Why the answer can be no while an alpha looks significant."""
    if evaluation.answer.has_skill or not evaluation.alphas or not evaluation.portfolios:
        return ""
    ours = [each for each in evaluation.alphas.regressions if each.strategy.forecaster == MODEL_KEY]
    notable = [each for each in ours if each.annual_alpha.t >= _NOTABLE_T]
    if not notable:
        return ""
    best = max(notable, key=lambda each: each.annual_alpha.t)
    test = evaluation.portfolios.backtests[best.strategy]
    among = f", the highest of {len(ours)}" if len(ours) > 1 else ""
    return (
        f"Its alpha ({best.factor_model}, {best.strategy.weighting} weights) has t = {best.annual_alpha.t:.1f}{among}. "
        "That does not change the answer, which rests on the ranking of all stocks as it is. An alpha is what one "
        f"portfolio would have earned with its factors hedged in hindsight; unhedged, it has t = "
        f"{test.t(test.long_short):z.1f}."
    )


def _on_search(evaluation: Evaluation, tables: dict[str, ReportTable]) -> str:
    sentences = []
    if "holm" in tables and evaluation.answer.has_skill:
        p_values = tables["holm"].frame["p_holm"]
        if p_values.iloc[0] > SKILL_LEVEL:
            sentences.append(
                f"As one of {len(p_values)} models that were tried, its rank IC is within noise (Holm's p = "
                f"{p_values.iloc[0]:.3f})."
            )
    if "deflated_sharpe" in tables and not tables["deflated_sharpe"].column("sharpe").is_withheld:
        row = tables["deflated_sharpe"].frame.iloc[0]
        if not math.isnan(row["deflated_sharpe"]):
            sentences.append(
                f"Allowing for {row['trials']:,.0f} trials, its Sharpe ratio before costs is above luck's best with "
                f"a probability of {row['deflated_sharpe']:.0%}."
            )
    return " ".join(sentences)
