"""Two Numba types, a SIMD register of float32 and a pointer to float32, with the operations that the kernel needs.

Numba's own vectoriser cannot be told to keep values in registers, so each operation writes its LLVM instructions.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stocklstm.model.kernel.processor import HAS_BF16_DOT, WIDTH


class _BFloat(ir.Type):
    """LLVM's type for bf16, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


# For annotations. Values of these types exist only in compiled code.
Vector: TypeAlias = Any
Pointer: TypeAlias = Any

# LLVM's types: single numbers, and registers full of them.
FLOAT = ir.FloatType()
INT = ir.IntType(32)
INDEX = ir.IntType(64)
FLOATS = ir.VectorType(FLOAT, WIDTH)
INTS = ir.VectorType(INT, WIDTH)
_BFLOATS = ir.VectorType(_BFloat(), 2 * WIDTH)
_UPPER_HALF = 0xFFFF0000  # the bits of a float32 that a bf16 keeps
_LOWER_HALF = 0x0000FFFF
_NAN = 0x7FC00000
_GATE_STEP = 2.0**-14

# For functions that only compiled code calls. They allocate nothing and never raise.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}
routine: Callable[[Callable[..., Any]], Any] = njit(**_INNER)
inline: Callable[[Callable[..., Any]], Any] = njit(forceinline=True, **_INNER)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


class _Native(types.Type):
    """A Numba type that is nothing but an LLVM type."""


vector = _Native("stocklstm_vector")
pointer = _Native("stocklstm_pointer")
integer = types.intp


@register_model(_Native)
class _NativeModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Native) -> None:
        super().__init__(manager, kind, FLOATS if kind == vector else FLOAT.as_pointer())


