"""Format the tables that judge forecasts as portfolios. A report without forward returns has none of them."""

from functools import partial

import pandas as pd

from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.portfolios import DEFAULT_COSTS_BPS, Portfolios, Strategy, net
from stocklstm.reporting.pictures import Picture, draw_cumulative_returns, draw_group_returns
from stocklstm.reporting.section import Chapter, Column, Findings, ReportTable, View, sharpe_column, t_of
from stocklstm.trading.policies import BY_SCORE, EQUAL, OPTIMAL

PORTFOLIOS = Chapter(20, "Portfolios")

PERFORMANCE_COLUMNS = {
    "annual_return": Column("annual return", ".1%"),
    "t": t_of("annual_return"),
    "volatility": Column("volatility", ".1%"),
    "sharpe": Column("Sharpe", ".2f"),
    "max_drawdown": Column("max drawdown", ".1%"),
    "turnover": Column("turnover", ".1%"),
}
_GROUPS_AT_THE_ENDS = ("the top group", "the bottom one")
_MAIN_COLUMNS = ["forecaster", "weighting", *PERFORMANCE_COLUMNS]


def net_columns(findings: Findings) -> dict[str, Column]:
    """Return the columns of a strategy's return before and after the cost that leads the report."""
    return {
        "annual_return": Column("annual return", ".1%"),
        "t": t_of("annual_return"),
        "net_return": Column(f"net of {findings.evaluation.headline_cost_bps:g} bp", ".1%"),
        "net_t": t_of("net_return"),
        "net_sharpe": sharpe_column("net Sharpe", findings.portfolios),
    }


def relative_columns(findings: Findings) -> dict[str, Column]:
    """Return the columns of a long-only strategy against its benchmark."""
    return {
        "excess_return": Column(f"excess return, net of {findings.evaluation.headline_cost_bps:g} bp", ".1%"),
        "net_t": t_of("excess_return"),
        "information_ratio": sharpe_column("Sharpe", findings.portfolios),
        "tracking_error": Column("tracking error", ".1%"),
        "relative_drawdown": Column("relative drawdown", ".1%"),
        "beta": Column("beta", ".2f"),
    }


