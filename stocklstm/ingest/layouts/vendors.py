"""The layout of a plain price file, and those of all vendors but CRSP."""

from typing import ClassVar

import numpy as np
import pandas as pd

from stocklstm.ingest.column_names import PRICE_FILE_NAMES, RETURN_INPUT_NAMES, Roles, simple_name
from stocklstm.ingest.layouts import returns
from stocklstm.ingest.layouts.returns import Columns, ReturnSource
from stocklstm.ingest.read.header import Header

# CRSP's legacy codes that stand for the two kinds of delisting.
POOR_CODE = 500
OTHER_CODE = 200
# Compustat's reasons. Jensen, Kelly and Pedersen (2023) put -30% on the first two. Codes 7 and 10 only say "other".
_BANKRUPT_OR_LIQUIDATED = (2, 3)
_KNOWN_REASONS = (*_BANKRUPT_OR_LIQUIDATED, 1, 4, 5, 6, 9)


class Layout:
    """How a plain price file, such as Yahoo's, is written. Subclasses override what their vendor does differently."""

    kind = "price file"  # stored with tables and checkpoints, so it must never change
    known_by: ClassVar[dict[str, str]] = {}  # a file has this layout if one of these roles has one of these names
    names: ClassVar[dict[str, str]] = {}  # the vendor's names for roles, which come before the usual ones
    flags: ClassVar[dict[str, tuple[str, ...]]] = {"delisting_flag": ("Y",)}  # by role, the words that matter
    return_sources: tuple[ReturnSource, ...] = returns.SOURCES  # the first whose columns the file has is used
    has_total_returns = False  # the vendor's own return holds dividends
    has_adjusted_closes = False  # so no jump in them is a split
    has_signed_prices = False  # a negative price is the midpoint of the bid and the ask
    has_delisting_rows = False  # a delisting is a row of its own, and its return is in the usual column

    @property
    def all_names(self) -> dict[str, str]:
        """The names for each role: the vendor's, and then the usual ones."""
        roles = PRICE_FILE_NAMES | self.names
        return {role: f"{self.names.get(role, '')} {PRICE_FILE_NAMES.get(role, '')}" for role in roles}

    def matches(self, roles: Roles) -> bool:
        """Return whether a file has this layout, given the roles that `all_names` found in it."""
        if not self.known_by:
            return True
        return any(simple_name(roles.get(role, "")) in names.split() for role, names in self.known_by.items())

    def return_source(self, roles: Roles) -> ReturnSource | None:
        return next((source for source in self.return_sources if source.roles <= roles.keys()), None)

    def can_read(self, roles: Roles) -> bool:
        return "date" in roles and self.return_source(roles) is not None

    def only_for(self, source: ReturnSource, roles: Roles) -> Roles:
        """Return the roles, less those that only serve other sources of returns, or would come before this one."""
        needless = {"forward_return", *RETURN_INPUT_NAMES}
        if source is not self.return_source(roles):
            needless |= {"ret", "adj_close", "price_factor"}
        return {role: name for role, name in roles.items() if role in source.roles or role not in needless}

    def describe_returns(self, source: ReturnSource, roles: Roles) -> str:
        """Say which columns the returns come from, and whether they hold dividends."""
        if source is returns.GIVEN and simple_name(roles["ret"]).endswith("retx"):
            dividends = returns.WITHOUT_DIVIDENDS
        elif source in (returns.GIVEN, returns.IN_PER_CENT) and self.has_total_returns:
            dividends = returns.WITH_DIVIDENDS
        else:
            dividends = source.dividends
        return f"from {source.formula.format_map(roles)}, {dividends}"

    def legacy_delistings(self, stock: np.ndarray, has_left: np.ndarray, columns: Columns) -> Columns:
        """Translate the delistings whose return is not yet in `ret` into the columns of CRSP's legacy file.

        Those are `delisting_return`, `delisting_code` and `exchange_code`, and they replace the file's own.
        `has_left` marks the last row of each stock that ends before the file does.
        """
        return {}

    def caveats(self, roles: Roles, features: list[str], first_date: np.datetime64) -> list[str]:
        """Return warnings about the vendor's data."""
        return []

    def common_stock_flags(self, header: Header, roles: Roles) -> dict[str, tuple[str, ...]]:
        """Return the text columns that `is_common` needs, each with the words that count as true."""
        if not {"share_code", "exchange_code"} <= roles.keys():
            raise header.error("--data.common_stocks needs SHRCD and EXCHCD", "Export them, or remove the option.")
        return {}

    def is_common(self, values: dict[str, np.ndarray], columns: Columns) -> np.ndarray:
        """Mark the rows of US common stocks on NYSE, AMEX or Nasdaq. `values` are by the file's column names."""
        is_todays = {"exchcd", "hexcd"} & set(map(simple_name, values)) == {"hexcd"}  # it may not filter the past
        return np.isin(columns["share_code"], (10, 11)) & (np.isin(columns["exchange_code"], (1, 2, 3)) | is_todays)


