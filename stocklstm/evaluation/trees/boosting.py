"""Grow boosted trees for the squared error, each by splitting its most gainful leaf, until validation stops gaining."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from stocklstm.evaluation.trees.loops import BINS, COUNT_BITS, loops

LEARNING_RATE = 0.1
MOST_TREES = 500
MOST_LEAVES = 31
PATIENCE = 10
COLUMN_SHARE = 0.5  # drawn for each split. One draw for a whole tree would halve the time, but ranks worse.
_LEAST_GAIN = 2e-7  # in validation's squared error, as a share of the target's variance
_SEED = 2546248239  # scikit-learn's for a random_state of 0, so that a test can compare the very trees
_COUNT_MASK = 2**COUNT_BITS - 1
_FEWEST_ROWS_IN_SHARD = 100_000

Map = Callable[..., list[Any]]


class Tree(NamedTuple):
    nodes: np.ndarray  # as `loops.add_tree` takes them
    values: np.ndarray


@dataclass(frozen=True)
class Forest:
    mean: float
    trees: list[Tree]

    def predict(self, bins: np.ndarray) -> np.ndarray:
        forecasts = np.full(len(bins), self.mean)
        for tree in self.trees:
            loops().add_tree(forecasts, bins, *tree)
        return forecasts


def bin_edges(x: np.ndarray) -> np.ndarray:
    """Return [inputs, BINS] edges from some samples: between an input's values if it has few, else at its quantiles."""
    edges = np.full((x.shape[1], BINS), np.inf, np.float32)
    percents = np.linspace(0, 100, BINS)[1:-1]
    for own, values in zip(edges, np.sort(x.T).astype(np.float64), strict=True):
        distinct = np.unique(values)
        if len(distinct) < BINS:
            found = (distinct[:-1] + distinct[1:]) / 2
        else:
            found = np.unique(np.percentile(values, percents, method="averaged_inverted_cdf"))
        own[: len(found)] = found
    return edges


