"""The trees' loops over samples, which Numba compiles. `bins` is [samples, inputs], and `by_column` its transpose.

A sample's residual and a count of 1 share one integer, its tally, so that one addition sums both. Sums of integers do
not depend on their order, and so not on the number of threads.
"""

from functools import cache
from typing import NamedTuple

import numba
import numpy as np

from stocklstm.common.compiling import Function, compile_once

BINS = 64
COUNT_BITS = 24  # the lower ones of a tally
_CACHED_ROWS = 2048


class Loops(NamedTuple):
    to_bins: Function
    histogram: Function
    partition: Function
    subtract: Function
    add_tree: Function


@cache
def loops() -> Loops:
    bins, rows, tallies = numba.uint8[:, ::1], numba.uint32[::1], numba.int64[::1]
    values = numba.float32[:, ::1]
    signatures: dict[Function, object] = {
        _to_bins: bins(values, values),
        _histogram: numba.int64[:, ::1](bins, tallies, rows),
        _partition: numba.int64(numba.uint8[::1], rows, rows, numba.int64),
        _subtract: numba.void(tallies, rows, numba.int64),
        _add_tree: numba.void(numba.float64[::1], bins, numba.uint32[:, ::1], numba.float64[::1]),
    }
    return Loops(*compile_once("the boosted trees", signatures))


def _to_bins(x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Count the edges that each value exceeds. `edges` is [inputs, BINS], filled up with infinity."""
    bins = np.empty(x.shape, np.uint8)
    for row in range(len(x)):
        for column in range(x.shape[1]):
            value = x[row, column]
            below = 0
            for edge in range(BINS):
                below += value > edges[column, edge]
            bins[row, column] = below
    return bins


def _histogram(by_column: np.ndarray, tallies: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Sum these rows' tallies by each column's bins.

    Three columns go at a time, since a stock's days often fall into one bin, where each sum waits for the last.
    """
    last = len(by_column) - 1
    sums = np.zeros((len(by_column) + 2, BINS), np.int64)
    for start in range(0, len(rows), _CACHED_ROWS):
        for place in range(0, len(by_column), 3):
            first = by_column[place]
            second = by_column[min(place + 1, last)]
            third = by_column[min(place + 2, last)]
            for row in rows[start : start + _CACHED_ROWS]:
                tally = tallies[row]
                sums[place, first[row]] += tally
                sums[place + 1, second[row]] += tally
                sums[place + 2, third[row]] += tally
    return sums[: len(by_column)]


def _partition(column: np.ndarray, rows: np.ndarray, scratch: np.ndarray, last_bin: int) -> int:
    """Put the rows up to `last_bin` first, each side in its order, and count them."""
    left = right = np.uint64(0)
    for row in rows:
        # It is written to both sides and kept on one, since a branch would be guessed wrong half of the time.
        goes_right = np.uint64(column[row] > last_bin)
        rows[left] = scratch[right] = row
        left += np.uint64(1) - goes_right
        right += goes_right
    for place in range(right):
        rows[left + place] = scratch[place]
    return int(left)


def _subtract(tallies: np.ndarray, rows: np.ndarray, amount: int) -> None:
    for row in rows:
        tallies[row] -= amount << COUNT_BITS


def _add_tree(forecasts: np.ndarray, bins: np.ndarray, nodes: np.ndarray, values: np.ndarray) -> None:
    """Add each sample's leaf's value. A node is its column, its last bin and its first child, which is 0 in a leaf."""
    for row in range(len(bins)):
        node = np.uint64(0)
        while nodes[node, 2]:
            node = np.uint64(nodes[node, 2]) + np.uint64(bins[row, nodes[node, 0]] > nodes[node, 1])
        forecasts[row] += values[node]
