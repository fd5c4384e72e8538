"""Each row's return from trading, before any delisting, and the checks that it is what its column claims."""

from collections import Counter

import numpy as np

from stocklstm import console
from stocklstm.compat.reading import Fault, ReadingRules
from stocklstm.data.convert.layouts import returns
from stocklstm.data.convert.layouts.returns import Columns, ReturnSource, change, refuse_percentages
from stocklstm.data.convert.prices.return_checks import GIVEN_SOURCES, equals_change_in_close
from stocklstm.data.convert.prices.schema import PriceSchema
from stocklstm.errors import UserError

SPLIT_JUMPS = "closes that jump by a split's ratio, kept"
_SPLIT_RATIOS = np.array([1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100])
# How far the log of a jump may be from a ratio's. Real moves of 3 for 2 are common, so those must match more closely.
_SPLIT_TOLERANCES = np.where(_SPLIT_RATIOS < 2, 0.04, 0.07)


def trading_returns(
    stock: np.ndarray, columns: Columns, schema: PriceSchema, rules: ReadingRules, counts: Counter[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's return, and whether it looks like a split that was not allowed for."""
    source = schema.return_source
    ret = source.compute(stock, columns)
    _check_units(stock, columns, ret, schema)
    is_code = ret < -1
    counts["return codes below -1 read as missing"] += int(is_code.sum())
    ret[is_code] = np.nan

    may_be_split = _may_hold_splits(stock, columns, ret, source)
    if source in GIVEN_SOURCES and "close" in columns:  # whether that means anything shows only once all is read
        may_be_split = equals_change_in_close(stock, columns["close"], ret, counts)
    if source is returns.ADJUSTED and "close" in columns:
        # If a stock's adjusted closes are all blank or constant while its raw closes move, the raw ones are used.
        from_closes = change(stock, columns["close"])
        lacks_adjusted = _never_moves(stock, ret) & ~_never_moves(stock, from_closes)
        if lacks_adjusted.any() and not rules.keeps(Fault.NO_FALLBACK_TO_CLOSES):
            counts["returns from closes, as the stock has no adjusted ones"] += int(lacks_adjusted.sum())
            ret[lacks_adjusted] = from_closes[lacks_adjusted]
            may_be_split = lacks_adjusted

    split_like = may_be_split & _jumps_by_a_split_ratio(ret)
    counts[SPLIT_JUMPS] += int(split_like.sum())
    return ret, split_like


def _check_units(stock: np.ndarray, columns: Columns, ret: np.ndarray, schema: PriceSchema) -> None:
    """Refuse per cent where fractions are expected, and the other way round."""
    source = schema.return_source
    if source in (returns.GIVEN, returns.GIVEN_WITHOUT_DIVIDENDS):
        (role,) = source.roles
        column = schema.roles[role]
        refuse_percentages(ret, column, f"Add {console.command_line(f'--data.columns.ret_percent={column}')}.")
    elif "ret_percent" in source.roles and "close" in columns:
        _refuse_fractions(stock, columns, schema.roles["ret_percent"])


def _refuse_fractions(stock: np.ndarray, columns: Columns, column: str) -> None:
    """A user may have divided the vendor's column by 100 already. The closes show it."""
    given = columns["ret_percent"] / 100
    from_closes = change(stock, columns["close"])
    comparable = (np.abs(from_closes) > 0.002) & ~np.isnan(given)
    ratios = given[comparable] / from_closes[comparable]
    if len(ratios) > 5 and np.median(np.abs(ratios)) < 0.1:
        cause = f"The column {column!r} should be in per cent, but it is far smaller than the closes' changes"
        raise UserError(f"{cause}. If it holds fractions, add {console.command_line(f'--data.columns.ret={column}')}.")


def _may_hold_splits(stock: np.ndarray, columns: Columns, ret: np.ndarray, source: ReturnSource) -> np.ndarray:
    if source.may_hold_splits:
        return np.ones(len(ret), bool)
    if "close" in source.roles:  # where a factor changed the return, it may be upside down or applied twice
        return np.abs(ret - change(stock, columns["close"])) > 0.1
    return np.zeros(len(ret), bool)


def _never_moves(stock: np.ndarray, ret: np.ndarray) -> np.ndarray:
    """For each row, whether all of its stock's returns are blank or zero."""
    stock_in_chunk = stock - stock[0]
    moves = np.bincount(stock_in_chunk, weights=np.nan_to_num(ret) != 0)
    return (moves == 0)[stock_in_chunk]


def _jumps_by_a_split_ratio(ret: np.ndarray) -> np.ndarray:
    """The price falls or rises by a usual ratio, give or take an ordinary day's move."""
    large = np.flatnonzero((ret < -0.3) | (ret > 0.8))
    jump = np.abs(np.log(1 + ret[large].clip(-0.9999)))
    distance = np.abs(jump[:, None] - np.log(_SPLIT_RATIOS))
    found = np.zeros(len(ret), bool)
    found[large] = (distance < _SPLIT_TOLERANCES).any(axis=1)
    return found
