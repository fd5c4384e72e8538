"""CRSP's layouts: the legacy export, and its format since 2025, called CIZ or 2.0. Each may be daily or monthly.

CIZ's codes are words. Such a column is read as each word's place in the column's `flags`, from 1, or 0 for other words.
"""

from typing import ClassVar

import numpy as np

from stocklstm.ingest.column_names import DELISTING_TYPE_NAMES, Roles, simple_name
from stocklstm.ingest.features import ALL_BUILT_IN
from stocklstm.ingest.layouts.returns import Columns, filled
from stocklstm.ingest.layouts.vendors import OTHER_CODE, POOR_CODE, Layout
from stocklstm.ingest.read.header import Header

_EXCHANGES = ("N", "A", "Q")  # in the order of the legacy codes 1, 2 and 3
# What each column holds for a US common stock on NYSE, AMEX or Nasdaq.
_COMMON_STOCK = {
    "ShareType": ("NS",),
    "SecurityType": ("EQTY",),
    "SecuritySubType": ("COM",),
    "USIncFlg": ("Y",),
    "IssuerType": ("ACOR", "CORP"),
    "PrimaryExch": _EXCHANGES,
    "ConditionalType": ("RW",),
    "TradingStatusFlg": ("A",),
}
# What each column holds for a delisting for poor performance: legacy codes 500 (reason unavailable) and 520 to 584.
_POOR_REASONS = "UNAV BKPY CORQ DEEX DELQ DERE EQRQ FARG FING INSC INSF LP MTMK MVOT OFFRE SHLD"
POOR_PERFORMANCE = {
    "delisting_action": ("GDR",),
    "delisting_reason": tuple(_POOR_REASONS.split()),
    "delisting_payment": ("PRCF",),
    "delisting_status": ("VCL",),
}
# The delisting flags. A month's return holds the delisting's, unless that is missing (M) or came after a gap (G).
_INCLUDED = ("Y", "A", "P", "V")
_NOT_INCLUDED = ("M", "G")


class CrspLegacy(Layout):
    """CRSP's legacy export, daily or monthly."""

    kind = "CRSP legacy export"
    known_by: ClassVar = {"id": "permno"}
    has_total_returns = True
    has_signed_prices = True

    def caveats(self, roles: Roles, features: list[str], first_date: np.datetime64) -> list[str]:
        uses_volume = any("volume" in ALL_BUILT_IN[name].needs for name in features if name in ALL_BUILT_IN)
        if not uses_volume or first_date >= np.datetime64("2004"):
            return []
        return [
            "before 2004, Nasdaq's volume counts dealers' trades too, and so is up to twice NYSE's for the same "
            "trading. The volume features take it as it is."
        ]


def _ciz_names(prefix: str) -> dict[str, str]:
    """Return the vendor's name for each role. `prefix` is `dly` in the daily file and `mth` in the monthly one."""
    return {
        **DELISTING_TYPE_NAMES,
        "delisting_ciz_return": "delret",
        "delisting_exchange": "primaryexch",
        "date": f"{prefix}caldt",
        "ret": f"{prefix}ret",
        "retx": f"{prefix}retx",
        "close": f"{prefix}prc",
        "volume": f"{prefix}vol",
        "market_cap": f"{prefix}cap",
        "price_factor": f"{prefix}cumfacpr",
        "delisting_flag": f"{prefix}delflg",
    }


