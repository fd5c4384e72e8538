"""The memory layout of the kernel's buffers. Sizes are in floats, and both Python and compiled code get them here.

A tile's matrices have a row for each unit and a column, or lane, for each sequence. So no number of units or
features needs padding, and no sequence affects another's rounding.

For each layer and day, a tile has one record: the previous day's output `h`, the day's input `x`, the previous
day's cell `c` and, while training, the day's gates. One more record holds the last day's `h` and `c`.
A unit's four gates are in rows next to each other, in torch's order: input, forget, update, output.
"""

from typing import NamedTuple

from numba.extending import register_jitable

from stocklstm.model.kernel.processor import HAS_AMX, ROWS, SQUARE, WIDTH

# For functions that both Python and compiled code call.
shared = register_jitable(forceinline=True, error_model="numpy")


class Problem(NamedTuple):
    """The shape and settings of one LSTM's pass. Numba can pass a named tuple into compiled code, but no dataclass."""

    days: int
    batch: int
    features: int  # the first columns of x, which it reads
    hidden: int
    layers: int
    scored: int  # the last days, whose outputs are wanted
    x_row: int  # all columns of x
    head: int  # the outputs of a linear layer on the last h, or 0 to give h itself
    training: bool  # keep what backward needs
    bf16: bool
    dropout: float
    seed: int


@shared
def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@shared
def uses_amx(problem: Problem) -> bool:
    return HAS_AMX and problem.bf16


@shared
def gate_rows(problem: Problem) -> int:
    """Count the rows for the four gates of every unit, in whole blocks of ROWS or whole squares of pairs."""
    return round_up(4 * problem.hidden, 2 * SQUARE if uses_amx(problem) else ROWS)


@shared
def steps_over(problem: Problem, rows: int) -> int:
    """Count the steps of a product that sums over these rows. In bf16 a step takes two; AMX takes whole squares."""
    if not problem.bf16:
        return rows
    return round_up((rows + 1) // 2, SQUARE if uses_amx(problem) else 1)


@shared
def depth(problem: Problem, layer: int) -> int:
    """Count the rows of h and x together, which one product multiplies by both of a layer's weight matrices."""
    return problem.hidden + (problem.hidden if layer else problem.features)


@shared
def padded_depth(problem: Problem) -> int:
    """Round the greatest depth up to whole vectors and whole blocks of ROWS, or to whole squares of pairs."""
    deepest = max(depth(problem, 0), depth(problem, problem.layers - 1))
    return round_up(deepest, 2 * SQUARE if uses_amx(problem) else max(WIDTH, ROWS))


@shared
def record_rows(problem: Problem, layer: int) -> int:
    """Count the rows of one record: h and x, the cell and, while training, the gates. In bf16, a row holds two."""
    # A transpose of h and x reads whole squares, which must end within the records.
    gates = max(2 * problem.hidden, WIDTH) if problem.bf16 else gate_rows(problem)
    return depth(problem, layer) + problem.hidden + (gates if problem.training else 0)


@shared
def rows_below(problem: Problem, layer: int) -> int:
    """Count the rows of all records of the layers below this one."""
    if layer:
        return (problem.days + 1) * (record_rows(problem, 0) + (layer - 1) * record_rows(problem, 1))
    return 0
