"""The kernel's work on whole matrices: products, transposes and copies. All are row-major, with a stride for a row."""

from itertools import product as combinations
from typing import Any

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


def _at(builder: Any, start: Any, *terms: tuple[Any, Any]) -> Any:
    """start + count * stride + ..."""
    for term in terms:
        start = builder.gep(start, [builder.mul(*(_INDEX(x) if isinstance(x, int) else x for x in term))])
    return start


def _write_block(builder: Any, multiply_add: Any, rows: range, vectors: int, *operands: Any) -> None:
    c, c_row, a, a_row, a_day, b, b_row, days, steps, add = operands
    cells = list(combinations(rows, range(vectors)))
    places = {(row, v): _at(builder, c, (row, c_row), (v, WIDTH)) for row, v in cells}
    sums = {cell: cgutils.alloca_once_value(builder, simd.FLOATS(0.0)) for cell in cells}  # these become registers
    with builder.if_then(add):
        for cell in cells:
            builder.store(simd.write_load(builder, places[cell]), sums[cell])
    with cgutils.for_range(builder, days) as day, cgutils.for_range(builder, steps) as step:
        b_here = _at(builder, b, (builder.add(builder.mul(day.index, steps), step.index), b_row))
        columns = [simd.write_load(builder, _at(builder, b_here, (v, WIDTH))) for v in range(vectors)]
        for row in rows:
            a_here = _at(builder, a, (row, a_row), (day.index, a_day), (step.index, 1))
            factor = simd.write_splat(builder, builder.load(a_here))
            for v, column in enumerate(columns):
                builder.store(multiply_add(builder, factor, column, builder.load(sums[row, v])), sums[row, v])
    for cell in cells:
        simd.write_store(builder, places[cell], builder.load(sums[cell]))


@instruction(
    types.void,
    types.boolean,
    integer,
    pointer,
    integer,
    pointer,
    integer,
    integer,
    pointer,
    *[integer] * 3,
    types.boolean,
)
def _block(builder: Any, bf16: Any, width: Any, *operands: Any) -> None:
    """ROWS rows of a product, written out for each number of vectors so that every sum has a register of its own."""
    for wanted, multiply_add in ((builder.not_(bf16), simd.write_fma), (bf16, simd.write_bf16_dot)):
        for vectors in range(1, VECTORS + 1):
            with builder.if_then(builder.and_(wanted, builder.icmp_signed("==", width, _INDEX(vectors * WIDTH)))):
                height = ROWS if ROWS * vectors < REGISTERS else ROWS // 2
                for top in range(0, ROWS, height):
                    _write_block(builder, multiply_add, range(top, top + height), vectors, *operands)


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
    next_: Pointer,
    size: int,
) -> None:
    """c[rows, lanes] = a[rows, steps] @ b[steps, lanes]. With `bf16`, each float of a and b holds two steps.

    `a` and `c` must have room for whole blocks of ROWS. Meanwhile `size` floats at `next_` are fetched into the cache.
    """
    parts = -(-steps // _CACHED_STEPS)
    part = -(-steps // parts)
    ahead = (size // _LINE // (parts * -(-rows // ROWS)) + 1) * _LINE
    for first in range(0, steps, part):
        count = min(part, steps - first)
        for row in range(0, rows, ROWS):
            for line in range(0, ahead, _LINE):
                _prefetch(next_ + line)
            next_ = next_ + ahead
            weights, inputs = a + (row * a_row + first), b + first * lanes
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
    for size in (1 << power for power in reversed(range(WIDTH.bit_length() - 1))):
        upper = simd.INTS([WIDTH + lane - size if lane & size else lane for lane in range(WIDTH)])
        lower = simd.INTS([WIDTH + lane if lane & size else lane + size for lane in range(WIDTH)])
        for row in (row for row in range(WIDTH) if not row & size):
            pair = rows[row], rows[row + size]
            rows[row], rows[row + size] = builder.shuffle_vector(*pair, upper), builder.shuffle_vector(*pair, lower)
    for row, values in enumerate(rows):
        simd.write_store(builder, _at(builder, target, (row, target_row)), values)


@routine
def transpose(target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, columns: int) -> None:
    """`rows` and `columns` are the source's. The last squares overlap those before them, so nothing else is touched."""
    if rows < WIDTH or columns < WIDTH:
        for row in range(rows):
            for column in range(columns):
                simd.store_one(
                    target + (column * target_row + row), simd.load_one(source + (row * source_row + column))
                )
        return
    for top in range(0, rows, WIDTH):
        row = min(top, rows - WIDTH)
        for left in range(0, columns, WIDTH):
            column = min(left, columns - WIDTH)
            _transpose_square(
                target + (column * target_row + row), target_row, source + (row * source_row + column), source_row
            )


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
