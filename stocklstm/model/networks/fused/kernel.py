"""The LSTM's forward and backward passes. A thread takes a tile of sequences through all layers and days on its own.

`layout` describes the records. Gates are in torch's order: input, forget, update, output.
"""

import numpy as np

from .layout import GRADIENT_STEPS, Problem, depth, gate_rows, padded_depth, record_rows, round_up, rows_below
from .matrices import add_products, clear, copy, multiply, pair_rows, transpose
from .simd import (
    Pointer,
    Vector,
    clamp,
    dropout_factors,
    fma,
    inline,
    load,
    load_one,
    routine,
    splat,
    start_of,
    store,
    take_number,
    zero_below,
)
from .target import TILE, WIDTH

# Over many days a gradient fades into denormal numbers, on which some processors are a hundred times slower.
_FADED = 1e-24


@inline
def _scaled_tanh(x: Vector, k: float) -> Vector:
    """k tanh(k x), by a rational fit that is good to 4e-7. A power of two for k changes no rounding.

    At the limit the fit rounds to exactly 1, with or without fused multiply-adds, so a saturated gate has no gradient.
    """
    x = clamp(x, 8.6875 / k)
    s, k2 = x * x, k * k
    k4, k6, k8 = k2 * k2, k2 * k2 * k2, k2 * k2 * k2 * k2
    p = fma(fma(splat(1.42502736e-08 * k8 * k2), s, splat(2.12369659e-05 * k8)), s, splat(0.00353315454 * k6))
    q = fma(fma(splat(8.13724912e-07 * k8), s, splat(0.000334744957 * k6)), s, splat(0.0260194189 * k4))
    p = fma(fma(p, s, splat(0.134125087 * k4)), s, splat(k2))
    q = fma(fma(q, s, splat(0.467458325 * k2)), s, splat(1))
    return x * p / q


@inline
def tanh(x: Vector) -> Vector:
    return _scaled_tanh(x, 1.0)


@inline
def sigmoid(x: Vector) -> Vector:
    return _scaled_tanh(x, 0.5) + splat(0.5)


@routine
def _pass_between_layers(
    problem: Problem, target: Pointer, source: Pointer, layer: int, day: int, first: int, lanes: int
) -> None:
    """Copy a day's input of `layer`, or its gradient, through dropout."""
    if problem.dropout == 0:
        copy(target, source, problem.hidden * lanes)
        return
    for unit in range(problem.hidden):
        counter = ((layer * problem.days + day) * problem.hidden + unit) * problem.batch + first
        for lane in range(0, lanes, WIDTH):
            at = unit * lanes + lane
            store(target + at, load(source + at) * dropout_factors(problem.seed, counter + lane, problem.dropout))


@routine
def _activate(
    gates: Pointer, bias: Pointer, cell: Pointer, new_cell: Pointer, h: Pointer, hidden: int, lanes: int
) -> None:
    """Short loops, one after the other, let the processor overlap the divisions of many units."""
    size = hidden * lanes
    for row in range(4 * hidden):
        shift = splat(load_one(bias + row))
        for at in range(row * lanes, (row + 1) * lanes, WIDTH):
            x = load(gates + at) + shift
            store(gates + at, tanh(x) if 2 * hidden <= row < 3 * hidden else sigmoid(x))
    for at in range(0, size, WIDTH):
        c = fma(load(gates + (size + at)), load(cell + at), load(gates + at) * load(gates + (2 * size + at)))
        store(new_cell + at, c)
        store(h + at, load(gates + (3 * size + at)) * tanh(c))


