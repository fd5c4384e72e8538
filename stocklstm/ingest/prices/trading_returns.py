"""Each row's return from trading, before any delisting, and the checks that it is what its column claims."""

import re
from collections import Counter

import numpy as np

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.ingest.column_names import simple_name
from stocklstm.ingest.layouts import returns
from stocklstm.ingest.layouts.returns import Columns, change, refuse_percentages
from stocklstm.ingest.prices.false_returns import find_jumps, find_misapplied
from stocklstm.ingest.prices.obstacles import fill_returns_over_halts
from stocklstm.ingest.prices.price_schema import PriceSchema
from stocklstm.ingest.prices.whole_file import COMPARED, HIGHER, LOWER, FileFacts, Sightings
from stocklstm.ingest.staging.sorted_rows import StockChunk

_RETURN_ROUNDING = 0.002  # of a return, besides that of two closes to a cent
_MOST_LOST = 0.25  # a raw close that is further from the vendor's return has probably split
_GIVEN_SOURCES = (returns.GIVEN, returns.IN_PER_CENT, returns.GIVEN_WITHOUT_DIVIDENDS)
_OF_ONE_DAY = (*_GIVEN_SOURCES, returns.FROM_PREVIOUS_CLOSE)  # these know nothing of the stock's last row

_PRICE_LIKE = re.compile(
    r"adj.*(close|price|prc)|(close|price|prc).*adj|(tot|total)r(et|eturn)?i(ndex|dx)|returnindex|^t?ri$|[hq]fq|复权"
)
_RETURN_LIKE = re.compile(
    r"return|^(tot|total|daily|adj|stock|log)?ret\d?d?$|^ret.*div|pctch|chgpct|pchange|收益率|回报率|涨跌幅"
)
_WITH_DIVIDENDS = re.compile(r"tot|div|dvd|adj|gross|^t?ri$|hfq|复权")
_OF_OTHER_THINGS = re.compile(
    r"forward|fwd|next|future|lead|target|label|market|mkt|bench|excess|^sp|sp500|spx|^[ev]w|open|high|low|factor"
    r"|(un|non|not|no)adj|raw|未复权|不复权"
)


def trading_returns(
    chunk: StockChunk, columns: Columns, schema: PriceSchema, facts: FileFacts, seen: Sightings, counts: Counter[str]
) -> np.ndarray:
    """Compute each row's return. One that a split has made is blank."""
    stock = chunk.stock
    source = schema.return_source
    ret = source.compute(stock, columns)
    _check_units(stock, columns, ret, schema)
    is_code = ret < -1
    counts["return codes below -1 read as missing"] += int(is_code.sum())
    ret[is_code] = np.nan
    if "close" not in columns:
        return ret

    from_closes = change(stock, columns["close"])
    is_of_closes = ~(np.abs(ret - from_closes) > _RETURN_ROUNDING + 0.011 * (1 + np.abs(ret)) / columns["close"])
    if source in _OF_ONE_DAY or source is returns.ADJUSTED:
        is_compared = _follows_last_day(chunk, from_closes) & ~np.isnan(ret)
        seen.count_by_day(COMPARED, chunk.day[is_compared])
        seen.count_by_day(HIGHER, chunk.day[is_compared & ~is_of_closes & (ret > from_closes)])
        seen.count_by_day(LOWER, chunk.day[is_compared & ~is_of_closes & (ret < from_closes)])
    if source in _OF_ONE_DAY and schema.is_daily:
        _add_lost_moves(chunk, columns, ret, from_closes, is_of_closes, facts, seen, counts)

    fill_returns_over_halts(stock, chunk.day, columns | {"ret": ret}, counts)

    is_raw = np.full(len(ret), "close" in source.roles and not schema.layout.has_adjusted_closes)
    if source is returns.ADJUSTED:
        # If a stock's adjusted closes are all blank or constant while its raw closes move, the raw ones are used.
        is_raw = _never_moves(stock, ret) & ~_never_moves(stock, from_closes)
        counts["returns from closes, as the stock has no adjusted ones"] += int(is_raw.sum())
        ret[is_raw] = from_closes[is_raw]
        is_of_closes |= is_raw
    if source is returns.WITH_ACTIONS and "traded_close" in columns:
        from_closes = change(stock, columns["traded_close"])
    elif "traded_close" in columns:  # the close beside it is adjusted
        is_raw[:] = False
    _blank_splits(chunk, columns, ret, from_closes, is_raw, is_of_closes, schema, seen, counts)
    return ret


def _follows_last_day(chunk: StockChunk, from_closes: np.ndarray) -> np.ndarray:
    """Mark the rows whose stock has a close on them and on the file's date before."""
    has_close_before = np.roll(~np.isnan(from_closes), 1) | (chunk.stock != np.roll(chunk.stock, 2))
    return ~np.isnan(from_closes) & has_close_before & (chunk.day == np.roll(chunk.day, 1) + 1)


