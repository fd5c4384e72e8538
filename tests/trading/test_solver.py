"""The optimiser's solver, against cvxpy."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stocklstm.trading.solver import NotSolved, Problem, solve

KINDS = ["plain", "long only", "frozen", "all frozen", "twins", "no gain", "at the edge", "dear", "free", "wild"]


def problem_of(kind, stocks, factors, groups, has_impact, seed):
    random = np.random.default_rng(seed)
    held = random.normal(0, 0.1, stocks) * (random.random(stocks) < 0.6)
    lowest, highest = np.full(stocks, -0.25), np.full(stocks, 0.25)
    gain = random.normal(0, 0.2, stocks) * (kind != "no gain")
    variance = np.exp(random.normal(0, 3 if kind == "wild" else 0.5, stocks))
    loadings = random.normal(0.3, 1, (stocks, factors))
    if kind == "twins":
        gain[:], variance[:], loadings[:] = gain[0], variance[0], loadings[:, :1]
    if kind == "long only":
        lowest, held = np.zeros(stocks), np.abs(held)
    is_frozen = random.random(stocks) < {"frozen": 0.7, "all frozen": 1}.get(kind, 0)
    lowest, highest = np.where(is_frozen, held, lowest), np.where(is_frozen, held, highest)
    group = random.integers(-1, groups, stocks)  # a group may be empty
    possible = highest if kind == "at the edge" else random.uniform(lowest, highest)
    return Problem(
        gain=gain,
        variance=variance,
        loadings=loadings,
        exposures=random.normal(0, 0.3, factors),
        group=group,
        totals=np.bincount(group + 1, possible, groups + 1)[1:],
        lowest=lowest,
        highest=highest,
        held=held,
        impact=random.exponential(0.5, stocks) * has_impact,
        cost={"dear": 50, "free": 0}.get(kind, 0.1),
        borrow=random.choice([0, 0.05]),
    )


def by_cvxpy(problem):
    """Return its weights and its least value, and the function whose value that is."""
    import cvxpy as cp  # it takes a second, which only these tests should pay

    w = cp.Variable(len(problem.gain))
    trades = cp.abs(w - problem.held)
    value = problem.variance @ cp.square(w) / 2 - problem.gain @ w + problem.borrow * cp.sum(cp.neg(w))
    value += problem.cost * cp.sum(trades) + problem.impact @ cp.power(trades, 1.5)
    if len(problem.exposures):
        value += cp.sum_squares(problem.loadings.T @ w - problem.exposures) / 2
    limits = [w >= problem.lowest, w <= problem.highest]
    limits += [(problem.group == number) @ w == total for number, total in enumerate(problem.totals)]
    least = cp.Problem(cp.Minimize(value), limits).solve(solver="CLARABEL")
    weights = w.value

    def value_of(others):
        w.value = others
        return value.value

    return weights, least, value_of


@pytest.mark.filterwarnings("ignore::UserWarning:cvxpy")
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(
    stocks=st.sampled_from([1, 2, 7, 40]),
    factors=st.sampled_from([0, 1, 5, 20]),
    groups=st.sampled_from([0, 1, 4]),
    has_impact=st.booleans(),
    seed=st.integers(0, 999),
)
@example(stocks=40, factors=20, groups=4, has_impact=True, seed=0)
@example(stocks=7, factors=20, groups=1, has_impact=False, seed=1)
def test_the_solver_matches_cvxpy(kind, stocks, factors, groups, has_impact, seed):
    problem = problem_of(kind, stocks, factors, groups, has_impact, seed)
    ours = solve(problem)
    theirs, least, value_of = by_cvxpy(problem)
    assert ((problem.lowest <= ours) & (ours <= problem.highest)).all()
    np.testing.assert_allclose(np.bincount(problem.group + 1, ours, groups + 1)[1:], problem.totals, atol=1e-9)
    assert value_of(ours) == pytest.approx(least, rel=1e-6, abs=1e-6)
    np.testing.assert_allclose(ours, theirs, atol=1e-2 if kind in ("wild", "dear") else 1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_the_solver_converges_on_many_more(kind):
    for seed in range(200):
        problem = problem_of(kind, (3, 30, 300)[seed % 3], seed % 21, seed % 5, seed % 2, seed)
        assert np.isfinite(solve(problem)).all()


def test_a_stock_that_is_not_worth_trading_is_left_exactly_as_it_is():
    problem = problem_of("dear", 30, 3, 0, True, 0)._replace(lowest=np.full(30, -1.0), highest=np.ones(30))
    assert solve(problem).tolist() == problem.held.tolist()


def test_a_problem_without_a_solution_is_an_error():
    problem = problem_of("plain", 10, 2, 1, False, 0)
    for impossible in (problem._replace(totals=np.array([9.0])), problem._replace(gain=problem.gain * np.nan)):
        with pytest.raises(NotSolved):
            solve(impossible)
