"""Turn a chunk of raw prices into returns, mend what is impossible, and count the rows that each rule touches."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from stocklstm import console
from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.deduplicate import StockChunk
from stocklstm.data.convert.delistings import DelistingTable, final_returns
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.returns import ADJUSTED, Columns, change, looks_like_a_split
from stocklstm.data.convert.schema import Schema
from stocklstm.data.convert.universe import NOT_A_MEMBER, Universe
from stocklstm.errors import UserError

SPLIT_JUMPS = "closes that jump by a split's ratio, kept"


@dataclass(frozen=True)
class Prices:
    stock: np.ndarray
    day: np.ndarray
    columns: dict[str, np.ndarray]  # by role, NaN where missing; `ret` is always there
    own: dict[str, np.ndarray]  # the user's feature columns
    traded: np.ndarray  # the row has a price or a return
    eligible: np.ndarray  # the row passes the filters, judged only by that day's values
    split_like: np.ndarray  # the return comes from closes that may be raw, and looks like a split


@dataclass(frozen=True)
class Rules:
    """All that cleaning depends on, apart from the rows."""

    schema: Schema
    layout: Layout
    options: ReadingOptions
    corrections: Corrections
    delistings: DelistingTable | None
    universe: Universe | None


def clean(chunk: StockChunk, rules: Rules, counts: Counter[str]) -> Prices:
    def count(rule: str, rows: np.ndarray) -> np.ndarray:
        counts[rule] += int(rows.sum())
        return rows

    schema, layout, options = rules.schema, rules.layout, rules.options
    columns = {role: chunk.values[name] for role, name in schema.roles.items() if name in chunk.values}
    columns = {role: np.where(np.isfinite(values), values, np.nan) for role, values in columns.items()}
    if rules.delistings:
        chunk, columns = rules.delistings.join(chunk, columns, layout)
    nowhere = np.zeros(len(chunk.day), bool)

    quoted, unpriced = nowhere, nowhere
    for role in columns.keys() & {"close", "adj_close", "open", "high", "low", "previous_close"}:
        price = np.abs(columns[role]) if layout.has_signed_prices else columns[role]
        quoted, unpriced = quoted | (price > columns[role]), unpriced | (price <= 0)
        columns[role] = np.where(price > 0, price, np.nan)
    count("negative prices read as bid-ask quotes", quoted)
    count("prices of zero or less read as missing", unpriced)
    if {"high", "low"} <= columns.keys():
        crossed = count("highs below lows read as missing", columns["high"] < columns["low"])
        columns["high"][crossed] = columns["low"][crossed] = np.nan
    if "volume" in columns:
        columns["volume"][count("volume codes read as missing", columns["volume"] < 0)] = np.nan
    if "market_cap" not in columns and {"shares", "close"} <= columns.keys():
        columns["market_cap"] = columns["close"] * columns["shares"]
    for role in columns.keys() & {"market_cap", "price_factor", "adjustment", "total_return_factor", "split_ratio"}:
        columns[role] = np.where(columns[role] > 0, columns[role], np.nan)

    source = layout.return_source(schema.roles)
    assert source
    ret = columns["ret"] = source.compute(chunk.stock, columns)
    if len(source.roles) == 1 and (role := min(source.roles)) in ("ret", "retx"):
        refuse_percentages(
            ret, schema.roles[role], f"Add {console.command_line(f'--data.columns.ret_percent={schema.roles[role]}')}."
        )
    elif "ret_percent" in source.roles:
        _check_per_cent(chunk.stock, columns, rules)
    ret[count("return codes below -1 read as missing", ret < -1)] = np.nan
    doubtful = nowhere | source.may_hold_splits
    if "close" in source.roles and not source.may_hold_splits:  # a factor may be upside down, or already applied
        doubtful = np.abs(ret - change(chunk.stock, columns["close"])) > 0.1
    if source is ADJUSTED and "close" in columns:
        lacks = _never_moves(chunk.stock, ret) & ~_never_moves(
            chunk.stock, raw := change(chunk.stock, columns["close"])
        )
        if lacks.any() and rules.corrections.apply(2, "a stock without adjusted closes has no returns"):
            ret[lacks], doubtful = raw[lacks], count("returns from closes, as the stock has no adjusted ones", lacks)
    split_like = count(SPLIT_JUMPS, looks_like_a_split(ret) & doubtful)
    if "delisting_flag" in columns:
        count("delisting rows kept", columns["delisting_flag"] > 0)
    layout.translate_delistings(chunk.stock, columns, rules.corrections)
    if columns.keys() & {"delisting_return", "delisting_code"}:
        final = final_returns(chunk, columns, rules.corrections, counts)
        delisted = count("delisting returns compounded in", ~np.isnan(final))
        columns["ret"] = np.where(delisted, compound(np.nan_to_num(ret), final), ret)
    keep = _fold_same_day_delistings(chunk, columns["ret"])
    count("rows without a return", np.isnan(columns["ret"]))
    count("returns beyond +100% or -50%, kept", (columns["ret"] > 1) | (columns["ret"] < -0.5))

    present = [~np.isnan(columns[role]) for role in ("ret", "close", "adj_close") if role in columns]
    traded = ~count("rows with no price or return, counted as gaps", ~np.any(present, axis=0))
    eligible = traded.copy()
    if rules.universe:
        eligible &= ~count(NOT_A_MEMBER, eligible & ~rules.universe.holds(chunk.stock, chunk.day))
    if options.common_stocks:
        eligible &= ~count("not predicted: not a common stock", eligible & ~layout.is_common(chunk.values, columns))
    for role, least in (("close", options.min_price), ("market_cap", options.min_market_cap)):
        if least is not None:
            rule = f"not predicted: {'price' if role == 'close' else 'size'} below {least:g}"
            eligible &= ~count(rule, eligible & ~(columns[role] >= least))

    own = {name: chunk.values[name][keep] for name in schema.own_features}
    columns = {role: values[keep] for role, values in columns.items()}
    return Prices(chunk.stock[keep], chunk.day[keep], columns, own, traded[keep], eligible[keep], split_like[keep])


def _never_moves(stock: np.ndarray, ret: np.ndarray) -> np.ndarray:
    """For each row, whether all of its stock's returns are blank or zero."""
    return (np.bincount(stock - stock[0], np.nan_to_num(ret) != 0) == 0)[stock - stock[0]]


