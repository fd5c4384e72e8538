"""The kernel's work on whole matrices: products, transposes and copies. All are row-major, with a stride for a row."""

import itertools
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from . import simd
from .simd import Pointer, bf16_pair, instruction, integer, load, pointer, routine, splat, store
from .target import REGISTERS, ROWS, TILE, VECTORS, WIDTH

_INDEX = ir.IntType(64)
_LINE = 16  # floats in a cache line
# A product reads this many rows of b again and again, so they must stay in the level 1 cache.
_CACHED_STEPS = 4800 // TILE


class _Operands(NamedTuple):
    """The LLVM values of a product c = a @ b, summed over days. A name ending in `_row` or `_day` is a stride."""

    c: Any
    c_row: Any
    a: Any
    a_row: Any
    a_day: Any
    b: Any
    b_row: Any
    days: Any
    steps: Any  # the columns of a, and the rows of b, in one day
    add: Any  # whether to add to c, rather than overwrite it


def _at(builder: Any, start: Any, *terms: tuple[Any, Any]) -> Any:
    """The address `start + count * stride + ...`, for (count, stride) terms of Python's or LLVM's integers."""
    address = start
    for term in terms:
        count, stride = (_INDEX(factor) if isinstance(factor, int) else factor for factor in term)
        address = builder.gep(address, [builder.mul(count, stride)])
    return address


def _write_block(builder: Any, multiply_add: Any, rows: range, vectors: int, operands: _Operands) -> None:
    """Write the instructions for these rows of the product, each `vectors` registers wide."""
    cells = list(itertools.product(rows, range(vectors)))
    places = {(row, vector): _at(builder, operands.c, (row, operands.c_row), (vector, WIDTH)) for row, vector in cells}
    sums = {cell: cgutils.alloca_once_value(builder, simd.FLOATS(0.0)) for cell in cells}  # these become registers
    with builder.if_then(operands.add):
        for cell in cells:
            builder.store(simd.write_load(builder, places[cell]), sums[cell])

    with cgutils.for_range(builder, operands.days) as day, cgutils.for_range(builder, operands.steps) as step:
        row_of_b = builder.add(builder.mul(day.index, operands.steps), step.index)
        b_here = _at(builder, operands.b, (row_of_b, operands.b_row))
        columns = [simd.write_load(builder, _at(builder, b_here, (vector, WIDTH))) for vector in range(vectors)]
        for row in rows:
            a_here = _at(builder, operands.a, (row, operands.a_row), (day.index, operands.a_day), (step.index, 1))
            factor = simd.write_splat(builder, builder.load(a_here))
            for vector, column in enumerate(columns):
                total = sums[row, vector]
                builder.store(multiply_add(builder, factor, column, builder.load(total)), total)

    for cell in cells:
        simd.write_store(builder, places[cell], builder.load(sums[cell]))


_OPERAND_TYPES = _Operands(
    c=pointer,
    c_row=integer,
    a=pointer,
    a_row=integer,
    a_day=integer,
    b=pointer,
    b_row=integer,
    days=integer,
    steps=integer,
    add=types.boolean,
)


@instruction(types.void, types.boolean, integer, *_OPERAND_TYPES)
def _block(builder: Any, bf16: Any, width: Any, *operands: Any) -> None:
    """ROWS rows of a product, written out for each number of vectors so that every sum has a register of its own."""
    fp32 = builder.not_(bf16)
    for has_precision, multiply_add in ((fp32, simd.write_fma), (bf16, simd.write_bf16_dot)):
        for vectors in range(1, VECTORS + 1):
            has_width = builder.icmp_signed("==", width, _INDEX(vectors * WIDTH))
            with builder.if_then(builder.and_(has_precision, has_width)):
                # With too few registers for all the sums, the block is done in two halves.
                height = ROWS if ROWS * vectors < REGISTERS else ROWS // 2
                for top in range(0, ROWS, height):
                    _write_block(builder, multiply_add, range(top, top + height), vectors, _Operands(*operands))


_prefetch = instruction(types.void, pointer)(simd.write_prefetch)


@routine
def multiply(
    c: Pointer,
    a: Pointer,
    a_row: int,
    b: Pointer,
    rows: int,
    steps: int,
    lanes: int,
    bf16: bool,
    coming: Pointer,
    coming_size: int,
) -> None:
    """c[rows, lanes] = a[rows, steps] @ b[steps, lanes]. With `bf16`, each float of a and b holds two steps.

    `a` and `c` must have room for whole blocks of ROWS. Meanwhile the `coming_size` floats at `coming`, which the
    caller needs next, are fetched into the cache, a few lines before each block.
    """
    parts = -(-steps // _CACHED_STEPS)
    steps_per_part = -(-steps // parts)
    fetched_per_block = (coming_size // _LINE // (parts * -(-rows // ROWS)) + 1) * _LINE
    for first in range(0, steps, steps_per_part):
        count = min(steps_per_part, steps - first)
        for row in range(0, rows, ROWS):
            for line in range(0, fetched_per_block, _LINE):
                _prefetch(coming + line)
            coming = coming + fetched_per_block
            weights = a + (row * a_row + first)
            inputs = b + first * lanes
            _block(bf16, lanes, c + row * lanes, lanes, weights, a_row, 0, inputs, lanes, 1, count, first > 0)


@routine
def add_products(
    c: Pointer, c_row: int, a: Pointer, b: Pointer, rows: int, width: int, days: int, lanes: int, bf16: bool
) -> None:
    """c[rows, width] += a[day][rows, lanes] @ b[day][lanes, TILE], over days. With `bf16`, a float holds two days."""
    for row in range(0, rows, ROWS):
        _block(bf16, width, c + row * c_row, c_row, a + row * lanes, lanes, rows * lanes, b, TILE, days, lanes, True)


@instruction(types.void, pointer, integer, pointer, integer)
def _transpose_square(builder: Any, target: Any, target_row: Any, source: Any, source_row: Any) -> None:
    """Swap the off-diagonal halves, then the off-diagonal quarters of each half, and so on."""
    rows = [simd.write_load(builder, _at(builder, source, (row, source_row))) for row in range(WIDTH)]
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
        simd.write_store(builder, _at(builder, target, (row, target_row)), values)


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
def pair_rows(target: Pointer, source: Pointer, rows: int, size: int) -> None:
    """Pack each two rows of `size` floats into one row of bf16 pairs. `target` may be `source`."""
    for row in range(0, rows, 2):
        for at in range(0, size, WIDTH):
            second = load(source + ((row + 1) * size + at)) if row + 1 < rows else splat(0)
            store(target + (row // 2 * size + at), bf16_pair(load(source + (row * size + at)), second))


@routine
def clear(target: Pointer, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(target + at, splat(0))


@routine
def copy(target: Pointer, source: Pointer, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(target + at, load(source + at))
