"""Follow one strategy as its manager would: its months, its drawdowns, its exposure, and each stock's part in it."""

import numpy as np
import pandas as pd

from stocklstm.evaluation.performance import LEAST_YEARS_FOR_SHARPE, Backtest, max_drawdown, wealth

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DEEPEST = 5
_LEAST_ROLLING_RETURNS = 12
_ROUNDING = 1e-12


def account_tables(test: Backtest, cost_bps: float) -> dict[str, pd.DataFrame | None]:
    """Return the tables of a backtest whose ledger is in detail, by their keys."""
    returns = test.returns_after_costs(cost_bps)
    positions = _positions(test)
    # The account opens with the first purchase, before its first return.
    value = wealth(returns.reindex(returns.index.union(positions.index[:1]), fill_value=0))
    drawdown = 1 - value / np.maximum(value.cummax(), 1)
    by_date = {
        "gross_return": test.returns,
        "net_return": returns,
        "drawdown": drawdown,
        "rolling_sharpe": _rolling_sharpe(test, returns),
    }
    return {
        "account": pd.DataFrame(by_date).join(positions, how="outer").reset_index(names="date"),
        "monthly_returns": _monthly_returns(returns),
        "drawdowns": _deepest_drawdowns(drawdown),
        "exposure": _exposure_by_year(positions),
        "stocks": _stocks(test),
    }


def relative_figures(test: Backtest, cost_bps: float) -> dict[str, float]:
    """Return a long-only strategy's figures against its benchmark, after costs. A long-short one has none."""
    if not test.holding.fund.benchmark:
        return {}
    theirs = test.benchmark_returns
    ours = test.returns_after_costs(cost_bps) + theirs
    relative = (1 + ours) / (1 + theirs) - 1
    has_spread = len(test.steady) > 2 and theirs.var() > 0
    return {
        "excess_return": test.annual_return(cost_bps),
        "information_ratio": test.sharpe(cost_bps),
        "tracking_error": test.volatility,
        "relative_drawdown": max_drawdown(relative),
        "beta": ours.cov(theirs) / theirs.var() if has_spread else np.nan,
    }


def against_benchmark(test: Backtest, cost_bps: float) -> pd.DataFrame | None:
    """Return one row with a long-only strategy's return, its benchmark's, and how the two differ."""
    benchmark = test.holding.fund.benchmark
    if not benchmark:
        return None
    theirs = -test.annualised(test.short.earned)
    bought = test.schedule.days + test.holding.lag - test.holding.market.first_day
    bought = bought[bought < len(test.ledger.weights)]
    held = test.ledger.weights[bought[min(test.schedule.open_at_once, len(bought)) - 1 :]]  # once all money is in use
    active_share = np.abs(held - benchmark.weights[bought[-len(held) :]]).sum(axis=1).mean() / 2
    returns = {"fund_return": test.annual_return(cost_bps) + theirs, "benchmark_return": theirs}
    return pd.DataFrame([returns | relative_figures(test, cost_bps) | {"active_share": active_share}])


def rolling_returns(test: Backtest) -> int:
    """Return how many returns the rolling Sharpe ratio spans: half a year's, unless those are too few."""
    holding = test.holding
    per_year = holding.table.period.per_year if holding.has_returns_by_period else test.schedule.portfolios_per_year
    return max(_LEAST_ROLLING_RETURNS, round(LEAST_YEARS_FOR_SHARPE * per_year))


def _rolling_sharpe(test: Backtest, returns: pd.Series) -> pd.Series:
    recent = returns.rolling(rolling_returns(test))
    volatility = recent.std()
    return recent.mean() / volatility.where(volatility > _ROUNDING) * np.sqrt(test.independent_returns_per_year)


def _positions(test: Backtest) -> pd.DataFrame:
    """Return what is held after each close's trades and what they came to, from the first purchase to the last sale."""
    ledger = test.ledger
    first_day = test.holding.market.first_day
    first, last = test.schedule.days[[0, -1]] + test.holding.lag - first_day
    stocks = np.count_nonzero(np.abs(ledger.weights) > _ROUNDING, axis=1)
    last_sale = np.flatnonzero(stocks).max(initial=last) + 1
    long = ledger.weights.clip(min=0).sum(axis=1)
    net = ledger.weights.sum(axis=1)
    columns = {"long": long, "short": long - net, "net": net, "stocks": stocks, "traded": ledger.traded_by_day}
    dates = pd.DatetimeIndex(test.holding.date_of(first_day + np.arange(len(net))))
    return pd.DataFrame(columns, dates).iloc[first : last_sale + 1]


def _exposure_by_year(positions: pd.DataFrame) -> pd.DataFrame:
    years = positions.index.year
    table = positions.groupby(years).mean()
    table.insert(3, "largest_net", positions["net"].abs().groupby(years).max())
    return table.reset_index(names="year")


def _monthly_returns(returns: pd.Series) -> pd.DataFrame:
    """Return a row for each year, with the compounded return of each of its months and of all of them."""
    growth = np.maximum(1 + returns, 0).groupby([returns.index.year, returns.index.month]).prod().unstack()
    table = growth.reindex(columns=range(1, 13)).set_axis(MONTHS, axis=1).assign(whole_year=growth.prod(axis=1))
    return (table - 1).reset_index(names="year")


def _deepest_drawdowns(drawdown: pd.Series) -> pd.DataFrame | None:
    """Return the deepest falls from a peak, each until that is regained. None if there is no fall."""
    dates = drawdown.index
    depths = drawdown.to_numpy()
    edges = np.flatnonzero(np.diff(depths > _ROUNDING, prepend=False, append=False))
    falls = sorted(edges.reshape(-1, 2), key=lambda fall: -depths[slice(*fall)].max())[:_DEEPEST]
    if not falls:
        return None
    starts, stops = np.transpose(falls)
    troughs = [start + depths[start:stop].argmax() for start, stop in falls]
    columns = {
        "peak": dates[starts - 1],
        "trough": dates[troughs],
        "recovered": dates[stops.clip(max=len(dates) - 1)].where(stops < len(dates)),
        "depth": depths[troughs],
    }
    return pd.DataFrame(columns)


def _stocks(test: Backtest) -> pd.DataFrame | None:
    """Return each stock that was held, by its gain before costs. The gains add up to the strategy's returns."""
    weights = test.ledger.weights
    market = test.holding.market
    table = pd.DataFrame(
        {
            "id": [market.table.ids[stock] for stock in market.stocks],
            "gain": _gains_by_stock(test, weights),
            "periods_long": np.count_nonzero(weights > _ROUNDING, axis=0),
            "periods_short": np.count_nonzero(weights < -_ROUNDING, axis=0),
        }
    )
    held = table[(table["periods_long"] + table["periods_short"] > 0) | (table["gain"].abs() > _ROUNDING)]
    return None if held.empty else held.sort_values("gain", ascending=False, kind="stable", ignore_index=True)


def _gains_by_stock(test: Backtest, weights: np.ndarray) -> np.ndarray:
    market = test.holding.market
    if market.payoff is None:
        return (weights[:-1] * (market.level[1:] / market.level[:-1] - 1)).sum(axis=0)

    # A feature file's positions stay at cost, so a purchase is the change in the weights plus what is sold that day.
    purchases = np.diff(weights, axis=0, prepend=0)
    offset = test.holding.lag - market.first_day
    bought_on = test.schedule.days + offset
    for bought, sold in zip(bought_on, test.schedule.sold + offset, strict=True):
        if sold < market.days:
            purchases[sold] += purchases[bought]
    return (purchases[bought_on] * (market.payoff[bought_on] - 1)).sum(axis=0)