def forward(
    problem: Problem,
    tiles: np.ndarray,  # [tiles, 2]: the first sequence and the lanes of each
    taken: np.ndarray,  # [1]: how many of them the threads have begun
    x: np.ndarray,  # [days, batch, features]
    weights: np.ndarray,  # [layers, gate_rows, padded_depth], or half as wide in bf16
    biases: np.ndarray,  # [layers, 4 hidden]
    records: np.ndarray,  # for the whole batch while training, else for one tile
    scratch: np.ndarray,  # [gate_rows + padded_depth, TILE]
    out: np.ndarray,  # [scored, batch, hidden]
) -> None:
    days, batch, features, hidden, layers, scored = problem[:6]
    weight_row = padded_depth(problem) // (2 if problem.bf16 else 1)
    paired = start_of(scratch) + gate_rows(problem) * TILE
    for _ in range(len(tiles)):
        tile = take_number(taken)  # tiles are claimed one at a time, so that a busy core takes fewer
        if tile >= len(tiles):
            break
        first, lanes = tiles[tile, 0], tiles[tile, 1]
        used, size = min(lanes, batch - first), hidden * lanes
        start = start_of(records) + (first * rows_below(problem, layers) if problem.training else 0)
        below, below_step = start, 0
        for layer in range(layers):
            rows, step = depth(problem, layer), record_rows(problem, layer) * lanes
            record = start + rows_below(problem, layer) * lanes
            own_weights = start_of(weights) + layer * gate_rows(problem) * weight_row
            bias = start_of(biases) + layer * 4 * hidden
            clear(record, size)
            clear(record + rows * lanes, size)
            for day in range(days):
                h = record + day * step
                inputs, cell = h + size, h + rows * lanes
                gates = cell + size if problem.training else start_of(scratch)
                if layer:
                    _pass_between_layers(problem, inputs, below + (day + 1) * below_step, layer, day, first, lanes)
                    coming, coming_size = below + (day + 2) * below_step, size
                else:
                    if used < lanes:
                        clear(inputs, features * lanes)
                    today = start_of(x) + (day * batch + first) * features
                    transpose(inputs, lanes, today, features, used, features)
                    coming, coming_size = today + batch * features, used * features
                operand, steps = h, rows
                if problem.bf16:
                    pair_rows(paired, h, rows, lanes)
                    operand, steps = paired, (rows + 1) // 2
                multiply(
                    gates, own_weights, weight_row, operand, 4 * hidden, steps, lanes, problem.bf16, coming, coming_size
                )
                _activate(gates, bias, cell, cell + step, h + step, hidden, lanes)
                if layer == layers - 1 and day >= days - scored:
                    target = start_of(out) + ((day - days + scored) * batch + first) * hidden
                    transpose(target, hidden, h + step, lanes, hidden, used)
            below, below_step = record, step


@routine
def _gate_gradients(
    d_gates: Pointer,
    d_bias: Pointer,
    d_cell: Pointer,
    d_later: Pointer,
    d_above: Pointer,
    cell: Pointer,
    new_cell: Pointer,
    hidden: int,
    lanes: int,
) -> None:
    """One day's gradients before the activations. `d_later` and `d_above` are the two parts of the gradient of h."""
    size, one = hidden * lanes, splat(1)
    gates = cell + size
    for at in range(0, size, WIDTH):
        d_h = zero_below(load(d_later + at) + load(d_above + at), _FADED)
        o, squashed = load(gates + (3 * size + at)), tanh(load(new_cell + at))
        store(d_gates + (3 * size + at), d_h * o * squashed * (one - o))
        store(d_cell + at, zero_below(fma(d_h * o, one - squashed * squashed, load(d_cell + at)), _FADED))
    for at in range(0, size, WIDTH):
        i, f, u = load(gates + at), load(gates + (size + at)), load(gates + (2 * size + at))
        d_c = load(d_cell + at)
        store(d_gates + at, d_c * i * u * (one - i))
        store(d_gates + (size + at), d_c * f * load(cell + at) * (one - f))
        store(d_gates + (2 * size + at), d_c * i * (one - u * u))
        store(d_cell + at, d_c * f)
    for row in range(4 * hidden):
        total = load(d_bias + row * WIDTH)
        for at in range(row * lanes, (row + 1) * lanes, WIDTH):
            total = total + load(d_gates + at)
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
    rows, step, gates = depth(problem, layer), record_rows(problem, layer) * lanes, gate_rows(problem)
    if problem.bf16:
        pair_rows(d_gates, d_gates, days, gates * lanes)
    for column in range(0, rows, TILE):
        width = min(TILE, round_up(rows - column, WIDTH))  # the excess past `rows` lands in unused padding columns
        for day in range(days):
            transpose(panel + day * lanes * TILE, TILE, record + (column * lanes - day * step), lanes, width, lanes)
        if problem.bf16:
            pair_rows(panel, panel, days, lanes * TILE)
        count = (days + 1) // 2 if problem.bf16 else days
        add_products(
            d_weights + column, padded_depth(problem), d_gates, panel, gates, width, count, lanes, problem.bf16
        )


