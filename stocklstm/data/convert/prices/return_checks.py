"""Doubts about a file's returns that only all of its rows, or the names of its other columns, can raise."""

import re
from collections import Counter

import numpy as np

from stocklstm import console
from stocklstm.data.convert.column_names import simple_name
from stocklstm.data.convert.layouts import returns
from stocklstm.data.convert.prices.schema import PriceSchema

# Counted while cleaning, and taken out of the counts again by `repeats_the_close`.
_COMPARED = "given returns beside a close"
_ADJUSTED = "given returns that are not the close's change"
_ROUNDING = 0.002  # of a return, besides that of two closes to a cent
_MOST_ADJUSTED_SHARE = 0.0002  # dividends alone would show on twenty times as many rows
GIVEN_SOURCES = (returns.GIVEN, returns.IN_PER_CENT, returns.GIVEN_WITHOUT_DIVIDENDS)

_PRICE_LIKE = re.compile(
    r"adj.*(close|price|prc)|(close|price|prc).*adj|(tot|total)r(et|eturn)?i(ndex|dx)|returnindex|^t?ri$|[hq]fq|复权"
)
_RETURN_LIKE = re.compile(
    r"return|^(tot|total|daily|adj|stock|log)?ret\d?d?$|^ret.*div|pctch|chgpct|pchange|收益率|回报率|涨跌幅"
)
_WITH_DIVIDENDS = re.compile(r"tot|div|dvd|adj|gross|^t?ri$|hfq|复权")
_OF_OTHER_THINGS = re.compile(
    r"forward|fwd|next|future|lead|target|label|market|mkt|bench|excess|^sp|sp500|spx|^[ev]w|open|high|low|factor"
)


def equals_change_in_close(stock: np.ndarray, close: np.ndarray, ret: np.ndarray, counts: Counter[str]) -> np.ndarray:
    """For each row, whether a return that the vendor gives is only that."""
    gap = np.abs(ret - returns.change(stock, close))
    tolerance = _ROUNDING + 0.011 * (1 + np.abs(ret)) / close
    counts[_COMPARED] += int(np.count_nonzero(~np.isnan(gap)))
    counts[_ADJUSTED] += int(np.count_nonzero(gap > tolerance))
    return gap <= tolerance


def repeats_the_close(counts: Counter[str]) -> bool:
    """Whether the vendor's return never allows for a split or a dividend that the close does not."""
    compared = counts.pop(_COMPARED, 0)
    adjusted = counts.pop(_ADJUSTED, 0)
    return compared > 0 and adjusted <= _MOST_ADJUSTED_SHARE * compared


def better_return_warnings(schema: PriceSchema, is_only_the_close: bool) -> list[str]:
    source = schema.return_source
    is_weak = is_only_the_close or source.may_hold_splits or source.dividends.startswith(returns.WITHOUT_DIVIDENDS)
    if not is_weak and (schema.layout.has_total_returns or source not in GIVEN_SOURCES):
        return []
    warnings = []
    if is_only_the_close and source is returns.IN_PER_CENT:
        warnings.append(
            "the change in per cent only repeats that of the close. Unless the close is adjusted, each bonus issue "
            "and dividend reads as a loss. Export adjusted prices."
        )
    for column in schema.left_out:
        name = simple_name(column)
        role = "adj_close" if _PRICE_LIKE.search(name) else "ret" if _RETURN_LIKE.search(name) else None
        is_better = is_weak or _WITH_DIVIDENDS.search(name)
        if role and is_better and not _OF_OTHER_THINGS.search(name):
            option = console.command_line(f"--data.columns.{role}={column}")
            warnings.append(f"the column {column!r} may give a better return than the one in use. If so, add {option}.")
    return warnings
