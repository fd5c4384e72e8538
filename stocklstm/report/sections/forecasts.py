"""The tables that judge forecasts as such: their losses, their rankings, and the tests behind the answer."""

from functools import partial

import pandas as pd

from stocklstm.evaluation.answer import Comparison
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.search import holm
from stocklstm.evaluation.statistics import newey_west
from stocklstm.report.pictures import Picture, draw_rank_ic
from stocklstm.report.section import Chapter, Column, Findings, ReportTable, Section, View, t_of

ANSWER = Chapter(5, "The tests behind the answer")
FORECASTS = Chapter(10, "Forecasts")

LOSS_COLUMNS = {
    "log_loss": Column("log loss", ".4f"),
    "accuracy": Column("accuracy", ".1%"),
    "mcc": Column("MCC", ".3f"),
    "rmse": Column("root mean squared error", ".4g"),
    "r2": Column("R²", ".3%"),
    "r2_against_mean": Column("R² against the mean", ".3%"),
}
IC_COLUMNS = {
    "ic": Column("IC", ".4f"),
    "ic_t": t_of("ic"),
    "rank_ic": Column("rank IC", ".4f"),
    "rank_ic_t": t_of("rank_ic"),
}
P_VALUES = {"p": Column("one-sided p", ".4f"), "p_holm": Column("p after Holm", ".4f")}


def confusion(findings: Findings) -> ReportTable | None:
    matrix = findings.evaluation.evidence.losses.confusion
    if matrix is None:
        return None
    frame = pd.DataFrame(
        {
            "class": [str(value) for value in matrix.classes],
            "true_share": matrix.true_shares,
            "predicted_share": matrix.predicted_shares,
        }
    )
    columns = {
        "true_share": Column("true share", ".1%"),
        "predicted_share": Column("predicted share", ".1%"),
    }
    for number, value in enumerate(matrix.classes):
        frame[f"predicted_as_{number}"] = matrix.counts[:, number]
        columns[f"predicted_as_{number}"] = Column(f"predicted {value}", ",")
    view = View(chapter=FORECASTS, place=30, title="Confusion matrix and class shares", rows=frame)
    return ReportTable(frame, columns, [view])


def forecasts(findings: Findings) -> ReportTable:
    evaluation = findings.evaluation
    by_key = evaluation.evidence.losses.overall
    frame = by_key.rename(index=evaluation.name_of).reset_index(names="forecaster")
    footnote = "R² is out of sample, against a forecast of zero." if "r2" in frame else ""
    if "r2_against_mean" in frame:
        footnote += " The second is against the historical mean, which a return's upward drift does not flatter."
    return ReportTable(frame, LOSS_COLUMNS, [View(chapter=FORECASTS, place=10, rows=frame, footnote=footnote)])


def diebold_mariano(findings: Findings) -> ReportTable | None:
    evaluation = findings.evaluation
    error_saved = evaluation.evidence.losses.error_saved
    if not error_saved:
        return None
    frame = pd.DataFrame(
        {
            "forecaster": evaluation.name_of(first),
            "against": evaluation.name_of(second),
            "error_saved": saved.mean,
            "t": saved.t,
        }
        for (first, second), saved in error_saved.items()
    )
    columns = {"error_saved": Column("squared error saved", "+.3g"), "t": t_of("error_saved")}
    title = "Diebold\N{EN DASH}Mariano tests: a positive t favours the first forecaster"
    return ReportTable(frame, columns, [View(chapter=FORECASTS, place=20, title=title, rows=frame)])


def daily_ic(findings: Findings) -> ReportTable:
    evaluation = findings.evaluation
    frame = evaluation.evidence.rankings[MODEL_KEY][["ic", "rank_ic"]].reset_index()
    picture = Picture("Rank IC of each date, and its rolling mean", partial(draw_rank_ic, frame, evaluation.period))
    return ReportTable(frame, IC_COLUMNS, [View(chapter=FORECASTS, place=50, pictures=[picture])])


