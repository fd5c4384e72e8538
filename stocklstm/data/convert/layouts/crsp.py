"""CRSP's two export formats."""

import numpy as np

from stocklstm.data.convert.deduplicate import StockChunk
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.schema import Schema, simple_name
from stocklstm.data.read.header import Header

# What each CIZ column holds for a US common stock on NYSE, AMEX or Nasdaq.
_COMMON_STOCK = {
    "ShareType": ("NS",),
    "SecurityType": ("EQTY",),
    "SecuritySubType": ("COM",),
    "USIncFlg": ("Y",),
    "IssuerType": ("ACOR", "CORP"),
    "PrimaryExch": ("N", "A", "Q"),
    "ConditionalType": ("RW",),
    "TradingStatusFlg": ("A",),
}


class CrspLegacy(Layout):
    kind = "CRSP legacy export"
    has_signed_prices = True

    def matches(self, roles: dict[str, str]) -> bool:
        return simple_name(roles.get("id", "")) == "permno"


class CrspCiz(CrspLegacy):
    kind = "CRSP 2.0 (CIZ) export"

    def matches(self, roles: dict[str, str]) -> bool:
        return simple_name(roles["date"]) == "dlycaldt"

    def common_stock_flags(self, header: Header, roles: dict[str, str]) -> dict[str, tuple[str, ...]]:
        return {header.require(name, "common_stocks"): words for name, words in _COMMON_STOCK.items()}

    def is_common(self, chunk: StockChunk, schema: Schema, columns: dict[str, np.ndarray]) -> np.ndarray:
        flags = [name for name in schema.flags if name != schema.roles.get("delisting_flag")]
        return np.all([chunk.values[name] == 1 for name in flags], axis=0)
