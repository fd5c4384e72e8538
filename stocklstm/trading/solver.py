"""Solve one date's problem of the optimiser. Numba compiles this, since a report solves many thousands.

The problem is to minimise, within each weight's bounds and with each group's weights adding up to its total,

    sum(variance * w**2 / 2 - gain * w) + |loadings' w - exposures|**2 / 2
    + sum(cost * |w - held| + impact * |w - held|**1.5 + borrow * max(-w, 0))

Only the factors and the groups tie the stocks together. Given a price for each of those, every weight has a closed
form. So Newton's method works on the few prices, which are the problem's dual variables.
"""

from functools import cache
from typing import NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from stocklstm.common.compiling import Function, compile_once

_TOLERANCE = 1e-10  # of each exposure and total
_MOST_STEPS = 500
_MOST_TRIALS = 200  # along one step
_RIDGE = 1e-7  # it lets a group's price move while none of its stocks trades


class Problem(NamedTuple):
    """Arrays have a value for each stock, unless they are marked. The variances should be near 1."""

    gain: np.ndarray
    variance: np.ndarray
    loadings: np.ndarray  # [stocks, factors]
    exposures: np.ndarray  # [factors]: those that bear no risk
    group: np.ndarray  # its number, or -1 for none
    totals: np.ndarray  # [groups]
    lowest: np.ndarray
    highest: np.ndarray
    held: np.ndarray
    impact: np.ndarray
    cost: float = 0.0
    borrow: float = 0.0


class NotSolved(ArithmeticError):
    """The solver found no optimum."""


def solve(problem: Problem) -> np.ndarray:
    """Return the optimal weights. A stock that is not worth trading keeps exactly what is held."""
    groups = problem.group[:, None] == np.arange(len(problem.totals))
    stocks = np.column_stack([problem.variance, problem.held, problem.lowest, problem.highest, problem.impact])
    weights = np.empty(len(stocks))
    is_solved = _compiled()(
        np.ascontiguousarray(problem.gain, np.float64),
        np.ascontiguousarray(stocks, np.float64),
        np.ascontiguousarray(np.hstack([problem.loadings, groups]), np.float64),
        np.concatenate([problem.exposures, problem.totals], dtype=np.float64),
        len(problem.exposures),
        (float(problem.cost), float(problem.borrow)),
        weights,
    )
    if not is_solved:
        raise NotSolved("Newton's method did not converge")
    return weights


@cache
def _compiled() -> Function:
    vector, matrix = numba.float64[::1], numba.float64[:, ::1]
    rates = numba.types.UniTuple(numba.float64, 2)
    signature = numba.boolean(vector, matrix, matrix, vector, numba.int64, rates, vector)
    return compile_once("the optimiser", {_optimise: signature}, fastmath={"reassoc", "contract"})[0]


def _optimise(
    gain: np.ndarray,
    stocks: np.ndarray,
    ties: np.ndarray,
    targets: np.ndarray,
    factors: int,
    rates: tuple[float, float],
    weights: np.ndarray,
) -> bool:
    """Fill in the weights, and tell whether they are optimal. `ties` are the loadings, and then the groups."""
    count, size = ties.shape
    prices = np.zeros(size)
    pull = gain.copy()  # the gain, less the prices of what the stock is tied to
    along = np.empty(count)
    for _ in range(_MOST_STEPS):
        # The dual's gradient is how far each exposure and total is from what its price implies.
        gradient = -targets
        hessian = np.zeros((size, size))
        for tie in range(size):
            gradient[tie] -= prices[tie] if tie < factors else 0.0
            hessian[tie, tie] = 1.0 if tie < factors else _RIDGE
        for stock in range(count):
            weights[stock], slope = _response(stocks, stock, pull[stock], rates)
            for tie in range(size):
                gradient[tie] += ties[stock, tie] * weights[stock]
            for tie in range(size if slope else 0):
                scaled = slope * ties[stock, tie]
                for other in range(size):
                    hessian[tie, other] += scaled * ties[stock, other]
        error = _dot(gradient, gradient) ** 0.5
        if not error > _TOLERANCE:
            return error <= _TOLERANCE  # it may be NaN

        step = _solve_positive_definite(hessian, gradient)
        for stock in range(count):
            along[stock] = _dot(ties[stock], step)
        length = _step_length(
            stocks, pull, along, weights, rates, _dot(step, gradient), _dot(step[:factors], step[:factors])
        )
        for tie in range(size):
            prices[tie] += length * step[tie]
        for stock in range(count):
            pull[stock] -= length * along[stock]
    return False


