"""The risk model, and the optimiser as a policy of the simulator."""

import numpy as np
import pandas as pd
import pytest
from helpers import factor_market, price_frame
from hypothesis import given, settings
from hypothesis import strategies as st
from report_helpers import random_scores
from test_no_look_ahead import last_day_without_a_bad_print, with_another_future
from troubled_markets import LIMIT, SCORE_DAYS, SyntheticMarket, by_date_and_id, traded

import stocklstm
from stocklstm import UserError
from stocklstm.ingest.risk_model import fit_risk
from stocklstm.ingest.table import Obstacle
from stocklstm.trading import optimiser
from stocklstm.trading.solver import NotSolved

PRICES, SCORES = factor_market(stocks=30, days=160)
SCORES = SCORES[SCORES.date > "2001-03-15"]
DATA = {"data.features": ["ret_1"], "data.horizon": 2}
RETURNS = PRICES.pivot(index="date", columns="id", values="ret")


def optimal(rows=PRICES, scores=SCORES, **options):
    return traded(rows, scores, weighting="optimal", **options)


def covariance(risk):
    return risk.loadings @ risk.loadings.T + np.diag(risk.own_variance)


def test_the_risk_model_finds_a_planted_covariance():
    random = np.random.default_rng(0)
    loadings = random.normal(0.005, 0.008, (120, 3))
    own = random.uniform(0.01, 0.03, 120) ** 2
    returns = random.normal(size=(250, 3)) @ loadings.T + random.normal(size=(250, 120)) * own**0.5
    true = loadings @ loadings.T + np.diag(own)
    found = covariance(fit_risk(returns, np.ones(120, bool), 1))
    np.testing.assert_allclose(np.diag(found), np.diag(true), rtol=0.35)
    weights = random.normal(0.5, 1, (50, 120))
    np.testing.assert_allclose(*(np.einsum("ps,st,pt->p", weights, each, weights) for each in (found, true)), rtol=0.3)


@given(periods=st.sampled_from([0, 1, 9, 60]), stocks=st.sampled_from([1, 2, 30]), blanks=st.sampled_from([0, 0.5, 1]))
def test_any_history_gives_every_stock_some_risk(periods, stocks, blanks):
    random = np.random.default_rng(periods)
    returns = np.where(random.random((periods, stocks)) < blanks, np.nan, random.normal(0, 0.02, (periods, stocks)))
    returns[:, 0] = 0  # a stale price
    risk = fit_risk(returns, np.arange(stocks) % 3 != 2, 4e-4)
    assert np.isfinite(risk.loadings).all() and risk.own_variance.min() > 1e-7 and risk.usual_variance > 0


def test_a_new_listing_is_risky_and_moves_with_the_market():
    returns = RETURNS.to_numpy().copy()
    returns[:-2, 0] = np.nan
    found = covariance(fit_risk(returns, np.ones(30, bool), 1))
    assert found[0, 0] > 0.7 * np.median(np.diag(found))
    assert found[0, 1:].mean() == pytest.approx(found[1, 2:].mean(), rel=0.5)


def test_it_earns_more_for_its_risk_and_trades_less_than_weights_by_score():
    ours, by_score = optimal(), traded(PRICES, SCORES, weighting="score", hold=1)
    assert ours.sharpe(10) > by_score.sharpe(10) > 0
    assert ours.turnover < by_score.turnover


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_orders_are_fixed_in_shares_and_the_returns_follow_from_the_holdings(lag):
    test = optimal(lag=lag)
    held, planned = (by_date_and_id(test, each) for each in (test.ledger.weights, test.ledger.planned))
    growth = (1 + RETURNS).cumprod().reindex(held.index)
    units = held / growth
    np.testing.assert_allclose(units[lag:-1], (planned / growth).shift(lag)[lag:-1], atol=1e-7)
    np.testing.assert_allclose(test.returns, (held.shift() * RETURNS).sum(axis=1)[test.returns.index], atol=1e-7)
    orders = (units - units.shift(fill_value=0)).abs() * growth
    np.testing.assert_allclose(test.traded[: len(orders) - lag], orders.sum(axis=1)[lag:], atol=1e-6)
    assert 0.05 < (orders > 1e-7).mean(axis=None) < 0.6  # most stocks are left alone


@settings(max_examples=6)
@given(long_only=st.booleans(), largest=st.sampled_from([None, 0.05]), cost=st.sampled_from([0, 10]))
def test_the_weights_keep_their_limits(long_only, largest, cost):
    test = optimal(long_only=long_only, max_weight=largest, cost_bps=cost)
    planned = test.ledger.planned[: len(test.traded)]
    np.testing.assert_allclose(planned.sum(axis=1), long_only, atol=1e-8)
    assert planned.clip(min=0).sum(axis=1).max() <= 1 + 1e-5
    assert np.abs(planned).max() <= (largest or 1) + 1e-12
    assert (planned.min() >= 0) == long_only


