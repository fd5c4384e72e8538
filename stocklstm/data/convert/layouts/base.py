"""A plain price file, such as Yahoo's. Other layouts override what their vendor does differently."""

from typing import ClassVar

import numpy as np

from stocklstm.data.convert import returns
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.returns import Columns, ReturnSource
from stocklstm.data.convert.schema import RETURN_ROLES, ROLES, simple_name
from stocklstm.data.read.header import Header

# They come after those of `ROLES`, which must not grow: stored runs of the first reading version go by those alone.
_MORE_NAMES = {
    "date": "yyyymmdd yyyymm yearmonth ym month mdate eom",
    "ret": "retadj",
    "adj_close": "adjusted closeadjusted adjustmentclose adjprcwd adjustedprice adjprc",
}


class Layout:
    kind = "price file"  # stored with tables and checkpoints, so it must never change
    known_by: ClassVar[dict[str, str]] = {}  # a file has this layout if one of these roles has one of these names
    names: ClassVar[dict[str, str]] = {}  # the vendor's names for roles, which come before the usual ones
    flags: ClassVar[dict[str, tuple[str, ...]]] = {"delisting_flag": ("Y",)}  # roles that hold words
    return_sources: tuple[ReturnSource, ...] = returns.SOURCES  # the first whose columns the file has is used
    has_total_returns = False  # the vendor's own return holds dividends
    has_signed_prices = False  # a negative price is the midpoint of the bid and the ask
    has_delisting_rows = False  # a delisting is a row of its own, and its return is in the usual column

    @property
    def all_names(self) -> dict[str, str]:
        usual = ROLES | RETURN_ROLES | {role: f"{ROLES[role]} {names}" for role, names in _MORE_NAMES.items()}
        return {role: f"{self.names.get(role, '')} {usual.get(role, '')}" for role in usual | self.names}

    def matches(self, roles: dict[str, str]) -> bool:
        """`roles` names the column that was found for each role."""
        found = (simple_name(roles.get(role, "")) in names.split() for role, names in self.known_by.items())
        return not self.known_by or any(found)

    def return_source(self, roles: dict[str, str]) -> ReturnSource | None:
        return next((source for source in self.return_sources if source.roles <= roles.keys()), None)

    def describe_returns(self, roles: dict[str, str]) -> str:
        source = self.return_source(roles)
        assert source
        is_vendors = source in (returns.GIVEN, returns.IN_PER_CENT) and self.has_total_returns
        dividends = returns.WITH if is_vendors else source.dividends
        if source is returns.GIVEN and simple_name(roles["ret"]).endswith("retx"):
            dividends = returns.WITHOUT
        return f"from {source.formula.format_map(roles)}, {dividends}"

    def translate_delistings(self, stock: np.ndarray, columns: Columns, corrections: Corrections) -> None:
        """Leave `delisting_return` and `delisting_code` as CRSP's legacy file has them, where `ret` lacks them."""

    def caveats(self, roles: dict[str, str], features: list[str], first_date: np.datetime64) -> list[str]:
        return []

    def common_stock_flags(self, header: Header, roles: dict[str, str]) -> dict[str, tuple[str, ...]]:
        """The text columns that `is_common` needs, each with the words that count as true."""
        if not {"share_code", "exchange_code"} <= roles.keys():
            cause = "--data.common_stocks needs SHRCD and EXCHCD"
            raise header.error(cause, "Export them, or remove the option.")
        return {}

    def is_common(self, values: dict[str, np.ndarray], columns: Columns) -> np.ndarray:
        """Which rows are of a US common stock on NYSE, AMEX or Nasdaq. `values` are by the file's column names."""
        return np.isin(columns["share_code"], (10, 11)) & np.isin(columns["exchange_code"], (1, 2, 3))
