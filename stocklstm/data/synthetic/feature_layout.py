"""A synthetic market as a feature file of 43 columns."""

from typing import Any

import numpy as np

from stocklstm.data.convert.features import BUILT_IN, compute_feature
from stocklstm.data.convert.history import History
from stocklstm.data.convert.prices.labels import forward_returns
from stocklstm.data.synthetic.market import VOLATILITY, Market, StockDays
from stocklstm.data.synthetic.names import permnos, tickers

_TERCILE = 0.4307 * VOLATILITY  # a third of a normal distribution lies above it


def feature_columns(market: Market, rows: StockDays) -> dict[str, Any]:
    index_returns = market.index_returns[rows.day]
    features = _features(rows, index_returns)
    # Columns that are no features stand among the features, as they do in users' files.
    columns = [
        ("PERMNO", permnos(rows.number)),
        ("date", market.calendar[rows.day]),
        *features[:1],
        ("TICKER", tickers(rows.number)),
        *features[1:3],
        ("PRC", rows.close.round(2)),
        ("forward_return", _forward(market, rows, rows.ret, 5).round(6)),
        *features[3:],
        ("cumret_5d_y", _label(market, rows, index_returns, 5)),
        ("cumret_20d_y", _label(market, rows, index_returns, 20)),
    ]
    return dict(columns)


def _features(rows: StockDays, index_returns: np.ndarray) -> list[tuple[str, np.ndarray]]:
    columns = rows.as_columns() | {"market_cap": rows.close * rows.shares}
    # A chunk holds only some of the stocks, so typical values stand in for the market's averages.
    averages = {
        "ret": index_returns,
        "log_cap": np.full(len(rows), 13.6),
        "log_traded_value": np.full(len(rows), 15.3),
    }
    history = History(rows.number, columns, averages)
    return [(name, compute_feature(name, history)) for name in BUILT_IN]


def _label(market: Market, rows: StockDays, index_returns: np.ndarray, days: int) -> np.ndarray:
    """The tercile of the forward return in excess of the index's."""
    excess = _forward(market, rows, rows.ret - index_returns, days)
    at_daily_scale = excess / days**0.5
    tercile = np.digitize(at_daily_scale, [-_TERCILE, _TERCILE])
    return np.where(np.isnan(excess), np.nan, tercile)


def _forward(market: Market, rows: StockDays, returns: np.ndarray, days: int) -> np.ndarray:
    return forward_returns(rows.number, rows.day, returns, days, market.days - 1)