def test_each_side_stays_within_the_money_however_bold_the_optimiser(monkeypatch):
    monkeypatch.setattr(optimiser, "_FREE_GROSS", 20)
    assert optimal().ledger.planned.clip(min=0).sum(axis=1).max() == pytest.approx(1, abs=1e-4)


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize("long_only", [False, True])
def test_neutral_holds_sectors_level(long_only):
    sectors = pd.DataFrame({"id": range(30), "sector": ["a"] * 6 + ["b"] * 9 + ["c"] * 15})
    options = {"weighting": "optimal", "sectors": sectors, "neutral": True, "long_only": long_only}
    found = stocklstm.report(SCORES, PRICES, overrides=DATA | {"data.label_lag": 0}, **options)
    held = pd.read_parquet(found.folder / "holdings.parquet").astype({"id": int}).merge(sectors)
    by_sector = held.groupby(["date", "sector"]).weight.sum().unstack(fill_value=0)
    np.testing.assert_allclose(by_sector, np.tile([0.2, 0.3, 0.5], (len(by_sector), 1)) * long_only, atol=1e-8)
    assert held.weight.abs().max() > 0.05


def test_it_orders_nothing_that_the_signals_close_shows_to_be_blocked():
    market = SyntheticMarket(seed=1, stocks=30, has_leavers=False)
    test = optimal(market.rows, market.scores(SCORE_DAYS["daily"]), price_limits=[LIMIT], cost_bps=1)
    orders = (test.ledger.planned - test.ledger.weights)[: len(test.traded)]
    prices = test.holding.market
    for obstacles, sign in ((prices.to_buy, 1), (prices.to_sell, -1)):
        is_blocked = ~np.isin(obstacles[: len(orders)], (Obstacle.NONE, Obstacle.BAD_PRINT))
        assert is_blocked.sum() > 100 and (sign * orders[is_blocked]).max() < 1e-12


@settings(max_examples=6)
@given(
    days=st.sampled_from(["daily", "every third", "with holes"]),
    lag=st.integers(0, 2),
    fund=st.sampled_from([{}, {"long_only": True}, {"capital": 1e5, "borrow_bps": 300}]),
    day=st.integers(30, 60),
    seed=st.integers(0, 999),
)
def test_later_rows_change_neither_the_risk_model_nor_an_order(days, lag, fund, day, seed):
    market = SyntheticMarket(seed)
    day = last_day_without_a_bad_print(market, day)
    scores = market.scores(SCORE_DAYS[days])
    options = {"lag": lag, "price_limits": [LIMIT], "cost_bps": 3, **fund}
    whole = optimal(market.rows, scores, **options)
    other = optimal(*with_another_future(market, scores, day, "changed"), **options)
    risks = [test.holding.prices.risk.on(day).of(np.arange(14)) for test in (whole, other)]
    assert risks[0].loadings.shape[1] > 0
    np.testing.assert_allclose(*map(covariance, risks), atol=1e-12)
    for name in ("planned", "weights"):
        expected, found = (by_date_and_id(t, getattr(t.ledger, name))[: market.dates[day]] for t in (whole, other))
        assert expected.any(axis=None)
        np.testing.assert_allclose(*found.align(expected, fill_value=0), atol=1e-7)


@pytest.mark.parametrize("long_only", [False, True])
def test_random_scores_earn_nothing_before_costs(long_only):
    tests = [optimal(scores=random_scores(SCORES, seed), long_only=long_only) for seed in range(12)]
    returns = pd.Series([test.annual_return() for test in tests])
    assert abs(returns.mean()) < 2.5 * returns.sem() < optimal(long_only=long_only).annual_return() / 2


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize(("frequency", "stocks"), [("ME", 12), ("W-FRI", 3)])
def test_slower_rows_and_a_handful_of_stocks_are_optimised(frequency, stocks):
    prices = price_frame(frequency, stocks, 60, exits=1)
    scores = prices[["id", "date"]].assign(score=prices.groupby("id").ret.shift(-2)).dropna()
    found = stocklstm.report(scores, prices, overrides=DATA | {"data.horizon": 1}, weighting="optimal")
    assert found.tables["overview"].net_t[0] > 3
    assert found.method["forecast_scales"]["dataframe"] == [optimiser.DEFAULT_SCALE]
    assert "default scale" in " ".join(found.notes)


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize("long_only", [False, True])
def test_a_feature_file_is_optimised_from_the_portfolio_that_is_replaced(long_only):
    forward = ((1 + RETURNS).rolling(2).apply(np.prod).shift(-2) - 1).T.stack()
    rows = PRICES[["id", "date"]].assign(x=PRICES.id, forward_return=forward.to_numpy())
    rows["cumret_2d_y"] = (rows.forward_return > 0).astype(float).where(rows.forward_return.notna())
    table = stocklstm.report(SCORES, rows, weighting="optimal", long_only=long_only).tables["portfolios"]
    ours = table[table.forecaster == "dataframe"].set_index("weighting")
    assert ours.sharpe_net_10bps["optimal"] > 0.9 * ours.sharpe_net_10bps["score"] > 0
    assert ours.turnover["optimal"] < ours.turnover["score"]


def test_what_cannot_be_optimised_is_an_error(monkeypatch):
    with pytest.raises(UserError, match="cannot invest all the money in 30 stocks"):
        optimal(long_only=True, max_weight=0.02)
    with pytest.raises(UserError, match="--hold does not apply"):
        stocklstm.report(SCORES, PRICES, weighting="optimal", hold=3)

    def fail(problem):
        raise NotSolved

    monkeypatch.setattr(optimiser, "solve", fail)
    with pytest.raises(UserError, match="no solution on 2001-03-16"):
        optimal()