def performance(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    portfolios = findings.portfolios
    if portfolios.delayed:
        views = _performance_views(frame, portfolios, ", with no delay", 25, findings.same_close_warning)
    else:
        views = [_introduction(findings), *_performance_views(frame, portfolios, "", 20, findings.same_close_warning)]
    notes = []
    if portfolios.is_too_short_for_sharpe:
        notes.append("The strategy is in full use for under half a year, so the page shows no Sharpe ratio.")
    in_paper = _in_paper(frame, findings.evaluation, portfolios)
    return ReportTable(frame, _performance_columns(portfolios), views, notes, in_paper=in_paper)


def delayed_performance(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    portfolios = findings.portfolios
    timing = f", with a {findings.evaluation.period.name}'s delay"
    views = [_introduction(findings), *_performance_views(frame, portfolios, timing, 20)]
    in_paper = _in_paper(frame, findings.evaluation, portfolios)
    return ReportTable(frame, _performance_columns(portfolios), views, in_paper=in_paper)


def _introduction(findings: Findings) -> View:
    explanation = _how_they_are_formed(findings.evaluation, findings.portfolios)
    return View(chapter=PORTFOLIOS, place=10, explanation=explanation, pictures=[_cumulative_picture(findings)])


def _performance_views(
    frame: pd.DataFrame, portfolios: Portfolios, timing: str, place: int, warning: str = ""
) -> list[View]:
    """Return the table's three parts. `timing` ends their titles."""
    net_returns = [net(figure, cost) for cost in portfolios.costs_bps for figure in ("return", "t")]
    net_sharpes = [net("sharpe", cost) for cost in portfolios.costs_bps]
    view = partial(View, chapter=PORTFOLIOS, place=place)
    ratio = "Information ratio" if portfolios.holding.fund.benchmark else "Sharpe ratio"
    return [
        view(title=f"Return and risk before costs{timing}", warning=warning, rows=frame[_MAIN_COLUMNS]),
        view(
            title=f"Annual return after a cost on each purchase and sale{timing}",
            rows=frame[["forecaster", "weighting", *net_returns, "break_even_bps"]],
        ),
        view(title=f"{ratio} after those costs{timing}", rows=frame[["forecaster", "weighting", *net_sharpes]]),
    ]


def _in_paper(frame: pd.DataFrame, evaluation: Evaluation, portfolios: Portfolios) -> pd.DataFrame:
    """Return the rows for LaTeX: the model with every weighting, and its opponents with the main one."""
    is_shown = (frame["forecaster"] == evaluation.model.name) | (frame["weighting"] == portfolios.weighting)
    after_costs = [net(figure, cost) for cost in portfolios.costs_bps if cost for figure in ("return", "t")]
    return frame.loc[
        is_shown, [*_MAIN_COLUMNS, "break_even_bps", *after_costs, net("sharpe", max(portfolios.costs_bps))]
    ]


def _performance_columns(portfolios: Portfolios) -> dict[str, Column]:
    columns = {
        **PERFORMANCE_COLUMNS,
        "sharpe": sharpe_column("Sharpe", portfolios),
        "break_even_bps": Column("break-even cost, bp", ".1f"),
    }
    for cost in [*DEFAULT_COSTS_BPS, *portfolios.costs_bps]:
        columns[net("return", cost)] = Column(f"net of {cost:g} bp", ".1%")
        columns[net("t", cost)] = t_of(net("return", cost))
        columns[net("sharpe", cost)] = sharpe_column(f"Sharpe, net of {cost:g} bp", portfolios)
    return columns


def _how_they_are_formed(evaluation: Evaluation, portfolios: Portfolios) -> str:
    schedule = portfolios.leading[Strategy(MODEL_KEY, BY_SCORE)].schedule
    holding = schedule.holding
    period = evaluation.period
    sort = portfolios.sort
    highest, lowest = (f"the {sort.top} highest scores", f"the {sort.top} lowest") if sort.top else _GROUPS_AT_THE_ENDS
    benchmark = holding.fund.benchmark
    held = f"Long-short is {highest} minus {lowest}."
    by_score = "every stock"
    if benchmark:
        held = f"The fund holds only {highest}, and every return is beyond that of {benchmark.name}."
        by_score = "every stock above the mean"
    fewer_or_more = "" if sort.is_fixed else " (or as many as suit that date's stocks)"
    sentences = [
        f"On each date, stocks are sorted by score into {sort.groups} groups{fewer_or_more}, "
        f"traded {period.count(holding.lag)} later, and held for {period.count(holding.span)}.",
        held,
        f'The weighting "{BY_SCORE}" instead holds {by_score}, in proportion to its score less the mean score.',
        "An order that cannot fill does not, and a stock that cannot be sold is held until it can.",
        "Turnover is the share of each side that a new portfolio replaces.",
    ]
    if portfolios.weighting == OPTIMAL:
        sentences.append(
            f'The weighting "{OPTIMAL}" weighs the forecast against risk and {evaluation.headline_cost_bps:g} basis '
            "points a trade. Its figures at other costs are of the same trades."
        )
    if sort.buffer:
        sentences.append(f"A stock that is held stays until it is {sort.buffer:.0%} of the stocks beyond its side.")
    if schedule.open_at_once > 1:
        whose = "With the other weightings, the" if portfolios.headline.holding.is_rebalanced else "The"
        sentences.append(
            f"{whose} money is split over the {schedule.open_at_once} portfolios that are open at a time, "
            "as in Jegadeesh and Titman (1993)."
        )
        if not holding.has_returns_by_period:
            sentences.append(
                "A feature file has no returns within a holding, so volatility is that of one portfolio, "
                "which errs high."
            )
    return " ".join(sentences)


def _cumulative_picture(findings: Findings) -> Picture:
    """Return the curves of the model with every weighting, and of its opponents with equal weights only."""
    names = findings.evaluation.names
    kind = findings.portfolios.holding.fund.kind_of_return
    strategies = findings.portfolios.leading
    ours = [each.label(names) for each in strategies if each.forecaster == MODEL_KEY]
    shown = [each for each in strategies if each.forecaster == MODEL_KEY or each.weighting == EQUAL]
    returns = pd.DataFrame({each.label(names): strategies[each].returns for each in shown})
    draw = partial(draw_cumulative_returns, returns, ours, f"Cumulative {kind}, before costs")
    return Picture(f"Cumulative {kind} of the model and the baselines", draw)


def legs(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    columns = {
        **_performance_columns(findings.portfolios),
        "beyond_market": Column("beyond market", ".1%"),
        "beyond_market_t": t_of("beyond_market"),
    }
    title = "The two legs apart"
    explanation = (
        "The short leg earns minus its stocks' return. "
        '"Beyond market" is against holding, or shorting, all stocks with the same weighting, on paper.'
    )
    if findings.portfolios.holding.fund.benchmark:
        title = "The fund's own returns"
        explanation = 'The benchmark is not subtracted. "Beyond market" is against holding all stocks, on paper.'
    view = View(
        chapter=PORTFOLIOS,
        place=50,
        title=title,
        explanation=explanation,
        warning=findings.same_close_warning,
        rows=frame,
    )
    in_paper = frame[frame["forecaster"] == findings.evaluation.model.name].drop(columns="forecaster")
    return ReportTable(frame, columns, [view], in_paper=in_paper)


def groups(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    weightings = [weighting for weighting in findings.portfolios.candidates if weighting in frame]
    columns = {}
    for weighting in weightings:
        columns[weighting] = Column(f"{weighting}-weighted", ".1%")
        columns[f"{weighting}_t"] = t_of(weighting)
    returns = frame.set_index("group")[weightings]
    view = View(
        chapter=PORTFOLIOS,
        place=30,
        title=f"The {findings.evaluation.model.name}'s groups, on paper",
        explanation=(
            "Annual returns, from the lowest score to the highest. Every stock with a price counts as bought, so the "
            "top group minus the bottom one may differ from the strategy that could be traded."
        ),
        pictures=[Picture("Annual return of each group by score, on paper", partial(draw_group_returns, returns))],
        warning=findings.same_close_warning,
        rows=frame,
    )
    return ReportTable(frame, columns, [view])


def years(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    title = f"The {findings.evaluation.model.name} by year, before costs"
    columns = {**PERFORMANCE_COLUMNS, "return": Column("return", ".1%")}
    if findings.portfolios.holding.fund.benchmark:
        columns |= {"return": Column("excess return", ".1%"), "sharpe": Column("information ratio", ".2f")}
    view = View(chapter=PORTFOLIOS, place=70, title=title, warning=findings.same_close_warning, rows=frame)
    in_paper = frame[frame["weighting"] == findings.portfolios.weighting].drop(columns="weighting")
    return ReportTable(frame, columns, [view], in_paper=in_paper)


def series(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    """Declare a table with a row for each date, which goes into files but not onto the page."""
    return ReportTable(frame)
