"""The LSTM's forward pass. A thread takes a tile of sequences through all layers and days on its own.

`layout` describes the records.
"""

import numpy as np

from stocklstm.model.kernel import amx
from stocklstm.model.kernel.head import apply_head
from stocklstm.model.kernel.layout import (
    Problem,
    depth,
    gate_rows,
    padded_depth,
    record_rows,
    rows_below,
    steps_over,
    uses_amx,
)
from stocklstm.model.kernel.matrices import clear, pair_rows, pass_between_layers, transpose
from stocklstm.model.kernel.processor import TILE, WIDTH
from stocklstm.model.kernel.products import multiply
from stocklstm.model.kernel.simd import (
    Pointer,
    Vector,
    clamp,
    fma,
    gate_pair,
    inline,
    load,
    load_one,
    prefetch,
    routine,
    splat,
    start_of,
    store,
    take_number,
)


def forward_scratch(problem: Problem) -> int:
    """Return the size of one day's gates, its h and x as bf16 pairs, and its head's outputs."""
    return (gate_rows(problem) + padded_depth(problem) + problem.head) * TILE


def forward(
    problem: Problem,
    tiles: np.ndarray,  # [tiles, 2]: the first sequence and the lanes of each
    taken: np.ndarray,  # [1]: how many of them the threads have begun
    x: np.ndarray,  # [days, batch, x_row]
    weights: np.ndarray,  # [layers, gate_rows, padded_depth], packed
    vectors: np.ndarray,  # the biases as [layers, hidden, 4], and then the head's weights
    records: np.ndarray,  # for the whole batch while training, else for one tile
    scratch: np.ndarray,  # [forward_scratch]
    out: np.ndarray,  # [scored, batch, head or hidden]
) -> None:
    """Claim tiles until none is left, and take each through all layers and days."""
    days, batch, features, hidden, layers, scored, x_row, head = problem[:8]
    weight_row = steps_over(problem, padded_depth(problem))
    paired = start_of(scratch) + gate_rows(problem) * TILE
    of_head = paired + padded_depth(problem) * TILE
    head_weights = start_of(vectors) + layers * 4 * hidden
    width = head or hidden
    if uses_amx(problem):
        amx.begin()
    for _ in range(len(tiles)):
        tile = take_number(taken)  # tiles are claimed one at a time, so that a busy core takes fewer
        if tile >= len(tiles):
            break
        first = tiles[tile, 0]
        lanes = tiles[tile, 1]
        used = min(lanes, batch - first)  # the batch may end inside the last tile
        size = hidden * lanes  # of one h, cell or gate
        start = start_of(records) + (first * rows_below(problem, layers) if problem.training else 0)
        below_step = 0
        below = start  # the records of the layer below
        for layer in range(layers):
            rows = depth(problem, layer)
            steps = steps_over(problem, rows)
            step = record_rows(problem, layer) * lanes  # from one day's record to the next
            record = start + rows_below(problem, layer) * lanes
            own_weights = start_of(weights) + layer * gate_rows(problem) * weight_row
            bias = start_of(vectors) + layer * 4 * hidden
            # Before the first day, h and the cell are zero.
            clear(record, size)
            clear(record + rows * lanes, size)
            for day in range(days):
                h = record + day * step
                inputs = h + size
                cell = h + rows * lanes
                gates = cell + size if problem.training and not problem.bf16 else start_of(scratch)

                # Put the day's input beside h. The next day's is `coming`.
                if layer:
                    pass_between_layers(problem, inputs, below + (day + 1) * below_step, layer, day, first, lanes)
                    coming = below + (day + 2) * below_step
                else:
                    if used < lanes:
                        clear(inputs, features * lanes)
                    today = start_of(x) + (day * batch + first) * x_row
                    transpose(inputs, lanes, today, x_row, used, features)
                    coming = today + batch * x_row

                # One product of the weights with h and the input gives all four gates. Meanwhile it fetches the
                # next day's record into the cache, since a write to memory that is not there waits as a read does.
                operand = h
                if problem.bf16:
                    pair_rows(paired, h, rows, lanes, steps)
                    operand = paired
                multiply(
                    gates,
                    own_weights,
                    weight_row,
                    operand,
                    lanes,
                    4 * hidden,
                    steps,
                    lanes,
                    problem.bf16,
                    h + step,
                    step,
                )

                # The new cell and h go into the next day's record.
                _activate(problem, gates, bias, cell, cell + step, h + step, lanes, coming)
                if layer == layers - 1 and day >= days - scored:
                    target = start_of(out) + ((day - days + scored) * batch + first) * width
                    if head:
                        apply_head(of_head, head_weights, h + step, head, hidden, lanes)
                    transpose(target, width, of_head if head else h + step, lanes, width, used)
            below_step = step
            below = record
    if uses_amx(problem):
        amx.end()


