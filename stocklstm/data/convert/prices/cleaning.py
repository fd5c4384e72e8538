"""Turn a chunk of raw prices into returns, mend what is impossible, and count the rows that each rule touches."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from stocklstm.data.convert.job import Job
from stocklstm.data.convert.layouts.returns import Columns
from stocklstm.data.convert.prices.delisting_returns import add_delisting_returns, fold_same_day_delistings
from stocklstm.data.convert.prices.quotes import (
    blank_changes_of_currency,
    blank_suspended_days,
    divide_by_quotation_unit,
)
from stocklstm.data.convert.prices.schema import PriceSchema
from stocklstm.data.convert.prices.trading_returns import trading_returns
from stocklstm.data.convert.side_files.delistings import DelistingTable
from stocklstm.data.convert.side_files.universe import MEMBER_DAYS, NOT_A_MEMBER, Universe
from stocklstm.data.convert.staging.sorted_rows import StockChunk

_PRICE_ROLES = ("close", "adj_close", "open", "high", "low", "previous_close")
_POSITIVE_ROLES = ("market_cap", "price_factor", "adjustment", "total_return_factor", "split_ratio")


@dataclass(frozen=True)
class Prices:
    """The cleaned rows of some whole stocks."""

    stock: np.ndarray
    day: np.ndarray
    columns: Columns  # NaN where missing. `ret` is always there.
    own_features: dict[str, np.ndarray]
    traded: np.ndarray  # the row has a price or a return
    eligible: np.ndarray  # the row passes the filters, judged only by that day's values
    split_like: np.ndarray  # the return comes from closes that may be raw, and looks like a split
    suspended: np.ndarray


@dataclass(frozen=True)
class Cleaner:
    job: Job
    schema: PriceSchema
    delistings: DelistingTable | None
    universe: Universe | None

    def clean(self, chunk: StockChunk, counts: Counter[str]) -> Prices:
        layout = self.schema.layout
        columns = self._columns_by_role(chunk)
        if self.delistings:
            chunk, columns = self.delistings.join(chunk, columns, layout)

        _mend_prices(columns, len(chunk.day), layout.has_signed_prices, counts)
        divide_by_quotation_unit(chunk.stock, columns, self.job.rules, counts)
        suspended = blank_suspended_days(columns, len(chunk.day), self.job.rules, counts)
        _mend_ranges(columns, counts)
        _mend_volumes(columns, counts)
        _mend_sizes_and_factors(columns)

        columns["ret"], split_like = trading_returns(chunk.stock, columns, self.schema, self.job.rules, counts)
        if "close" in self.schema.return_source.roles:
            blank_changes_of_currency(chunk.stock, columns, self.job.rules, counts)
        columns.update(layout.legacy_delistings(chunk.stock, columns, self.job.rules))
        columns["ret"] = add_delisting_returns(chunk, columns, self.job.rules, counts)
        kept = fold_same_day_delistings(chunk, columns["ret"])
        _count_odd_returns(columns["ret"], counts)

        traded = _has_price_or_return(columns, counts)
        eligible = self._passes_filters(chunk, columns, traded, counts)
        return Prices(
            stock=chunk.stock[kept],
            day=chunk.day[kept],
            columns={role: values[kept] for role, values in columns.items()},
            own_features={name: chunk.values[name][kept] for name in self.schema.own_features},
            traded=traded[kept],
            eligible=eligible[kept],
            split_like=split_like[kept],
            suspended=suspended[kept],
        )

    def _columns_by_role(self, chunk: StockChunk) -> Columns:
        """Copies, which may be mended in place, with NaN for infinities."""
        roles = self.schema.roles | self.schema.optional
        raw = {role: chunk.values[name] for role, name in roles.items() if name in chunk.values}
        return {role: np.where(np.isfinite(values), values, np.nan) for role, values in raw.items()}

    def _passes_filters(
        self, chunk: StockChunk, columns: Columns, traded: np.ndarray, counts: Counter[str]
    ) -> np.ndarray:
        """A row that fails several filters is counted for the first."""
        options = self.job.options
        filters = {}  # for each rule's name, the rows that pass it
        if self.universe:
            filters[NOT_A_MEMBER] = self.universe.holds(chunk.stock, chunk.day)
            counts[MEMBER_DAYS] += int((filters[NOT_A_MEMBER] & traded).sum())
        if options.common_stocks:
            filters["not predicted: not a common stock"] = self.schema.layout.is_common(chunk.values, columns)
        if options.min_price is not None:
            filters[f"not predicted: price below {options.min_price:g}"] = columns["close"] >= options.min_price
        if options.min_market_cap is not None:
            rule = f"not predicted: size below {options.min_market_cap:g}"
            filters[rule] = columns["market_cap"] >= options.min_market_cap

        eligible = traded
        for rule, passes in filters.items():
            counts[rule] += int((eligible & ~passes).sum())
            eligible = eligible & passes
        return eligible


def _mend_prices(columns: Columns, rows: int, has_signed_prices: bool, counts: Counter[str]) -> None:
    quoted = np.zeros(rows, bool)
    unpriced = np.zeros(rows, bool)
    for role in columns.keys() & _PRICE_ROLES:
        price = columns[role]
        if has_signed_prices:
            quoted |= price < 0
            price = np.abs(price)
        unpriced |= price <= 0
        columns[role] = _positive_or_missing(price)
    counts["negative prices read as bid-ask quotes"] += int(quoted.sum())
    counts["prices of zero or less read as missing"] += int(unpriced.sum())


def _mend_ranges(columns: Columns, counts: Counter[str]) -> None:
    if "high" not in columns or "low" not in columns:
        return
    crossed = columns["high"] < columns["low"]
    counts["highs below lows read as missing"] += int(crossed.sum())
    columns["high"][crossed] = np.nan
    columns["low"][crossed] = np.nan


def _mend_volumes(columns: Columns, counts: Counter[str]) -> None:
    if "volume" not in columns:
        return
    is_code = columns["volume"] < 0
    counts["volume codes read as missing"] += int(is_code.sum())
    columns["volume"][is_code] = np.nan


def _mend_sizes_and_factors(columns: Columns) -> None:
    if "market_cap" not in columns and "shares" in columns and "close" in columns:
        columns["market_cap"] = columns["close"] * columns["shares"]
    for role in columns.keys() & _POSITIVE_ROLES:
        columns[role] = _positive_or_missing(columns[role])


def _positive_or_missing(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)


def _count_odd_returns(ret: np.ndarray, counts: Counter[str]) -> None:
    counts["rows without a return"] += int(np.isnan(ret).sum())
    counts["returns beyond +100% or -50%, kept"] += int(((ret > 1) | (ret < -0.5)).sum())


def _has_price_or_return(columns: Columns, counts: Counter[str]) -> np.ndarray:
    present = [~np.isnan(columns[role]) for role in ("ret", "close", "adj_close") if role in columns]
    traded = np.any(present, axis=0)
    counts["rows with no price or return, counted as gaps"] += int((~traded).sum())
    return traded
