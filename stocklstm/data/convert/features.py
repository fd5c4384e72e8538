"""The built-in features. To add one, add a line here and its row in docs/features.md."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stocklstm.data.convert.history import History


@dataclass(frozen=True)
class Feature:
    meaning: str
    compute: Callable[[History], np.ndarray]
    needs: tuple[str, ...] = ()  # the column roles that it needs besides `ret`


def _over(
    name: str, spans: tuple[int, ...], meaning: str, compute: Callable[[History, int], np.ndarray], *needs: str
) -> dict[str, Feature]:
    def feature(days: int) -> Feature:
        return Feature(meaning.format(days), lambda history: compute(history, days), needs)

    return {f"{name}_{days}": feature(days) for days in spans}


def _range(h: History) -> np.ndarray:
    return (h["high"] - h["low"]) / h["close"]


def _illiquidity(h: History) -> np.ndarray:
    impact = np.abs(h["ret"]) / np.where(h.traded_value > 0, h.traded_value, np.nan)
    relative = impact * np.exp(np.log(h.traded_value) - h.against_market("log_traded_value"))
    return np.log(h.rolling("mean", relative, 20) + 1e-6)


# fmt: off
BUILT_IN: dict[str, Feature] = {
    "ret_1": Feature("the day's return", lambda h: h["ret"]),
    **_over("ret", (2, 5, 10, 20, 60, 120, 250), "return over {} days", History.gain),
    "excess_1": Feature("the day's return minus the market's", lambda h: h.excess),
    **_over("excess", (5, 20, 60), "mean of `excess_1` over {} days", lambda h, n: h.rolling("mean", h.excess, n)),
    **_over("volatility", (5, 20, 60), "standard deviation of {} daily returns",
            lambda h, n: h.rolling("std", h["ret"], n)),
    "max_ret_20": Feature("best daily return of 20", lambda h: h.rolling("max", h["ret"], 20)),
    "min_ret_20": Feature("worst daily return of 20", lambda h: h.rolling("min", h["ret"], 20)),
    **_over("ma", (5, 20, 60), "price over its {}-day mean, minus 1",
            lambda h, n: h.level / h.rolling("mean", h.level, n) - 1),
    **_over("from_high", (20, 250), "price over its {}-day high, minus 1",
            lambda h, n: h.level / h.rolling("max", h.level, n) - 1),
    **_over("from_low", (20, 250), "price over its {}-day low, minus 1",
            lambda h, n: h.level / h.rolling("min", h.level, n) - 1),
    "range_1": Feature("high minus low, over the close", _range, ("high", "low", "close")),
    "range_20": Feature("mean of `range_1` over 20 days",
                        lambda h: h.rolling("mean", _range(h), 20), ("high", "low", "close")),
    "close_in_range": Feature("the close's place from low (0) to high (1)",
                              lambda h: (h["close"] - h["low"]) / (h["high"] - h["low"]), ("high", "low", "close")),
    "gap": Feature("return from the last close to the open",
                   lambda h: (1 + h["ret"]) * h["open"] / h["close"] - 1, ("open", "close")),
    "intraday": Feature("return from the open to the close", lambda h: h["close"] / h["open"] - 1, ("open", "close")),
    **_over("volume", (5, 20, 60), "log volume minus its {}-day mean",
            lambda h, n: h.log_volume - h.rolling("mean", h.log_volume, n), "volume"),
    "traded_value": Feature("log of price times volume, minus the market's mean",
                            lambda h: h.against_market("log_traded_value"), ("volume", "close")),
    "illiquidity_20": Feature("log of the 20-day mean of absolute return over traded value relative to the market's",
                              _illiquidity, ("volume", "close")),
    "turnover": Feature("log of traded value over market cap",
                        lambda h: np.log(h.traded_value / h["market_cap"]), ("volume", "close", "market_cap")),
    "size": Feature("log market cap minus the market's mean", lambda h: h.against_market("log_cap"), ("market_cap",)),
}
# fmt: on


def supported_features(roles: set[str]) -> list[str]:
    return [name for name, feature in BUILT_IN.items() if roles.issuperset(feature.needs)]


def compute_feature(name: str, history: History) -> np.ndarray:
    """float32, and NaN where the feature is undefined, as the close's place in an empty range is."""
    with np.errstate(all="ignore"):
        values = BUILT_IN[name].compute(history).astype(np.float32)
    return np.where(np.isfinite(values), values, np.float32("nan"))
