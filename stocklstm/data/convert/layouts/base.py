"""A plain price file, such as Yahoo's. Other layouts override what their vendor does differently."""

import numpy as np
import pandas as pd

from stocklstm.data.convert.deduplicate import StockChunk
from stocklstm.data.convert.schema import Schema
from stocklstm.data.read.header import Header


class Layout:
    kind = "price file"  # stored with tables and checkpoints, so it must never change
    has_signed_prices = False  # a negative price is the midpoint of the bid and the ask

    def matches(self, roles: dict[str, str]) -> bool:
        """`roles` names the column that was found for each role."""
        return True

    def returns_from_prices(self, stock: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
        """For a file with no return column."""
        price = columns["adj_close"] if "adj_close" in columns else columns["close"] / columns.get("price_factor", 1)
        last_known = pd.Series(price).groupby(stock).ffill().groupby(stock).shift()
        return price / last_known.to_numpy() - 1

    def common_stock_flags(self, header: Header, roles: dict[str, str]) -> dict[str, tuple[str, ...]]:
        """The text columns that `is_common` needs, each with the words that count as true."""
        if not {"share_code", "exchange_code"} <= roles.keys():
            cause = "--data.common_stocks needs SHRCD and EXCHCD"
            raise header.error(cause, "Export them, or remove the option.")
        return {}

    def is_common(self, chunk: StockChunk, schema: Schema, columns: dict[str, np.ndarray]) -> np.ndarray:
        """Which rows are of a US common stock on NYSE, AMEX or Nasdaq."""
        return np.isin(columns["share_code"], (10, 11)) & np.isin(columns["exchange_code"], (1, 2, 3))
