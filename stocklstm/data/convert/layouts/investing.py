"""Investing.com's historical data: a file for each stock, with its change rounded to a hundredth of a per cent."""

from typing import ClassVar

import numpy as np
import pandas as pd

from stocklstm.data.convert.layouts import returns
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.returns import Columns, ReturnSource
from stocklstm.data.convert.roles import Roles

_ROUNDING = 1e-4


def _finer_change(stock: np.ndarray, columns: Columns) -> np.ndarray:
    """The prices' own change has more digits. The vendor's wins where the two differ, as across a split."""
    from_prices = returns.change(stock, columns["close"])
    given = columns["ret_percent"] / 100
    gaps = pd.Series(from_prices - given).abs()
    # Some files give the change from the open, which says nothing about the change from the last close.
    is_the_same_change = gaps.median() < pd.Series(from_prices).abs().median() / 2
    return np.where(is_the_same_change & (gaps > _ROUNDING), given, from_prices)


_CHECKED_CHANGE = ReturnSource(
    "the change in {close}, checked against {ret_percent}",
    returns.WITHOUT_DIVIDENDS,
    _finer_change,
    may_hold_splits=True,
)


class Investing(Layout):
    kind = "Investing.com export"
    names: ClassVar = {"ret_percent": "change"}
    return_sources = (returns.GIVEN, returns.ADJUSTED, _CHECKED_CHANGE)

    def matches(self, roles: Roles) -> bool:
        return "%" in roles.get("ret_percent", "") and "close" in roles
