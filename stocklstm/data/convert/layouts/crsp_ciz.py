"""CRSP's format since 2025, called CIZ or 2.0."""

from typing import ClassVar

import numpy as np

from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.layouts.crsp import CrspLegacy
from stocklstm.data.convert.returns import Columns, filled
from stocklstm.data.convert.schema import simple_name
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
# What each holds for a delisting for poor performance: legacy codes 500 (reason unavailable) and 520 to 584.
_REASONS = "UNAV BKPY CORQ DELQ DERE EQRQ FARG FING INSC INSF LP MTMK MVOT OFFRE PUBI SERQ SHLD"
POOR_PERFORMANCE = {
    "delisting_action": ("GDR",),
    "delisting_reason": tuple(_REASONS.split()),
    "delisting_payment": ("PRCF",),
    "delisting_status": ("VCL",),
}
DELISTING_NAMES = {role: f"del{role.removeprefix('delisting_')}type" for role in POOR_PERFORMANCE}
# A month's return holds the delisting's, unless that is missing (M) or came after a gap (G).
_INCLUDED, _NOT_INCLUDED = ("Y", "A", "P", "V"), ("M", "G")
_POOR_CODE, _OTHER_CODE = 500, 200


def legacy_codes(columns: Columns) -> np.ndarray:
    """From whichever of the four types the file has. NaN if they cannot tell poor performance from a merger."""
    if not columns.keys() & {"delisting_action", "delisting_reason"}:
        return np.array(np.nan)
    poor = np.all([columns[role] > 0 for role in POOR_PERFORMANCE if role in columns], axis=0)
    if not columns.keys() & {"delisting_action", "delisting_payment"}:
        poor &= columns["delisting_reason"] > 1  # a merger's reason is UNAV too
    return np.where(poor, _POOR_CODE, _OTHER_CODE)


def _names(prefix: str) -> dict[str, str]:
    suffixes = {"date": "caldt", "ret": "ret", "retx": "retx", "close": "prc", "volume": "vol", "market_cap": "cap"}
    suffixes |= {"price_factor": "cumfacpr", "delisting_flag": "delflg"}
    return (
        DELISTING_NAMES
        | {"delisting_included": "delret", "delisting_exchange": "primaryexch"}
        | {role: prefix + suffix for role, suffix in suffixes.items()}
    )


class CrspCiz(CrspLegacy):
    kind = "CRSP 2.0 (CIZ) export"
    known_by: ClassVar = {"date": "dlycaldt", "ret": "dlyret", "retx": "dlyretx", "delisting_flag": "dlydelflg"}
    names: ClassVar = _names("dly") | {"date": "date dlycaldt", "ret": "ret dlyret", "volume": "vol dlyvol"}
    flags: ClassVar = POOR_PERFORMANCE | {"delisting_flag": _INCLUDED + _NOT_INCLUDED, "delisting_exchange": _EXCHANGES}
    has_delisting_rows = True

    def translate_delistings(self, stock: np.ndarray, columns: Columns, corrections: Corrections) -> None:
        blank, flag = np.isnan(columns["ret"]), columns.get("delisting_flag")
        lacks = blank if flag is None else blank | (flag > len(_INCLUDED))
        if "in_delisting_table" in columns:
            known, codes = columns["delisting_return"], columns["delisting_code"]
            lacks = (lacks | (np.isnan(known) if flag is None else flag == 0)) & (columns["in_delisting_table"] == 1)
        elif columns.keys() & {"delisting_return", "delisting_code"}:  # the legacy columns were merged in
            return
        else:  # the types stand on all of a stock's rows, so they do not say on which it leaves
            lacks = lacks & (np.append(stock[1:] != stock[:-1], True) if flag is None else flag > 0)
            known, codes = columns.get("delisting_included", np.full(len(stock), np.nan)), legacy_codes(columns)
            if flag is None:  # then a blank last return need not be a delisting
                lacks &= (codes == _POOR_CODE) | ~np.isnan(known)
            changes = lacks & ((codes == _POOR_CODE) | ~np.isnan(known))
            if changes.any() and not corrections.apply(2, "a delisting with a blank return has no loss"):
                return
        columns["delisting_return"], columns["delisting_code"] = (
            np.where(lacks, each, np.nan) for each in (known, codes)
        )
        columns["delisting_unexplained"] = lacks & np.isnan(codes)
        if (exchange := columns.get("delisting_exchange")) is not None:  # a delisted stock has no exchange any more
            columns["exchange_code"] = filled(stock, np.where(exchange > 0, exchange, np.nan))

    def common_stock_flags(self, header: Header, roles: dict[str, str]) -> dict[str, tuple[str, ...]]:
        return {header.require(name, "common_stocks"): words for name, words in _COMMON_STOCK.items()}

    def is_common(self, values: dict[str, np.ndarray], columns: Columns) -> np.ndarray:
        wanted = {*map(simple_name, _COMMON_STOCK)}
        return np.all([flag > 0 for name, flag in values.items() if simple_name(name) in wanted], axis=0)


class CrspCizMonthly(CrspCiz):
    known_by: ClassVar = {"date": "mthcaldt", "ret": "mthret", "retx": "mthretx"}
    names: ClassVar = _names("mth")
