"""The tables that judge forecasts as portfolios. A report without forward returns has none of them."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.performance import max_drawdown
from stocklstm.evaluation.portfolios import BY_SCORE, DEFAULT_COSTS_BPS, Backtests, Portfolios, Strategy
from stocklstm.report.pictures import Picture, draw_cumulative_returns, draw_group_returns
from stocklstm.report.section import T_STATISTIC, Chapter, Column, Findings, ReportTable, Section, View

PORTFOLIOS = Chapter(20, "Portfolios")

PERFORMANCE_COLUMNS = {
    "annual_return": Column("annual return", ".1%"),
    "t": T_STATISTIC,
    "volatility": Column("volatility", ".1%"),
    "sharpe": Column("Sharpe", ".2f"),
    "max_drawdown": Column("max drawdown", ".1%"),
    "turnover": Column("turnover", ".1%"),
}
_MAIN_COLUMNS = ["forecaster", "weighting", *PERFORMANCE_COLUMNS]
_FACTOR_HEADINGS = {"mkt": "market", "smb": "SMB", "hml": "HML", "mom": "momentum", "rmw": "RMW", "cma": "CMA"}


def performance(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    frame = _performance_frame(evaluation, portfolios.backtests, portfolios.costs_bps)
    pictures = [_cumulative_picture(evaluation, portfolios), _groups_picture(portfolios)]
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
    net_returns = [_net("return", cost) for cost in portfolios.costs_bps]
    net_sharpes = [_net("sharpe", cost) for cost in portfolios.costs_bps]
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
    return ReportTable(
        frame, _performance_columns(portfolios.costs_bps), [before_costs, after_costs, sharpe_after_costs]
    )


def delayed_performance(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable | None:
    if not portfolios.delayed:
        return None
    frame = _performance_frame(evaluation, portfolios.delayed, portfolios.costs_bps)
    title = f"The same, with a {evaluation.period.name}'s delay"
    view = View(chapter=PORTFOLIOS, place=20, title=title, rows=frame[_MAIN_COLUMNS])
    return ReportTable(frame, _performance_columns(portfolios.costs_bps), [view])


def _performance_frame(evaluation: Evaluation, backtests: Backtests, costs_bps: list[float]) -> pd.DataFrame:
    rows = []
    for strategy, test in backtests.items():
        row = {
            **_named(evaluation, strategy),
            "periods": len(test.long_short),
            "annual_return": test.annual_return(),
            "t": test.t(test.long_short),
            "sharpe": test.sharpe(),
            "max_drawdown": max_drawdown(test.returns),
            "turnover": test.turnover,
            "break_even_bps": test.break_even_bps,
        }
        # CSV and JSON always hold the default costs, so that a program can rely on their columns.
        for cost in [*DEFAULT_COSTS_BPS, *costs_bps]:
            row[_net("return", cost)] = test.annual_return(cost)
            row[_net("sharpe", cost)] = test.sharpe(cost)
        row["volatility"] = test.volatility
        rows.append(row)
    return pd.DataFrame(rows)


def _performance_columns(costs_bps: list[float]) -> dict[str, Column]:
    columns = {**PERFORMANCE_COLUMNS, "break_even_bps": Column("break-even cost, bp", ".1f")}
    for cost in [*DEFAULT_COSTS_BPS, *costs_bps]:
        is_asked_for = cost in costs_bps
        columns[_net("return", cost)] = Column(f"net of {cost:g} bp", ".1%", in_latex=is_asked_for)
        columns[_net("sharpe", cost)] = Column(f"Sharpe, net of {cost:g} bp", ".2f", in_latex=is_asked_for)
    return columns


def _how_they_are_formed(evaluation: Evaluation, portfolios: Portfolios) -> str:
    holding = evaluation.holding
    period = evaluation.period
    sort = portfolios.sort
    if sort.top:
        long_short = f"the {sort.top} highest scores minus the {sort.top} lowest"
    else:
        long_short = "the top group minus the bottom one"
    sentences = [
        f"Each {period.name}, stocks are sorted by score into {sort.groups} groups, "
        f"traded {period.count(holding.lag)} later, and held for {period.count(holding.table.span)}.",
        f"Long-short is {long_short}.",
        f'The weighting "{BY_SCORE}" instead holds every stock, in proportion to its score less the mean score.',
        "Turnover is the share of each side that a new portfolio replaces.",
    ]
    if holding.periods > 1:
        sentences.append(
            f"The money is split over the {holding.periods} portfolios that are open at a time, "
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
    ours = [_label(evaluation, each) for each in portfolios.backtests if each.forecaster == MODEL_KEY]
    equal = [_label(evaluation, each) for each in portfolios.backtests if each.weighting == "equal"]
    returns = _strategy_returns(evaluation, portfolios)
    shown = returns[[label for label in returns if label in ours or label in equal]]
    description = "Cumulative long-short return of the model and the baselines"
    return Picture(description, partial(draw_cumulative_returns, shown, ours))


def _groups_picture(portfolios: Portfolios) -> Picture:
    return Picture("Annual return of each group by score", partial(draw_group_returns, _group_returns(portfolios)))


def legs(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    rows = []
    for strategy, test in portfolios.backtests.items():
        for side, leg in (("long", test.long), ("short", test.short)):
            beyond_market = test.beyond_market(leg)
            row = {
                **_named(evaluation, strategy),
                "leg": side,
                "annual_return": test.annualised(leg.earned),
                "t": test.t(leg.earned),
                "beyond_market": test.annualised(beyond_market),
                "beyond_market_t": test.t(beyond_market),
                "turnover": leg.turnover,
            }
            for cost in portfolios.costs_bps:
                row[_net("return", cost)] = test.annualised(leg.after_costs(cost))
            rows.append(row)
    frame = pd.DataFrame(rows)
    columns = {
        **_performance_columns(portfolios.costs_bps),
        "beyond_market": Column("beyond market", ".1%"),
        "beyond_market_t": T_STATISTIC,
    }
    explanation = (
        "The short leg earns minus its stocks' return. "
        '"Beyond market" is against holding, or shorting, all stocks with the same weighting.'
    )
    view = View(chapter=PORTFOLIOS, place=50, title="The two legs apart", explanation=explanation, rows=frame)
    return ReportTable(frame, columns, [view])


def groups(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    frame = _group_returns(portfolios).reset_index()
    columns = {}
    for weighting, test in portfolios.sorts_of_model.items():
        frame[f"{weighting}_t"] = test.groups.apply(test.t)
        columns[weighting] = Column(f"{weighting}-weighted", ".1%")
        columns[f"{weighting}_t"] = T_STATISTIC
    title = f"The {evaluation.model.name}'s groups: annual return, from the lowest score to the highest"
    view = View(chapter=PORTFOLIOS, place=30, title=title, rows=frame[["group", *columns]])
    return ReportTable(frame, columns, [view])


def _group_returns(portfolios: Portfolios) -> pd.DataFrame:
    """The model's annual returns: a row for each group, numbered from 1, and a column for each weighting."""
    returns = {name: test.groups.mean() * test.holding.per_year for name, test in portfolios.sorts_of_model.items()}
    numbers = pd.RangeIndex(1, portfolios.sort.groups + 1, name="group")
    return pd.DataFrame(returns, range(len(numbers))).set_axis(numbers)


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
    return ReportTable(frame, columns, [view])


