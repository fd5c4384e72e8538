"""Turn a chunk of raw prices into returns, mend what is impossible, and count the rows that each rule touches."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.features import BAR_ROLES
from stocklstm.ingest.history import traits_of
from stocklstm.ingest.layouts.returns import Columns, filled, last_known
from stocklstm.ingest.prices.delisting_returns import add_delisting_returns, fold_same_day_delistings
from stocklstm.ingest.prices.false_returns import LARGE_MOVE, find_new_firms
from stocklstm.ingest.prices.obstacles import find_obstacles
from stocklstm.ingest.prices.price_schema import PriceSchema
from stocklstm.ingest.prices.trading_returns import trading_returns
from stocklstm.ingest.prices.whole_file import FileFacts, Sightings
from stocklstm.ingest.side_files.actions import action_columns
from stocklstm.ingest.side_files.delistings import join_delistings
from stocklstm.ingest.side_files.universe import MEMBER_DAYS, NOT_A_MEMBER, Universe
from stocklstm.ingest.staging.sorted_rows import StockChunk
from stocklstm.ingest.table import Obstacle

_PRICE_ROLES = ("close", "traded_close", "adj_close", "open", "high", "low", "previous_close")
_POSITIVE_ROLES = ("market_cap", "price_factor", "adjustment", "total_return_factor", "split_ratio")

_RANGE_ROUNDING = 1.01
_QUOTED_ROLES = ("close", "traded_close", "open", "high", "low")
_TRADING_ROLES = (*_QUOTED_ROLES, "adj_close", "previous_close", "ret", "ret_percent", "retx", "volume")


@dataclass(frozen=True)
class Prices:
    """The cleaned rows of some whole stocks."""

    stock: np.ndarray
    firm: np.ndarray  # rises with the stock, and where another firm takes its ticker over
    day: np.ndarray
    columns: Columns  # NaN where missing. `ret` is always there.
    own_features: dict[str, np.ndarray]
    inputs: dict[str, np.ndarray]  # the file's columns that formulas name
    traded: np.ndarray  # the row has a price or a return
    eligible: np.ndarray  # the row passes the filters, judged only by that day's values
    obstacles: np.ndarray  # each row's `Obstacle`


@dataclass(frozen=True)
class Cleaner:
    """The cleaning rules for one file, with all that they need beside its rows."""

    schema: PriceSchema
    options: ReadingOptions
    market_days: np.ndarray  # for each day of the calendar, how many have passed
    are_tickers: np.ndarray  # by stock
    delistings: pd.DataFrame | None
    actions: pd.DataFrame | None
    universe: Universe | None
    facts: FileFacts = field(default_factory=FileFacts)

    def clean(self, chunk: StockChunk, seen: Sightings, counts: Counter[str]) -> Prices:
        """Apply every cleaning rule to a chunk, in order, and add the rows that each touches to `counts`."""
        schema = self.schema
        layout = schema.layout
        columns = _columns_by_role(chunk, schema)
        if self.delistings is not None:
            chunk, columns = join_delistings(self.delistings, chunk, columns, layout)

        quoted = _mend_prices(columns, len(chunk.day), layout.has_signed_prices, counts)
        _divide_by_quotation_unit(chunk.stock, columns, counts)
        suspended = _blank_suspended_days(columns, len(chunk.day), counts)
        _mend_ranges(columns, counts)
        _mend_volumes(columns, counts)
        _mend_sizes_and_factors(columns)
        _match_bars_to_closes(chunk, columns, seen, counts)
        if self.actions is not None:
            columns |= action_columns(self.actions, chunk.stock, chunk.day, columns["close"])

        has_changed_currency = _changes_of_currency(chunk.stock, columns) & ("close" in schema.return_source.roles)
        columns["ret"] = trading_returns(chunk, columns, schema, self.facts, seen, counts)
        counts["changes of currency, read as no return"] += int(has_changed_currency.sum())
        columns["ret"][has_changed_currency] = np.nan
        new_firms = self._part_new_firms(chunk, columns, suspended, seen, counts)
        firm = chunk.stock + np.cumsum(np.bincount(new_firms, minlength=len(chunk.day)))

        has_left = np.append(np.diff(chunk.stock) != 0, True) & (chunk.day < len(self.market_days) - 1)
        columns.update(layout.legacy_delistings(chunk.stock, has_left, columns))
        columns["ret"] = add_delisting_returns(chunk, columns, counts)
        kept = fold_same_day_delistings(chunk, columns["ret"])
        _count_odd_returns(columns["ret"], counts)
        self._mark_other_currencies(chunk, columns, seen, counts)

        traded = _has_price_or_return(columns, counts)
        eligible = self._passes_filters(chunk, firm, columns, traded, counts)
        obstacles = find_obstacles(firm, columns, suspended, quoted, kept)
        obstacles[np.searchsorted(np.flatnonzero(kept), new_firms)] = Obstacle.NEW_FIRM
        return Prices(
            stock=chunk.stock[kept],
            firm=firm[kept],
            day=chunk.day[kept],
            columns={role: values[kept] for role, values in columns.items()},
            inputs={name: values[kept] for name, values in schema.formulas.inputs(chunk.values).items()},
            own_features={name: chunk.values[name][kept] for name in schema.own_features},
            traded=traded[kept],
            eligible=eligible[kept],
            obstacles=obstacles,
        )

    def _part_new_firms(
        self, chunk: StockChunk, columns: Columns, suspended: np.ndarray, seen: Sightings, counts: Counter[str]
    ) -> np.ndarray:
        """Return the rows on which another firm takes a ticker over, and blank their returns."""
        # Some vendors fill a gap with the last close and no volume.
        is_carried_forward = (columns.get("volume", np.nan) == 0) & (columns["ret"] == 0)
        is_listed = (_has_price_or_return(columns, Counter()) & ~is_carried_forward) | suspended
        is_known = is_listed & self.are_tickers[chunk.stock]
        rows = find_new_firms(chunk.stock, self.market_days[chunk.day], columns, is_known)
        seen.note("new firms", rows, chunk.stock, chunk.day, columns["ret"])
        counts["tickers that come back after a long gap, read as new stocks"] += len(rows)
        columns["ret"][rows] = np.nan
        return rows

    def _mark_other_currencies(
        self, chunk: StockChunk, columns: Columns, seen: Sightings, counts: Counter[str]
    ) -> None:
        """Add the column `is_foreign` where some rows are not in their date's main currency, and blank their size."""
        if "currency" not in columns:
            return
        currency = columns["currency"]
        for code in np.unique(currency[~np.isnan(currency)]):
            seen.currencies.add(code)
            seen.count_by_day(code, chunk.day[currency == code])
        if self.facts.main_currency is None:
            return
        columns["is_foreign"] = np.abs(currency - self.facts.main_currency[chunk.day]) > 0
        counts["rows in another currency, with no size to rank"] += int(columns["is_foreign"].sum())
        if "market_cap" in columns:
            columns["market_cap"][columns["is_foreign"]] = np.nan

    def _passes_filters(
        self, chunk: StockChunk, firm: np.ndarray, columns: Columns, traded: np.ndarray, counts: Counter[str]
    ) -> np.ndarray:
        """Mark the rows that pass every filter. A row that fails several is counted for the first."""
        options = self.options
        filters = {}  # for each rule's name, the rows that pass it
        if self.universe:
            filters[NOT_A_MEMBER] = self.universe.holds(chunk.stock, chunk.day)
            counts[MEMBER_DAYS] += int((filters[NOT_A_MEMBER] & traded).sum())
        if options.common_stocks:
            filters["not predicted: not a common stock"] = self.schema.layout.is_common(chunk.values, columns)
        limits = {"price": options.min_price, "size": options.min_market_cap, "traded_value": options.min_traded_value}
        if any(limit is not None for limit in limits.values()):
            values = traits_of(firm, columns) | {"size": columns.get("market_cap", np.empty(0))}
            if "is_foreign" in columns:
                filters["not predicted: the filters are in another currency"] = ~columns["is_foreign"]
            for name, limit in limits.items():
                if limit is not None:
                    filters[f"not predicted: {name.replace('_', ' ')} below {limit:g}"] = values[name] >= limit

        eligible = traded
        for rule, passes in filters.items():
            counts[rule] += int((eligible & ~passes).sum())
            eligible = eligible & passes
        return eligible


