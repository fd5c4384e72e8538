"""Turn a chunk of raw prices into returns, mend what is impossible, and count the rows that each rule touches."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.deduplicate import StockChunk
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.schema import Schema
from stocklstm.errors import UserError

# Shumway's corrections for a delisting for poor performance whose return CRSP lacks.
_MISSING_DELISTING_RETURN = {"NYSE or AMEX": -0.30, "Nasdaq": -0.55}
_STILL_ACTIVE = 100


@dataclass(frozen=True)
class Prices:
    stock: np.ndarray
    day: np.ndarray
    columns: dict[str, np.ndarray]  # by role, NaN where missing; `ret` is always there
    own: dict[str, np.ndarray]  # the user's feature columns
    traded: np.ndarray  # the row has a price or a return
    eligible: np.ndarray  # the row passes the filters, judged only by that day's values


def clean(chunk: StockChunk, schema: Schema, layout: Layout, options: ReadingOptions, counts: Counter[str]) -> Prices:
    def count(rule: str, rows: np.ndarray) -> np.ndarray:
        counts[rule] += int(rows.sum())
        return rows

    columns = {role: chunk.values[name] for role, name in schema.roles.items() if name in chunk.values}
    columns = {role: np.where(np.isfinite(values), values, np.nan) for role, values in columns.items()}
    nowhere = np.zeros(len(chunk.day), bool)

    quoted, unpriced = nowhere, nowhere
    for role in columns.keys() & {"close", "adj_close", "open", "high", "low"}:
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
    for role in columns.keys() & {"market_cap", "price_factor"}:
        columns[role] = np.where(columns[role] > 0, columns[role], np.nan)

    if "ret" in columns:
        refuse_percentages(columns["ret"], schema.roles["ret"])
        columns["ret"][count("return codes below -1 read as missing", columns["ret"] < -1)] = np.nan
    else:
        columns["ret"] = layout.returns_from_prices(chunk.stock, columns)
    if columns.keys() & {"delisting_return", "delisting_code"}:
        final = _delisting_returns(columns, counts)
        _refuse_second_delistings(chunk, final)
        delisted_rows = count("delisting returns compounded in", ~np.isnan(final))
        columns["ret"] = np.where(delisted_rows, compound(np.nan_to_num(columns["ret"]), final), columns["ret"])
    if "delisting_flag" in columns:
        count("delisting rows kept", columns["delisting_flag"] == 1)
    keep = _fold_same_day_delistings(chunk, columns["ret"])
    count("rows without a return", np.isnan(columns["ret"]))
    count("returns beyond +100% or -50%, kept", (columns["ret"] > 1) | (columns["ret"] < -0.5))

    present = [~np.isnan(columns[role]) for role in ("ret", "close", "adj_close") if role in columns]
    traded = ~count("rows with no price or return, counted as gaps", ~np.any(present, axis=0))
    eligible = traded.copy()
    if options.common_stocks:
        eligible &= ~count("not predicted: not a common stock", eligible & ~layout.is_common(chunk, schema, columns))
    for role, least in (("close", options.min_price), ("market_cap", options.min_market_cap)):
        if least is not None:
            rule = f"not predicted: {'price' if role == 'close' else 'size'} below {least:g}"
            eligible &= ~count(rule, eligible & ~(columns[role] >= least))

    own = {name: chunk.values[name][keep] for name in schema.own_features}
    columns = {role: values[keep] for role, values in columns.items()}
    return Prices(chunk.stock[keep], chunk.day[keep], columns, own, traded[keep], eligible[keep])


def compound(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rounded, so that the product equals the same return written out in a file."""
    return np.round((1 + first) * (1 + second) - 1, 12)


def refuse_percentages(ret: np.ndarray, name: str) -> None:
    """In per cent, each fall of over 1% would be below -1 and read as a missing-value code. CRSP's are -44 to -99."""
    impossible = ret[(ret < -1) & (ret > -44)]
    if len(impossible) > max(5, 0.01 * len(ret)):
        cause = f"{len(impossible) / len(ret):.0%} of its values are below -1, such as {impossible[0]:g}"
        raise UserError(f"The column {name!r} seems to be in per cent: {cause}. Divide it by 100.")


def _delisting_returns(columns: dict[str, np.ndarray], counts: Counter[str]) -> np.ndarray:
    blank = np.full(len(columns["ret"]), np.nan)
    final, code = columns.get("delisting_return", blank), columns.get("delisting_code", blank)
    final = np.where((final >= -1) & (code != _STILL_ACTIVE), final, np.nan)
    lacking = np.isnan(final) & ((code == 500) | ((code >= 520) & (code <= 584)))
    nasdaq = np.isin(columns.get("exchange_code", blank), (3, 33))
    for rows, (exchange, value) in zip((~nasdaq, nasdaq), _MISSING_DELISTING_RETURN.items(), strict=True):
        counts[f"missing delisting returns set to {value:.0%} ({exchange})"] += int((lacking & rows).sum())
        final[lacking & rows] = value
    return final


def _refuse_second_delistings(chunk: StockChunk, final: np.ndarray) -> None:
    """A merge on PERMNO alone copies a delisting to every row, which would leak it into the stock's whole past."""
    rows = np.flatnonzero(np.nan_to_num(final))
    for again in rows[1:][np.diff(chunk.stock[rows]) == 0]:
        fix = "Keep them on its last row alone: merge delistings on PERMNO and date."
        raise UserError(f"{chunk.place(again)}: this stock has a delisting return or code on an earlier day too. {fix}")


def _fold_same_day_delistings(chunk: StockChunk, ret: np.ndarray) -> np.ndarray:
    """Move the return of a delisting row into the trading row of the same date. Gives the rows that remain."""
    twins = np.flatnonzero((chunk.day[1:] == chunk.day[:-1]) & (chunk.stock[1:] == chunk.stock[:-1])) + 1
    known = twins[~np.isnan(ret[twins])]
    ret[known - 1] = compound(np.nan_to_num(ret[known - 1]), ret[known])
    keep = np.ones(len(ret), bool)
    keep[twins] = False
    return keep