def to_bins(x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return loops().to_bins(np.ascontiguousarray(x, np.float32), edges)


def boost(
    bins: np.ndarray, y: np.ndarray, val_bins: np.ndarray, val_y: np.ndarray, leaf_samples: int, threads: int = 1
) -> Forest:
    """Fit trees with at least `leaf_samples` in each leaf. There must be fewer than 2 ** COUNT_BITS samples."""
    y = y.astype(np.float64)
    forest = Forest(y.mean(), [])
    # No tree raises the residuals' deviation, so in this unit none of their sums leaves a tally's upper bits.
    unit = (y.std() or 1.0) * len(y) / 2 ** (62 - COUNT_BITS)
    tallies = (np.rint((y - forest.mean) / unit).astype(np.int64) << COUNT_BITS) + 1

    threads = max(1, min(threads, len(y) // _FEWEST_ROWS_IN_SHARD))
    shards = [_Shard(bins[rows], tallies[rows]) for rows in _slices(len(y), threads)]
    val_slices = _slices(len(val_y), threads)
    val_errors = forest.mean - val_y.astype(np.float64)
    losses = [np.square(val_errors).mean()]
    least_gain = _LEAST_GAIN * y.var()
    random = np.random.default_rng(_SEED)

    def validate_latest(rows: slice) -> None:
        loops().add_tree(val_errors[rows], val_bins[rows], *forest.trees[-1])

    with ThreadPoolExecutor(threads) as pool:

        def on_all(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
            """This thread takes a part too. A split takes about a millisecond, so waking it again would show."""
            others = [pool.submit(function, item) for item in items[1:]]
            return [function(items[0]), *(other.result() for other in others)]

        root = reduce(np.add, on_all(_Shard.histogram, shards))
        while len(forest.trees) < MOST_TREES and not _has_stalled(losses, least_gain):
            nodes, steps, root = _grow(shards, root, partial(_leaf, leaf_samples, random), on_all)
            forest.trees.append(Tree(nodes, steps * unit))
            on_all(validate_latest, val_slices)
            losses.append(np.square(val_errors).mean())
    return forest


def _slices(length: int, count: int) -> list[slice]:
    return [slice(*pair) for pair in pairwise(np.arange(count + 1) * length // count)]


def _has_stalled(losses: list[float], least_gain: float) -> bool:
    """Tell whether none of the latest trees has beaten the one before them."""
    return len(losses) > PATIENCE and not min(losses[-PATIENCE:]) < losses[-PATIENCE - 1] - least_gain


class _Shard:
    """One thread's samples, with the rows that are in each node of the growing tree."""

    def __init__(self, bins: np.ndarray, tallies: np.ndarray) -> None:
        self._by_column = np.ascontiguousarray(bins.T)
        self._tallies = tallies
        self._scratch = np.empty(len(bins), np.uint32)
        self._rows = [np.arange(len(bins), dtype=np.uint32)]

    def histogram(self, node: int = 0) -> np.ndarray:
        return loops().histogram(self._by_column, self._tallies, self._rows[node])

    def split(self, node: int, column: int, last_bin: int, side: int) -> np.ndarray:
        """Add a node's two children, and return the histogram of that on one `side`."""
        rows = self._rows[node]
        left = loops().partition(self._by_column[column], rows, self._scratch, last_bin)
        self._rows += [rows[:left], rows[left:]]
        return self.histogram(side - 2)

    def take_steps(self, steps: np.ndarray) -> None:
        """Take each leaf's step off its residuals, and begin the next tree."""
        for node in np.flatnonzero(steps):
            loops().subtract(self._tallies, self._rows[node], steps[node])
        self._rows = [np.arange(len(self._tallies), dtype=np.uint32)]


class _Leaf(NamedTuple):
    """A leaf, with its best split."""

    gain: float
    column: int
    last_bin: int
    smaller_side: int
    mean: float  # of its residuals
    histogram: np.ndarray


def _grow(
    shards: list[_Shard], root: np.ndarray, new_leaf: Callable[..., _Leaf], on_all: Map
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Grow one tree, and take its steps off the residuals.

    Return its nodes, each one's step, and the next root's histogram, which follows from the leaves' without a pass.
    """
    nodes = [(0, 0, 0)]
    leaves = {0: new_leaf(root)}
    while len(leaves) < MOST_LEAVES:
        node, leaf = max(leaves.items(), key=lambda item: item[1].gain)
        if leaf.gain <= 0:
            break
        split = (leaf.column, leaf.last_bin)
        smaller = reduce(np.add, on_all(methodcaller("split", node, *split, leaf.smaller_side), shards))
        larger = leaf.histogram - smaller
        nodes[node] = (*split, len(nodes))
        del leaves[node]
        may_split = len(leaves) + 2 < MOST_LEAVES
        for histogram in (larger, smaller) if leaf.smaller_side else (smaller, larger):
            leaves[len(nodes)] = new_leaf(histogram, may_split)
            nodes.append((0, 0, 0))

    steps = np.zeros(len(nodes), np.int64)
    for node, leaf in leaves.items():
        steps[node] = round(LEARNING_RATE * leaf.mean)
        root = root - (steps[node] << COUNT_BITS) * (leaf.histogram & _COUNT_MASK)
    on_all(methodcaller("take_steps", steps), shards)
    return np.array(nodes, np.uint32), steps, root


def _leaf(leaf_samples: int, random: np.random.Generator, histogram: np.ndarray, may_split: bool = True) -> _Leaf:
    total, count = divmod(int(histogram[0].sum()), 2**COUNT_BITS)
    mean = total / count
    if not may_split or count < 2 * leaf_samples:
        return _Leaf(0, 0, 0, 0, mean, histogram)

    width = len(histogram)
    columns = np.flatnonzero(random.permutation(width) < math.ceil(COLUMN_SHARE * width))
    up_to = histogram[columns].cumsum(axis=1)
    left_count = up_to & _COUNT_MASK
    right_count = count - left_count
    # The fall in the squared error, divided by the count.
    gains = np.square((up_to >> COUNT_BITS) - mean * left_count) / np.maximum(left_count * right_count, 1)
    gains[np.minimum(left_count, right_count) < leaf_samples] = 0
    place, last_bin = divmod(int(gains.argmax()), BINS)
    is_right_smaller = right_count[place, last_bin] < left_count[place, last_bin]
    return _Leaf(gains[place, last_bin] * count, columns[place], last_bin, int(is_right_smaller), mean, histogram)
