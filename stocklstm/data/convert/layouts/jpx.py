"""Kaggle's Tokyo Stock Exchange data. A split's factor stands on the last day before it."""

from typing import ClassVar

import numpy as np
import pandas as pd

from stocklstm.data.convert.layouts import returns
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.returns import Columns, ReturnSource


def _adjusted_change(stock: np.ndarray, columns: Columns) -> np.ndarray:
    factor = pd.Series(columns["adjustment"]).fillna(1)
    earlier_splits = factor.groupby(stock).cumprod() / factor  # the row's own factor applies from the next day
    return returns.change(stock, columns["close"] / earlier_splits.to_numpy())


class Jpx(Layout):
    kind = "JPX export"
    known_by: ClassVar = {"id": "securitiescode"}
    names: ClassVar = {"id": "securitiescode", "adjustment": "adjustmentfactor"}
    return_sources = (
        returns.GIVEN,
        returns.ADJUSTED,
        ReturnSource("the change in {close}, adjusted by {adjustment}", returns.WITHOUT_DIVIDENDS, _adjusted_change),
        returns.RAW,
    )
