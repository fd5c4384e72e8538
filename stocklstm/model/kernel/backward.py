"""The LSTM's backward pass, over the records that `forward` kept. `d_name` is the gradient of `name`."""

import numpy as np

from stocklstm.model.kernel import amx
from stocklstm.model.kernel.forward import tanh
from stocklstm.model.kernel.head import head_gradients
from stocklstm.model.kernel.layout import (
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
from stocklstm.model.kernel.matrices import clear, pair_days, pass_between_layers, transpose, transpose_pairs
from stocklstm.model.kernel.processor import TILE, WIDTH
from stocklstm.model.kernel.products import add_products, multiply
from stocklstm.model.kernel.simd import (
    Pointer,
    bf16_pair,
    fma,
    gate_in,
    load,
    prefetch,
    routine,
    splat,
    start_of,
    store,
    zero_below,
)

# Sequence-days that go into one product for the weights' gradient. More would not stay in the level 1 cache.
_GRADIENT_STEPS = 96
_MOST_DAYS = 6
# Over many days a gradient fades into denormal numbers, on which some processors are a hundred times slower.
_FADED = 1e-24
_NOT_ZERO = 1e-30  # too small to change any gate but one that is shut


@shared
def _days_together(problem: Problem, lanes: int) -> int:
    """Return how many days go into one product for the weights' gradient. In bf16, a float holds two."""
    return min(_GRADIENT_STEPS // lanes, _MOST_DAYS) * (2 if problem.bf16 else 1)


def backward_scratch(problem: Problem) -> int:
    """Return the size of the six buffers that `backward` lays out at its start, in fp32 or in bf16."""
    d_gates = _MOST_DAYS * gate_rows(problem) * TILE
    panel = _GRADIENT_STEPS * TILE
    d_inputs = padded_depth(problem) * TILE
    d_cell = problem.hidden * TILE
    d_head = problem.head * TILE
    d_outputs = problem.days * problem.hidden * TILE
    return d_gates + panel + d_inputs + d_cell + d_head + d_outputs


def backward(
    problem: Problem,
    tiles: np.ndarray,  # [tiles, 2]: the first sequence and the lanes of each tile of one share
    d_out: np.ndarray,  # [scored, batch, head or hidden]
    transposed: np.ndarray,  # the weights as [layers, padded_depth, gate_rows], packed
    vectors: np.ndarray,  # as in `forward`
    records: np.ndarray,
    scratch: np.ndarray,  # [backward_scratch]
    d_weights: np.ndarray,  # [layers, gate_rows, padded_depth]
    d_vectors: np.ndarray,  # [vectors, WIDTH]
    d_x: np.ndarray,  # like x, or empty if it is not wanted
) -> None:
    """Take a share's tiles back through all layers and days, and sum their gradients."""
    days, batch, features, hidden, layers, scored, x_row, head = problem[:8]
    width = head or hidden
    gates = gate_rows(problem)
    deepest = padded_depth(problem)
    steps = steps_over(problem, 4 * hidden)
    weight_row = steps_over(problem, gates)

    d_gates = start_of(scratch)  # of the days that wait to be added to the weights' gradient; TILE floats a row
    panel = d_gates + _MOST_DAYS * gates * TILE  # those days' h and x, transposed
    d_inputs = panel + _GRADIENT_STEPS * TILE  # of h, then of x
    d_cell = d_inputs + deepest * TILE
    d_head = d_cell + hidden * TILE  # of the head's outputs
    d_outputs = d_head + head * TILE  # of the current layer, for each day
    head_weights = start_of(vectors) + layers * 4 * hidden
    d_head_weights = start_of(d_vectors) + layers * 4 * hidden * WIDTH

    clear(start_of(d_weights), len(d_weights))
    clear(start_of(d_vectors), len(d_vectors))
    if gates > 4 * hidden:  # the rows between are multiplied too, and stray bits there could be denormal numbers
        clear(d_gates, _MOST_DAYS * gates * TILE)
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
            d_bias = start_of(d_vectors) + layer * 4 * hidden * WIDTH
            wanted = rows if layer or len(d_x) else hidden  # the rows of d_inputs that will be read
            clear(d_inputs, size)
            clear(d_cell, size)
            waiting = 0  # days whose part of the weights' gradient has not been added
            for day in range(days - 1, -1, -1):
                h = record + day * step
                d_above = d_outputs + day * size
                d_today = d_gates + waiting * gates * TILE
                if problem.bf16:  # a row holds two gates, and two days take alternate rows of a matrix
                    d_today = d_gates + (waiting // 2 * gates + waiting % 2) * TILE

                # The top layer gets its gradient from d_out on the scored days, and zeros on the days before them.
                if layer == layers - 1:
                    d_above = d_outputs
                    if day == days - scored - 1:
                        clear(d_above, size)
                    if day >= days - scored:
                        source = start_of(d_out) + ((day - days + scored) * batch + first) * width
                        target = d_head if head else d_above
                        if used < lanes:
                            clear(target, width * lanes)
                        transpose(target, lanes, source, width, used, width)
                        if head:
                            head_gradients(d_above, d_head_weights, d_head, head_weights, h + step, head, hidden, lanes)
                cell = h + rows * lanes
                _gate_gradients(problem, d_today, d_bias, d_cell, d_inputs, d_above, cell, h + step, step, lanes)

                # One product gives the gradients of h and x. It fetches the previous day's record into the cache,
                # but in bf16 it is over too soon to fetch more than h and x.
                multiply(
                    d_inputs,
                    own_weights,
                    weight_row,
                    d_today,
                    2 * TILE if problem.bf16 else TILE,
                    wanted,
                    steps,
                    lanes,
                    problem.bf16,
                    h + -step,
                    rows * lanes if problem.bf16 else step,
                )
                if layer:
                    pass_between_layers(problem, d_outputs + day * size, d_inputs + size, layer, day, first, lanes)
                elif len(d_x):
                    target = start_of(d_x) + (day * batch + first) * x_row
                    transpose(target, x_row, d_inputs + size, lanes, features, used)

                waiting += 1
                if waiting == _days_together(problem, lanes) or day == 0:
                    latest = h + (waiting - 1) * step
                    _add_weight_gradients(problem, d_own, d_gates, panel, latest, layer, waiting, lanes)
                    waiting = 0
    if uses_amx(problem):
        amx.end()


@routine
def _gate_gradients(
    problem: Problem,
    d_gates: Pointer,
    d_bias: Pointer,
    d_cell: Pointer,
    d_later: Pointer,
    d_above: Pointer,
    cell: Pointer,
    new_h: Pointer,
    step: int,
    lanes: int,
) -> None:
    """Write one day's gradients of the gates, before their activations, and take `d_cell` back by one day.

    The gradient of h has two parts: `d_later` from the next day, and `d_above` from the next layer.
    In bf16 it fetches the previous day's cell and gates, which lie `step` floats lower.
    """
    one = splat(1)
    gates = cell + problem.hidden * lanes
    for unit in range(problem.hidden):
        # A bias keeps a sum for each lane. The caller adds the lanes up once, at the end.
        sums = d_bias + 4 * unit * WIDTH
        d_input_bias = load(sums)
        d_forget_bias = load(sums + WIDTH)
        d_update_bias = load(sums + 2 * WIDTH)
        d_output_bias = load(sums + 3 * WIDTH)
        for lane in range(0, lanes, WIDTH):
            at = unit * lanes + lane
            if problem.bf16:
                kept = gates + (2 * unit * lanes + lane)
                input_gate = gate_in(load(kept), 0)
                forget_gate = gate_in(load(kept), 1)
                update_gate = gate_in(load(kept + lanes), 0)
                output_gate = gate_in(load(kept + lanes), 1)
                tanh_c = tanh(load(cell + (step + at)), True)
                prefetch(kept + -step)
                prefetch(kept + (lanes - step))
                prefetch(cell + (at - step))
            else:
                kept = gates + (4 * unit * lanes + lane)
                input_gate = load(kept)
                forget_gate = load(kept + lanes)
                update_gate = load(kept + 2 * lanes)
                output_gate = load(kept + 3 * lanes)
                # h is the output gate times tanh(c), so a division gives that back sooner than the long tanh would.
                tanh_c = load(new_h + at) / (output_gate + splat(_NOT_ZERO))

            d_shown = zero_below(load(d_later + at) + load(d_above + at), _FADED) * output_gate
            d_c = zero_below(fma(d_shown, one - tanh_c * tanh_c, load(d_cell + at)), _FADED)
            d_new = d_c * input_gate
            d_kept = d_c * forget_gate
            store(d_cell + at, d_kept)
            d_input = d_new * update_gate * (one - input_gate)
            d_forget = d_kept * load(cell + at) * (one - forget_gate)
            d_update = d_new * (one - update_gate * update_gate)
            d_output = d_shown * tanh_c * (one - output_gate)

            d_own = d_gates + (4 * unit * TILE + lane)
            if problem.bf16:
                store(d_own, bf16_pair(d_input, d_forget))
                store(d_own + 2 * TILE, bf16_pair(d_update, d_output))
            else:
                store(d_own, d_input)
                store(d_own + TILE, d_forget)
                store(d_own + 2 * TILE, d_update)
                store(d_own + 3 * TILE, d_output)
            d_input_bias = d_input_bias + d_input
            d_forget_bias = d_forget_bias + d_forget
            d_update_bias = d_update_bias + d_update
            d_output_bias = d_output_bias + d_output
        store(sums, d_input_bias)
        store(sums + WIDTH, d_forget_bias)
        store(sums + 2 * WIDTH, d_update_bias)
        store(sums + 3 * WIDTH, d_output_bias)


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
    count = (days + 1) // 2 if problem.bf16 else days
    if problem.bf16:
        pair_days(d_gates, days, gates, lanes)
    for column in range(0, rows, TILE):
        width = min(TILE, round_up(rows - column, WIDTH))  # the excess past `rows` lands in unused padding columns
        for matrix in range(count):
            day = 2 * matrix if problem.bf16 else matrix
            source = record + (column * lanes - day * step)
            if problem.bf16:  # a day with no partner is taken twice, and the second time meets gradients of zero
                partner = source + (-step if day + 1 < days else 0)
                transpose_pairs(panel + matrix * lanes * TILE, source, partner, width, lanes)
            else:
                transpose(panel + matrix * lanes * TILE, TILE, source, lanes, width, lanes)
        target = d_weights + column
        add_products(target, padded_depth(problem), d_gates, panel, gates, width, count, lanes, problem.bf16)
