"""Compile the kernel's two passes, and the gathers of its weights."""

from functools import cache

import numba

from stocklstm.common.compiling import Function, compile_once
from stocklstm.model.kernel import backward, forward, matrices, processor
from stocklstm.model.kernel.layout import Problem


@cache
def compiled() -> list[Function]:
    """Return the compiled forward and backward passes, `gather` and `sum_shares`."""
    problem = numba.typeof(Problem(0, 0, 0, 0, 0, 0, 0, 0, False, False, 0.0, 0))
    tiles = numba.int64[:, ::1]
    counter = numba.int64[::1]
    floats = numba.float32[::1]
    signatures: dict[Function, object] = {
        forward.forward: numba.void(problem, tiles, counter, *[floats] * 6),
        backward.backward: numba.void(problem, tiles, *[floats] * 8),
        matrices.gather: [numba.void(each, numba.uint32[::1], each) for each in (floats, numba.int16[::1])],
        matrices.sum_shares: numba.void(
            numba.float32[:, ::1], numba.int64, numba.float32[:, :, ::1], numba.uint64[:, ::1], floats
        ),
    }
    target = [processor.TRIPLE, processor.CPU, processor.FEATURES, processor.HAS_AMX]
    return compile_once("the fused LSTM kernel", signatures, target, _nrt=False)
