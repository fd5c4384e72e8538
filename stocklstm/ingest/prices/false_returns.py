"""Find the changes in a price that no holder earned: splits that nothing allows for, and a ticker's next owner."""

import re
from collections.abc import Sequence

import numpy as np

from stocklstm.ingest.layouts.returns import Columns, last_known
from stocklstm.ingest.prices.obstacles import is_bad_print

LARGE_MOVE = 0.33  # of the log. The least jump, 3 for 2, is 0.41.
_SPLIT_RATIOS = np.log([2, 2.5, 3, 4, 5, 6, 7, 8, 10, 11, 12, 15, 20, 25, 30, 40, 50, 100])
_DAYS_MOVE = 0.07  # how far the log of a jump may be from a ratio's
_LONGER_MOVE = 0.12  # in weekly and slower rows
# Real moves of 3 for 2 are common, so those must match more closely, on calmer trading.
_THREE_FOR_TWO = np.log(1.5)
_CLOSE_MATCH = 0.03
# News multiplies the traded value, and a split hardly does: by over 5 for one in twenty of India's.
_MOST_TRADED = 5
_MOST_TRADED_AT_THREE_FOR_TWO = 2.5
_MOST_INTRADAY_MOVE = 0.23
_ROWS_OF_USUAL_TRADING = 20
_LEAST_PRICE = 1  # below it, one tick may double a price
_MOST_DAYS_MISSED = 5  # a move over a longer halt is borne, whatever its size
_LEAST_MISAPPLIED = 0.15

_PERMANENT_ID = re.compile(r"\d{4}")  # a PERMNO, a gvkey or an exchange's code, which no other firm gets
_LEAST_DAYS_TO_NEW_FIRM = 60  # if the price has also changed by `_NEW_FIRMS_MOVE`
_NEW_FIRMS_MOVE = np.log(3)
_DAYS_TO_NEW_FIRM = 250  # whatever the price


def find_jumps(
    stock: np.ndarray, day: np.ndarray, columns: Columns, ret: np.ndarray, is_daily: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose return looks like a split, and those of the other large moves.

    A split changes the price overnight by a usual ratio, and the value that is traded stays much the same.
    """
    with np.errstate(divide="ignore"):
        rows = np.flatnonzero(np.abs(np.log1p(ret)) > LARGE_MOVE)
    if len(rows):
        rows = rows[_is_ordinary(rows, stock, day, columns, ret)]
    if not len(rows):
        return rows, rows
    move = np.log1p(ret[rows].clip(-0.9999))
    overnight = move
    traded = np.full(len(rows), np.nan)
    if is_daily and "open" in columns:
        overnight = move + np.nan_to_num(np.log(columns["open"][rows] / columns["close"][rows]))
    if is_daily and "volume" in columns:
        traded = _times_usual(rows, stock, columns["close"] * columns["volume"])

    sizes = np.abs([move, overnight])
    distance = np.abs(sizes[..., None] - _SPLIT_RATIOS).min(axis=(0, 2))
    is_split = (distance < (_DAYS_MOVE if is_daily else _LONGER_MOVE)) & ~(traded > _MOST_TRADED)
    if is_daily:
        is_three_for_two = np.abs(sizes - _THREE_FOR_TWO).min(axis=0) < _CLOSE_MATCH
        is_split |= is_three_for_two & ~(traded > _MOST_TRADED_AT_THREE_FOR_TWO)
    is_split &= np.abs(move - overnight) < _MOST_INTRADAY_MOVE
    return rows[is_split], rows[~is_split]


def _is_ordinary(rows: np.ndarray, stock: np.ndarray, day: np.ndarray, columns: Columns, ret: np.ndarray) -> np.ndarray:
    """Mark the moves that are no bad print or its undoing, follow no halt, and are not a cheap stock's tick."""
    moving = np.flatnonzero(np.nan_to_num(ret) != 0)
    before = moving[np.searchsorted(moving, rows) - 1]
    is_bad = is_bad_print(stock, ret)
    is_traded = (np.abs(ret) > 0) | (~np.isnan(columns["close"]) & (columns.get("volume", 0) > 0))
    follows_halt = day[rows] - last_known(stock, np.where(is_traded, day, np.nan))[rows] > _MOST_DAYS_MISSED
    price = columns["close"][rows]
    is_cheap = np.maximum(price, price / (1 + ret[rows]).clip(1e-9)) < _LEAST_PRICE
    return ~is_bad[rows] & ~(is_bad[before] & (before < rows)) & ~follows_halt & ~is_cheap


def _times_usual(rows: np.ndarray, stock: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return these rows' values over the mean of their stocks' last ones, or NaN where there are none."""
    earlier = (rows[:, None] - np.arange(1, _ROWS_OF_USUAL_TRADING + 1)).clip(0)
    is_known = (stock[earlier] == stock[rows, None]) & (values[earlier] > 0)
    with np.errstate(invalid="ignore"):
        return values[rows] * is_known.sum(axis=1) / np.where(is_known, values[earlier], 0).sum(axis=1)


def find_misapplied(ret: np.ndarray, change_in_close: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the rows on which a split or a factor made a large move, and the number on which it undid one.

    That happens where the closes were adjusted already, the factor is upside down, or its date is wrong.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        adjusted, raw = np.log1p(ret), np.log1p(change_in_close)
        is_adjusted = np.abs(adjusted - raw) > _LEAST_MISAPPLIED
    is_worse = is_adjusted & (np.abs(adjusted) > np.maximum(_LEAST_MISAPPLIED, 1.5 * np.abs(raw)))
    return np.flatnonzero(is_worse), int(np.count_nonzero(is_adjusted & ~is_worse))


def are_tickers(ids: Sequence[str]) -> np.ndarray:
    """Mark the ids that an exchange may give to another firm."""
    return np.array([not each.isdigit() and not _PERMANENT_ID.search(each) for each in ids])


def find_new_firms(stock: np.ndarray, market_day: np.ndarray, columns: Columns, is_known: np.ndarray) -> np.ndarray:
    """Return the rows on which a ticker comes back as another firm's. `is_known` marks those that show it listed."""
    rows = np.flatnonzero(is_known)
    days_missed = np.diff(market_day[rows])
    is_long_gap = (days_missed > _LEAST_DAYS_TO_NEW_FIRM) & (np.diff(stock[rows]) == 0)
    before, after = rows[:-1][is_long_gap], rows[1:][is_long_gap]
    growth = 1 + columns["ret"][after]
    is_vouched_for = np.zeros(len(after), bool)
    if {"previous_close", "close"} <= columns.keys():  # the exchange says whether it is the same security
        is_vouched_for = np.isclose(columns["previous_close"][after], columns["close"][before], rtol=1e-3)
        growth = columns["close"][after] / columns["close"][before]
    has_other_price = np.abs(np.log(growth.clip(1e-9))) > _NEW_FIRMS_MOVE
    return after[(has_other_price | (days_missed[is_long_gap] > _DAYS_TO_NEW_FIRM)) & ~is_vouched_for]