def _columns_by_role(chunk: StockChunk, schema: PriceSchema) -> Columns:
    """Return copies of the columns, which may be mended in place, with NaN for infinities."""
    roles = schema.roles | schema.optional
    raw = {role: chunk.values[name] for role, name in roles.items() if name in chunk.values}
    return {role: np.where(np.isfinite(values), values, np.nan) for role, values in raw.items()}


def _mend_prices(columns: Columns, rows: int, has_signed_prices: bool, counts: Counter[str]) -> np.ndarray:
    """Make every price positive or missing, and return the rows whose price is a bid-ask quote."""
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
    return quoted


def _divide_by_quotation_unit(stock: np.ndarray, columns: Columns, counts: Counter[str]) -> None:
    """Turn prices into those of one share. Compustat Global quotes some for 1,000."""
    if "quotation_unit" not in columns:
        return
    unit = filled(stock, columns["quotation_unit"])  # a blank does not change it
    is_for_several = (unit > 0) & (unit != 1)
    if not is_for_several.any():
        return
    counts["prices divided by their quotation unit"] += int(is_for_several.sum())
    for role in columns.keys() & _QUOTED_ROLES:
        columns[role][is_for_several] /= unit[is_for_several]


def _blank_suspended_days(columns: Columns, rows: int, counts: Counter[str]) -> np.ndarray:
    """Blank and return the rows of suspended days, which repeat a last price at which nobody can trade."""
    is_suspended = np.zeros(rows, bool)
    if "trade_status" in columns:
        is_suspended |= columns["trade_status"] == 0
    if "suspended" in columns:
        is_suspended |= columns["suspended"] == 1
    if not is_suspended.any():
        return is_suspended
    counts["suspended days, neither predicted nor bought on"] += int(is_suspended.sum())
    for role in columns.keys() & _TRADING_ROLES:
        columns[role][is_suspended] = np.nan
    return is_suspended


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
    if "close_factor" in columns and "traded_close" not in columns:
        columns["traded_close"] = columns["close"] / _positive_or_missing(columns["close_factor"])
    if "market_cap" not in columns and "shares" in columns and "close" in columns:
        columns["market_cap"] = columns.get("traded_close", columns["close"]) * columns["shares"]
    for role in columns.keys() & _POSITIVE_ROLES:
        columns[role] = _positive_or_missing(columns[role])


