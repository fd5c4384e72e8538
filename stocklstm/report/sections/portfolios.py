"""The tables that judge forecasts as portfolios. A report without forward returns has none of them."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.performance import max_drawdown
from stocklstm.evaluation.portfolios import DEFAULT_COSTS_BPS, Backtests, Portfolios
from stocklstm.evaluation.weights import BY_SCORE
from stocklstm.report.pictures import Picture, draw_cumulative_returns, draw_group_returns
from stocklstm.report.section import Chapter, Column, Findings, ReportTable, Section, View, t_of
from stocklstm.report.sections.strategies import (
    PERFORMANCE_COLUMNS,
    is_too_short_for_sharpe,
    label,
    named,
    net,
    sharpe,
    sharpe_column,
)

PORTFOLIOS = Chapter(20, "Portfolios")

_MAIN_COLUMNS = ["forecaster", "weighting", *PERFORMANCE_COLUMNS]


def performance(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    frame = _performance_frame(evaluation, portfolios.backtests, portfolios.costs_bps)
    pictures = [_cumulative_picture(evaluation, portfolios)]
    warning = ""
    if evaluation.holding.lag == 0:
        warning = "These portfolios trade at the same close that made the signal, which nobody can do."
    before_costs = View(
        chapter=PORTFOLIOS,
        place=10,
        explanation=_how_they_are_formed(evaluation, portfolios),
        pictures=pictures,
        warning=warning,
        rows=frame[_MAIN_COLUMNS],
    )
    net_returns = [net(figure, cost) for cost in portfolios.costs_bps for figure in ("return", "t")]
    net_sharpes = [net("sharpe", cost) for cost in portfolios.costs_bps]
    sharpe_after_costs = View(
        chapter=PORTFOLIOS,
        place=45,
        title="Sharpe ratio after those costs",
        rows=frame[["forecaster", "weighting", *net_sharpes]],
    )
    after_costs = View(
        chapter=PORTFOLIOS,
        place=40,
        title="Annual return after a cost on each purchase and sale",
        rows=frame[["forecaster", "weighting", *net_returns, "break_even_bps"]],
    )
    notes = []
    if is_too_short_for_sharpe(portfolios):
        notes.append("The strategy is in full use for under half a year, so the page shows no Sharpe ratio.")
    views = [before_costs, after_costs, sharpe_after_costs]
    return ReportTable(
        frame, _performance_columns(portfolios), views, notes, in_paper=_in_paper(frame, evaluation, portfolios)
    )


def _in_paper(frame: pd.DataFrame, evaluation: Evaluation, portfolios: Portfolios) -> pd.DataFrame:
    """The model with every weighting, and its opponents with the main one."""
    is_shown = (frame["forecaster"] == evaluation.model.name) | (frame["weighting"] == portfolios.weighting)
    after_costs = [net(figure, cost) for cost in portfolios.costs_bps if cost for figure in ("return", "t")]
    return frame.loc[
        is_shown, [*_MAIN_COLUMNS, "break_even_bps", *after_costs, net("sharpe", max(portfolios.costs_bps))]
    ]


def delayed_performance(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable | None:
    if not portfolios.delayed:
        return None
    frame = _performance_frame(evaluation, portfolios.delayed, portfolios.costs_bps)
    title = f"The same, with a {evaluation.period.name}'s delay"
    view = View(chapter=PORTFOLIOS, place=20, title=title, rows=frame[_MAIN_COLUMNS])
    return ReportTable(
        frame, _performance_columns(portfolios), [view], in_paper=_in_paper(frame, evaluation, portfolios)
    )


def _performance_frame(evaluation: Evaluation, backtests: Backtests, costs_bps: list[float]) -> pd.DataFrame:
    rows = []
    for strategy, test in backtests.items():
        row = {
            **named(evaluation, strategy),
            "periods": len(test.long_short),
            "annual_return": test.annual_return(),
            "t": test.t(test.long_short),
            "sharpe": sharpe(test),
            "max_drawdown": max_drawdown(test.returns),
            "turnover": test.turnover,
            "break_even_bps": test.break_even_bps,
        }
        # CSV and JSON always hold the default costs, so that a program can rely on their columns.
        for cost in [*DEFAULT_COSTS_BPS, *costs_bps]:
            row[net("return", cost)] = test.annual_return(cost)
            row[net("sharpe", cost)] = sharpe(test, cost)
        row["volatility"] = test.volatility
        for cost in [*DEFAULT_COSTS_BPS, *costs_bps]:
            row[net("t", cost)] = test.t(test.after_costs(cost))
        rows.append(row)
    return pd.DataFrame(rows)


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
    holding = portfolios.holding
    schedule = portfolios.main.schedule
    period = evaluation.period
    sort = portfolios.sort
    if sort.top:
        long_short = f"the {sort.top} highest scores minus the {sort.top} lowest"
    else:
        long_short = "the top group minus the bottom one"
    sentences = [
        f"On each date, stocks are sorted by score into {sort.groups} groups, "
        f"traded {period.count(holding.lag)} later, and held for {period.count(holding.span)}.",
        f"Long-short is {long_short}.",
        f'The weighting "{BY_SCORE}" instead holds every stock, in proportion to its score less the mean score.',
        "Turnover is the share of each side that a new portfolio replaces.",
    ]
    if sort.buffer:
        sentences.append(f"A stock that is held stays until it is {sort.buffer:.0%} of the stocks beyond its side.")
    if schedule.open_at_once > 1:
        sentences.append(
            f"The money is split over the {schedule.open_at_once} portfolios that are open at a time, "
            "as in Jegadeesh and Titman (1993)."
        )
        if not holding.has_returns_by_period:
            sentences.append(
                "A feature file has no returns within a holding, so volatility is that of one portfolio, "
                "which errs high."
            )
    return " ".join(sentences)


def _cumulative_picture(evaluation: Evaluation, portfolios: Portfolios) -> Picture:
    """The model with every weighting, and its opponents with equal weights only."""
    ours = [label(evaluation, each) for each in portfolios.backtests if each.forecaster == MODEL_KEY]
    equal = [label(evaluation, each) for each in portfolios.backtests if each.weighting == "equal"]
    returns = _strategy_returns(evaluation, portfolios)
    shown = returns[[label for label in returns if label in ours or label in equal]]
    description = "Cumulative long-short return of the model and the baselines"
    return Picture(
        description, partial(draw_cumulative_returns, shown, ours, "Cumulative long-short return, before costs")
    )


def legs(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    rows = []
    for strategy, test in portfolios.backtests.items():
        for side, leg in (("long", test.long), ("short", test.short)):
            beyond_market = test.beyond_market(leg)
            row = {
                **named(evaluation, strategy),
                "leg": side,
                "annual_return": test.annualised(leg.earned),
                "t": test.t(leg.earned),
                "beyond_market": test.annualised(beyond_market),
                "beyond_market_t": test.t(beyond_market),
                "turnover": leg.turnover,
            }
            for cost in portfolios.costs_bps:
                row[net("return", cost)] = test.annualised(leg.after_costs(cost))
            rows.append(row)
    frame = pd.DataFrame(rows)
    columns = {
        **_performance_columns(portfolios),
        "beyond_market": Column("beyond market", ".1%"),
        "beyond_market_t": t_of("beyond_market"),
    }
    explanation = (
        "The short leg earns minus its stocks' return. "
        '"Beyond market" is against holding, or shorting, all stocks with the same weighting.'
    )
    view = View(chapter=PORTFOLIOS, place=50, title="The two legs apart", explanation=explanation, rows=frame)
    in_paper = frame[frame["forecaster"] == evaluation.model.name].drop(columns="forecaster")
    return ReportTable(frame, columns, [view], in_paper=in_paper)


def groups(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    returns = pd.DataFrame(index=pd.RangeIndex(1, portfolios.sort.groups + 1, name="group"))
    t_statistics = {}
    columns = {}
    for weighting, backtester in portfolios.backtesters.items():
        if weighting == BY_SCORE:  # it sorts nothing
            continue
        by_date = backtester.group_returns(evaluation.scores[MODEL_KEY])
        estimates = [backtester.candidates.schedule.annual_mean(by_date[group]) for group in by_date]
        returns[weighting] = [estimate.mean for estimate in estimates]
        t_statistics[f"{weighting}_t"] = [estimate.t for estimate in estimates]
        columns[weighting] = Column(f"{weighting}-weighted", ".1%")
        columns[f"{weighting}_t"] = t_of(weighting)
    frame = returns.assign(**t_statistics).reset_index()
    view = View(
        chapter=PORTFOLIOS,
        place=30,
        title=f"The {evaluation.model.name}'s groups: annual return, from the lowest score to the highest",
        pictures=[Picture("Annual return of each group by score", partial(draw_group_returns, returns))],
        rows=frame,
    )
    return ReportTable(frame, columns, [view])


def years(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    frame = pd.DataFrame(
        {
            "weighting": weighting,
            "year": year.year,
            "periods": year.periods,
            "return": year.total_return,
            "sharpe": year.sharpe,
            "max_drawdown": year.max_drawdown,
            "turnover": year.turnover,
            "volatility": year.volatility,
        }
        for weighting, test in portfolios.of_model.items()
        for year in test.years()
    )
    columns = {**PERFORMANCE_COLUMNS, "return": Column("return", ".1%")}
    view = View(chapter=PORTFOLIOS, place=70, title=f"The {evaluation.model.name} by year, before costs", rows=frame)
    in_paper = frame[frame["weighting"] == portfolios.weighting].drop(columns="weighting")
    return ReportTable(frame, columns, [view], in_paper=in_paper)


def long_short(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    """A row for each date's portfolio."""
    returns = pd.DataFrame({label(evaluation, each): test.long_short for each, test in portfolios.backtests.items()})
    return ReportTable(returns.join(portfolios.holding.dates(returns.index)).reset_index())


def whole_strategy(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    """A row for each date on which the open portfolios earn something."""
    return ReportTable(_strategy_returns(evaluation, portfolios).reset_index())


def _strategy_returns(evaluation: Evaluation, portfolios: Portfolios) -> pd.DataFrame:
    return pd.DataFrame({label(evaluation, each): test.returns for each, test in portfolios.backtests.items()})


def _if_traded(
    table: Callable[[Evaluation, Portfolios], ReportTable | None],
) -> Callable[[Findings], ReportTable | None]:
    """Leave the table out of a report that has no portfolios."""

    def compute(findings: Findings) -> ReportTable | None:
        portfolios = findings.evaluation.portfolios
        if portfolios is None:
            return None
        return table(findings.evaluation, portfolios)

    return compute


SECTIONS = (
    Section("portfolios", _if_traded(performance)),
    Section("legs", _if_traded(legs)),
    Section("groups", _if_traded(groups)),
    Section("years", _if_traded(years)),
    Section("long_short", _if_traded(long_short), summed_up_in="portfolios"),
    Section("strategy", _if_traded(whole_strategy), summed_up_in="portfolios"),
    Section("portfolios_delayed", _if_traded(delayed_performance)),
)