def compound(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rounded, so that the product equals the same return written out in a file."""
    return np.round((1 + first) * (1 + second) - 1, 12)


def refuse_percentages(ret: np.ndarray, name: str, fix: str = "Divide it by 100.") -> None:
    """In per cent, each fall of over 1% would be below -1 and read as a missing-value code. CRSP's are -44 to -99."""
    impossible = ret[(ret < -1) & (ret > -44)]
    if len(impossible) > max(5, 0.01 * len(ret)):
        cause = f"{len(impossible) / len(ret):.0%} of its values are below -1, such as {impossible[0]:g}"
        raise UserError(f"The column {name!r} seems to be in per cent: {cause}. {fix}")


def _check_per_cent(stock: np.ndarray, columns: Columns, rules: Rules) -> None:
    """A user may have divided the vendor's column by 100 already. The closes show it."""
    if "close" not in columns:
        return
    name, from_closes = rules.schema.roles["ret_percent"], change(stock, columns["close"])
    given, moved = columns["ret_percent"] / 100, np.abs(from_closes) > 0.002
    ratios = (given[moved] / from_closes[moved])[~np.isnan(given[moved])]
    if len(ratios) > 5 and np.median(np.abs(ratios)) < 0.1:
        fix = f"If it holds fractions, add {console.command_line(f'--data.columns.ret={name}')}."
        raise UserError(
            f"The column {name!r} should be in per cent, but it is far smaller than the closes' changes. {fix}"
        )


def _fold_same_day_delistings(chunk: StockChunk, ret: np.ndarray) -> np.ndarray:
    """Move the return of a delisting row into the trading row of the same date. Gives the rows that remain."""
    twins = np.flatnonzero((chunk.day[1:] == chunk.day[:-1]) & (chunk.stock[1:] == chunk.stock[:-1])) + 1
    known = twins[~np.isnan(ret[twins])]
    ret[known - 1] = compound(np.nan_to_num(ret[known - 1]), ret[known])
    keep = np.ones(len(ret), bool)
    keep[twins] = False
    return keep
