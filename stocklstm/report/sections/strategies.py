"""What the tables about strategies share: their columns, and how a strategy is named."""

import math

from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.performance import LEAST_YEARS_FOR_SHARPE, Backtest
from stocklstm.evaluation.portfolios import Portfolios, Strategy
from stocklstm.report.section import Column, t_of

_LEAST_RETURNS_FOR_SHARPE = 6

PERFORMANCE_COLUMNS = {
    "annual_return": Column("annual return", ".1%"),
    "t": t_of("annual_return"),
    "volatility": Column("volatility", ".1%"),
    "sharpe": Column("Sharpe", ".2f"),
    "max_drawdown": Column("max drawdown", ".1%"),
    "turnover": Column("turnover", ".1%"),
}


def sharpe(test: Backtest, cost_bps: float = 0) -> float:
    """A volatility from a handful of returns is no estimate at all."""
    return test.sharpe(cost_bps) if len(test.steady) >= _LEAST_RETURNS_FOR_SHARPE else math.nan


def is_too_short_for_sharpe(portfolios: Portfolios) -> bool:
    return portfolios.main.years_judged < LEAST_YEARS_FOR_SHARPE


def sharpe_column(heading: str, portfolios: Portfolios) -> Column:
    return Column(heading, ".2f", is_withheld=is_too_short_for_sharpe(portfolios))


def named(evaluation: Evaluation, strategy: Strategy) -> dict[str, object]:
    """The columns that say whose row it is."""
    return {"forecaster": evaluation.name_of(strategy.forecaster), "weighting": strategy.weighting}


def label(evaluation: Evaluation, strategy: Strategy) -> str:
    """The heading of a strategy's series."""
    return f"{evaluation.name_of(strategy.forecaster)}, {strategy.weighting}"


def net(figure: str, cost_bps: float) -> str:
    """The name of the column that holds a figure after this cost."""
    return f"{figure}_net_{cost_bps:g}bps"
