"""Compustat's Security Daily and Security Monthly. Prices are raw, and a company (gvkey) may have several issues."""

from typing import ClassVar

from stocklstm.data.convert.layouts.base import Layout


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
