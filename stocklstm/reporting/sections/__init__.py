"""The report's tables. To add one, compute it in evaluation/figures.py, format it in a module here, and list it."""

from collections.abc import Callable

import pandas as pd

from stocklstm.reporting.section import Findings, ReportTable
from stocklstm.reporting.sections import forecasts, referee, strategies, trading

# By the key that names the table in `Report.tables`, in evaluation.json and in tables/. A report that lacks a key's
# figures lacks its table. The order is that of evaluation.json; the page has its own, which each `View` gives.
SECTIONS: dict[str, Callable[[pd.DataFrame, Findings], ReportTable]] = {
    "overview": forecasts.overview,
    "confusion": forecasts.confusion,
    "forecasts": forecasts.losses,
    "diebold_mariano": forecasts.diebold_mariano,
    "daily_ic": forecasts.daily_ic,
    "ic": forecasts.ic,
    "against_baselines": forecasts.against_baselines,
    "benchmark": trading.benchmark,
    "fills": trading.fills,
    "markets": trading.markets,
    "capacity": trading.capacity,
    "monthly_returns": trading.monthly_returns,
    "account": trading.account,
    "drawdowns": trading.drawdowns,
    "exposure": trading.exposure,
    "stocks": trading.stocks,
    "portfolios_delayed": strategies.delayed_performance,
    "portfolios": strategies.performance,
    "legs": strategies.legs,
    "groups": strategies.groups,
    "years": strategies.years,
    "long_short": strategies.series,
    "strategy": strategies.series,
    "alphas": referee.alphas,
    "robustness": referee.robustness,
    "decay": referee.decay,
    "delay": referee.delay,
    "spanning": referee.spanning,
    "fama_macbeth": referee.fama_macbeth,
    "holm": referee.holm,
    "deflated_sharpe": referee.deflated_sharpe,
    "live": forecasts.live,
    "folds": forecasts.folds,
    "seeds": forecasts.seeds,
    "importance": forecasts.importance,
}
# A table with a row for each date or stock is too long for evaluation.json. The key of the table there that sums it up
# tells a later report that its files were written too.
SUMMED_UP_IN = {
    "daily_ic": "ic",
    "long_short": "portfolios",
    "strategy": "portfolios",
    "account": "exposure",
    "stocks": "exposure",
}
