"""What leads the page: the model's curve before and after costs, and one table of it against its opponents."""

from functools import partial

import pandas as pd

from stocklstm.evaluation.portfolios import Portfolios
from stocklstm.evaluation.statistics import newey_west
from stocklstm.report.pictures import Picture, draw_cumulative_returns
from stocklstm.report.section import LEAD, Column, Findings, ReportTable, Section, View, t_of
from stocklstm.report.sections.forecasts import IC_COLUMNS
from stocklstm.report.sections.strategies import sharpe, sharpe_column

_USUAL_COST_BPS = 10


def overview(findings: Findings) -> ReportTable:
    evaluation = findings.evaluation
    evidence = evaluation.evidence
    portfolios = evaluation.portfolios
    verdicts = {each.opponent.key: each.model_is.value for each in evidence.by_rank_ic()}
    cost = _headline_cost(findings)
    rows = []
    for key, by_date in evidence.rankings.items():
        rank_ic = newey_west(by_date["rank_ic"], evidence.lags)
        row = {"forecaster": evaluation.name_of(key), "rank_ic": rank_ic.mean, "rank_ic_t": rank_ic.t}
        if portfolios:
            test = portfolios.with_main_weighting[key]
            row["annual_return"] = test.annual_return()
            row["t"] = test.t(test.long_short)
            row["net_return"] = test.annual_return(cost)
            row["net_t"] = test.t(test.after_costs(cost))
            row["net_sharpe"] = sharpe(test, cost)
        rows.append(row | {"model_is": verdicts.get(key, "")})
    frame = pd.DataFrame(rows)

    columns = {**IC_COLUMNS, "model_is": Column("the model's rank IC is")}
    if portfolios is None:
        return ReportTable(frame, columns, [View(chapter=LEAD, rows=frame)])
    columns |= {
        "annual_return": Column("annual return", ".1%"),
        "t": t_of("annual_return"),
        "net_return": Column(f"net of {cost:g} bp", ".1%"),
        "net_t": t_of("net_return"),
        "net_sharpe": sharpe_column("net Sharpe", portfolios),
    }
    footnote = (
        f"Long-short, with {portfolios.weighting} weights, held for "
        f"{evaluation.period.count(portfolios.holding.span)}. t-statistics are in parentheses."
    )
    view = View(chapter=LEAD, pictures=[_curve(portfolios, cost)], rows=frame, footnote=footnote)
    return ReportTable(frame, columns, [view], method={"overview_cost_bps": cost})


def _headline_cost(findings: Findings) -> float:
    """The highest that was asked for, or else the one that the model was trained for."""
    asked_for = findings.evaluation.options.costs
    if asked_for:
        return max(asked_for)
    return findings.predictions.trained_for_cost_bps or _USUAL_COST_BPS


def _curve(portfolios: Portfolios, cost: float) -> Picture:
    after_costs = f"after {cost:g} bp on each trade"
    returns = pd.DataFrame(
        {"before costs": portfolios.main.returns, after_costs: portfolios.main.returns_after_costs(cost)}
    )
    title = "The model's cumulative long-short return"
    return Picture(
        f"{title}, before and after costs", partial(draw_cumulative_returns, returns, [after_costs], title), height=2.2
    )


SECTIONS = (Section("overview", overview),)
