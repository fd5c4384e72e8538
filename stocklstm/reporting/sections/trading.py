"""Format the tables about the main strategy as it could be traded: its fills, and the manager's view of it."""

from functools import partial

import pandas as pd

from stocklstm.evaluation.account import MONTHS, rolling_returns
from stocklstm.reporting.pictures import Picture, draw_account
from stocklstm.reporting.section import LEAD, Chapter, Column, Findings, ReportTable, View, sharpe_column
from stocklstm.reporting.sections.strategies import net_columns, relative_columns
from stocklstm.trading.liquidity import SHARE_OF_VOLUME
from stocklstm.trading.policies import OPTIMAL

FILLS = Chapter(6, "Could it be traded?")
MANAGER = Chapter(7, "The manager's view")
_STOCKS_AT_EACH_END = 5
_PANEL_HEIGHT = 1.15  # inches


def benchmark(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    index = findings.portfolios.holding.fund.benchmark
    assert index is not None
    columns = relative_columns(findings) | {
        "fund_return": Column("the fund's return", ".1%"),
        "benchmark_return": Column("the benchmark's", ".1%"),
        "active_share": Column("active share", ".0%"),
    }
    footnote = "Annual returns, not compounded. The fund's is after costs, and the benchmark has none."
    if index.levels is not None:
        footnote += " The active share is against weights that were fitted to the index's past returns."
    rows = frame[["fund_return", "benchmark_return", "beta", "active_share"]]
    view = View(chapter=LEAD, rows=rows, footnote=footnote)
    return ReportTable(frame, columns, [view], method={"benchmark": index.name})


def capacity(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    columns = {
        "capital": Column("capital", ",.0f"),
        "net_return": Column(f"net {findings.portfolios.holding.fund.kind_of_return}", ".1%"),
        "net_sharpe": sharpe_column("net Sharpe", findings.portfolios),
        "impact_and_borrowing": Column("impact and borrowing, a year", ".1%"),
        "share_filled": Column("share of orders filled", ".1%"),
    }
    explanation = (
        f"Capital is in the currency of the prices. Beside {findings.evaluation.headline_cost_bps:g} basis points, "
        "each trade costs the stock's volatility times the square root of its share of the usual volume, and at most "
        f"{SHARE_OF_VOLUME:.0%} of a day's volume fills. Money that cannot be placed earns nothing."
    )
    view = View(chapter=FILLS, place=30, title="How much money it can take", explanation=explanation, rows=frame)
    return ReportTable(frame, columns, [view])


def fills(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    columns = {
        "orders": Column("orders", ","),
        "share_of_orders": Column("share of orders", ".2%"),
        "share_of_value": Column("share of value", ".2%"),
    }
    rows = frame[["outcome", *columns]]
    view = View(
        chapter=FILLS,
        place=10,
        title="What became of the orders",
        explanation=f"{findings.main_strategy} {_on_failures(frame, findings)}",
        rows=rows,
        footnote=_on_rules(findings),
    )
    return ReportTable(frame, columns, [view], in_paper=rows)


def _on_failures(frame: pd.DataFrame, findings: Findings) -> str:
    failed = frame.iloc[1:]
    if failed.empty:
        return "Every order filled." if frame["orders"].any() else "It placed no order."
    sentences = [
        f"Of its {frame['orders'].sum():,} orders, {failed['orders'].sum():,} did not fill.",
        f"By value, {failed['share_of_value'].sum():.2%} could not be traded when it was ordered.",
    ]
    if findings.evaluation.holding.has_returns_by_period:
        sentences.append("A failed purchase is given up. A failed sale is tried until it fills, and counts once.")
    if (failed["orders"] == 0).any():
        sentences.append("An order that is only cut down counts as filled, less the value that it lacks.")
    return " ".join(sentences)


def _on_rules(findings: Findings) -> str:
    holding = findings.evaluation.holding
    if not holding.has_returns_by_period:
        return "A feature file shows no halt, volume or price limit, so only a blank forward return stops an order."
    return f"Daily price limits: {price_limits(findings) or 'none'}."


def price_limits(findings: Findings) -> str:
    """Return the daily price limits as text, which is empty if there are none."""
    return ", ".join(f"{100 * limit:g}%" for limit in findings.evaluation.holding.market.price_limits)


def markets(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    view = View(chapter=FILLS, place=20, title="The same strategy, traded and on paper", rows=frame)
    return ReportTable(frame, {"market": Column("strategy"), **net_columns(findings)}, [view])


def monthly_returns(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    columns = {month: Column(month.capitalize(), ".1%", missing="") for month in MONTHS}
    explanation = (
        f"{findings.main_strategy} Returns are after {findings.evaluation.headline_cost_bps:g} basis points on each "
        "purchase and sale, and compounded. The first and the last month may be incomplete."
    )
    if not findings.evaluation.holding.has_returns_by_period:
        explanation += (
            " A feature file has no returns within a holding, so each portfolio's counts on the day of its sale, "
            "and drawdowns may have been deeper."
        )
    rows = frame.dropna(axis=1, how="all")
    view = View(chapter=MANAGER, place=10, title="Monthly returns", explanation=explanation, rows=rows)
    return ReportTable(frame, columns | {"whole_year": Column("whole year", ".1%")}, [view], in_paper=rows)


def account(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    portfolios = findings.portfolios
    period = findings.evaluation.period
    has_sharpe = frame["rolling_sharpe"].count() > 1 and not portfolios.is_too_short_for_sharpe
    returns = rolling_returns(portfolios.headline)
    span = period.count(returns) if portfolios.holding.has_returns_by_period else f"{returns} portfolios"
    panels = 4 if has_sharpe else 3
    ratio = "information ratio" if portfolios.holding.fund.benchmark else "Sharpe ratio"
    picture = Picture(
        f"Drawdown, rolling {ratio}, exposure and turnover by date",
        partial(draw_account, frame, f"{ratio.capitalize()} of the last {span}", period),
        height=0.3 + _PANEL_HEIGHT * panels,
        panels=panels,
    )
    footnote = "" if has_sharpe else f"The test is too short for a rolling {ratio}, which takes {span}."
    view = View(chapter=MANAGER, place=20, title="Risk and trading over time", pictures=[picture], footnote=footnote)
    columns = {name: Column(name, ".1%") for name in ("drawdown", "long", "short", "net")}
    columns["rolling_sharpe"] = Column("rolling Sharpe", ".2f", is_withheld=not has_sharpe)
    month_ends = frame.groupby(frame["date"].dt.to_period("M"))[["date", *columns]].last()
    return ReportTable(frame, columns, [view], in_paper=month_ends)


def drawdowns(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    columns = {"recovered": Column("recovered", missing="not yet"), "depth": Column("depth", ".1%")}
    return ReportTable(frame, columns, [View(chapter=MANAGER, place=30, title="The deepest drawdowns", rows=frame)])


def exposure(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    period = findings.evaluation.period.name
    columns = {name: Column(name.replace("_", " "), ".1%") for name in ("long", "short", "net", "largest_net")}
    columns |= {"stocks": Column("stocks held", ",.0f"), "traded": Column(f"traded a {period}", ".1%")}
    portfolios = findings.portfolios
    sides = "A side is under 100% where open portfolios offset each other, or orders fail."
    if portfolios.holding.fund.benchmark:
        sides = "Gains are taken out and losses made up at each purchase, so the long side drifts around 100%."
    elif portfolios.weighting == OPTIMAL:
        sides = "The optimiser uses only as much of it as its forecasts pay for."
    explanation = (
        f"Means over each year's {period}s, as shares of all the money. {sides} "
        "What is traded counts purchases plus sales."
    )
    view = View(chapter=MANAGER, place=40, title="Exposure and turnover", explanation=explanation, rows=frame)
    return ReportTable(frame, columns, [view])


def stocks(frame: pd.DataFrame, findings: Findings) -> ReportTable:
    period = findings.evaluation.period.name
    columns = {
        "id": Column("stock"),
        "gain": Column("gain", "+.2%"),
        "periods_long": Column(f"{period}s long", ","),
        "periods_short": Column(f"{period}s short", ","),
    }
    ends = frame.drop(frame.index[_STOCKS_AT_EACH_END:-_STOCKS_AT_EACH_END]).astype({"id": str})
    by_date = findings.figures["account"]
    costs = (by_date["gross_return"] - by_date["net_return"]).sum()
    explanation = (
        f"As shares of all the money, summed without compounding. All {len(frame):,} stocks that were held add up to "
        f"{frame['gain'].sum():+z.1%}, before costs of {costs:z.1%}."
        f"{' The benchmark is not subtracted.' if findings.portfolios.holding.fund.benchmark else ''}"
    )
    title = "The stocks that made and lost the most"
    view = View(chapter=MANAGER, place=50, title=title, explanation=explanation, rows=ends)
    return ReportTable(frame, columns, [view], in_paper=ends)
