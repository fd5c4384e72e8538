"""The LSTM's forward pass. A thread takes a tile of sequences through all layers and days on its own.

`layout` describes the records. Gates are in torch's order: input, forget, update, output.
"""

import numpy as np

from . import amx
from .activations import pass_between_layers, sigmoid, tanh
from .layout import Problem, depth, gate_rows, padded_depth, record_rows, rows_below, steps_over, uses_amx
from .matrices import clear, pair_rows, transpose
from .products import multiply
from .simd import Pointer, fma, load, load_one, prefetch, routine, splat, start_of, store, take_number
from .target import TILE, WIDTH


def forward_scratch(problem: Problem) -> int:
    """Room for one day's gates, and for one day's h and x as bf16 pairs."""
    return (gate_rows(problem) + padded_depth(problem)) * TILE


def forward(
    problem: Problem,
    tiles: np.ndarray,  # [tiles, 2]: the first sequence and the lanes of each
    taken: np.ndarray,  # [1]: how many of them the threads have begun
    x: np.ndarray,  # [days, batch, features]
    weights: np.ndarray,  # [layers, gate_rows, padded_depth], packed
    biases: np.ndarray,  # [layers, 4 hidden]
    records: np.ndarray,  # for the whole batch while training, else for one tile
    scratch: np.ndarray,  # [forward_scratch]
    out: np.ndarray,  # [scored, batch, hidden]
) -> None:
    days, batch, features, hidden, layers, scored = problem[:6]
    weight_row = steps_over(problem, padded_depth(problem))
    paired = start_of(scratch) + gate_rows(problem) * TILE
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
            bias = start_of(biases) + layer * 4 * hidden
            # Before the first day, h and the cell are zero.
            clear(record, size)
            clear(record + rows * lanes, size)
            for day in range(days):
                h = record + day * step
                inputs = h + size
                cell = h + rows * lanes
                gates = cell + size if problem.training else start_of(scratch)

                # Put the day's input beside h. The next day's is `coming`.
                if layer:
                    pass_between_layers(problem, inputs, below + (day + 1) * below_step, layer, day, first, lanes)
                    coming = below + (day + 2) * below_step
                else:
                    if used < lanes:
                        clear(inputs, features * lanes)
                    today = start_of(x) + (day * batch + first) * features
                    transpose(inputs, lanes, today, features, used, features)
                    coming = today + batch * features

                # One product of the weights with h and the input gives all four gates. Meanwhile it fetches the
                # next day's record into the cache, since a write to memory that is not there waits as a read does.
                operand = h
                if problem.bf16:
                    pair_rows(paired, h, lanes, rows, lanes, steps)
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
                _activate(gates, bias, cell, cell + step, h + step, hidden, lanes, coming)
                if layer == layers - 1 and day >= days - scored:
                    target = start_of(out) + ((day - days + scored) * batch + first) * hidden
                    transpose(target, hidden, h + step, lanes, hidden, used)
            below_step = step
            below = record
    if uses_amx(problem):
        amx.end()


@routine
def _activate(
    gates: Pointer,
    bias: Pointer,
    cell: Pointer,
    new_cell: Pointer,
    h: Pointer,
    hidden: int,
    lanes: int,
    coming: Pointer,
) -> None:
    """Add the bias to the gates and activate them in place, then write the new cell and h. Fetch `coming` meanwhile.

    Short loops, one after the other, let the processor overlap the divisions of many units.
    """
    size = hidden * lanes
    for row in range(4 * hidden):
        shift = splat(load_one(bias + row))
        for at in range(row * lanes, (row + 1) * lanes, WIDTH):
            x = load(gates + at) + shift
            # The update gate, the third of the four, is the one with a tanh.
            store(gates + at, tanh(x) if 2 * hidden <= row < 3 * hidden else sigmoid(x))
    for at in range(0, size, WIDTH):
        prefetch(coming + at)
        forget_gate = load(gates + (size + at))
        old_c = load(cell + at)
        input_gate = load(gates + at)
        update_gate = load(gates + (2 * size + at))
        c = fma(forget_gate, old_c, input_gate * update_gate)
        store(new_cell + at, c)
        output_gate = load(gates + (3 * size + at))
        store(h + at, output_gate * tanh(c))
