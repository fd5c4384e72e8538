"""Sort stocks by score into groups, hold them for one horizon, and charge for the trading."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.research.statistics import newey_west, overlap_lags

COSTS_BPS = (0, 5, 10, 20)
_STOCKS_PER_GROUP = 5


@dataclass(frozen=True)
class Backtest:
    groups: pd.DataFrame  # a row for each rebalancing date, a column for each group from the lowest score up
    long_short: pd.Series  # top group minus bottom group
    traded: pd.Series  # bought plus sold, as a multiple of one side's value; 4 replaces both sides


def group_count(stocks_per_date: float) -> int:
    return next((groups for groups in (10, 5, 3) if stocks_per_date >= groups * _STOCKS_PER_GROUP), 2)


def backtest(frame: pd.DataFrame, score: str, groups: int, weight: str | None = None) -> Backtest:
    """`frame` holds the rebalancing dates' rows: id, date, forward_return, the score and perhaps a weight."""
    held = frame.dropna(subset=["forward_return", *([weight] if weight else [])])
    held = held[held[weight] > 0] if weight else held
    held = held[held.groupby("date").id.transform("size") >= groups]
    by_date = held.groupby("date")[score]
    group = ((by_date.rank(method="first") - 1) * groups // by_date.transform("size")).astype(int).rename("group")
    size = held[weight].astype(np.float64) if weight else pd.Series(1.0, held.index)
    share = size / size.groupby([held.date, group]).transform("sum")
    returns = (share * held.forward_return).groupby([held.date, group]).sum().unstack().reindex(columns=range(groups))

    short, long = (_traded(held[group == side], share[group == side], returns.index) for side in (0, groups - 1))
    return Backtest(returns, returns[groups - 1] - returns[0], short + long)


def _traded(leg: pd.DataFrame, share: pd.Series, dates: pd.Index) -> pd.Series:
    """Bought plus sold on each date, against the weights to which the date before has drifted."""
    grown = share * (1 + leg.forward_return)
    total = grown.groupby(leg.date).transform("sum")
    period, stock = dates.get_indexer(leg.date), pd.factorize(leg.id)[0]
    changes = pd.Series(np.append(share, -grown / total.where(total > 0, 1)))
    trades = changes.groupby([np.append(period, period + 1), np.tile(stock, 2)]).sum().abs()
    return trades.groupby(level=0).sum().reindex(range(len(dates))).set_axis(dates)


def performance(test: Backtest, periods_per_year: float) -> dict[str, Any]:
    gross = test.long_short
    figures = {
        "periods": len(gross),
        "annual_return": gross.mean() * periods_per_year,
        "t": newey_west(gross, overlap_lags(1, len(gross))).t,
        "sharpe": sharpe(gross, periods_per_year),
        "max_drawdown": max_drawdown(gross),
        "turnover": test.traded.mean() / 4,  # the share of each side that is replaced at a rebalancing
        "break_even_bps": 1e4 * gross.mean() / test.traded.mean(),
    }
    for cost in COSTS_BPS:
        net = gross - cost / 1e4 * test.traded
        figures[f"return_net_{cost}bps"] = net.mean() * periods_per_year
        figures[f"sharpe_net_{cost}bps"] = sharpe(net, periods_per_year)
    return figures


def by_year(test: Backtest, periods_per_year: float) -> list[dict[str, Any]]:
    return [
        {
            "year": int(year),
            "periods": len(returns),
            "return": wealth(returns).iloc[-1] - 1,
            "sharpe": sharpe(returns, periods_per_year),
            "max_drawdown": max_drawdown(returns),
            "turnover": test.traded[returns.index].mean() / 4,
        }
        for year, returns in test.long_short.groupby(test.long_short.index.year)
    ]


def wealth(returns: pd.Series) -> pd.Series:
    """A short side can lose more than everything; the account then stays at zero."""
    return (1 + returns).clip(lower=0).cumprod()


def sharpe(returns: pd.Series, periods_per_year: float) -> float:
    return float(returns.mean() / returns.std() * np.sqrt(periods_per_year)) if returns.std() > 0 else np.nan


def max_drawdown(returns: pd.Series) -> float:
    value = wealth(returns)
    return float((1 - value / value.cummax().clip(lower=1)).max())
