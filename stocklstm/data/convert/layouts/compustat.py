"""Compustat's Security Daily and Security Monthly. Prices are raw, and a company (gvkey) may have several issues."""

from typing import ClassVar

import numpy as np

from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.returns import Columns
from stocklstm.data.convert.roles import Roles
from stocklstm.data.read.header import Header


class Compustat(Layout):
    kind = "Compustat export"
    known_by: ClassVar = {"close": "prccd prccm", "ret_percent": "trt1m"}
    names: ClassVar = {
        "issue": "iid",
        "close": "prccd prccm",
        "open": "prcod",
        "high": "prchd prchm",
        "low": "prcld prclm",
        "volume": "cshtrd cshtrm",
        "shares": "cshoc cshom",
        "price_factor": "ajexdi ajexm",
        "total_return_factor": "trfd trfm",
        "ret_percent": "trt1m",
    }
    has_total_returns = True

    def common_stock_flags(self, header: Header, roles: Roles) -> dict[str, tuple[str, ...]]:
        """An export that is merged with CRSP goes by CRSP's codes."""
        if {"share_code", "exchange_code"} <= roles.keys():
            return {}
        issue_type = header.lookup("tpci")
        if not issue_type:
            raise header.error("--data.common_stocks needs tpci", "Export it, or remove the option.")
        return {issue_type: ("0", "0.0")}

    def is_common(self, values: dict[str, np.ndarray], columns: Columns) -> np.ndarray:
        if {"share_code", "exchange_code"} <= columns.keys():
            return super().is_common(values, columns)
        return next(flags for name, flags in values.items() if name.casefold() == "tpci") > 0