class CrspCiz(CrspLegacy):
    """CRSP's daily CIZ export."""

    kind = "CRSP 2.0 (CIZ) export"
    known_by: ClassVar = {"date": "dlycaldt", "ret": "dlyret", "retx": "dlyretx", "delisting_flag": "dlydelflg"}
    names: ClassVar = _ciz_names("dly") | {"date": "date dlycaldt", "ret": "ret dlyret", "volume": "vol dlyvol"}
    flags: ClassVar = POOR_PERFORMANCE | {"delisting_flag": _INCLUDED + _NOT_INCLUDED, "delisting_exchange": _EXCHANGES}
    has_delisting_rows = True

    def legacy_delistings(self, stock: np.ndarray, has_left: np.ndarray, columns: Columns) -> Columns:
        if "in_delisting_table" in columns:
            known_return = columns["delisting_return"]
            codes = columns["delisting_code"]
            to_add = _to_add_from_table(columns)
        elif columns.keys() & {"delisting_return", "delisting_code"}:  # the user has merged the legacy columns in
            return {}
        else:
            known_return = columns.get("delisting_ciz_return", np.full(len(stock), np.nan))
            codes = legacy_codes(columns)
            has_effect = (codes == POOR_CODE) | ~np.isnan(known_return)
            to_add = _to_add_from_prices(stock, columns, has_effect)

        legacy = {
            "delisting_return": np.where(to_add, known_return, np.nan),
            "delisting_code": np.where(to_add, codes, np.nan),
            "delisting_unexplained": to_add & np.isnan(codes),
        }
        if "delisting_exchange" in columns:  # a delisted stock has no exchange any more, so its last one is carried on
            exchange = columns["delisting_exchange"]
            legacy["exchange_code"] = filled(stock, np.where(exchange > 0, exchange, np.nan))
        return legacy

    def common_stock_flags(self, header: Header, roles: Roles) -> dict[str, tuple[str, ...]]:
        return {header.require(name, "common_stocks"): words for name, words in _COMMON_STOCK.items()}

    def is_common(self, values: dict[str, np.ndarray], columns: Columns) -> np.ndarray:
        wanted = {simple_name(name) for name in _COMMON_STOCK}
        return np.all([flag > 0 for name, flag in values.items() if simple_name(name) in wanted], axis=0)


class CrspCizMonthly(CrspCiz):
    """CRSP's monthly CIZ export."""

    known_by: ClassVar = {"date": "mthcaldt", "ret": "mthret", "retx": "mthretx"}
    names: ClassVar = _ciz_names("mth")


def legacy_codes(columns: Columns) -> np.ndarray:
    """Return each row's legacy delisting code, from whichever columns of `POOR_PERFORMANCE` the file has.

    It is a single NaN if those cannot tell poor performance from a merger.
    """
    if not columns.keys() & {"delisting_action", "delisting_reason"}:
        return np.array(np.nan)
    poor = np.all([columns[role] > 0 for role in POOR_PERFORMANCE if role in columns], axis=0)
    if not columns.keys() & {"delisting_action", "delisting_payment"}:
        poor &= columns["delisting_reason"] > 1  # the first reason, UNAV, is a merger's too
    return np.where(poor, POOR_CODE, OTHER_CODE)


def _return_lacks_delisting(columns: Columns) -> np.ndarray:
    """Return the rows whose return is blank, or is flagged as not holding the delisting's."""
    blank = np.isnan(columns["ret"])
    if "delisting_flag" not in columns:
        return blank
    is_not_included = columns["delisting_flag"] > len(_INCLUDED)  # in `flags`, `_NOT_INCLUDED` follows `_INCLUDED`
    return blank | is_not_included


def _to_add_from_table(columns: Columns) -> np.ndarray:
    """Return the rows on which `data.delistings` put a delisting that their return does not hold yet."""
    if "delisting_flag" in columns:
        is_ordinary_row = columns["delisting_flag"] == 0
    else:  # a delisting with a known return has a row of its own, so only the others stand on an ordinary one
        is_ordinary_row = np.isnan(columns["delisting_return"])
    return (_return_lacks_delisting(columns) | is_ordinary_row) & (columns["in_delisting_table"] == 1)


def _to_add_from_prices(stock: np.ndarray, columns: Columns, has_effect: np.ndarray) -> np.ndarray:
    """Return the rows on which the price file shows a delisting that their return does not hold yet.

    A delisting's action and reason are repeated on all of the stock's rows, so the flag, or else the last row, must
    tell when it left. `has_effect` marks the rows on which a delisting would bring a known return or an assumed loss.
    """
    if "delisting_flag" in columns:
        return _return_lacks_delisting(columns) & (columns["delisting_flag"] > 0)
    is_last_row = np.append(stock[1:] != stock[:-1], True)
    return _return_lacks_delisting(columns) & is_last_row & has_effect  # a blank last return need not be a delisting
