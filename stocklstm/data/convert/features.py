"""The built-in features. To add one, list it in `BUILT_IN` and give it a row in docs/features.md."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from stocklstm.data.convert.history import History
from stocklstm.data.periods import Period


@dataclass(frozen=True)
class Feature:
    meaning: str
    compute: Callable[[History], np.ndarray]
    needs: tuple[str, ...] = ()  # the roles of the columns that it needs besides `ret`


def _return(history: History) -> np.ndarray:
    return history["ret"]


def _excess(history: History) -> np.ndarray:
    return history.excess


def _mean_excess(history: History, days: int) -> np.ndarray:
    return history.rolling("mean", history.excess, days)


def _momentum(history: History, days: int, skip: int) -> np.ndarray:
    """The latest month is left out, since its return tends to reverse."""
    return (1 + history.gain(days)) / (1 + history.gain(skip)) - 1


def _of_returns(history: History, statistic: str, days: int) -> np.ndarray:
    return history.rolling(statistic, history["ret"], days)


def _price_over(history: History, statistic: str, days: int) -> np.ndarray:
    return history.level / history.rolling(statistic, history.level, days) - 1


def _range(history: History) -> np.ndarray:
    return (history["high"] - history["low"]) / history["close"]


def _mean_range(history: History, days: int) -> np.ndarray:
    return history.rolling("mean", _range(history), days)


def _close_in_range(history: History) -> np.ndarray:
    return (history["close"] - history["low"]) / (history["high"] - history["low"])


def _gap(history: History) -> np.ndarray:
    """The last close is taken from the day's return, so that a split overnight is no gap."""
    return (1 + history["ret"]) * history["open"] / history["close"] - 1


def _intraday(history: History) -> np.ndarray:
    return history["close"] / history["open"] - 1


def _unusual_volume(history: History, days: int) -> np.ndarray:
    return history.log_volume - history.rolling("mean", history.log_volume, days)


def _traded_value(history: History) -> np.ndarray:
    return history.against_market("log_traded_value")


def _illiquidity(history: History, days: int) -> np.ndarray:
    """Amihud's ratio. It is scaled by the market's traded value, which grows over the years."""
    impact = np.abs(history["ret"]) / np.where(history.traded_value > 0, history.traded_value, np.nan)
    # `_traded_value` is the stock's log less the market's mean log, so this is the market's geometric mean.
    market_traded_value = np.exp(np.log(history.traded_value) - _traded_value(history))
    return np.log(history.rolling("mean", impact * market_traded_value, days) + 1e-6)


def _turnover(history: History) -> np.ndarray:
    return np.log(history.traded_value / history["market_cap"])


def _size(history: History) -> np.ndarray:
    return history.against_market("log_cap")


def _family(
    name: str, spans: list[int], meaning: str, compute: Callable[..., np.ndarray], needs: tuple[str, ...] = ()
) -> dict[str, Feature]:
    """A feature for each span, such as ma_5 and ma_20. `compute` is given the span as `days`."""
    return {f"{name}_{days}": Feature(meaning.format(days), partial(compute, days=days), needs) for days in spans}


_HIGH_LOW_CLOSE = ("high", "low", "close")

