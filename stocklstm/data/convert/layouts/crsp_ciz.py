"""CRSP's format since 2025, called CIZ or 2.0.

Its codes are words. Such a column is read as each word's place in the column's `flags`, from 1, or 0 for other words.
"""

from typing import ClassVar

import numpy as np

from stocklstm.compat.reading import Fault, ReadingRules
from stocklstm.data.convert.column_names import DELISTING_TYPE_NAMES, simple_name
from stocklstm.data.convert.layouts.crsp import CrspLegacy
from stocklstm.data.convert.layouts.returns import Columns, filled
from stocklstm.data.convert.roles import Roles
from stocklstm.data.read.header import Header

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
_REASONS = "UNAV BKPY CORQ DELQ DERE EQRQ FARG FING INSC INSF LP MTMK MVOT OFFRE PUBI SERQ SHLD"
POOR_PERFORMANCE = {
    "delisting_action": ("GDR",),
    "delisting_reason": tuple(_REASONS.split()),
    "delisting_payment": ("PRCF",),
    "delisting_status": ("VCL",),
}
# The delisting flags. A month's return holds the delisting's, unless that is missing (M) or came after a gap (G).
_INCLUDED = ("Y", "A", "P", "V")
_NOT_INCLUDED = ("M", "G")
# The legacy codes that stand for the two kinds of delisting.
_POOR_CODE = 500
_OTHER_CODE = 200


def legacy_codes(columns: Columns) -> np.ndarray:
    """Each row's legacy delisting code, from whichever columns of `POOR_PERFORMANCE` the file has.

    It is a single NaN if those cannot tell poor performance from a merger.
    """
    if not columns.keys() & {"delisting_action", "delisting_reason"}:
        return np.array(np.nan)
    poor = np.all([columns[role] > 0 for role in POOR_PERFORMANCE if role in columns], axis=0)
    if not columns.keys() & {"delisting_action", "delisting_payment"}:
        poor &= columns["delisting_reason"] > 1  # the first reason, UNAV, is a merger's too
    return np.where(poor, _POOR_CODE, _OTHER_CODE)


def _names(prefix: str) -> dict[str, str]:
    """The vendor's name for each role. `prefix` is `dly` in the daily file and `mth` in the monthly one."""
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


def _return_lacks_delisting(columns: Columns) -> np.ndarray:
    """The rows whose return is blank, or is flagged as not holding the delisting's."""
    blank = np.isnan(columns["ret"])
    if "delisting_flag" not in columns:
        return blank
    is_not_included = columns["delisting_flag"] > len(_INCLUDED)  # in `flags`, `_NOT_INCLUDED` follows `_INCLUDED`
    return blank | is_not_included


def _to_add_from_table(columns: Columns) -> np.ndarray:
    """Of the rows on which `data.delistings` put a delisting, those whose return does not hold it yet."""
    if "delisting_flag" in columns:
        is_ordinary_row = columns["delisting_flag"] == 0
    else:  # a delisting with a known return has a row of its own, so only the others stand on an ordinary one
        is_ordinary_row = np.isnan(columns["delisting_return"])
    return (_return_lacks_delisting(columns) | is_ordinary_row) & (columns["in_delisting_table"] == 1)


def _to_add_from_prices(stock: np.ndarray, columns: Columns, has_effect: np.ndarray) -> np.ndarray:
    """The rows on which the price file shows a delisting that their return does not hold yet.

    A delisting's action and reason are repeated on all of the stock's rows, so the flag, or else the last row, must
    tell when it left. `has_effect` marks the rows on which a delisting would bring a known return or an assumed loss.
    """
    if "delisting_flag" in columns:
        return _return_lacks_delisting(columns) & (columns["delisting_flag"] > 0)
    is_last_row = np.append(stock[1:] != stock[:-1], True)
    return _return_lacks_delisting(columns) & is_last_row & has_effect  # a blank last return need not be a delisting


class CrspCiz(CrspLegacy):
    kind = "CRSP 2.0 (CIZ) export"
    known_by: ClassVar = {"date": "dlycaldt", "ret": "dlyret", "retx": "dlyretx", "delisting_flag": "dlydelflg"}
    names: ClassVar = _names("dly") | {"date": "date dlycaldt", "ret": "ret dlyret", "volume": "vol dlyvol"}
    flags: ClassVar = POOR_PERFORMANCE | {"delisting_flag": _INCLUDED + _NOT_INCLUDED, "delisting_exchange": _EXCHANGES}
    has_delisting_rows = True

    def legacy_delistings(self, stock: np.ndarray, columns: Columns, rules: ReadingRules) -> Columns:
        if "in_delisting_table" in columns:
            known_return = columns["delisting_return"]
            codes = columns["delisting_code"]
            to_add = _to_add_from_table(columns)
        elif columns.keys() & {"delisting_return", "delisting_code"}:  # the user has merged the legacy columns in
            return {}
        else:
            known_return = columns.get("delisting_ciz_return", np.full(len(stock), np.nan))
            codes = legacy_codes(columns)
            has_effect = (codes == _POOR_CODE) | ~np.isnan(known_return)
            to_add = _to_add_from_prices(stock, columns, has_effect)
            if (to_add & has_effect).any() and rules.keeps(Fault.BLANK_CIZ_DELISTING_IGNORED):
                return {}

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
    known_by: ClassVar = {"date": "mthcaldt", "ret": "mthret", "retx": "mthretx"}
    names: ClassVar = _names("mth")