def long_short(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    """A row for each date's portfolio."""
    returns = pd.DataFrame({_label(evaluation, each): test.long_short for each, test in portfolios.backtests.items()})
    return ReportTable(returns.join(evaluation.holding.dates(returns.index)).reset_index())


def whole_strategy(evaluation: Evaluation, portfolios: Portfolios) -> ReportTable:
    """A row for each date on which the open portfolios earn something."""
    return ReportTable(_strategy_returns(evaluation, portfolios).reset_index())


def _strategy_returns(evaluation: Evaluation, portfolios: Portfolios) -> pd.DataFrame:
    return pd.DataFrame({_label(evaluation, each): test.returns for each, test in portfolios.backtests.items()})


def alphas(findings: Findings) -> ReportTable | None:
    evaluation = findings.evaluation
    if evaluation.alphas is None:
        return None
    rows = []
    for regression in evaluation.alphas.regressions:
        row = {
            **_named(evaluation, regression.strategy),
            "factors": regression.factor_model,
            "annual_alpha": regression.annual_alpha.mean,
            "t": regression.annual_alpha.t,
            "periods": regression.periods,
        }
        for factor, loading in regression.loadings.items():
            row[factor] = loading.mean
            row[f"{factor}_t"] = loading.t
        rows.append(row)
    frame = pd.DataFrame(rows)
    columns = {"annual_alpha": Column("annual alpha", ".1%"), "t": T_STATISTIC}
    for factor, heading in _FACTOR_HEADINGS.items():
        columns[factor] = Column(heading, ".2f")
        columns[f"{factor}_t"] = T_STATISTIC
    title = "Alphas and loadings of the long-short return, before costs"
    return ReportTable(frame, columns, [View(chapter=PORTFOLIOS, place=60, title=title, rows=frame)])


def _named(evaluation: Evaluation, strategy: Strategy) -> dict[str, object]:
    """The columns that say whose row it is."""
    return {"forecaster": evaluation.name_of(strategy.forecaster), "weighting": strategy.weighting}


def _label(evaluation: Evaluation, strategy: Strategy) -> str:
    """The heading of a strategy's series."""
    return f"{evaluation.name_of(strategy.forecaster)}, {strategy.weighting}"


def _net(figure: str, cost_bps: float) -> str:
    """The name of the column that holds a figure after this cost."""
    return f"{figure}_net_{cost_bps:g}bps"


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
    Section("alphas", alphas),
    Section("portfolios_delayed", _if_traded(delayed_performance)),
)
