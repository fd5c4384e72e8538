"""The tables about the runs behind the forecasts: a walk-forward's folds and seeds, and the features' importance."""

import pandas as pd

from stocklstm.evaluation.evaluate import Evaluation, evaluate
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.statistics import newey_west
from stocklstm.report.section import Chapter, Column, Findings, ReportTable, Section, View
from stocklstm.report.sections.forecasts import IC_COLUMNS, LOSS_COLUMNS
from stocklstm.report.sections.strategies import PERFORMANCE_COLUMNS, sharpe, sharpe_column

FEATURES = Chapter(30, "Features")
WALK_FORWARD = Chapter(40, "Walk-forward")
_MOST_ROWS_ON_A_PAGE = 45


def folds(findings: Findings) -> ReportTable | None:
    if not findings.predictions.folds:
        return None
    frame = pd.DataFrame(
        {"fold": number, "seed": seed, **fold.dates, "val_loss": run.summary["best"]["val_loss"]}
        for number, fold in enumerate(findings.predictions.folds)
        for seed, run in fold.runs.items()
    )
    frame = frame.astype({"val_loss": float})  # it is None for a run that was never validated
    columns = {"val_loss": Column("validation loss", ".4f")}
    in_paper = (
        frame.drop(columns="seed")
        .groupby(["fold", *findings.predictions.folds[0].dates], as_index=False, dropna=False)
        .mean()
    )
    return ReportTable(frame, columns, [View(chapter=WALK_FORWARD, place=10, rows=frame)], in_paper=in_paper)


def seeds(findings: Findings) -> ReportTable | None:
    by_seed = findings.predictions.by_seed
    if not by_seed:
        return None
    average = findings.evaluation
    figures = {}
    for seed, own_columns in by_seed.items():
        if len(by_seed) == 1:
            alone = average
        else:
            alone = evaluate(average.frame.assign(**own_columns), average.holding, [average.model], average.options)
        figures[str(seed)] = _main_figures(alone)
    frame = pd.DataFrame(figures).T
    if len(frame) > 1:
        spread = frame.agg(["mean", "std"]).rename({"std": "standard deviation"})
        frame = pd.concat([frame, spread])
    frame = frame.reset_index(names="seed")

    view = View(
        chapter=WALK_FORWARD,
        place=20,
        title="The seeds' spread",
        explanation="The rest of the page scores the average of the seeds' forecasts.",
        rows=frame,
    )
    columns = {**LOSS_COLUMNS, **IC_COLUMNS, **PERFORMANCE_COLUMNS}
    if average.portfolios:
        columns["sharpe"] = sharpe_column("Sharpe", average.portfolios)
    return ReportTable(frame, columns, [view])


def _main_figures(evaluation: Evaluation) -> dict[str, float]:
    evidence = evaluation.evidence
    figures = {}
    if MODEL_KEY in evidence.losses.overall.index:  # a model that was trained for a portfolio forecasts nothing
        figures = evidence.losses.overall.loc[MODEL_KEY].filter(["log_loss", "mcc", "r2"]).to_dict()
    figures["rank_ic"] = newey_west(evidence.rankings[MODEL_KEY]["rank_ic"], evidence.lags).mean
    if evaluation.portfolios:
        strategy = evaluation.portfolios.main
        figures["annual_return"] = strategy.annual_return()
        figures["sharpe"] = sharpe(strategy)
    return figures


def importance(findings: Findings) -> ReportTable | None:
    measured = findings.importance
    if measured is None:
        return None
    increases = measured.loss_increase.sort_values(ascending=False)
    frame = increases.rename_axis("feature").reset_index(name="loss_increase")
    frame["rank_ic_fall"] = measured.rank_ic_fall[increases.index].to_numpy()
    notes = []
    unmoved = increases.index[increases == 0].tolist()
    if unmoved:
        notes.append(f"Importance cannot be measured for what is the same for all stocks: {', '.join(unmoved)}.")
    explanation = (
        "The rise in the loss, and the fall in rank IC, when one feature is shuffled among each date's stocks, on "
        f"{measured.samples:,} test samples. Features that are close copies hide each other, and one that is the "
        "same for all stocks shows nothing."
    )
    if not findings.evaluation.model.predicts_target:
        explanation += " For a model that is trained for a portfolio, the loss here is minus its score times the label."
    return ReportTable(
        frame,
        columns={"loss_increase": Column("rise in loss", ".5f"), "rank_ic_fall": Column("fall in rank IC", ".4f")},
        views=[View(chapter=FEATURES, explanation=explanation, rows=frame)],
        notes=notes,
        method={"importance_samples": measured.samples},
        in_paper=frame.head(_MOST_ROWS_ON_A_PAGE),
    )


SECTIONS = (
    Section("folds", folds),
    Section("seeds", seeds),
    Section("importance", importance),
)