def _add_lost_moves(
    chunk: StockChunk,
    columns: Columns,
    ret: np.ndarray,
    from_closes: np.ndarray,
    is_of_closes: np.ndarray,
    facts: FileFacts,
    seen: Sightings,
    counts: Counter[str],
) -> None:
    """Take from the prices each return that follows a missing row, since the vendor's covers only its own day."""
    follows_own_gap = ~is_of_closes & (chunk.day > np.roll(chunk.day, 1) + 1)
    follows_gap = follows_own_gap.copy()
    if facts.after_missing_day is not None:
        follows_gap |= facts.after_missing_day[chunk.day] & ~np.isnan(ret)
    if not follows_gap.any():
        return
    seen.totals["returns that differ after a gap"] += int(follows_own_gap.sum())
    adjusted = columns.get("adj_close", columns["close"] / columns.get("price_factor", np.nan))
    whole_move = change(chunk.stock, adjusted)
    # Without an adjusted price, the vendor may differ from the closes for a split or a dividend within a halt.
    is_safe = facts.repeats_the_close | (~follows_own_gap & (np.abs(ret - from_closes) < _MOST_LOST))
    whole_move = np.where(np.isnan(whole_move) & is_safe, from_closes, whole_move)
    is_lost = follows_gap & (np.abs(whole_move - ret) > np.where(follows_own_gap, _RETURN_ROUNDING, 0))
    counts["returns after a missing day, taken from the prices"] += int(is_lost.sum())
    ret[is_lost] = whole_move[is_lost]
    is_of_closes |= is_lost & (whole_move == from_closes)


def _blank_splits(
    chunk: StockChunk,
    columns: Columns,
    ret: np.ndarray,
    from_closes: np.ndarray,
    is_raw: np.ndarray,
    is_of_closes: np.ndarray,
    schema: PriceSchema,
    seen: Sightings,
    counts: Counter[str],
) -> None:
    """Note the jumps by a split's ratio, and blank those of daily raw closes. A vendor's own return is kept."""
    if "close" in schema.return_source.roles:
        misapplied, applied = find_misapplied(ret, from_closes)
        seen.note("misapplied", misapplied, chunk.stock, chunk.day, ret)
        seen.totals["applied"] += applied
        counts["false moves from a split or a factor, read as no return"] += len(misapplied)
        ret[misapplied] = np.nan
    if schema.layout.has_adjusted_closes:
        return

    jumps, other_moves = find_jumps(chunk.stock, chunk.day, columns, from_closes, schema.is_daily)
    seen.totals["jumps in closes"] += len(jumps)
    seen.totals["other moves"] += len(other_moves)
    jumps = jumps[np.abs(ret[jumps]) > 0.25]  # the others are explained
    jumps = jumps[is_raw[jumps] | is_of_closes[jumps] & ("traded_close" not in columns)]
    seen.note("jumps", jumps, chunk.stock, chunk.day, ret)
    blanked = jumps[is_raw[jumps] & schema.is_daily]
    seen.totals["blanked jumps"] += len(blanked)
    counts["unexplained jumps by a split's ratio, read as no return"] += len(blanked)
    ret[blanked] = np.nan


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
    """Refuse a column of per cents that has been divided by 100 already, as the closes show."""
    given = columns["ret_percent"] / 100
    from_closes = change(stock, columns["close"])
    comparable = (np.abs(from_closes) > 0.002) & ~np.isnan(given)
    ratios = given[comparable] / from_closes[comparable]
    if len(ratios) > 5 and np.median(np.abs(ratios)) < 0.1:
        cause = f"The column {column!r} should be in per cent, but it is far smaller than the closes' changes"
        raise UserError(f"{cause}. If it holds fractions, add {console.command_line(f'--data.columns.ret={column}')}.")


def _never_moves(stock: np.ndarray, ret: np.ndarray) -> np.ndarray:
    """Mark the rows of each stock whose returns are all blank or zero."""
    stock_in_chunk = stock - stock[0]
    moves = np.bincount(stock_in_chunk, weights=np.nan_to_num(ret) != 0)
    return (moves == 0)[stock_in_chunk]


def better_return_warnings(schema: PriceSchema, is_only_the_close: bool) -> list[str]:
    """Name the unused columns that may give a better return than the one in use."""
    source = schema.return_source
    is_weak = is_only_the_close or source in returns.WEAK or source.dividends.startswith(returns.WITHOUT_DIVIDENDS)
    if not is_weak and (schema.layout.has_total_returns or source not in _GIVEN_SOURCES):
        return []
    warnings = []
    for column in schema.left_out:
        name = simple_name(column)
        role = "adj_close" if _PRICE_LIKE.search(name) else "ret" if _RETURN_LIKE.search(name) else None
        is_better = is_weak or _WITH_DIVIDENDS.search(name)
        if role and is_better and not _OF_OTHER_THINGS.search(name):
            option = console.command_line(f"--data.columns.{role}={column}")
            warnings.append(f"the column {column!r} may give a better return than the one in use. If so, add {option}.")
    return warnings
