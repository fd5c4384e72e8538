"""Investing.com's historical data: a file for each stock, with its change rounded to a hundredth of a per cent."""

from typing import ClassVar

import numpy as np
import pandas as pd

from stocklstm.data.convert import returns
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.returns import Columns, ReturnSource

_ROUNDING = 1e-4


def _finer_change(stock: np.ndarray, columns: Columns) -> np.ndarray:
    """The prices' own change has more digits. The vendor's wins where the two differ, as across a split."""
    own, given = returns.change(stock, columns["close"]), columns["ret_percent"] / 100
    gaps = pd.Series(own - given).abs()
    is_the_same_change = gaps.median() < pd.Series(own).abs().median() / 2  # and not the one from the open
    return np.where(is_the_same_change & (gaps > _ROUNDING), given, own)


class Investing(Layout):
    kind = "Investing.com export"
    names: ClassVar = {"ret_percent": "change"}
    return_sources = (
        returns.GIVEN,
        returns.ADJUSTED,
        ReturnSource("the change in {close}, checked against {ret_percent}", returns.WITHOUT, _finer_change, True),
    )

    def matches(self, roles: dict[str, str]) -> bool:
        return "%" in roles.get("ret_percent", "") and "close" in roles
