"""The building blocks of the built-in features. Everything here looks back, and only within one stock."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer

from stocklstm.data.external_sort import first_rows


class History:
    """Cleaned columns of some stocks, sorted by stock and day, with the market's averages on each row's date.

    Prices on different days are compared through compounded returns, so a split moves nothing and
    adjustment factors, which are set by later splits, are never used.
    """

    def __init__(self, stock: np.ndarray, columns: dict[str, np.ndarray], market: dict[str, np.ndarray]) -> None:
        self._stock = stock
        self._columns = columns
        self._market = market
        self._row = np.arange(len(stock))
        self._first_row = first_rows(stock)

    def __getitem__(self, role: str) -> np.ndarray:
        return self._columns[role]

    @cached_property
    def log_level(self) -> np.ndarray:
        """The log of what one unit invested on the stock's first day is worth."""
        # A total loss is softened, since its log would be infinite.
        steps = np.log1p(np.maximum(np.nan_to_num(self["ret"]), -0.9999))
        return pd.Series(steps).groupby(self._stock).cumsum().to_numpy()

    @cached_property
    def level(self) -> np.ndarray:
        return np.exp(self.log_level)

    @cached_property
    def traded_value(self) -> np.ndarray:
        return self["close"] * self["volume"]

    @cached_property
    def log_volume(self) -> np.ndarray:
        """Log volume, adjusted to the share count of the stock's first day, so that a split causes no jump."""
        if "close" not in self._columns:
            return np.log(np.where(self["volume"] > 0, self["volume"], np.nan))
        return np.log(np.where(self.traded_value > 0, self.traded_value, np.nan)) - self.log_level

    @cached_property
    def excess(self) -> np.ndarray:
        return self["ret"] - self._market["ret"]

    def against_market(self, name: str) -> np.ndarray:
        """One of `market_inputs`, minus its mean on the row's date."""
        return self._market_inputs[name] - self._market[name]

    @cached_property
    def _market_inputs(self) -> dict[str, np.ndarray]:
        return market_inputs(self._columns)

    def gain(self, days: int) -> np.ndarray:
        """The return over the last `days` rows. NaN until the stock has that many."""
        gain = np.empty(len(self._row))
        gain[days:] = np.expm1(self.log_level[days:] - self.log_level[:-days])
        gain[self._row - days < self._first_row] = np.nan
        return gain

    def rolling(self, statistic: str, values: np.ndarray, days: int) -> np.ndarray:
        """A statistic of the last `days` rows, today included. NaN unless at least half have a value."""
        end = self._row + 1
        window = _Trailing(start=np.maximum(end - days, self._first_row), end=end)
        series = pd.Series(values, copy=False)
        return series.rolling(window, min_periods=max(2, days // 2)).agg(statistic).to_numpy()


def market_inputs(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The values whose mean over a date's stocks stands for the market."""
    inputs = {"ret": np.clip(columns["ret"], -0.5, 0.5)}  # one bad print must not move every stock's features
    if "market_cap" in columns:
        inputs["log_cap"] = np.log(columns["market_cap"])
    if {"close", "volume"} <= columns.keys():
        traded = columns["close"] * columns["volume"]
        inputs["log_traded_value"] = np.log(np.where(traded > 0, traded, np.nan))
    return inputs


class MarketMeans:
    """Means by date, gathered chunk by chunk. Values are summed as whole billionths, so their order cannot matter."""

    _UNIT = 1e9

    def __init__(self, days: int) -> None:
        self._days = days
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(days))
        self._stocks: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(days))

    def add(self, day: np.ndarray, columns: dict[str, np.ndarray], counted: np.ndarray) -> None:
        for name, values in market_inputs(columns).items():
            rows = counted & np.isfinite(values)
            units = np.round(values[rows] * self._UNIT)
            self._sums[name] += np.bincount(day[rows], weights=units, minlength=self._days)
            self._stocks[name] += np.bincount(day[rows], minlength=self._days)

    def on(self, day: np.ndarray) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore"):  # a date on which no stock counts has no mean
            return {name: (sums / self._stocks[name] / self._UNIT)[day] for name, sums in self._sums.items()}


class _Trailing(BaseIndexer):
    """Windows from `start` to the row itself. With them, one rolling pass serves all stocks."""

    start: np.ndarray
    end: np.ndarray

    def get_window_bounds(
        self, num_values: int = 0, min_periods: Any = None, center: Any = None, closed: Any = None, step: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.start, self.end