def backward(
    problem: Problem,
    tiles: np.ndarray,
    d_out: np.ndarray,  # [scored, batch, hidden]
    transposed: np.ndarray,  # the weights as [layers, padded_depth, 4 hidden], or half as wide in bf16
    records: np.ndarray,
    scratch: np.ndarray,  # zeros, `backward_scratch` of them
    d_weights: np.ndarray,  # [layers, gate_rows, padded_depth], added to
    d_biases: np.ndarray,  # [layers, 4 hidden, WIDTH], added to
    d_x: np.ndarray,  # like x, or empty if it is not wanted
) -> None:
    days, batch, features, hidden, layers, scored = problem[:6]
    gates, deepest = gate_rows(problem), padded_depth(problem)
    steps, together = (2 * hidden, 2 * GRADIENT_STEPS) if problem.bf16 else (4 * hidden, GRADIENT_STEPS)
    d_gates = start_of(scratch)
    panel = d_gates + gates * together
    paired = panel + together * TILE
    d_inputs = paired + 2 * hidden * TILE  # of h, then of x
    d_cell = d_inputs + deepest * TILE
    d_outputs = d_cell + hidden * TILE  # of the current layer, for each day
    for tile in range(len(tiles)):
        first, lanes = tiles[tile, 0], tiles[tile, 1]
        used, size = min(lanes, batch - first), hidden * lanes
        start = start_of(records) + first * rows_below(problem, layers)
        for layer in range(layers - 1, -1, -1):
            rows, step = depth(problem, layer), record_rows(problem, layer) * lanes
            record = start + rows_below(problem, layer) * lanes
            own_weights = start_of(transposed) + layer * deepest * steps
            d_own, d_bias = (
                start_of(d_weights) + layer * gates * deepest,
                start_of(d_biases) + layer * 4 * hidden * WIDTH,
            )
            wanted = rows if layer or len(d_x) else hidden
            clear(d_inputs, size)
            clear(d_cell, size)
            waiting = 0  # days whose part of the weights' gradient has not been added
            for day in range(days - 1, -1, -1):
                h, d_above, d_today = record + day * step, d_outputs + day * size, d_gates + waiting * gates * lanes
                if layer == layers - 1:
                    d_above = d_outputs
                    if used < lanes or day == days - scored - 1:
                        clear(d_above, size)
                    if day >= days - scored:
                        source = start_of(d_out) + ((day - days + scored) * batch + first) * hidden
                        transpose(d_above, lanes, source, hidden, used, hidden)
                cell = h + rows * lanes
                _gate_gradients(d_today, d_bias, d_cell, d_inputs, d_above, cell, cell + step, hidden, lanes)
                operand = d_today
                if problem.bf16:
                    pair_rows(paired, d_today, 4 * hidden, lanes)
                    operand = paired
                multiply(d_inputs, own_weights, steps, operand, wanted, steps, lanes, problem.bf16, h + -step, step)
                if layer:
                    _pass_between_layers(problem, d_outputs + day * size, d_inputs + size, layer, day, first, lanes)
                elif len(d_x):
                    target = start_of(d_x) + (day * batch + first) * features
                    transpose(target, features, d_inputs + size, lanes, features, used)
                waiting += 1
                if waiting == together // lanes or day == 0:
                    _add_weight_gradients(
                        problem, d_own, d_gates, panel, h + (waiting - 1) * step, layer, waiting, lanes
                    )
                    waiting = 0


def backward_scratch(problem: Problem) -> int:
    rows = 2 * GRADIENT_STEPS + padded_depth(problem) + (3 + problem.days) * problem.hidden
    return 2 * GRADIENT_STEPS * gate_rows(problem) + rows * TILE
