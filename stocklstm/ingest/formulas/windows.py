"""The rolling statistics that pandas lacks, or computes slowly or with rounding that later rows affect.

Numba compiles this. Each skips blanks, and works its window out afresh.
"""

from functools import cache

import numba
import numpy as np
from numba.extending import register_jitable

from stocklstm.common.compiling import Function, compile_once

_STATISTICS = (
    "Quantile",
    "Rank",
    "IdxMax",
    "IdxMin",
    "WMA",
    "Mad",
    "Skew",
    "Kurt",
    "Cov",
    "Corr",
    "Slope",
    "Rsquare",
    "Resi",
)
_QUANTILE, _RANK, _IDX_MAX, _IDX_MIN, _WMA, _MAD, _SKEW, _KURT, _COV, _CORR, _SLOPE, _RSQUARE, _RESI = range(13)
_LEAST_VARIANCE = 2e-5**2  # Qlib gives no correlation with a series that is flatter


def over_windows(
    statistic: str, x: np.ndarray, y: np.ndarray, starts: np.ndarray, min_periods: int, share: float = 0.5
) -> np.ndarray:
    """Return a statistic of the rows from each row's start to itself. Only Cov and Corr read `y`."""
    is_known = np.isfinite(x) & np.isfinite(y)
    x, y = np.where(is_known, x, np.nan), np.where(is_known, y, np.nan)
    kind = _STATISTICS.index("Quantile" if statistic == "Med" else statistic)
    return _compiled()(kind, x, y, np.ascontiguousarray(starts, np.int64), min_periods, float(share))


@cache
def _compiled() -> Function:
    vector, integer = numba.float64[::1], numba.int64
    signature = vector(integer, vector, vector, integer[::1], integer, numba.float64)
    return compile_once("the formulas' operators", {_rolling_statistics: signature})[0]


def _rolling_statistics(
    kind: int, x: np.ndarray, y: np.ndarray, starts: np.ndarray, min_periods: int, share: float
) -> np.ndarray:
    found = np.empty(len(x))
    in_order = np.empty(len(x))  # the window's values, for a quantile
    count = 0
    first = 0
    for row in range(len(x)):
        for leaving in range(first, starts[row]):
            if not np.isnan(x[leaving]):
                count -= 1
                if kind == _QUANTILE:
                    _remove(in_order, count, x[leaving])
        first = starts[row]
        if not np.isnan(x[row]):
            if kind == _QUANTILE:
                _insert(in_order, count, x[row])
            count += 1

        if count < min_periods:
            found[row] = np.nan
        elif kind == _QUANTILE:
            place = share * (count - 1)
            below = int(place)
            found[row] = in_order[below] + (place - below) * (in_order[min(below + 1, count - 1)] - in_order[below])
        elif kind <= _WMA:
            found[row] = _by_place(kind, x, first, row, count)
        elif kind <= _KURT:
            found[row] = _of_moments(kind, x, first, row, count)
        else:
            found[row] = _of_pairs(kind, x, y, first, row, count)
    return found


@register_jitable(_nrt=False)
def _insert(in_order: np.ndarray, count: int, value: float) -> None:
    while count and in_order[count - 1] > value:
        in_order[count] = in_order[count - 1]
        count -= 1
    in_order[count] = value


@register_jitable(_nrt=False)
def _remove(in_order: np.ndarray, left: int, value: float) -> None:
    for place in range(left):
        if in_order[place] >= value:
            in_order[place] = in_order[place + 1]


@register_jitable(_nrt=False)
def _by_place(kind: int, x: np.ndarray, first: int, last: int, count: int) -> float:
    total = 0.0
    if kind == _RANK:
        for row in range(first, last + 1):
            total += (x[row] < x[last]) + (x[row] <= x[last])
        return (total + 1) / 2 / count if total else np.nan
    if kind == _WMA:  # Qlib divides the weighted mean by the count once more
        for row in range(first, last + 1):
            total += 0.0 if np.isnan(x[row]) else (row - first + 1) * x[row]
        return total / ((last - first + 1) * (last - first + 2) / 2) / count
    sign = 1.0 if kind == _IDX_MAX else -1.0
    best = -np.inf
    for row in range(first, last + 1):
        if sign * x[row] > best:
            best = sign * x[row]
            total = row - first + 1
    return total


@register_jitable(_nrt=False)
def _of_moments(kind: int, x: np.ndarray, first: int, last: int, count: int) -> float:
    mean = 0.0
    for row in range(first, last + 1):
        mean += 0.0 if np.isnan(x[row]) else x[row] / count
    sizes, squares, cubes, fourths = 0.0, 0.0, 0.0, 0.0
    for row in range(first, last + 1):
        gap = 0.0 if np.isnan(x[row]) else x[row] - mean
        sizes += abs(gap)
        squares += gap * gap
        cubes += gap * gap * gap
        fourths += gap * gap * gap * gap
    if kind == _MAD:
        return sizes / count
    if count < (3 if kind == _SKEW else 4):
        return np.nan
    if squares <= 1e-28 * count * mean * mean:  # all are equal, and pandas gives these
        return 0.0 if kind == _SKEW else -3.0
    n = float(count)
    if kind == _SKEW:
        return n * (n - 1) ** 0.5 / (n - 2) * cubes / squares**1.5
    return (n - 1) / ((n - 2) * (n - 3)) * ((n + 1) * n * fourths / squares**2 - 3 * (n - 1))


@register_jitable(_nrt=False, fastmath={"reassoc"})  # so that the sums are taken in SIMD registers
def _of_pairs(kind: int, x: np.ndarray, y: np.ndarray, first: int, last: int, count: int) -> float:
    """Relate x to y or, for a trend, to the rows' numbers. Sums are of gaps to a known row, which keeps them exact."""
    if count < 2:
        return np.nan
    known = last
    while np.isnan(x[known]):
        known -= 1
    sum_x, sum_y, xx, yy, xy = 0.0, 0.0, 0.0, 0.0, 0.0
    for row in range(np.uint64(first), np.uint64(known)):  # unsigned, or each index is checked for a minus
        is_blank = np.isnan(x[row])
        to_known = y[row] - y[known] if kind <= _CORR else float(row) - known
        gap_x = 0.0 if is_blank else x[row] - x[known]
        gap_y = 0.0 if is_blank else to_known
        sum_x += gap_x
        sum_y += gap_y
        xx += gap_x * gap_x
        yy += gap_y * gap_y
        xy += gap_x * gap_y
    xx -= sum_x * sum_x / count
    yy -= sum_y * sum_y / count
    xy -= sum_x * sum_y / count
    if kind == _COV:
        return xy / (count - 1)
    if kind == _SLOPE:
        return xy / yy
    if kind == _RESI:
        return (xy / yy * sum_y - sum_x) / count if known == last else np.nan
    if min(xx, yy) <= _LEAST_VARIANCE * (count - 1):
        return np.nan
    return xy * xy / (xx * yy) if kind == _RSQUARE else xy / (xx * yy) ** 0.5
