"""One synthetic market. However a vendor writes it, the file must give the market's returns."""

import numpy as np
import pandas as pd

TICKERS = ["AAA", "BBB", "LOW"]


def make_market(frequency, periods=60):
    """AAA splits 7 for 1 and BBB pays 3%, both in period 20."""
    random = np.random.default_rng(0)
    dates = pd.date_range("2015-01-05", periods=periods, freq=frequency)
    period = np.arange(periods)
    stocks = []
    for permno, ticker in enumerate(TICKERS, start=10001):
        retx = random.normal(0, 0.015, periods).round(6)
        ret = retx + np.where((ticker == "BBB") & (period == 20), 0.03, 0)
        factor = np.where((ticker == "AAA") & (period < 20), 7.0, 1.0)
        columns = {
            "permno": permno,
            "ticker": ticker,
            "date": dates,
            "ret": ret,
            "retx": retx,
            "close": 50 * np.cumprod(1 + retx) * factor,
            "factor": factor,
            "adjusted": np.cumprod(1 + ret),
            "volume": random.integers(1, 999, periods) * 1e4,
            "split": np.where((ticker == "AAA") & (period == 20), 7.0, 1.0),
        }
        stocks.append(pd.DataFrame(columns))
    return pd.concat(stocks, ignore_index=True)


DAILY = make_market("B")
MONTHLY = make_market("BME")


def assert_returns(table, truth, column="ret", tolerance=1e-9):
    rows = pd.read_parquet(table.parquet)
    assert len(table.ids) == 3 and (pd.DatetimeIndex(rows.date).to_period("M") == truth.date.dt.to_period("M")).all()
    later = truth.date > truth.date[0]
    np.testing.assert_allclose(rows.ret[later], truth[column][later], atol=tolerance)
    assert not any("split" in warning for warning in table.warnings)


def named(frame, **columns):
    return pd.DataFrame({name: frame[value] if isinstance(value, str) else value for name, value in columns.items()})