def _positive_or_missing(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)


def _match_bars_to_closes(chunk: StockChunk, columns: Columns, seen: Sightings, counts: Counter[str]) -> None:
    """Put the open, high and low on the close's basis, where a stock's go with another close of the file's."""
    bars = [role for role in BAR_ROLES if role in columns]
    if "close" not in columns or not ({"high", "low"} <= set(bars) or "open" in bars):
        return

    def is_out_of_range(close: np.ndarray) -> np.ndarray:
        if {"high", "low"} <= set(bars):
            return (close > columns["high"] * _RANGE_ROUNDING) | (close * _RANGE_ROUNDING < columns["low"])
        return np.abs(np.log(close / columns["open"])) > LARGE_MOVE

    is_out = is_out_of_range(columns["close"])
    own = chunk.stock - chunk.stock[0]
    for other in [role for role in ("traded_close", "adj_close") if role in columns and is_out.any()]:
        misses = np.bincount(own, is_out_of_range(columns[other]) | (is_out & np.isnan(columns[other])))
        fits_other = (np.bincount(own, is_out) > 2 * misses + 1)[own]
        counts["opens, highs and lows put on the close's basis"] += int(fits_other.sum())
        for role in bars:
            columns[role][fits_other] *= (columns["close"] / columns[other])[fits_other]
        is_out = is_out_of_range(columns["close"])
    seen.totals["bars"] += int(np.count_nonzero(~np.isnan(columns[bars[-1]])))
    seen.note("out of range", np.flatnonzero(is_out), chunk.stock, chunk.day, columns["close"] / columns[bars[-1]] - 1)


def _changes_of_currency(stock: np.ndarray, columns: Columns) -> np.ndarray:
    """Mark the rows whose close is in another currency than the last."""
    if "currency" not in columns or "close" not in columns:
        return np.zeros(len(stock), bool)
    currency = np.where(np.isnan(columns["close"]), np.nan, columns["currency"])
    return np.abs(currency - last_known(stock, currency)) > 0


def _count_odd_returns(ret: np.ndarray, counts: Counter[str]) -> None:
    counts["rows without a return"] += int(np.isnan(ret).sum())
    counts["returns beyond +100% or -50%, kept"] += int(((ret > 1) | (ret < -0.5)).sum())


def _has_price_or_return(columns: Columns, counts: Counter[str]) -> np.ndarray:
    present = [~np.isnan(columns[role]) for role in ("ret", "close", "adj_close") if role in columns]
    traded = np.any(present, axis=0)
    counts["rows with no price or return, counted as gaps"] += int((~traded).sum())
    return traded
