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

from .target import HAS_BF16_DOT, WIDTH


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


# For annotations. Values of these types exist only in compiled code.
Vector: TypeAlias = Any
Pointer: TypeAlias = Any
FLOAT, INT = ir.FloatType(), ir.IntType(32)
FLOATS, INTS = ir.VectorType(FLOAT, WIDTH), ir.VectorType(INT, WIDTH)
_BFLOATS = ir.VectorType(_BFloat(), 2 * WIDTH)

# For functions that only compiled code calls. They allocate nothing and never raise.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}
routine: Callable[[Callable[..., Any]], Any] = njit(**_INNER)
inline: Callable[[Callable[..., Any]], Any] = njit(forceinline=True, **_INNER)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


class _Native(types.Type):
    """A Numba type that is nothing but an LLVM type."""


vector, pointer, integer = _Native("stocklstm_vector"), _Native("stocklstm_pointer"), types.intp


@register_model(_Native)
class _NativeModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Native) -> None:
        super().__init__(manager, kind, FLOATS if kind == vector else FLOAT.as_pointer())


def instruction(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `write(builder, *values)`, which writes LLVM instructions, into a function that compiled code can call."""

    def define(write: Callable[..., Any]) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, values[0]), signature.args[0], arguments, strict=True)
            value = write(builder, *(context.cast(builder, *each) for each in given))
            return context.get_dummy_value() if result == types.void else value

        def typed(typing: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types([types.unliteral(kind) for kind in given])), emit

        typed.__name__ = write.__name__
        return intrinsic(typed)

    return define


def _operator(symbol: Any, result: _Native, right: Any, write: Callable[..., Any]) -> None:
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
    return pointer(array), lambda context, builder, _, values: context.make_array(array)(context, builder, *values).data


@_intrinsic
def take_number(typing: Any, counter: Any) -> Any:
    """Atomically return counter[0] and add one to it, so that no two threads get the same number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = context.make_array(counter)(context, builder, *values).data
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit


def write_load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, FLOATS.as_pointer()), align=4)


def write_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, FLOATS.as_pointer()), align=4)


def write_splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(ir.Undefined), value, INT(0))
    return builder.shuffle_vector(first, first, INTS([0] * WIDTH))


def write_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{WIDTH}f32", FLOATS, a, b, c)


def write_bf16_dot(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """c plus two products, where each lane of a and b holds two bf16 numbers."""
    if HAS_BF16_DOT:
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return _call(builder, name, FLOATS, c, builder.bitcast(a, _BFLOATS), builder.bitcast(b, _BFLOATS))
    # What that instruction does, so that the rest of the bf16 path can be tested on any processor.
    for widen in (lambda bits: builder.and_(bits, INTS(0xFFFF0000)), lambda bits: builder.shl(bits, INTS(16))):
        left, right = (builder.bitcast(widen(builder.bitcast(each, INTS)), FLOATS) for each in (a, b))
        c = write_fma(builder, left, right, c)
    return c


def write_prefetch(builder: Any, address: Any) -> None:
    for_reading, into_level_2, as_data = INT(0), INT(2), INT(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_level_2, as_data)


load = instruction(vector, pointer)(write_load)
store = instruction(types.void, pointer, vector)(write_store)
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
    low, high = write_splat(builder, builder.fneg(limit)), write_splat(builder, limit)
    x = builder.select(builder.fcmp_ordered(">", low, x), low, x)
    return builder.select(builder.fcmp_ordered("<", high, x), high, x)


@instruction(vector, vector, types.float32)
def zero_below(builder: Any, x: Any, limit: Any) -> Any:
    size = _call(builder, f"llvm.fabs.v{WIDTH}f32", FLOATS, x)
    return builder.select(builder.fcmp_ordered("<", size, write_splat(builder, limit)), FLOATS(0.0), x)


@instruction(vector, vector, vector)
def bf16_pair(builder: Any, first: Any, second: Any) -> Any:
    """Both rounded to bf16, which is the upper half of a float32, and packed into the lower and the upper half."""

    def rounded(x: Any) -> Any:
        bits = builder.add(builder.bitcast(x, INTS), INTS(0x8000))
        return builder.select(builder.fcmp_unordered("uno", x, x), INTS(0x7FC00000), bits)

    packed = builder.or_(builder.lshr(rounded(first), INTS(16)), builder.and_(rounded(second), INTS(0xFFFF0000)))
    return builder.bitcast(packed, FLOATS)


@instruction(vector, integer, integer, types.float64)
def dropout_factors(builder: Any, seed: Any, counter: Any, rate: Any) -> Any:
    """0 or 1 / (1 - rate) in each lane, from a hash of `counter + lane`. Backward repeats it, so no mask is stored."""
    bits = builder.add(write_splat(builder, builder.trunc(counter, INT)), INTS(list(range(WIDTH))))
    bits = builder.add(builder.mul(bits, INTS(0x9E3779B9)), write_splat(builder, builder.trunc(seed, INT)))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # the constants of MurmurHash3's last step
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, INTS(shift))), INTS(factor))
    double = ir.DoubleType()
    threshold = builder.fptoui(builder.fmul(rate, double(2.0**32 - 1)), INT)
    scale = builder.fptrunc(builder.fdiv(double(1), builder.fsub(double(1), rate)), FLOAT)
    dropped = builder.icmp_unsigned("<", bits, write_splat(builder, threshold))
    return builder.select(dropped, FLOATS(0.0), write_splat(builder, scale))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)
