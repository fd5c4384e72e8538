"""The LSTM's backward pass, over the records that `forward` kept. `d_name` is the gradient of `name`."""

import numpy as np

from . import amx
from .activations import pass_between_layers
from .layout import (
    Problem,
    depth,
    gate_rows,
    padded_depth,
    record_rows,
    round_up,
    rows_below,
    shared,
    steps_over,
    uses_amx,
)
from .matrices import clear, pair_days, pair_rows, transpose
from .products import add_products, multiply
from .simd import Pointer, fma, load, routine, splat, start_of, store, zero_below
from .target import TILE, VECTORS, WIDTH

# Sequence-days that go into one product for the weights' gradient. More would not stay in the level 1 cache.
_GRADIENT_STEPS = 96
_MOST_DAYS = 6
# Over many days a gradient fades into denormal numbers, on which some processors are a hundred times slower.
_FADED = 1e-24
_NOT_ZERO = 1e-30  # too small to change any gate but one that is shut


@shared
def _days_together(problem: Problem, lanes: int) -> int:
    """How many days go into one product for the weights' gradient. In bf16, a float holds two."""
    return min(_GRADIENT_STEPS // lanes, _MOST_DAYS) * (2 if problem.bf16 else 1)


def backward_scratch(problem: Problem) -> int:
    """Room for the six buffers that `backward` lays out at its start, in fp32 or in bf16."""
    d_gates = _days_together(problem, WIDTH) * gate_rows(problem) * TILE
    panel = 2 * _GRADIENT_STEPS * TILE
    paired = gate_rows(problem) // 2 * TILE
    d_inputs = padded_depth(problem) * TILE
    d_cell = problem.hidden * TILE
    d_outputs = problem.days * problem.hidden * TILE
    return d_gates + panel + paired + d_inputs + d_cell + d_outputs


def backward(
    problem: Problem,
    tiles: np.ndarray,  # [tiles, 2]: the first sequence and the lanes of each of this thread's tiles
    d_out: np.ndarray,  # [scored, batch, hidden]
    transposed: np.ndarray,  # the weights as [layers, padded_depth, gate_rows], packed
    records: np.ndarray,
    scratch: np.ndarray,  # [backward_scratch]
    d_weights: np.ndarray,  # [layers, gate_rows, padded_depth]
    d_biases: np.ndarray,  # [layers, 4 hidden, WIDTH]
    d_x: np.ndarray,  # like x, or empty if it is not wanted
) -> None:
    days, batch, features, hidden, layers, scored = problem[:6]
    gates = gate_rows(problem)
    deepest = padded_depth(problem)
    steps = steps_over(problem, 4 * hidden)
    weight_row = steps_over(problem, gates)

    d_gates = start_of(scratch)  # of the days that wait to be added to the weights' gradient; TILE floats a row
    panel = d_gates + _days_together(problem, WIDTH) * gates * TILE  # those days' h and x, transposed
    paired = panel + 2 * _GRADIENT_STEPS * TILE  # one day's d_gates as bf16 pairs
    d_inputs = paired + gates // 2 * TILE  # of h, then of x
    d_cell = d_inputs + deepest * TILE
    d_outputs = d_cell + hidden * TILE  # of the current layer, for each day

    clear(start_of(d_weights), len(d_weights))
    clear(start_of(d_biases), len(d_biases))
    if gates > 4 * hidden:  # the rows between are multiplied too, and stray bits there could be denormal numbers
        clear(d_gates, _days_together(problem, WIDTH) * gates * TILE)
    if uses_amx(problem):
        amx.begin()
    for tile in range(len(tiles)):
        first = tiles[tile, 0]
        lanes = tiles[tile, 1]
        used = min(lanes, batch - first)  # the batch may end inside the last tile
        size = hidden * lanes  # of one h, cell or gate
        start = start_of(records) + first * rows_below(problem, layers)
        for layer in range(layers - 1, -1, -1):
            rows = depth(problem, layer)
            step = record_rows(problem, layer) * lanes  # from one day's record to the next
            record = start + rows_below(problem, layer) * lanes
            own_weights = start_of(transposed) + layer * deepest * weight_row
            d_own = start_of(d_weights) + layer * gates * deepest
            d_bias = start_of(d_biases) + layer * 4 * hidden * WIDTH
            wanted = rows if layer or len(d_x) else hidden  # the rows of d_inputs that will be read
            clear(d_inputs, size)
            clear(d_cell, size)
            waiting = 0  # days whose part of the weights' gradient has not been added
            for day in range(days - 1, -1, -1):
                h = record + day * step
                d_above = d_outputs + day * size
                d_today = d_gates + waiting * gates * TILE

                # The top layer gets its gradient from d_out on the scored days, and zeros on the days before them.
                if layer == layers - 1:
                    d_above = d_outputs
                    if used < lanes or day == days - scored - 1:
                        clear(d_above, size)
                    if day >= days - scored:
                        source = start_of(d_out) + ((day - days + scored) * batch + first) * hidden
                        transpose(d_above, lanes, source, hidden, used, hidden)
                cell = h + rows * lanes
                _gate_gradients(d_today, d_bias, d_cell, d_inputs, d_above, cell, h + step, hidden, lanes)

                # One product gives the gradients of h and x. It fetches the previous day's record into the cache.
                operand = d_today
                operand_row = TILE
                if problem.bf16:
                    pair_rows(paired, d_today, TILE, 4 * hidden, lanes, steps)
                    operand = paired
                    operand_row = lanes
                multiply(
                    d_inputs,
                    own_weights,
                    weight_row,
                    operand,
                    operand_row,
                    wanted,
                    steps,
                    lanes,
                    problem.bf16,
                    h + -step,
                    step,
                )
                if layer:
                    pass_between_layers(problem, d_outputs + day * size, d_inputs + size, layer, day, first, lanes)
                elif len(d_x):
                    target = start_of(d_x) + (day * batch + first) * features
                    transpose(target, features, d_inputs + size, lanes, features, used)

                waiting += 1
                if waiting == _days_together(problem, lanes) or day == 0:
                    latest = h + (waiting - 1) * step
                    _add_weight_gradients(problem, d_own, d_gates, panel, latest, layer, waiting, lanes)
                    waiting = 0
    if uses_amx(problem):
        amx.end()


@routine
def _gate_gradients(
    d_gates: Pointer,
    d_bias: Pointer,
    d_cell: Pointer,
    d_later: Pointer,
    d_above: Pointer,
    cell: Pointer,
    new_h: Pointer,
    hidden: int,
    lanes: int,
) -> None:
    """One day's gradients of the gates, before their activations. It also takes `d_cell` back by one day.

    The gradient of h has two parts: `d_later` from the next day, and `d_above` from the next layer.
    """
    size = hidden * lanes
    one = splat(1)
    gates = cell + size
    for unit in range(hidden):
        d_unit = d_gates + unit * TILE
        for lane in range(0, lanes, WIDTH):
            at = unit * lanes + lane
            d_h = zero_below(load(d_later + at) + load(d_above + at), _FADED)
            h = load(new_h + at)
            output_gate = load(gates + (3 * size + at))
            store(d_unit + (3 * hidden * TILE + lane), d_h * h * (one - output_gate))

            # h is the output gate times tanh(c), so a division gives that back sooner than tanh itself would.
            tanh_c = h / (output_gate + splat(_NOT_ZERO))
            d_c = zero_below(fma(d_h * output_gate, one - tanh_c * tanh_c, load(d_cell + at)), _FADED)
            input_gate = load(gates + at)
            forget_gate = load(gates + (size + at))
            update_gate = load(gates + (2 * size + at))
            d_new = d_c * input_gate
            d_kept = d_c * forget_gate
            store(d_unit + lane, d_new * update_gate * (one - input_gate))
            store(d_unit + (hidden * TILE + lane), d_kept * load(cell + at) * (one - forget_gate))
            store(d_unit + (2 * hidden * TILE + lane), d_new * (one - update_gate * update_gate))
            store(d_cell + at, d_kept)

        # The bias keeps a sum for each lane. The caller adds the lanes up once, at the end.
        for gate in range(4):
            row = gate * hidden + unit
            total = load(d_bias + row * WIDTH)
            for vector in range(VECTORS):
                if vector * WIDTH < lanes:
                    total = total + load(d_gates + (row * TILE + vector * WIDTH))
            store(d_bias + row * WIDTH, total)


@routine
def _add_weight_gradients(
    problem: Problem,
    d_weights: Pointer,
    d_gates: Pointer,
    panel: Pointer,
    record: Pointer,
    layer: int,
    days: int,
    lanes: int,
) -> None:
    """Add `days` days' gradients, from `record`'s day backwards. TILE columns go at a time, to stay in the cache."""
    rows = depth(problem, layer)
    step = record_rows(problem, layer) * lanes
    gates = gate_rows(problem)
    if problem.bf16:
        pair_days(d_gates, days, gates, lanes)
    for column in range(0, rows, TILE):
        width = min(TILE, round_up(rows - column, WIDTH))  # the excess past `rows` lands in unused padding columns
        for day in range(days):
            transpose(panel + day * lanes * TILE, TILE, record + (column * lanes - day * step), lanes, width, lanes)
        if problem.bf16:
            pair_days(panel, days, lanes, width)
        count = (days + 1) // 2 if problem.bf16 else days
        target = d_weights + column
        add_products(target, padded_depth(problem), d_gates, panel, gates, width, count, lanes, problem.bf16)
