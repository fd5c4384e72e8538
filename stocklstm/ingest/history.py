"""The series that formulas and traits are computed from: a stock's own, and its market's. Nothing here looks ahead."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.ingest.external_sort import first_rows
from stocklstm.ingest.formulas.operators import rolling

ROWS_OF_TRADED_VALUE = 20  # one day's volume is too noisy to stand for a stock's size
VWAP = "vwap"
_TRADING = ("volume", "close")
# Each input of a price file, with the roles that it needs beside `ret`. Only built-in features may name the last ones,
# since some are as the file has them, adjusted for later splits.
PUBLIC = {
    "ret": (),
    "open": ("open", "close"),
    "high": ("high", "low", "close"),
    "low": ("high", "low", "close"),
    "close": (),
    VWAP: (VWAP, "close"),
    "volume": ("volume",),
    "traded_close": ("close",),
    "factor": ("close",),
}
NEEDS = PUBLIC | {
    "raw_open": PUBLIC["open"],
    "raw_high": PUBLIC["high"],
    "raw_low": PUBLIC["low"],
    "log_volume": ("volume",),
    "value_traded": _TRADING,
    "log_traded_value": _TRADING,
    "market_log_traded_value": _TRADING,
    "raw_close": ("close",),
    "market_cap": ("market_cap",),
    "market_log_cap": ("market_cap",),
    "log_level": (),
    "level": (),
    "market_ret": (),
}
PUBLIC["market_cap"] = NEEDS["market_cap"]


def with_levels(firm: np.ndarray, columns: dict[str, np.ndarray], is_as_traded: bool) -> dict[str, np.ndarray]:
    """Add what is worked out from each stock's first row: the log of what 1 has grown to, and its first price.

    That price is 1, as in Qlib's data, unless the close `is_as_traded`. An adjusted one would change with each split.
    """
    # A total loss is softened, since its log would be infinite.
    steps = np.log1p(np.maximum(np.nan_to_num(columns["ret"]), -0.9999))
    log_level = pd.Series(steps).groupby(firm).cumsum().to_numpy()
    first_price = np.ones(len(firm))
    traded = columns.get("traded_close", columns.get("close") if is_as_traded else None)
    if traded is not None:
        priced = np.flatnonzero(~np.isnan(traded))
        firsts = priced[np.diff(firm[priced], prepend=-1) != 0]
        latest = np.maximum.accumulate(np.isin(np.arange(len(firm)), firsts, kind="table") * np.arange(len(firm)))
        first_price = np.where(firm[latest] == firm, traded[latest] / np.exp(log_level[latest]), np.nan)
    return columns | {"log_level": log_level, "first_price": first_price}


class History:
    """The cleaned columns of some stocks, `with_levels`, and the market's averages on each row's date.

    Prices on different days are compared through compounded returns, so a split moves nothing, and adjustment factors,
    which are set by later splits, are never used.
    """

    def __init__(self, columns: dict[str, np.ndarray], market: dict[str, np.ndarray]) -> None:
        self._columns = columns
        self._market = market

    def inputs(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Return those of these names that are in `NEEDS`."""
        with np.errstate(all="ignore"):
            return {name: self._input(name) for name in names if name in NEEDS}

    def _input(self, name: str) -> np.ndarray:
        columns = self._columns
        match name:
            case "open" | "high" | "low" | "vwap":
                return columns[name] / columns["close"] * self._close
            case "close":
                return self._close
            case "volume":
                return self._value_traded / self._close if "close" in columns else columns["volume"]
            case "traded_close":
                return columns.get("traded_close", columns["close"])
            case "factor":
                return self._close / self._input("traded_close")
            case "log_volume" if "close" in columns:  # in the shares of the stock's first day
                return _log(self._value_traded) - columns["log_level"]
            case "log_volume":
                return _log(columns["volume"])
            case "value_traded":
                return self._value_traded
            case "log_traded_value":
                return _log(_in_main_currency(self._value_traded, columns))
            case "level":
                return np.exp(columns["log_level"])
        if name.startswith("market_") and name != "market_cap":
            return self._market[name.removeprefix("market_")]
        return columns[name.removeprefix("raw_")]

    @cached_property
    def _value_traded(self) -> np.ndarray:
        return self._columns["close"] * self._columns["volume"]

    @cached_property
    def _close(self) -> np.ndarray:
        """The close with all earlier splits and dividends undone. Its rounding lets equal prices be equal."""
        columns = self._columns
        is_known = np.any(
            [~np.isnan(columns[role]) for role in ("ret", "close", "adj_close") if role in columns], axis=0
        )
        fraction, power = np.frexp(columns["first_price"] * np.exp(columns["log_level"]))
        return np.where(is_known, np.ldexp(fraction.round(11), power), np.nan)


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.where(values > 0, values, np.nan))


def _market_inputs(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the values whose mean over a date's stocks stands for the market."""
    inputs = {"ret": np.clip(columns["ret"], -0.5, 0.5)}  # one bad print must not move every stock's features
    if "market_cap" in columns:
        inputs["log_cap"] = np.log(columns["market_cap"])
    if {"close", "volume"} <= columns.keys():
        inputs["log_traded_value"] = _log(_in_main_currency(columns["close"] * columns["volume"], columns))
    return inputs


class MarketMeans:
    """Means by date, gathered chunk by chunk. Values are summed as whole billionths, so their order cannot matter."""

    _UNIT = 1e9

    def __init__(self, days: int) -> None:
        self._days = days
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(days))
        self._stocks: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(days))

    def add(self, day: np.ndarray, columns: dict[str, np.ndarray], counted: np.ndarray) -> None:
        for name, values in _market_inputs(columns).items():
            rows = counted & np.isfinite(values)
            units = np.round(values[rows] * self._UNIT)
            self._sums[name] += np.bincount(day[rows], weights=units, minlength=self._days)
            self._stocks[name] += np.bincount(day[rows], minlength=self._days)

    def on(self, day: np.ndarray) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore"):  # a date on which no stock counts has no mean
            return {name: (sums / self._stocks[name] / self._UNIT)[day] for name, sums in self._sums.items()}


def traits_of(stock: np.ndarray, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return what the report selects stocks by, as known on each row's date: price, traded value and industry.

    `columns` are by role, and may lack any. CRSP marks a quote with a minus.
    """
    traits = {}
    if "sic" in columns:
        traits["sic"] = columns["sic"]
    if "exchange" in columns:
        traits["exchange"] = columns["exchange"]
    if "close" in columns:
        traits["price"] = _in_main_currency(np.abs(columns.get("traded_close", columns["close"])), columns)
    if "close" in columns and "volume" in columns:
        today = np.where(columns["volume"] >= 0, np.abs(columns["close"]) * columns["volume"], np.nan)
        mean = rolling("mean", first_rows(stock), today, ROWS_OF_TRADED_VALUE, ROWS_OF_TRADED_VALUE // 2)
        traits["traded_value"] = _in_main_currency(np.where(np.isnan(mean), today, mean), columns)
        traits["days_traded_value"] = _in_main_currency(today, columns)
    return traits


def _in_main_currency(amounts: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
    """Blank the amounts that cannot be compared with the other stocks'."""
    return np.where(columns["is_foreign"], np.nan, amounts) if "is_foreign" in columns else amounts
