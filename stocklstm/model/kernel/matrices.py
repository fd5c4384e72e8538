"""Transposes and copies of whole matrices, and dropout. All are row-major, with a stride for a row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from stocklstm.model.kernel import simd
from stocklstm.model.kernel.layout import Problem
from stocklstm.model.kernel.processor import TILE, WIDTH
from stocklstm.model.kernel.simd import (
    Pointer,
    address,
    bf16_pair,
    dropout_factors,
    instruction,
    integer,
    load,
    pointer,
    routine,
    splat,
    store,
)


@instruction(types.void, pointer, integer, pointer, integer)
def _transpose_square(builder: Any, target: Any, target_row: Any, source: Any, source_row: Any) -> None:
    _write_transposed(builder, target, target_row, list(_square(builder, source, source_row)))


@instruction(types.void, pointer, pointer, pointer, integer)
def _transpose_paired_squares(builder: Any, target: Any, first: Any, second: Any, source_row: Any) -> None:
    both = zip(_square(builder, first, source_row), _square(builder, second, source_row), strict=True)
    _write_transposed(builder, target, TILE, [simd.write_bf16_pair(builder, *rows) for rows in both])


def _square(builder: Any, source: Any, source_row: Any) -> Iterator[Any]:
    return (simd.write_load(builder, address(builder, source, (row, source_row))) for row in range(WIDTH))


def _write_transposed(builder: Any, target: Any, target_row: Any, rows: list[Any]) -> None:
    """Transpose one WIDTH x WIDTH block in registers, and store it."""
    size = WIDTH // 2
    while size:
        # A shuffle picks from the lanes of two rows. Those of the second are numbered from WIDTH.
        upper = simd.INTS([WIDTH + lane - size if lane & size else lane for lane in range(WIDTH)])
        lower = simd.INTS([WIDTH + lane if lane & size else lane + size for lane in range(WIDTH)])
        for row in range(WIDTH):
            if not row & size:
                pair = (rows[row], rows[row + size])
                rows[row] = builder.shuffle_vector(*pair, upper)
                rows[row + size] = builder.shuffle_vector(*pair, lower)
        size //= 2
    for row, values in enumerate(rows):
        simd.write_store(builder, address(builder, target, (row, target_row)), values)


@routine
def transpose(target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, columns: int) -> None:
    """Transpose the source's `rows` and `columns`. The last squares overlap others, so nothing else is touched."""
    if rows < WIDTH or columns < WIDTH:
        for row in range(rows):
            for column in range(columns):
                to_cell = target + (column * target_row + row)
                from_cell = source + (row * source_row + column)
                simd.store_one(to_cell, simd.load_one(from_cell))
        return
    for top in range(0, rows, WIDTH):
        row = min(top, rows - WIDTH)
        for left in range(0, columns, WIDTH):
            column = min(left, columns - WIDTH)
            to_square = target + (column * target_row + row)
            from_square = source + (row * source_row + column)
            _transpose_square(to_square, target_row, from_square, source_row)


@routine
def pair_rows(target: Pointer, source: Pointer, rows: int, lanes: int, pairs: int) -> None:
    """Pack each two rows into one row of bf16 pairs, of which `target` gets `pairs`. Those past `rows` are zeros."""
    for pair in range(pairs):
        row = 2 * pair
        for at in range(0, lanes, WIDTH):
            first = load(source + (row * lanes + at)) if row < rows else splat(0)
            second = load(source + ((row + 1) * lanes + at)) if row + 1 < rows else splat(0)
            store(target + (pair * lanes + at), bf16_pair(first, second))


@routine
def pair_days(matrices: Pointer, days: int, rows: int, lanes: int) -> None:
    """Turn two days' pairs of rows, which take turns in a matrix, into each row's pairs of days, in place.

    Rows are TILE floats apart. A last day with no partner gets zeros.
    """
    for day in range(0, days, 2):
        for row in range(0, rows, 2):
            for lane in range(0, lanes, WIDTH):
                own = matrices + ((day // 2 * rows + row) * TILE + lane)
                first = load(own)
                second = load(own + TILE) if day + 1 < days else splat(0)
                store(own, simd.lower_halves(first, second))
                store(own + TILE, simd.upper_halves(first, second))


@routine
def transpose_pairs(target: Pointer, first: Pointer, second: Pointer, rows: int, lanes: int) -> None:
    """Pack two [rows, lanes] into one [lanes, rows] of bf16 pairs, in whole squares. Its rows are TILE floats apart."""
    for row in range(0, rows, WIDTH):
        for lane in range(0, lanes, WIDTH):
            at = row * lanes + lane
            _transpose_paired_squares(target + (lane * TILE + row), first + at, second + at, lanes)


def gather(source: np.ndarray, places: np.ndarray, target: np.ndarray) -> None:
    """Write source[places]. Compiled, this takes under half the time of torch's or NumPy's."""
    for number in range(len(places)):
        target[number] = source[places[number]]


def sum_shares(sums: np.ndarray, first_vector: int, by_lane: np.ndarray, runs: np.ndarray, target: np.ndarray) -> None:
    """Add up the shares' gradients, in the order of the weights. `runs` has the start and length of each stretch.

    A row of `sums` has a share's matrices, and from `first_vector` on room for the totals of its `by_lane` and a zero.
    """
    shares, vectors, lanes = by_lane.shape
    for share in range(shares):
        for vector in range(vectors):
            total = np.float32(0)
            for lane in range(lanes):
                total += by_lane[share, vector, lane]
            sums[share, first_vector + vector] = total
        sums[share, first_vector + vectors] = 0
        at = np.uint64(0)
        for run in range(len(runs)):
            start = runs[run, 0]
            for place in range(runs[run, 1]):
                target[at + place] += sums[share, start + place]
            at += runs[run, 1]


@routine
def clear(target: Pointer, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(target + at, splat(0))


@routine
def copy(target: Pointer, source: Pointer, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(target + at, load(source + at))


@routine
def pass_between_layers(
    problem: Problem, target: Pointer, source: Pointer, layer: int, day: int, first: int, lanes: int
) -> None:
    """Copy a day's input of `layer`, or its gradient, through dropout. `first` is the tile's first sequence."""
    if problem.dropout == 0:
        copy(target, source, problem.hidden * lanes)
        return
    for unit in range(problem.hidden):
        # A number's place in [layers, days, hidden, batch] decides its mask, so the tiling does not.
        counter = ((layer * problem.days + day) * problem.hidden + unit) * problem.batch + first
        for lane in range(0, lanes, WIDTH):
            at = unit * lanes + lane
            store(target + at, load(source + at) * dropout_factors(problem.seed, counter + lane, problem.dropout))