def instruction(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `write(builder, *values)`, which writes LLVM instructions, into a function that compiled code can call."""

    def define(write: Callable[..., Any]) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            # Numba hands over the arguments as one tuple, in whatever types the caller had them.
            given = zip(
                cgutils.unpack_tuple(builder, values[0], len(arguments)), signature.args[0], arguments, strict=True
            )
            converted = [context.cast(builder, value, had, wanted) for value, had, wanted in given]
            written = write(builder, *converted)
            return context.get_dummy_value() if result == types.void else written

        def typed(typing: Any, *given: Any) -> Any:
            given_types = [types.unliteral(kind) for kind in given]
            signature = result(types.StarArgTuple.from_types(given_types))
            return signature, emit

        typed.__name__ = write.__name__
        return intrinsic(typed)

    return define


def _operator(symbol: Any, result: _Native, right: Any, write: Callable[..., Any]) -> None:
    """Let compiled code apply an operator, such as +, to a value of type `result` and one of type `right`."""

    def typed(a: Any, b: Any) -> Any:
        return result if (a, types.unliteral(b)) == (result, right) else None

    type_callable(symbol)(lambda typing: typed)
    lower_builtin(symbol, result, right)(lambda context, builder, signature, values: write(builder, *values))


_operator(operator.add, pointer, integer, lambda builder, start, offset: builder.gep(start, [offset]))
_operator(operator.add, vector, vector, ir.IRBuilder.fadd)
_operator(operator.sub, vector, vector, ir.IRBuilder.fsub)
_operator(operator.mul, vector, vector, ir.IRBuilder.fmul)
_operator(operator.truediv, vector, vector, ir.IRBuilder.fdiv)


@_intrinsic
def start_of(typing: Any, array: Any) -> Any:
    """Return a pointer to an array's first float."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, *values).data

    return pointer(array), emit


@_intrinsic
def take_number(typing: Any, counter: Any) -> Any:
    """Atomically return counter[0] and add one to it, so that no two threads get the same number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = context.make_array(counter)(context, builder, *values).data
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit


def address(builder: Any, start: Any, *terms: tuple[Any, Any]) -> Any:
    """Return `start + count * stride + ...`, for (count, stride) terms of Python's or LLVM's integers."""
    for term in terms:
        count, stride = (INDEX(factor) if isinstance(factor, int) else factor for factor in term)
        start = builder.gep(start, [builder.mul(count, stride)])
    return start


def write_load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, FLOATS.as_pointer()), align=4)


def write_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, FLOATS.as_pointer()), align=4)


def write_splat(builder: Any, value: Any) -> Any:
    """Fill every lane of a register with `value`."""
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(ir.Undefined), value, INT(0))
    return builder.shuffle_vector(first, first, INTS([0] * WIDTH))


def write_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute a * b + c, in one instruction where the processor has it."""
    return call(builder, f"llvm.fmuladd.v{WIDTH}f32", FLOATS, a, b, c)


def write_bf16_dot(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Add two products to c, where each lane of a and b holds two bf16 numbers."""
    if HAS_BF16_DOT:
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return call(builder, name, FLOATS, c, builder.bitcast(a, _BFLOATS), builder.bitcast(b, _BFLOATS))
    # What that instruction does, so that the rest of the bf16 path can be tested on any processor.
    c = write_fma(builder, _upper_bf16(builder, a), _upper_bf16(builder, b), c)
    return write_fma(builder, _lower_bf16(builder, a), _lower_bf16(builder, b), c)


def _upper_bf16(builder: Any, pairs: Any) -> Any:
    bits = builder.bitcast(pairs, INTS)
    return builder.bitcast(builder.and_(bits, INTS(_UPPER_HALF)), FLOATS)


def _lower_bf16(builder: Any, pairs: Any) -> Any:
    bits = builder.bitcast(pairs, INTS)
    return builder.bitcast(builder.shl(bits, INTS(16)), FLOATS)


def write_prefetch(builder: Any, address: Any) -> None:
    for_reading = INT(0)
    into_level_2 = INT(2)
    as_data = INT(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_level_2, as_data)


load = instruction(vector, pointer)(write_load)
store = instruction(types.void, pointer, vector)(write_store)
prefetch = instruction(types.void, pointer)(write_prefetch)
splat = instruction(vector, types.float32)(write_splat)
fma = instruction(vector, vector, vector, vector)(write_fma)


@instruction(types.float32, pointer)
def load_one(builder: Any, address: Any) -> Any:
    return builder.load(address)


@instruction(types.void, pointer, types.float32)
def store_one(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, address)


@instruction(vector, vector, types.float32)
def clamp(builder: Any, x: Any, limit: Any) -> Any:
    """Clamp to ±limit. A NaN stays a NaN, so that a run that diverged is noticed."""
    low = write_splat(builder, builder.fneg(limit))
    high = write_splat(builder, limit)
    x = builder.select(builder.fcmp_ordered(">", low, x), low, x)
    return builder.select(builder.fcmp_ordered("<", high, x), high, x)


@instruction(vector, vector, types.float32)
def zero_below(builder: Any, x: Any, limit: Any) -> Any:
    """Set the lanes of x whose absolute value is below `limit` to zero."""
    size = call(builder, f"llvm.fabs.v{WIDTH}f32", FLOATS, x)
    is_small = builder.fcmp_ordered("<", size, write_splat(builder, limit))
    return builder.select(is_small, FLOATS(0.0), x)


def write_bf16_pair(builder: Any, first: Any, second: Any) -> Any:
    """Round both to bf16, and pack `first` into the lower half of each lane and `second` into the upper half."""

    def rounded(x: Any) -> Any:
        bits = builder.add(builder.bitcast(x, INTS), INTS(0x8000))  # half of a bf16's last place
        is_nan = builder.fcmp_unordered("uno", x, x)  # the addition could turn a NaN into a number
        return builder.select(is_nan, INTS(_NAN), bits)

    lower = builder.lshr(rounded(first), INTS(16))
    upper = builder.and_(rounded(second), INTS(_UPPER_HALF))
    return builder.bitcast(builder.or_(lower, upper), FLOATS)


bf16_pair = instruction(vector, vector, vector)(write_bf16_pair)


@instruction(vector, vector, vector)
def lower_halves(builder: Any, first: Any, second: Any) -> Any:
    """Pair the lower halves of two pairs."""
    first, second = (builder.bitcast(each, INTS) for each in (first, second))
    return builder.bitcast(builder.or_(builder.and_(first, INTS(_LOWER_HALF)), builder.shl(second, INTS(16))), FLOATS)


@instruction(vector, vector, vector)
def upper_halves(builder: Any, first: Any, second: Any) -> Any:
    """Pair the upper halves of two pairs."""
    first, second = (builder.bitcast(each, INTS) for each in (first, second))
    return builder.bitcast(builder.or_(builder.lshr(first, INTS(16)), builder.and_(second, INTS(_UPPER_HALF))), FLOATS)


@inline
def gate_pair(first: Vector, second: Vector) -> Vector:
    """Pack two numbers from -1 to 1 as whole steps of 2**-14. In bf16, a gate above 0.998 would have no gradient."""
    rounder = splat(1.5 * 2**23 * _GATE_STEP)  # a sum with this has the steps in its last bits
    return lower_halves(first + rounder, second + rounder)


@instruction(vector, vector, integer)
def gate_in(builder: Any, pairs: Any, half: Any) -> Any:
    """Unpack the first (0) or second (1) number of a `gate_pair`."""
    bits = builder.bitcast(pairs, INTS)
    on_top = builder.select(builder.icmp_signed("==", half, INDEX(0)), builder.shl(bits, INTS(16)), bits)
    return builder.fmul(builder.sitofp(builder.ashr(on_top, INTS(16)), FLOATS), FLOATS(_GATE_STEP))


@instruction(vector, integer, integer, types.float64)
def dropout_factors(builder: Any, seed: Any, counter: Any, rate: Any) -> Any:
    """Return 0 or 1 / (1 - rate) in each lane, by a hash of `counter + lane`, so that no mask need be stored."""
    counters = builder.add(write_splat(builder, builder.trunc(counter, INT)), INTS(list(range(WIDTH))))
    bits = builder.mul(counters, INTS(0x9E3779B9))  # the golden ratio, which spreads neighbours far apart
    bits = builder.add(bits, write_splat(builder, builder.trunc(seed, INT)))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # the constants of MurmurHash3's last step
        bits = builder.xor(bits, builder.lshr(bits, INTS(shift)))
        bits = builder.mul(bits, INTS(factor))

    double = ir.DoubleType()
    threshold = builder.fptoui(builder.fmul(rate, double(2.0**32 - 1)), INT)
    kept_share = builder.fsub(double(1), rate)
    scale = builder.fptrunc(builder.fdiv(double(1), kept_share), FLOAT)
    dropped = builder.icmp_unsigned("<", bits, write_splat(builder, threshold))
    return builder.select(dropped, FLOATS(0.0), write_splat(builder, scale))


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call one of LLVM's built-in functions."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)
