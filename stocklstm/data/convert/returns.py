"""The ways to get a return from a file's columns, from the best to the worst."""

from collections.abc import Callable
from dataclasses import dataclass
from string import Formatter

import numpy as np
import pandas as pd

Columns = dict[str, np.ndarray]  # by role
WITH, WITHOUT = "with dividends", "without dividends"
_IF_ADJUSTED = "with dividends if the vendor adjusts for them"
_SPLIT_RATIOS = np.array([1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100])


@dataclass(frozen=True)
class ReturnSource:
    formula: str  # in words, with each role that it needs in braces
    dividends: str
    compute: Callable[[np.ndarray, Columns], np.ndarray]  # from each row's stock, and the columns
    may_hold_splits: bool = False

    @property
    def roles(self) -> set[str]:
        return {role for _, role, _, _ in Formatter().parse(self.formula) if role}


def last_known(stock: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The stock's latest value before each row."""
    return pd.Series(values).groupby(stock).ffill().groupby(stock).shift().to_numpy()


def change(stock: np.ndarray, price: np.ndarray) -> np.ndarray:
    return price / last_known(stock, price) - 1


def filled(stock: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """A blank factor means that nothing changed."""
    return pd.Series(factor).groupby(stock).ffill().groupby(stock).bfill().fillna(1).to_numpy()


def _with_splits(stock: np.ndarray, columns: Columns, dividend: np.ndarray | float = 0) -> np.ndarray:
    value = (columns["close"] + np.nan_to_num(dividend)) * np.nan_to_num(columns["split_ratio"], nan=1)
    return value / last_known(stock, columns["close"]) - 1


GIVEN = ReturnSource("{ret}", "with dividends if that column has them", lambda _, c: c["ret"])
ADJUSTED = ReturnSource("the change in {adj_close}", _IF_ADJUSTED, lambda s, c: change(s, c["adj_close"]))
IN_PER_CENT = ReturnSource("{ret_percent}, in per cent", _IF_ADJUSTED, lambda _, c: c["ret_percent"] / 100)
RAW = ReturnSource(
    "the change in {close}", f"{WITHOUT} unless it is adjusted for them", lambda s, c: change(s, c["close"]), True
)
# fmt: off
SOURCES = (
    GIVEN,
    ADJUSTED,
    IN_PER_CENT,
    ReturnSource("the change in {close} / {price_factor} * {total_return_factor}", WITH,
                 lambda s, c: change(s, c["close"] / c["price_factor"] * filled(s, c["total_return_factor"]))),
    ReturnSource("{close} over {previous_close}", _IF_ADJUSTED,
                 lambda _, c: c["close"] / c["previous_close"] - 1, may_hold_splits=True),
    ReturnSource("the change in {close} * {adjustment}", _IF_ADJUSTED,
                 lambda s, c: change(s, c["close"] * filled(s, c["adjustment"]))),
    ReturnSource("{close}, {split_ratio} and {dividend}", WITH, lambda s, c: _with_splits(s, c, c["dividend"])),
    ReturnSource("{retx}", WITHOUT, lambda _, c: c["retx"]),
    ReturnSource("{close} and {split_ratio}", WITHOUT, _with_splits),
    ReturnSource("the change in {close} / {price_factor}", WITHOUT,
                 lambda s, c: change(s, c["close"] / c["price_factor"])),
    RAW,
)
# fmt: on


def looks_like_a_split(ret: np.ndarray) -> np.ndarray:
    """The price falls or rises by a usual ratio, give or take an ordinary day's move."""
    rows = np.flatnonzero((ret < -0.3) | (ret > 0.8))
    distance = np.abs(np.abs(np.log(1 + ret[rows].clip(-0.9999)))[:, None] - np.log(_SPLIT_RATIOS))
    found = np.zeros(len(ret), bool)
    found[rows] = (distance < np.where(_SPLIT_RATIOS < 2, 0.04, 0.07)).any(axis=1)
    return found
