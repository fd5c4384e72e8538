"""A plain price file, such as Yahoo's. Other layouts override what their vendor does differently."""

from typing import ClassVar

import numpy as np

from stocklstm.compat.reading import ReadingRules
from stocklstm.data.convert.column_names import PRICE_FILE_NAMES, RETURN_INPUT_NAMES, simple_name
from stocklstm.data.convert.layouts import returns
from stocklstm.data.convert.layouts.returns import Columns, ReturnSource
from stocklstm.data.convert.roles import Roles
from stocklstm.data.read.header import Header


class Layout:
    kind = "price file"  # stored with tables and checkpoints, so it must never change
    known_by: ClassVar[dict[str, str]] = {}  # a file has this layout if one of these roles has one of these names
    names: ClassVar[dict[str, str]] = {}  # the vendor's names for roles, which come before the usual ones
    flags: ClassVar[dict[str, tuple[str, ...]]] = {"delisting_flag": ("Y",)}  # by role, the words that matter
    return_sources: tuple[ReturnSource, ...] = returns.SOURCES  # the first whose columns the file has is used
    has_total_returns = False  # the vendor's own return holds dividends
    has_signed_prices = False  # a negative price is the midpoint of the bid and the ask
    has_delisting_rows = False  # a delisting is a row of its own, and its return is in the usual column

    @property
    def all_names(self) -> dict[str, str]:
        """The names for each role: the vendor's, and then the usual ones."""
        roles = PRICE_FILE_NAMES | self.names
        return {role: f"{self.names.get(role, '')} {PRICE_FILE_NAMES.get(role, '')}" for role in roles}

    def matches(self, roles: Roles) -> bool:
        """`roles` are those that were found by `all_names`."""
        if not self.known_by:
            return True
        return any(simple_name(roles.get(role, "")) in names.split() for role, names in self.known_by.items())

    def return_source(self, roles: Roles) -> ReturnSource | None:
        return next((source for source in self.return_sources if source.roles <= roles.keys()), None)

    def can_read(self, roles: Roles) -> bool:
        return "date" in roles and self.return_source(roles) is not None

    def without_needless_returns(self, roles: Roles) -> Roles:
        """The roles, less those that only serve sources of returns other than the one in use."""
        source = self.return_source(roles)
        assert source
        needless = {"forward_return", *RETURN_INPUT_NAMES} - source.roles
        return {role: name for role, name in roles.items() if role not in needless}

    def describe_returns(self, roles: Roles) -> str:
        source = self.return_source(roles)
        assert source
        if source is returns.GIVEN and simple_name(roles["ret"]).endswith("retx"):
            dividends = returns.WITHOUT_DIVIDENDS
        elif source in (returns.GIVEN, returns.IN_PER_CENT) and self.has_total_returns:
            dividends = returns.WITH_DIVIDENDS
        else:
            dividends = source.dividends
        return f"from {source.formula.format_map(roles)}, {dividends}"

    def legacy_delistings(self, stock: np.ndarray, columns: Columns, rules: ReadingRules) -> Columns:
        """Translate the delistings whose return is not yet in `ret` into the columns of CRSP's legacy file.

        Those are `delisting_return`, `delisting_code` and `exchange_code`, and they replace the file's own.
        """
        return {}

    def caveats(self, roles: Roles, features: list[str], first_date: np.datetime64) -> list[str]:
        """Warnings about the vendor's data."""
        return []

    def common_stock_flags(self, header: Header, roles: Roles) -> dict[str, tuple[str, ...]]:
        """The text columns that `is_common` needs, each with the words that count as true."""
        if not {"share_code", "exchange_code"} <= roles.keys():
            raise header.error("--data.common_stocks needs SHRCD and EXCHCD", "Export them, or remove the option.")
        return {}

    def is_common(self, values: dict[str, np.ndarray], columns: Columns) -> np.ndarray:
        """Which rows are of a US common stock on NYSE, AMEX or Nasdaq. `values` are by the file's column names."""
        return np.isin(columns["share_code"], (10, 11)) & np.isin(columns["exchange_code"], (1, 2, 3))