class Compustat(Layout):
    """Compustat's Security Daily and Monthly. Prices are raw, and a company (gvkey) may have several issues."""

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
        "inactive_reason": "dlrsni",
    }
    has_total_returns = True

    def legacy_delistings(self, stock: np.ndarray, has_left: np.ndarray, columns: Columns) -> Columns:
        """Put today's reason on the last row of a stock that has left. Compustat repeats it on all earlier ones."""
        if "inactive_reason" not in columns or columns.keys() & {"delisting_return", "delisting_code"}:
            return {}
        reason = pd.Series(columns["inactive_reason"]).groupby(stock).transform("last").to_numpy()
        codes = np.where(np.isin(reason, _BANKRUPT_OR_LIQUIDATED), POOR_CODE, OTHER_CODE)
        return {"delisting_code": np.where(has_left & np.isin(reason, _KNOWN_REASONS), codes, np.nan)}

    def common_stock_flags(self, header: Header, roles: Roles) -> dict[str, tuple[str, ...]]:
        """Return the column of the issue's type, unless the export is merged with CRSP and so has CRSP's codes."""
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


class Qlib(Layout):
    """Qlib's fields. Its prices are adjusted, and the close over `$factor` is the one that was traded."""

    names: ClassVar = {"close_factor": "factor"}
    has_adjusted_closes = True

    def matches(self, roles: Roles) -> bool:
        return roles.get("close", "").startswith("$")


class Tushare(Layout):
    """Tushare's Chinese A-shares: raw closes, and a return that allows for dividends."""

    kind = "Tushare export"
    known_by: ClassVar = {"id": "tscode"}
    names: ClassVar = {"id": "tscode", "ret_percent": "pctchg pctchange", "market_cap": "totalmv"}
    has_total_returns = True


class AkShare(Layout):
    """AkShare's Chinese A-shares: raw closes, and no return that allows for dividends."""

    kind = "AkShare export"
    known_by: ClassVar = {"close": "收盘 收盘价"}
    names: ClassVar = {
        "id": "股票代码 证券代码 代码",
        "date": "日期 交易日期",
        "close": "收盘 收盘价",
        "open": "开盘 开盘价",
        "high": "最高 最高价",
        "low": "最低 最低价",
        "volume": "成交量",
        "ret_percent": "涨跌幅",
        "previous_close": "前收盘 前收盘价 昨收",
    }


class Csmar(Layout):
    """CSMAR's Chinese A-shares: raw closes, and a return that allows for dividends."""

    kind = "CSMAR export"
    known_by: ClassVar = {"id": "stkcd"}
    names: ClassVar = {
        "id": "stkcd",
        "date": "trddt trdmnt",
        "ret": "dretwd mretwd",
        "retx": "dretnd mretnd",
        "close": "clsprc mclsprc",
        "open": "opnprc",
        "high": "hiprc",
        "low": "loprc",
        "volume": "dnshrtrd mnshrtrd",
        "market_cap": "dsmvtll msmvttl",
    }
    has_total_returns = True


def _jpx_adjusted_change(stock: np.ndarray, columns: Columns) -> np.ndarray:
    factor = pd.Series(columns["adjustment"]).fillna(1)
    earlier_splits = factor.groupby(stock).cumprod() / factor  # the row's own factor applies from the next day
    return returns.change(stock, columns["close"] / earlier_splits.to_numpy())


class Jpx(Layout):
    """Kaggle's Tokyo Stock Exchange data. A split's factor stands on the last day before it."""

    kind = "JPX export"
    known_by: ClassVar = {"id": "securitiescode"}
    names: ClassVar = {"id": "securitiescode", "adjustment": "adjustmentfactor"}
    return_sources = (
        returns.GIVEN,
        returns.ADJUSTED,
        ReturnSource(
            "the change in {close}, adjusted by {adjustment}", returns.WITHOUT_DIVIDENDS, _jpx_adjusted_change
        ),
        returns.RAW,
    )


_INVESTING_ROUNDING = 1e-4  # its change is rounded to a hundredth of a per cent


def _finer_change(stock: np.ndarray, columns: Columns) -> np.ndarray:
    """Return the prices' own change, which has more digits, or the vendor's where they differ, as across a split."""
    from_prices = returns.change(stock, columns["close"])
    given = columns["ret_percent"] / 100
    gaps = pd.Series(from_prices - given).abs()
    # Some files give the change from the open, which says nothing about the change from the last close.
    is_the_same_change = gaps.median() < pd.Series(from_prices).abs().median() / 2
    return np.where(is_the_same_change & (gaps > _INVESTING_ROUNDING), given, from_prices)


_CHECKED_CHANGE = ReturnSource(
    "the change in {close}, checked against {ret_percent}",
    returns.WITHOUT_DIVIDENDS,
    _finer_change,
)


class Investing(Layout):
    """Investing.com's historical data, which comes as a file for each stock."""

    kind = "Investing.com export"
    names: ClassVar = {"ret_percent": "change"}
    return_sources = (returns.GIVEN, returns.ADJUSTED, _CHECKED_CHANGE)

    def matches(self, roles: Roles) -> bool:
        return "%" in roles.get("ret_percent", "") and "close" in roles