def ic(findings: Findings) -> ReportTable:
    evaluation = findings.evaluation
    evidence = evaluation.evidence
    rows = []
    for key, by_date in evidence.rankings.items():
        plain = newey_west(by_date["ic"], evidence.lags)
        ranked = newey_west(by_date["rank_ic"], evidence.lags)
        rows.append((evaluation.name_of(key), plain.mean, plain.t, ranked.mean, ranked.t))
    frame = pd.DataFrame(rows, columns=["forecaster", "ic", "ic_t", "rank_ic", "rank_ic_t"])
    period = evaluation.period.name
    title = f"Correlation of the score with the {evaluation.ic_against}, {period} by {period}"
    return ReportTable(frame, IC_COLUMNS, [View(chapter=FORECASTS, place=40, title=title, rows=frame)])


def against_baselines(findings: Findings) -> ReportTable:
    evidence = findings.evaluation.evidence
    model = findings.evaluation.model.name
    loss_name = evidence.task.loss_name
    rows = [
        *_comparison_rows(findings, loss_name, evidence.by_loss()),
        *_comparison_rows(findings, "rank IC", evidence.by_rank_ic()),
    ]
    frame = pd.DataFrame(rows)
    columns = {
        "advantage": Column(f"{model}'s advantage", evidence.task.loss_format),
        "t": t_of("advantage"),
        "model_is": Column(f"{model} is"),
        **P_VALUES,
    }

    by_rank_ic = frame[frame["measure"] == "rank IC"].drop(columns="measure")
    by_loss = frame[frame["measure"] == loss_name].drop(columns="measure")
    if "p" in by_loss and by_loss["p"].isna().all():
        by_loss = by_loss.drop(columns=[*P_VALUES])
    rules = (
        "All forecasters are scored on the same samples. Each t is Newey\N{EN DASH}West's, over the dates' "
        f'differences with {evidence.lags} lags, and "better" needs t above {evidence.t_limit():.2f}. '
        "Skill needs a rank IC better than chance's, which is zero, and a mean return beyond noise from holding "
        f"stocks by their ranks. A baseline is beaten if the {model} has skill, a better rank IC, and no lower a "
        "return."
    )
    learnt_from = [f"{name} {samples:,}" for name, samples in findings.predictions.baseline_samples.items()]
    if learnt_from:
        rules += f" Samples that the baselines learnt from: {'; '.join(learnt_from)}."
    views = [
        View(chapter=ANSWER, place=10, title="Rank IC, on which the answer rests", rows=by_rank_ic, footnote=rules)
    ]
    if not by_loss.empty:
        views.append(View(chapter=ANSWER, place=20, title=loss_name.capitalize(), rows=by_loss))
    return ReportTable(frame, columns, views)


def _comparison_rows(findings: Findings, measure: str, comparisons: list[Comparison]) -> list[dict[str, object]]:
    """Those with the rivals of --against also get Holm's correction for their number."""
    rows = {each.opponent.key: _comparison_row(measure, each) for each in comparisons}
    rival_keys = {rival.key for rival in findings.selection.rivals}
    with_rivals = [each for each in comparisons if each.opponent.key in rival_keys]
    if with_rivals:
        p_values = [findings.evaluation.evidence.p_value(each.advantage) for each in with_rivals]
        for comparison, p, p_holm in zip(with_rivals, p_values, holm(p_values), strict=True):
            rows[comparison.opponent.key] |= {"p": p, "p_holm": p_holm}
    return list(rows.values())


def _comparison_row(measure: str, comparison: Comparison) -> dict[str, object]:
    return {
        "baseline": comparison.opponent.name,
        "measure": measure,
        "advantage": comparison.advantage.mean,
        "t": comparison.advantage.t,
        "model_is": comparison.model_is.value,
    }


SECTIONS = (
    Section("confusion", confusion),
    Section("forecasts", forecasts),
    Section("diebold_mariano", diebold_mariano),
    Section("daily_ic", daily_ic, summed_up_in="ic"),
    Section("ic", ic),
    Section("against_baselines", against_baselines),
)
