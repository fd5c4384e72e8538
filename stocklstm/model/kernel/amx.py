"""Products in bf16 on Intel's AMX, which multiplies a square of 16 x 16 pairs by another in one instruction.

Its eight registers each hold one square. Here 0 to 2 hold the sums, 3 holds a square of a, and 4 to 6 those of b.
On any other processor the instructions are left out, and nothing calls the products.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stocklstm.model.kernel.processor import HAS_AMX, SQUARE, TILE
from stocklstm.model.kernel.simd import INDEX, Pointer, call, instruction, integer, pointer, prefetch, routine

_BYTE = ir.IntType(8)
_FLOAT_BYTES = 4
_LINE = 16  # floats in a cache line
_A = 3
_FIRST_B = 4


def _write(builder: Any, name: str, *values: Any) -> None:
    if HAS_AMX:
        call(builder, f"llvm.x86.{name}", ir.VoidType(), *values)


@instruction(types.void)
def begin(builder: Any) -> None:
    """Give this thread's registers their shape. Other libraries set their own, so do it in each pass."""
    palette = [1] + [0] * 15
    bytes_in_row = [SQUARE * _FLOAT_BYTES, 0] * 8 + [0] * 16
    rows = [SQUARE] * 8 + [0] * 8
    shapes = ir.ArrayType(_BYTE, 64)(palette + bytes_in_row + rows)
    _write(builder, "ldtilecfg", builder.bitcast(cgutils.alloca_once_value(builder, shapes), _BYTE.as_pointer()))


@instruction(types.void)
def end(builder: Any) -> None:
    """Release the registers, since those that are in use slow down each switch between threads."""
    _write(builder, "tilerelease")


def _move(builder: Any, name: str, register: int, start: Any, vector: int, row: Any) -> None:
    """Load or store the square that lies `vector` squares to the right of `start`."""
    place = builder.bitcast(builder.gep(start, [INDEX(vector * SQUARE)]), _BYTE.as_pointer())
    _write(builder, name, _BYTE(register), place, builder.mul(row, INDEX(_FLOAT_BYTES)))


def _each_vector(builder: Any, width: Any) -> Any:
    """Yield each square's number in turn, to write the instructions that run if `width` reaches it."""
    for vector in range(TILE // SQUARE):
        with builder.if_then(builder.icmp_signed(">", width, INDEX(vector * SQUARE))):
            yield vector


@instruction(types.void)
def _clear_sums(builder: Any) -> None:
    for vector in range(TILE // SQUARE):
        _write(builder, "tilezero", _BYTE(vector))


@instruction(types.void, pointer, integer, integer)
def _load_sums(builder: Any, c: Any, c_row: Any, width: Any) -> None:
    for vector in _each_vector(builder, width):
        _move(builder, "tileloadd64", vector, c, vector, c_row)


@instruction(types.void, pointer, integer, integer)
def _store_sums(builder: Any, c: Any, c_row: Any, width: Any) -> None:
    for vector in _each_vector(builder, width):
        _move(builder, "tilestored64", vector, c, vector, c_row)


@instruction(types.void, pointer, integer, pointer, integer, integer)
def _add_to_sums(builder: Any, a: Any, a_row: Any, b: Any, b_row: Any, width: Any) -> None:
    """Add the product of one square of a with up to three of b."""
    _move(builder, "tileloadd64", _A, a, 0, a_row)
    for vector in _each_vector(builder, width):
        _move(builder, "tileloadd64", _FIRST_B + vector, b, vector, b_row)
        _write(builder, "tdpbf16ps", _BYTE(vector), _BYTE(_A), _BYTE(_FIRST_B + vector))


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
    coming: Pointer,
    coming_size: int,
) -> None:
    """Compute c = a @ b in bf16 on AMX, as `products.multiply` does. `steps` is a whole number of squares."""
    ahead = -(-coming_size // (_LINE * (steps // SQUARE) * -(-rows // SQUARE))) * _LINE
    for row in range(0, rows, SQUARE):
        _clear_sums()
        for step in range(0, steps, SQUARE):
            _add_to_sums(a + (row * a_row + step * SQUARE), SQUARE, b + step * b_row, b_row, lanes)
            for line in range(0, ahead, _LINE):
                prefetch(coming + line)
            coming = coming + ahead
        _store_sums(c + row * lanes, lanes, lanes)


@routine
def add_products(c: Pointer, c_row: int, a: Pointer, b: Pointer, rows: int, width: int, days: int, lanes: int) -> None:
    """Add each day's a @ b to c in bf16 on AMX."""
    for row in range(0, rows, SQUARE):
        _load_sums(c + row * c_row, c_row, width)
        for day in range(days):
            for lane in range(0, lanes, SQUARE):
                a_here = a + ((day * rows + row) * TILE + lane)
                _add_to_sums(a_here, TILE, b + (day * lanes + lane) * TILE, TILE, width)
        _store_sums(c + row * c_row, c_row, width)