@register_jitable
def _response(stocks: np.ndarray, stock: int, pull: float, rates: tuple[float, float]) -> tuple[float, float]:
    """Return a stock's best weight for this pull, and its derivative."""
    cost, borrow = rates
    weight, slope = _best_trade(stocks, stock, pull, cost)
    if weight < 0 and borrow:
        weight, slope = _best_trade(stocks, stock, pull + borrow, cost)
        if weight > 0:  # a short position is not worth its fee
            weight, slope = 0.0, 0.0
    lowest, highest = stocks[stock, 2], stocks[stock, 3]
    return min(max(weight, lowest), highest), slope if lowest < weight < highest else 0.0


@register_jitable
def _best_trade(stocks: np.ndarray, stock: int, pull: float, cost: float) -> tuple[float, float]:
    """Return the weight at which the pull just pays for more risk and cost, and its derivative."""
    variance, held, impact = stocks[stock, 0], stocks[stock, 1], stocks[stock, 4]
    push = pull - variance * held
    surplus = abs(push) - cost
    if surplus <= 0:
        return held, 0.0
    if not impact:
        return held + np.copysign(surplus / variance, push), 1 / variance
    root = 2 * surplus / (1.5 * impact + np.sqrt(2.25 * impact * impact + 4 * variance * surplus))  # of the trade
    return held + np.copysign(root * root, push), root / (variance * root + 0.75 * impact)


@register_jitable
def _step_length(
    stocks: np.ndarray,
    pull: np.ndarray,
    along: np.ndarray,
    weights: np.ndarray,
    rates: tuple[float, float],
    first_rise: float,
    curvature: float,
) -> float:
    """Return a length at which the dual has nearly stopped rising. Its rate of rise only ever falls."""
    short, short_rise = 0.0, first_rise
    long, long_rise = -1.0, 0.0  # none is known to be too long yet
    length = 1.0
    for trial in range(_MOST_TRIALS):
        rise = first_rise - length * curvature
        for stock in range(len(pull)):
            weight, _ = _response(stocks, stock, pull[stock] - length * along[stock], rates)
            rise += along[stock] * (weight - weights[stock])
        if -1e-3 * first_rise <= rise <= 0.5 * first_rise:
            break
        if rise > 0:
            short, short_rise = length, rise
        else:
            long, long_rise = length, rise
        if long < 0:
            length *= 4
        elif trial % 2:  # halving guards against a secant that creeps
            length = (short + long) / 2
        else:
            length = short + (long - short) * (short_rise - 0.1 * first_rise) / (short_rise - long_rise)
    return length


@register_jitable
def _solve_positive_definite(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve by elimination, which overwrites the matrix. LAPACK would take longer to compile than all the rest."""
    found = right.copy()
    size = len(found)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            ratio = matrix[row, pivot] / matrix[pivot, pivot]
            found[row] -= ratio * found[pivot]
            for column in range(pivot, size):
                matrix[row, column] -= ratio * matrix[pivot, column]
    for row in range(size - 1, -1, -1):
        found[row] = (found[row] - _dot(matrix[row, row + 1 :], found[row + 1 :])) / matrix[row, row]
    return found


@register_jitable
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for place in range(len(first)):
        total += first[place] * second[place]
    return total
