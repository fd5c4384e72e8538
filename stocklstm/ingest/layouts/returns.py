"""The ways to get a return from a file's columns, from the best to the worst."""

from collections.abc import Callable
from dataclasses import dataclass
from string import Formatter

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError

Columns = dict[str, np.ndarray]  # by role
WITH_DIVIDENDS = "with dividends"
WITHOUT_DIVIDENDS = "without dividends"
_IF_ADJUSTED = "with dividends if the vendor adjusts for them"


@dataclass(frozen=True)
class ReturnSource:
    """One way to compute returns from a file's columns."""

    formula: str  # in words, with each role that it needs in braces
    dividends: str  # whether the return holds them, in words
    compute: Callable[[np.ndarray, Columns], np.ndarray]  # from each row's stock, and the columns

    @property
    def roles(self) -> set[str]:
        """The roles of the columns that it needs."""
        return {role for _, role, _, _ in Formatter().parse(self.formula) if role}


def last_known(stock: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the stock's latest value before each row."""
    return pd.Series(values).groupby(stock).ffill().groupby(stock).shift().to_numpy()


def change(stock: np.ndarray, price: np.ndarray) -> np.ndarray:
    """Compute the return since the stock's last known price."""
    return price / last_known(stock, price) - 1


def filled(stock: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Fill each blank with the stock's last value, or else its first. A stock with none gets 1, the neutral factor."""
    return pd.Series(values).groupby(stock).ffill().groupby(stock).bfill().fillna(1).to_numpy()


def compound(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compound two returns. The result is rounded, so that it equals the same return written out in a file."""
    return np.round((1 + first) * (1 + second) - 1, 12)


def refuse_percentages(ret: np.ndarray, column: str, fix: str = "Divide it by 100.") -> None:
    """Refuse returns in per cent, where each fall of over 1% would be read as a code for a missing value."""
    impossible = ret[(ret < -1) & (ret > -44)]  # CRSP's real codes are -44 to -99
    if len(impossible) > max(5, 0.01 * len(ret)):
        cause = f"{len(impossible) / len(ret):.0%} of its values are below -1, such as {impossible[0]:g}"
        raise UserError(f"The column {column!r} seems to be in per cent: {cause}. {fix}")


def _given(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return columns["ret"]


def _given_in_per_cent(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return columns["ret_percent"] / 100


def _given_without_dividends(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return columns["retx"]


def _from_adjusted_close(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return change(stock, columns["adj_close"])


def _from_total_return_factor(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return change(stock, columns["close"] / columns["price_factor"] * filled(stock, columns["total_return_factor"]))


def _from_previous_close(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return columns["close"] / columns["previous_close"] - 1


def _from_adjustment(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return change(stock, columns["close"] * filled(stock, columns["adjustment"]))


def _from_splits(stock: np.ndarray, columns: Columns, dividend: np.ndarray | float = 0) -> np.ndarray:
    close = columns.get("traded_close", columns["close"])
    shares_per_old_share = np.nan_to_num(columns.get("split_ratio", 1), nan=1)
    return (close + np.nan_to_num(dividend)) * shares_per_old_share / last_known(stock, close) - 1


def _from_splits_and_dividends(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return _from_splits(stock, columns, columns["dividend"])


def _from_price_factor(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return change(stock, columns["close"] / columns["price_factor"])


def _from_close(stock: np.ndarray, columns: Columns) -> np.ndarray:
    return change(stock, columns["close"])


GIVEN = ReturnSource("{ret}", "with dividends if that column has them", _given)
ADJUSTED = ReturnSource("the change in {adj_close}", _IF_ADJUSTED, _from_adjusted_close)
IN_PER_CENT = ReturnSource("{ret_percent}, in per cent", _IF_ADJUSTED, _given_in_per_cent)
GIVEN_WITHOUT_DIVIDENDS = ReturnSource("{retx}", WITHOUT_DIVIDENDS, _given_without_dividends)
RAW = ReturnSource("the change in {close}", "without dividends unless it is adjusted for them", _from_close)
FROM_PREVIOUS_CLOSE = ReturnSource("{close} over {previous_close}", _IF_ADJUSTED, _from_previous_close)
WITH_ACTIONS = ReturnSource("{close} and data.actions", "with the dividends that it lists", _from_splits_and_dividends)
WEAK = (RAW, FROM_PREVIOUS_CLOSE)
SOURCES = (
    GIVEN,
    ADJUSTED,
    IN_PER_CENT,
    ReturnSource(
        "the change in {close} / {price_factor} * {total_return_factor}", WITH_DIVIDENDS, _from_total_return_factor
    ),
    FROM_PREVIOUS_CLOSE,
    ReturnSource("the change in {close} * {adjustment}", _IF_ADJUSTED, _from_adjustment),
    ReturnSource("{close}, {split_ratio} and {dividend}", WITH_DIVIDENDS, _from_splits_and_dividends),
    GIVEN_WITHOUT_DIVIDENDS,
    ReturnSource("{close} and {split_ratio}", WITHOUT_DIVIDENDS, _from_splits),
    ReturnSource("the change in {close} / {price_factor}", WITHOUT_DIVIDENDS, _from_price_factor),
    RAW,
    # Only if the user names the dividend, since the closes beside one are often adjusted.
    ReturnSource("{close} and {dividend}", WITH_DIVIDENDS, _from_splits_and_dividends),
)
