"""Format the tables about forecasts: the overview, their losses and rankings, and the runs that made them."""

from functools import partial

import pandas as pd

from stocklstm.reporting.pictures import Picture, draw_cumulative_returns, draw_rank_ic
from stocklstm.reporting.section import LEAD, Chapter, Column, Findings, ReportTable, View, sharpe_column, t_of
from stocklstm.reporting.sections.strategies import PERFORMANCE_COLUMNS, net_columns, relative_columns

ANSWER = Chapter(5, "The tests behind the answer")
FORECASTS = Chapter(10, "Forecasts")
FEATURES = Chapter(30, "Features")
WALK_FORWARD = Chapter(40, "Walk-forward")
_MOST_ROWS_ON_A_PAGE = 45
_LEADING_RELATIVE_FIGURES = ("excess_return", "net_t", "information_ratio", "tracking_error", "relative_drawdown")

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


def overview(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    """Format the overview table and the cumulative return chart that open the page."""
    evaluation = findings.evaluation
    portfolios = evaluation.portfolios
    cost = evaluation.headline_cost_bps
    columns = {**IC_COLUMNS, "model_is": Column("the model's rank IC is")}
    if portfolios is None:
        return ReportTable(frame, columns, [View(chapter=LEAD, rows=frame)])
    columns |= net_columns(findings)
    fund = portfolios.holding.fund
    rows = frame
    if fund.benchmark:
        columns |= relative_columns(findings)
        rows = frame[["forecaster", *_LEADING_RELATIVE_FIGURES, "rank_ic", "rank_ic_t", "model_is"]]
    size = "The figures are for a small fund, whose trades move no price; --capital gives its size."
    if fund.capital:
        size = f"Net returns bear the market impact of a fund of {fund.capital:,.0f}."
    if fund.borrow_bps:
        size += f" Borrowing costs {fund.borrow_bps:g} basis points a year."
    footnote = (
        f"{findings.main_strategy} Returns count only the orders that could fill; the rank IC is on paper"
        f"{', with no delay' if portfolios.delayed else ''}. {size} t-statistics are in parentheses."
    )
    curve = _curve(findings.figures["account"], cost, fund.kind_of_return)
    view = View(chapter=LEAD, place=1, pictures=[curve], rows=rows, footnote=footnote)
    return ReportTable(frame, columns, [view], method={"overview_cost_bps": cost}, in_paper=rows)


def _curve(account: pd.DataFrame, cost: float, kind_of_return: str) -> Picture:
    after_costs = f"after {cost:g} bp on each trade"
    returns = account.set_index("date")[["gross_return", "net_return"]].set_axis(["before costs", after_costs], axis=1)
    title = f"The model's cumulative {kind_of_return}"
    draw = partial(draw_cumulative_returns, returns, [after_costs], title)
    return Picture(f"{title}, before and after costs", draw, height=2.2)


def live(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    """Format the comparison of the days since the model went live with those that it was judged on before."""
    period, since = frame["expected_from"].iloc[0], frame["since"].iloc[0]
    sentences = []
    for row in frame.itertuples():
        text = Column("", ".4f" if row.figure == "rank IC" else ".1%").text
        sentences.append(
            f"its {row.figure} of {text(row.live)} is {row.verdict} what its {period} led one to expect "
            f"({text(row.lowest)} to {text(row.highest)})"
        )
    note = f"In the {frame['dates'].iloc[0]:,} dates since it went live on {since:%F}, {', and '.join(sentences)}."
    footnote = (
        f"Of live periods as long as this, 95% would lie in that range if nothing had changed since the {period}."
    )
    if period == "validation":
        footnote += " Validation chose the weights, so it expects a little too much."
    rows = frame[["figure", "live", "expected", "lowest", "highest", "verdict"]]
    view = View(chapter=LEAD, title="Since it went live", explanation=note, rows=rows, footnote=footnote)
    return ReportTable(frame, {}, [view], [note], in_paper=rows)


def confusion(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    columns = {
        "true_share": Column("true share", ".1%"),
        "predicted_share": Column("predicted share", ".1%"),
    }
    for number, value in enumerate(frame["class"]):
        columns[f"predicted_as_{number}"] = Column(f"predicted {value}", ",")
    view = View(chapter=FORECASTS, place=30, title="Confusion matrix and class shares", rows=frame)
    return ReportTable(frame, columns, [view])


def losses(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    footnote = "R² is out of sample, against a forecast of zero." if "r2" in frame else ""
    if "r2_against_mean" in frame:
        footnote += " The second is against the historical mean, which a return's upward drift does not flatter."
    return ReportTable(frame, LOSS_COLUMNS, [View(chapter=FORECASTS, place=10, rows=frame, footnote=footnote)])


def diebold_mariano(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    columns = {"error_saved": Column("squared error saved", "+.3g"), "t": t_of("error_saved")}
    title = "Diebold\N{EN DASH}Mariano tests: a positive t favours the first forecaster"
    return ReportTable(frame, columns, [View(chapter=FORECASTS, place=20, title=title, rows=frame)])


def daily_ic(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    draw = partial(draw_rank_ic, frame, findings.evaluation.period)
    picture = Picture("Rank IC of each date, and its rolling mean", draw)
    return ReportTable(frame, IC_COLUMNS, [View(chapter=FORECASTS, place=50, pictures=[picture])])


def ic(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    evaluation = findings.evaluation
    period = evaluation.period.name
    title = f"Correlation of the score with the {evaluation.ic_against}, {period} by {period}, on paper"
    return ReportTable(frame, IC_COLUMNS, [View(chapter=FORECASTS, place=40, title=title, rows=frame)])


def against_baselines(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    evidence = findings.evaluation.evidence
    model = findings.evaluation.model.name
    loss_name = evidence.task.loss_name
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
        f"stocks by their ranks, in trades that could have been made. A baseline is beaten if the {model} has skill, "
        "a better rank IC, and no lower a return on paper."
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


def folds(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    columns = {"val_loss": Column("validation loss", ".4f")}
    keys = ["fold", *findings.predictions.folds[0].dates]
    in_paper = frame.drop(columns="seed").groupby(keys, as_index=False, dropna=False).mean()
    return ReportTable(frame, columns, [View(chapter=WALK_FORWARD, place=10, rows=frame)], in_paper=in_paper)


def seeds(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    view = View(
        chapter=WALK_FORWARD,
        place=20,
        title="The seeds' spread",
        explanation="The rest of the page scores the average of the seeds' forecasts.",
        warning=findings.same_close_warning,
        rows=frame,
    )
    columns = {**LOSS_COLUMNS, **IC_COLUMNS, **PERFORMANCE_COLUMNS}
    if findings.evaluation.portfolios:
        columns["sharpe"] = sharpe_column("Sharpe", findings.portfolios)
    return ReportTable(frame, columns, [view])


def importance(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    samples = frame.attrs["samples"]
    notes = []
    unmoved = frame["feature"][frame["loss_increase"] == 0].tolist()
    if unmoved:
        notes.append(f"Importance cannot be measured for what is the same for all stocks: {', '.join(unmoved)}.")
    explanation = (
        "The rise in the loss, and the fall in rank IC, when one feature is shuffled among each date's stocks, on "
        f"{samples:,} test samples. Features that are close copies hide each other, and one that is the "
        "same for all stocks shows nothing."
    )
    if not findings.evaluation.model.predicts_target:
        explanation += " For a model that is trained for a portfolio, the loss here is minus its score times the label."
    return ReportTable(
        frame,
        columns={"loss_increase": Column("rise in loss", ".5f"), "rank_ic_fall": Column("fall in rank IC", ".4f")},
        views=[View(chapter=FEATURES, explanation=explanation, rows=frame)],
        notes=notes,
        method={"importance_samples": samples},
        in_paper=frame.head(_MOST_ROWS_ON_A_PAGE),
    )
