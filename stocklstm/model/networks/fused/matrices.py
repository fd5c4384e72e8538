"""Transposes and copies of whole matrices. All are row-major, with a stride for a row."""

from typing import Any

from numba import types

from . import simd
from .simd import Pointer, address, bf16_pair, instruction, integer, load, pointer, routine, splat, store
from .target import TILE, WIDTH


@instruction(types.void, pointer, integer, pointer, integer)
def _transpose_square(builder: Any, target: Any, target_row: Any, source: Any, source_row: Any) -> None:
    """Swap the off-diagonal halves, then the off-diagonal quarters of each half, and so on."""
    rows = [simd.write_load(builder, address(builder, source, (row, source_row))) for row in range(WIDTH)]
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
    """`rows` and `columns` are the source's. The last squares overlap those before them, so nothing else is touched."""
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
def pair_rows(target: Pointer, source: Pointer, source_row: int, rows: int, lanes: int, pairs: int) -> None:
    """Pack each two rows into one row of bf16 pairs, of which `target` gets `pairs`. Those past `rows` are zeros."""
    for pair in range(pairs):
        row = 2 * pair
        for at in range(0, lanes, WIDTH):
            first = load(source + (row * source_row + at)) if row < rows else splat(0)
            second = load(source + ((row + 1) * source_row + at)) if row + 1 < rows else splat(0)
            store(target + (pair * lanes + at), bf16_pair(first, second))


@routine
def pair_days(matrices: Pointer, days: int, rows: int, width: int) -> None:
    """Pack each two days' [rows, width] into one matrix of bf16 pairs, in place. Rows are TILE floats apart."""
    size = rows * TILE
    for day in range(0, days, 2):
        for row in range(0, size, TILE):
            for at in range(row, row + width, WIDTH):
                second = load(matrices + ((day + 1) * size + at)) if day + 1 < days else splat(0)
                store(matrices + (day // 2 * size + at), bf16_pair(load(matrices + (day * size + at)), second))


@routine
def clear(target: Pointer, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(target + at, splat(0))


@routine
def copy(target: Pointer, source: Pointer, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(target + at, load(source + at))
