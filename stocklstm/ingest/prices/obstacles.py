"""Find the rows at whose close nobody could trade, the moves over a halt, and those that may have hit a price limit."""

from collections import Counter

import numpy as np

from stocklstm.ingest.layouts.returns import Columns, last_known
from stocklstm.ingest.prices.delisting_returns import FIRST_EXIT_CODE
from stocklstm.ingest.table import Obstacle

_LEAST_BAD_PRINT = np.log(1.4)  # the size of its move
_MOST_LEFT_OF_BAD_PRINT = 0.15  # the share of that move that the next row may leave
_LEAST_LASTING_BAD_PRINT = np.log(1.9)
_MOST_ROWS_OF_BAD_PRINT = 10
_LEAST_REPEATS = 5  # unchanged prices in a row that count as a halt, in a file without volumes
_LEAST_MOVES = 10  # of a stock that usually moves
_LEAST_LIMIT_MOVE = 0.01


def find_obstacles(
    stock: np.ndarray, columns: Columns, suspended: np.ndarray, quoted: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """Return the `Obstacle` of each row that is `kept`. `quoted` marks the prices that are bid-ask quotes."""
    is_delisted = _is_delisted(stock, columns)[kept]  # a row that is not kept may be the one that says so
    if not kept.all():
        stock, suspended, quoted = stock[kept], suspended[kept], quoted[kept]
        columns = {role: values[kept] for role, values in columns.items()}
    ret = columns["ret"]
    obstacles = np.zeros(len(ret), np.int8)
    # Where several hold, the later one names the cause.
    obstacles[_lacks_volume(stock, columns, quoted)] = Obstacle.NO_VOLUME
    obstacles[is_bad_print(stock, ret)] = Obstacle.BAD_PRINT
    obstacles[_lacks_price(stock, columns)] = Obstacle.NO_PRICE
    obstacles[suspended] = Obstacle.SUSPENDED
    obstacles[is_delisted & _is_last_return(stock, ret)] = Obstacle.DELISTED
    return obstacles


def has_true_price(obstacles: np.ndarray, ret: np.ndarray) -> np.ndarray:
    """Mark the rows at which a label may begin or end. A quote that has moved is a price, even without a trade."""
    has_moved_without_trade = (obstacles == Obstacle.NO_VOLUME) & (ret != 0)
    return (obstacles == Obstacle.NONE) | (obstacles == Obstacle.DELISTED) | has_moved_without_trade


def fill_returns_over_halts(stock: np.ndarray, day: np.ndarray, columns: Columns, counts: Counter[str]) -> None:
    """Fill in, from the prices, each blank return of a stock that trades again after a halt.

    CRSP gives no return from a price that is over ten periods old, and a holder bears that move all the same.
    """
    if "close" not in columns:
        return
    ret, close = columns["ret"], columns["close"]
    is_gap = np.isnan(ret) & np.isnan(close)
    follows_gap = (np.roll(is_gap, 1) | (day - np.roll(day, 1) > 1)) & _follows_own_row(stock)
    is_delisting = columns.get("delisting_flag", close * 0) > 0  # its return is put in later
    lacks_return = follows_gap & np.isnan(ret) & ~is_gap & ~is_delisting
    if not lacks_return.any():
        return
    row_before_gap = last_known(stock, np.where(is_gap, np.nan, np.arange(len(ret))))
    rows = np.flatnonzero(lacks_return & ~np.isnan(row_before_gap))
    before = row_before_gap[rows].astype(np.intp)
    # From the best to the worst. A halt often hides a reverse split, which the market cap does not show as a gain.
    adjusted = close / columns.get("price_factor", np.nan)
    for price in (columns.get("adj_close"), adjusted, columns.get("market_cap"), close):
        if price is not None:
            ret[rows] = np.where(np.isnan(ret[rows]), price[rows] / price[before] - 1, ret[rows])
    counts["blank returns that run past a halt, taken from the prices"] += int((~np.isnan(ret[rows])).sum())


def extreme_moves(columns: Columns) -> np.ndarray:
    """Return each rise that closed at the day's high and each fall that closed at its low, and NaN for other rows.

    A day without a high and a low may have closed at either.
    """
    move = columns["ret"]
    if {"close", "previous_close"} <= columns.keys():  # the exchange measures its limits from this
        from_previous = columns["close"] / columns["previous_close"] - 1
        move = np.where(np.isnan(from_previous), move, from_previous)
    is_extreme = np.abs(move) > _LEAST_LIMIT_MOVE
    if {"close", "high", "low"} <= columns.keys():
        end_of_range = np.where(move > 0, columns["high"], columns["low"])
        is_extreme &= ~(np.abs(columns["close"] / end_of_range - 1) > 1e-5)
    return np.where(is_extreme, move, np.nan)


def _lacks_price(stock: np.ndarray, columns: Columns) -> np.ndarray:
    """Mark the rows without a price of their own. A blank return counts, since the next one then spans both days."""
    has_return = ~np.isnan(columns["ret"])
    prices = [~np.isnan(columns[role]) for role in ("close", "adj_close") if role in columns]
    if not prices:
        return ~has_return
    has_price = np.any(prices, axis=0)
    has_had_price = _has_been(stock, has_price)
    is_first_price = has_price & ~(np.roll(has_had_price, 1) & _follows_own_row(stock))
    return ~(has_return | is_first_price) | (has_had_price & ~has_price)


def _lacks_volume(stock: np.ndarray, columns: Columns, quoted: np.ndarray) -> np.ndarray:
    """Mark the rows without a trade. A stock's volume counts only once it has had one, as an index never does."""
    if "volume" in columns:
        has_traded = columns["volume"] > 0
        is_zero_at_first = (columns["volume"] == 0) & _is_ever(stock, has_traded)
        return is_zero_at_first | (_has_been(stock, has_traded) & ~has_traded)
    is_quote = quoted & _has_been(stock, ~quoted & ~np.isnan(columns.get("close", np.nan)))
    return is_quote | _repeats_its_price(stock, columns["ret"])


def _repeats_its_price(stock: np.ndarray, ret: np.ndarray) -> np.ndarray:
    """Mark the long runs of unchanged prices with which some vendors fill a halt, in a stock that usually moves."""
    is_unchanged = ret == 0
    run = np.cumsum(~is_unchanged | ~_follows_own_row(stock))
    is_in_long_run = is_unchanged & (np.bincount(run, is_unchanged)[run] >= _LEAST_REPEATS)
    if not is_in_long_run.any():
        return is_in_long_run
    # The long runs have no say in what is usual, since a vendor may repeat a dead stock's price for years.
    own = stock - stock[0]
    moves = np.bincount(own, np.abs(ret) > 0)
    usually_moves = (moves >= _LEAST_MOVES) & (moves > np.bincount(own, is_unchanged & ~is_in_long_run))
    return is_in_long_run & usually_moves[own]


def is_bad_print(stock: np.ndarray, ret: np.ndarray) -> np.ndarray:
    """Mark the rows from a large move until the stock's next move undoes it. A huge one may last a few rows."""
    with np.errstate(divide="ignore", invalid="ignore"):
        move = np.log1p(ret)
        large = np.flatnonzero(np.abs(move) > _LEAST_BAD_PRINT * (1 - _MOST_LEFT_OF_BAD_PRINT))
        first, then = large[:-1], large[1:]
        size = np.abs(move[first])
        is_undone = (np.abs(move[first] + move[then]) < _MOST_LEFT_OF_BAD_PRINT * size) & (stock[first] == stock[then])
    moves = np.cumsum(np.abs(ret) > 0)
    is_soon = (moves[then] == moves[first] + 1) | (size > _LEAST_LASTING_BAD_PRINT)
    is_soon &= then - first <= _MOST_ROWS_OF_BAD_PRINT
    is_bad = np.zeros(len(ret), bool)
    for start, stop in np.column_stack([first, then])[is_undone & is_soon & (size > _LEAST_BAD_PRINT)]:
        if not is_bad[start - 1]:  # the move that ends one bad print begins no other
            is_bad[start:stop] = True
    return is_bad


def _is_delisted(stock: np.ndarray, columns: Columns) -> np.ndarray:
    """Mark all rows of each stock whose delisting the file records."""
    is_recorded = np.zeros(len(stock), bool)
    if "delisting_flag" in columns:
        is_recorded |= columns["delisting_flag"] > 0
    if "delisting_code" in columns:
        is_recorded |= columns["delisting_code"] >= FIRST_EXIT_CODE
    if "delisting_return" in columns:
        is_recorded |= np.nan_to_num(columns["delisting_return"]) != 0
    if "delisting_unexplained" in columns:  # with neither a return nor a reason, it counts as a stock that just leaves
        is_recorded &= ~(columns["delisting_unexplained"] & np.isnan(columns["delisting_return"]))
    return _is_ever(stock, is_recorded)


def _is_last_return(stock: np.ndarray, ret: np.ndarray) -> np.ndarray:
    with_return = np.flatnonzero(~np.isnan(ret))
    is_last = np.zeros(len(stock), bool)
    is_last[with_return[np.diff(stock[with_return], append=-1) != 0]] = True
    return is_last


def _follows_own_row(stock: np.ndarray) -> np.ndarray:
    return np.append(False, stock[1:] == stock[:-1])


def _has_been(stock: np.ndarray, holds: np.ndarray) -> np.ndarray:
    """Mark the rows from each stock's first on which something holds."""
    return np.maximum.accumulate(np.where(holds, stock, -1)) == stock


def _is_ever(stock: np.ndarray, holds: np.ndarray) -> np.ndarray:
    """Mark all rows of each stock of which something holds on any row."""
    own = stock - stock[0]
    return (np.bincount(own, holds) > 0)[own]