@routine
def _activate(
    problem: Problem,
    gates: Pointer,
    bias: Pointer,
    cell: Pointer,
    new_cell: Pointer,
    h: Pointer,
    lanes: int,
    coming: Pointer,
) -> None:
    """Activate the gates, and write the new cell and h. Keep the gates after `cell` for training, and fetch `coming`.

    A unit's four gates are computed side by side, and h in a loop of its own, so that their divisions overlap.
    """
    size = problem.hidden * lanes
    is_rough = problem.bf16
    for unit in range(problem.hidden):
        input_bias = splat(load_one(bias + 4 * unit))
        forget_bias = splat(load_one(bias + (4 * unit + 1)))
        update_bias = splat(load_one(bias + (4 * unit + 2)))
        output_bias = splat(load_one(bias + (4 * unit + 3)))
        for lane in range(0, lanes, WIDTH):
            at = unit * lanes + lane
            own = gates + (4 * unit * lanes + lane)
            input_gate = sigmoid(load(own) + input_bias, is_rough)
            forget_gate = sigmoid(load(own + lanes) + forget_bias, is_rough)
            update_gate = tanh(load(own + 2 * lanes) + update_bias, is_rough)
            output_gate = sigmoid(load(own + 3 * lanes) + output_bias, is_rough)
            store(new_cell + at, fma(forget_gate, load(cell + at), input_gate * update_gate))
            store(h + at, output_gate)
            if problem.training and problem.bf16:
                kept = cell + (size + 2 * unit * lanes + lane)
                store(kept, gate_pair(input_gate, forget_gate))
                store(kept + lanes, gate_pair(update_gate, output_gate))
            elif problem.training:
                store(own, input_gate)
                store(own + lanes, forget_gate)
                store(own + 2 * lanes, update_gate)
                store(own + 3 * lanes, output_gate)
    for at in range(0, size, WIDTH):
        prefetch(coming + at)
        store(h + at, load(h + at) * tanh(load(new_cell + at), is_rough))


@inline
def tanh(x: Vector, is_rough: bool) -> Vector:
    return _rough_scaled_tanh(x, 1.0) if is_rough else _scaled_tanh(x, 1.0)


@inline
def sigmoid(x: Vector, is_rough: bool) -> Vector:
    return (_rough_scaled_tanh(x, 0.5) if is_rough else _scaled_tanh(x, 0.5)) + splat(0.5)


@inline
def _rough_scaled_tanh(x: Vector, k: float) -> Vector:
    """Return what `_scaled_tanh` does, with half its terms. It is good to 8e-5, a fiftieth of bf16's step below 1."""
    x = clamp(x, 5.25 / k)
    square = x * x
    k2 = k * k
    k4 = k2 * k2
    above = fma(splat(0.0006458781 * k4 * k2), square, splat(0.101646 * k4))
    below = fma(splat(0.0125772 * k4), square, splat(0.434638 * k2))
    above = fma(above, square, splat(k2))
    below = fma(below, square, splat(1))
    return x * above / below


@inline
def _scaled_tanh(x: Vector, k: float) -> Vector:
    """Return k tanh(k x), by a ratio of two polynomials that is good to 4e-7.

    A power of two for k changes no rounding. At the limit the fit rounds to exactly 1, with or without fused
    multiply-adds, so a saturated gate has no gradient.
    """
    x = clamp(x, 8.6875 / k)
    square = x * x
    k2 = k * k
    k4 = k2 * k2
    k6 = k4 * k2
    k8 = k6 * k2
    # Horner's rule in the square, for both polynomials side by side.
    above = fma(splat(1.42502736e-08 * k8 * k2), square, splat(2.12369659e-05 * k8))
    above = fma(above, square, splat(0.00353315454 * k6))
    below = fma(splat(8.13724912e-07 * k8), square, splat(0.000334744957 * k6))
    below = fma(below, square, splat(0.0260194189 * k4))
    above = fma(above, square, splat(0.134125087 * k4))
    above = fma(above, square, splat(k2))
    below = fma(below, square, splat(0.467458325 * k2))
    below = fma(below, square, splat(1))
    return x * above / below