BUILT_IN: dict[str, Feature] = {
    "ret_1": Feature("the day's return", _return),
    **_family("ret", [2, 5, 10, 20, 60, 120, 250], "return over {} days", History.gain),
    "excess_1": Feature("the day's return minus the market's", _excess),
    **_family("excess", [5, 20, 60], "mean of `excess_1` over {} days", _mean_excess),
    **_family(
        "volatility", [5, 20, 60], "standard deviation of {} daily returns", partial(_of_returns, statistic="std")
    ),
    **_family("max_ret", [20], "best daily return of {}", partial(_of_returns, statistic="max")),
    **_family("min_ret", [20], "worst daily return of {}", partial(_of_returns, statistic="min")),
    **_family("ma", [5, 20, 60], "price over its {}-day mean, minus 1", partial(_price_over, statistic="mean")),
    **_family("from_high", [20, 250], "price over its {}-day high, minus 1", partial(_price_over, statistic="max")),
    **_family("from_low", [20, 250], "price over its {}-day low, minus 1", partial(_price_over, statistic="min")),
    "range_1": Feature("high minus low, over the close", _range, _HIGH_LOW_CLOSE),
    **_family("range", [20], "mean of `range_1` over {} days", _mean_range, _HIGH_LOW_CLOSE),
    "close_in_range": Feature("the close's place from low (0) to high (1)", _close_in_range, _HIGH_LOW_CLOSE),
    "gap": Feature("return from the last close to the open", _gap, ("open", "close")),
    "intraday": Feature("return from the open to the close", _intraday, ("open", "close")),
    **_family("volume", [5, 20, 60], "log volume minus its {}-day mean", _unusual_volume, ("volume",)),
    "traded_value": Feature("log of price times volume, minus the market's mean", _traded_value, ("volume", "close")),
    **_family(
        "illiquidity",
        [20],
        "log of the {}-day mean of absolute return over traded value relative to the market's",
        _illiquidity,
        ("volume", "close"),
    ),
    "turnover": Feature("log of traded value over market cap", _turnover, ("volume", "close", "market_cap")),
    "size": Feature("log market cap minus the market's mean", _size, ("market_cap",)),
}


def _for_slower_rows(month: int, year: int, spans: list[int]) -> dict[str, Feature]:
    """The same kinds, over fewer rows. `month` and `year` are in rows, and `spans` are the usual ones up to a year."""
    short, *_ = spans
    features = {
        "ret_1": BUILT_IN["ret_1"],
        **_family("ret", [*spans, 3 * year], "return over {} periods", History.gain),
        f"momentum_{year}_{month}": Feature(
            f"return from {year} periods before to {month}", partial(_momentum, days=year, skip=month)
        ),
        "excess_1": BUILT_IN["excess_1"],
        **_family("excess", [short, year], "mean of `excess_1` over {} periods", _mean_excess),
        **_family(
            "volatility", [year, 3 * year], "standard deviation of {} returns", partial(_of_returns, statistic="std")
        ),
        **_family("max_ret", [year], "best return of {}", partial(_of_returns, statistic="max")),
        **_family("min_ret", [year], "worst return of {}", partial(_of_returns, statistic="min")),
        **_family(
            "ma", [short, year], "price over its mean of {} periods, minus 1", partial(_price_over, statistic="mean")
        ),
        **_family(
            "from_high", [year], "price over its high of {} periods, minus 1", partial(_price_over, statistic="max")
        ),
        **_family(
            "from_low", [year], "price over its low of {} periods, minus 1", partial(_price_over, statistic="min")
        ),
        **_family("range", [year], "mean of `range_1` over {} periods", _mean_range, _HIGH_LOW_CLOSE),
        **_family("volume", [short, year], "log volume minus its mean of {} periods", _unusual_volume, ("volume",)),
        **_family("illiquidity", [year], "as `illiquidity_20`, over {} periods", _illiquidity, ("volume", "close")),
    }
    of_one_row = ("range_1", "close_in_range", "gap", "intraday", "traded_value", "turnover", "size")
    return features | {name: BUILT_IN[name] for name in of_one_row}


WEEKLY = _for_slower_rows(month=4, year=52, spans=[4, 13, 26, 52])
MONTHLY = _for_slower_rows(month=1, year=12, spans=[3, 6, 12])
QUARTERLY = _for_slower_rows(month=1, year=4, spans=[2, 4])
FOR_SLOWER_ROWS = {name: each for name, each in (WEEKLY | MONTHLY | QUARTERLY).items() if name not in BUILT_IN}


def features_for(period: Period) -> dict[str, Feature]:
    """The defaults. A period between the usual ones gets those of the nearest."""
    if period.market_days < 3:
        return BUILT_IN
    if period.market_days < 12:
        return WEEKLY
    return MONTHLY if period.market_days < 40 else QUARTERLY


def feature_named(name: str) -> Feature:
    return BUILT_IN.get(name) or FOR_SLOWER_ROWS[name]


def compute_feature(name: str, history: History) -> np.ndarray:
    """The feature as float32. It is NaN where it is undefined, such as the close's place when high equals low."""
    with np.errstate(all="ignore"):
        values = feature_named(name).compute(history).astype(np.float32)
    values[np.isinf(values)] = np.nan
    return values
