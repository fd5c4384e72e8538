"""The kernel's matrix products, in blocks whose sums stay in registers. With AMX, bf16 ones go to `amx`."""

import itertools
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from stocklstm.model.kernel import amx, simd
from stocklstm.model.kernel.processor import HAS_AMX, IS_ARM, REGISTERS, ROWS, TILE, VECTORS, WIDTH
from stocklstm.model.kernel.simd import INDEX, Pointer, address, instruction, integer, pointer, routine

# A product reads this many rows of b again and again, so they must stay in the level 1 cache.
_CACHED_STEPS = 4800 // TILE
# The steps in one turn of the inner loop. NEON needs a register for each factor: given several steps, LLVM loads
# their factors early, and moves sums to the stack to make room.
_STEPS_IN_TURN = 1 if IS_ARM else 4


class _Operands(NamedTuple):
    """The LLVM values of a product c = a @ b, summed over days. A name ending in `_row` or `_day` is a stride."""

    c: Any
    c_row: Any
    a: Any
    a_day: Any
    b: Any
    b_row: Any
    days: Any
    steps: Any  # the columns of a, and the rows of b, in one day
    add: Any  # whether to add to c, rather than overwrite it
    coming: Any  # memory to fetch into the cache meanwhile
    coming_step: Any  # the floats by which it advances in a step


_OPERAND_TYPES = _Operands(
    c=pointer,
    c_row=integer,
    a=pointer,
    a_day=integer,
    b=pointer,
    b_row=integer,
    days=integer,
    steps=integer,
    add=types.boolean,
    coming=pointer,
    coming_step=integer,
)


def _block_of(a_row: int, a_step: int, fetches: bool) -> Any:
    """Return an instruction for one block. With a's strides fixed here, its loop has no addresses to work out."""

    def write_rows(builder: Any, multiply_add: Any, rows: range, vectors: int, operands: _Operands) -> None:
        """Write the instructions for these rows of the product, each `vectors` registers wide."""
        cells = list(itertools.product(rows, range(vectors)))
        places = {cell: address(builder, operands.c, (cell[0], operands.c_row), (cell[1], WIDTH)) for cell in cells}
        sums = {cell: cgutils.alloca_once_value(builder, simd.FLOATS(0.0)) for cell in cells}  # these become registers
        with builder.if_then(operands.add):
            for cell in cells:
                builder.store(simd.write_load(builder, places[cell]), sums[cell])

        def write_step(day: Any, step: Any) -> None:
            row_of_b = builder.add(builder.mul(day, operands.steps), step)
            b_here = address(builder, operands.b, (row_of_b, operands.b_row))
            a_here = address(builder, operands.a, (day, operands.a_day), (step, a_step))
            columns = [simd.write_load(builder, address(builder, b_here, (vector, WIDTH))) for vector in range(vectors)]
            for row in rows:
                factor = simd.write_splat(builder, builder.load(address(builder, a_here, (row, a_row))))
                for vector, column in enumerate(columns):
                    total = sums[row, vector]
                    builder.store(multiply_add(builder, factor, column, builder.load(total)), total)

        # The lower half of a block fetches the lines between those of the upper half.
        half_step = builder.lshr(operands.coming_step, INDEX(1))
        coming = address(builder, operands.coming, (rows.start // len(rows), half_step))
        turn = INDEX(_STEPS_IN_TURN)
        in_whole_turns = builder.sub(operands.steps, builder.urem(operands.steps, turn))
        with cgutils.for_range(builder, operands.days) as day:
            with cgutils.for_range_slice(builder, INDEX(0), in_whole_turns, turn) as (first, _):
                for later in range(_STEPS_IN_TURN):
                    step = builder.add(first, INDEX(later))
                    if fetches:
                        simd.write_prefetch(builder, address(builder, coming, (step, operands.coming_step)))
                    write_step(day.index, step)
            if fetches:
                with cgutils.for_range_slice(builder, in_whole_turns, operands.steps, INDEX(1)) as (step, _):
                    write_step(day.index, step)

        for cell in cells:
            simd.write_store(builder, places[cell], builder.load(sums[cell]))

    @instruction(types.void, types.boolean, integer, *_OPERAND_TYPES)
    def block(builder: Any, bf16: Any, width: Any, *operands: Any) -> None:
        """Compute ROWS rows of a product. Each number of vectors is written out, so every sum has a register."""
        kinds = [(builder.not_(bf16), simd.write_fma)]
        if not HAS_AMX:
            kinds.append((bf16, simd.write_bf16_dot))
        for (has_precision, multiply_add), vectors in itertools.product(kinds, range(1, VECTORS + 1)):
            has_width = builder.icmp_signed("==", width, INDEX(vectors * WIDTH))
            with builder.if_then(builder.and_(has_precision, has_width)):
                # With too few registers for all the sums, the block is done in two halves.
                height = ROWS if ROWS * vectors < REGISTERS else ROWS // 2
                for top in range(0, ROWS, height):
                    write_rows(builder, multiply_add, range(top, top + height), vectors, _Operands(*operands))

    return block


_weights_block = _block_of(a_row=1, a_step=ROWS, fetches=True)
_gradients_block = _block_of(a_row=TILE, a_step=1, fetches=False)


@routine
def multiply(
    c: Pointer,
    a: Pointer,
    a_row: int,
    b: Pointer,
    b_row: int,
    rows: int,
    steps: int,
    lanes: int,
    bf16: bool,
    coming: Pointer,
    coming_size: int,
) -> None:
    """Compute c[rows, lanes] = a[rows, steps] @ b[steps, lanes]. With `bf16`, a float of a or b holds two steps.

    `a` is packed as `packing._packed` does, and `c` has room for whole blocks. Meanwhile the `coming_size` floats at
    `coming`, which the caller needs next, are fetched into the cache.
    """
    if HAS_AMX and bf16:
        amx.multiply(c, a, a_row, b, b_row, rows, steps, lanes, coming, coming_size)
        return
    parts = -(-steps // _CACHED_STEPS)
    steps_per_part = -(-steps // (parts * _STEPS_IN_TURN)) * _STEPS_IN_TURN
    ahead = -(-coming_size // (steps * -(-rows // ROWS)))
    for first in range(0, steps, steps_per_part):
        count = min(steps_per_part, steps - first)
        inputs = b + first * b_row
        for row in range(0, rows, ROWS):
            weights = a + (row * a_row + first * ROWS)
            _weights_block(
                bf16, lanes, c + row * lanes, lanes, weights, 0, inputs, b_row, 1, count, first > 0, coming, ahead
            )
            coming = coming + count * ahead


@routine
def add_products(
    c: Pointer, c_row: int, a: Pointer, b: Pointer, rows: int, width: int, days: int, lanes: int, bf16: bool
) -> None:
    """Add a[day][rows, lanes] @ b[day][lanes, width] to c[rows, width], for each day.

    With `bf16`, a float holds two days. The rows of both a and b are TILE floats apart.
    """
    if HAS_AMX and bf16:
        amx.add_products(c, c_row, a, b, rows, width, days, lanes)
        return
    for row in range(0, rows, ROWS):
        _gradients_block(
            bf16, width, c + row * c_row, c_row, a + row * TILE, rows * TILE, b, TILE, days, lanes, True, c, 0
        )
