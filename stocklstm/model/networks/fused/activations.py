"""What the kernel does to each number on its own: tanh, the sigmoid and dropout."""

from .layout import Problem
from .matrices import copy
from .simd import Pointer, Vector, clamp, dropout_factors, fma, inline, load, routine, splat, store
from .target import WIDTH


@inline
def _scaled_tanh(x: Vector, k: float) -> Vector:
    """k tanh(k x), by a ratio of two polynomials that is good to 4e-7. A power of two for k changes no rounding.

    At the limit the fit rounds to exactly 1, with or without fused multiply-adds, so a saturated gate has no gradient.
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


@inline
def tanh(x: Vector) -> Vector:
    return _scaled_tanh(x, 1.0)


@inline
def sigmoid(x: Vector) -> Vector:
    return _scaled_tanh(x, 0.5) + splat(0.5)


@routine
def pass_between_layers(
    problem: Problem, target: Pointer, source: Pointer, layer: int, day: int, first: int, lanes: int
) -> None:
    """Copy a day's input of `layer`, or its gradient, through dropout. `first` is the tile's first sequence."""
    if problem.dropout == 0:
        copy(target, source, problem.hidden * lanes)
        return
    for unit in range(problem.hidden):
        # A number's place in [layers, days, hidden, batch] decides its mask, so the tiling does not.
        counter = ((layer * problem.days + day) * problem.hidden + unit) * problem.batch + first
        for lane in range(0, lanes, WIDTH):
            at = unit * lanes + lane
            store(target + at, load(source + at) * dropout_factors(problem.seed, counter + lane, problem.dropout))
