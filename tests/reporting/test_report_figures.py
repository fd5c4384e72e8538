"""The report's figures against slow computations from the raw rows."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import TINY, price_frame, saved
from hypothesis import example, given, settings
from hypothesis import strategies as st
from report_helpers import evaluation_json, planted_features, slow_regression

import stocklstm

PERIODS = 110
TEST_START = 70


@dataclass(frozen=True)
class Calendar:
    """Lengths in periods."""

    per_year: int
    reversal: int
    momentum_skip: int
    momentum: int


CALENDARS = {
    "B": Calendar(252, 5, 21, 250),
    "W-FRI": Calendar(52, 1, 4, 52),
    "ME": Calendar(12, 1, 1, 12),
    "MS": Calendar(12, 1, 1, 12),
}


def slow_strategy(scores, returns, sizes, horizon, lag):
    """`scores` is {period: {stock: score}}. Gives each period's long-short return, trades, and the gains by period.

    A stock that has left cannot be bought, and is cash.
    """
    long_short = defaultdict(float)
    traded = defaultdict(float)
    gains = defaultdict(float)
    final_weights = {}
    for t, today in scores.items():
        order = sorted(today, key=today.get)
        half = len(order) // 2  # under 15 stocks make two groups
        for sign, members in ((-1, order[:half]), (1, order[-half:])):
            total_size = sum(sizes[stock, t] for stock in members)
            value = {stock: sizes[stock, t] / total_size for stock in members if (stock, t + lag) in returns}
            paid = sum(value.values())
            replaced = final_weights.get((t - horizon, sign), {})
            traded[t] += sum(abs(value.get(stock, 0) - replaced.get(stock, 0)) for stock in {*value, *replaced})
            for day in range(t + lag + 1, t + lag + horizon + 1):
                for stock in value:
                    gain = value[stock] * returns.get((stock, day), 0)
                    value[stock] += gain
                    long_short[t] += sign * gain
                    gains[day] += sign * gain / horizon
            final_weights[t, sign] = {stock: paid * held / sum(value.values()) for stock, held in value.items()}
    return pd.Series(long_short), pd.Series(traded), pd.Series(gains).sort_index()


def slow_outcomes(rows, horizon, lag, min_price):
    """The forward return of each test sample, by stock and period."""
    returns = rows.ret.to_dict()
    outcomes = {}
    for stock, t in returns:
        held = range(t + lag + 1, t + lag + horizon + 1)
        ahead = [returns[stock, day] for day in held if (stock, day) in returns]
        if TEST_START <= t < PERIODS - lag - horizon and ahead and rows.close[stock, t] >= (min_price or 0):
            outcomes[stock, t] = np.prod(np.add(ahead, 1)) - 1
    return outcomes


def log_return(returns, stock, after, until):
    return sum(np.log1p(returns[stock, day]) for day in range(max(0, after) + 1, until + 1))


@pytest.mark.usefixtures("figures_only")
@settings(max_examples=5)
@given(
    frequency=st.sampled_from(list(CALENDARS)),
    horizon=st.integers(1, 4),
    lag=st.integers(0, 2),
    scaling=st.sampled_from(["robust", "rank", "none"]),
    min_price=st.sampled_from([None, 14]),
    scoring=st.sampled_from(["exact", "shared"]),
    seed=st.integers(0, 9),
)
@example(frequency="ME", horizon=3, lag=1, scaling="rank", min_price=14, scoring="shared", seed=1)
@example(frequency="W-FRI", horizon=2, lag=0, scaling="robust", min_price=None, scoring="exact", seed=2)
def test_the_report_matches_a_slow_computation(frequency, horizon, lag, scaling, min_price, scoring, seed):
    prices = price_frame(frequency, 14, PERIODS, seed, exits=3)
    if frequency in ("B", "W-FRI"):  # a leaver's money would be stuck for two weeks, which tests/trading covers
        prices = prices[(prices.id > 2) | (prices.groupby("id").cumcount() < TEST_START - 20)]
    dates = pd.date_range("2001-01-01", periods=PERIODS, freq=frequency)
    data = {
        "path": saved(prices),
        "horizon": horizon,
        "label_lag": lag,
        "scaling": scaling,
        "min_price": min_price,
        "scoring": scoring,
        "look_back": 4,
        "features": ["ret_1", "ma_5", "size"],
        "test_start": str(dates[TEST_START].date()),
    }
    run = stocklstm.fit(None, TINY | {"data": data, "trainer.max_epochs": 1})
    found = stocklstm.report(run)

    calendar = CALENDARS[frequency]
    rows = prices.assign(t=dates.searchsorted(prices.date)).set_index(["id", "t"])
    returns = rows.ret.to_dict()
    outcomes = slow_outcomes(rows, horizon, lag, min_price)
    assert found.method["samples"] == len(outcomes)

    momentum = [log_return(returns, stock, t - calendar.momentum, t - calendar.momentum_skip) for stock, t in outcomes]
    reversal = [-log_return(returns, stock, t - calendar.reversal, t) for stock, t in outcomes]
    labelled = found.predictions.dropna(subset="forward_return")
    np.testing.assert_allclose(labelled.momentum, momentum, atol=1e-5)
    np.testing.assert_allclose(labelled.reversal, reversal, atol=1e-5)

    predicted = stocklstm.predict(run).set_index(["id", "date"]).score
    scores = {t: {} for t in sorted({t for _, t in outcomes})}
    for stock, t in returns:
        if t in scores and rows.close[stock, t] >= (min_price or 0):  # with an outcome or without
            scores[t][stock] = predicted[stock, dates[t]]
    pairs = [
        [(today[stock], outcomes[stock, t]) for stock in today if (stock, t) in outcomes] for t, today in scores.items()
    ]
    rank_ic = [scipy.stats.spearmanr(each).statistic for each in pairs]
    assert found.tables["ic"].rank_ic[0] == pytest.approx(np.mean(rank_ic), abs=1e-6)

    portfolios = found.tables["portfolios"].set_index(["forecaster", "weighting"])
    holdings_per_year = calendar.per_year / horizon
    for weighting, sizes in (("equal", defaultdict(lambda: 1)), ("value", (rows.close * rows.shares).to_dict())):
        long_short, traded, gains = slow_strategy(scores, returns, sizes, horizon, lag)
        np.testing.assert_allclose(found.tables["long_short"][f"LSTM, {weighting}"], long_short, atol=1e-9)
        np.testing.assert_allclose(found.tables["strategy"][f"LSTM, {weighting}"], gains, atol=1e-9)
        annual_return = long_short.mean() * holdings_per_year
        steady = gains.iloc[horizon - 1 : len(gains) - horizon + 1]
        volatility = steady.std() * calendar.per_year**0.5
        expected = {
            "annual_return": annual_return,
            "volatility": volatility,
            "sharpe": annual_return / volatility,
            "return_net_10bps": annual_return - 0.001 * traded.mean() * holdings_per_year,
        }
        assert portfolios.loc["LSTM", weighting][list(expected)].to_dict() == pytest.approx(expected)

    held = found.tables["long_short"]
    for column, offset in (("date", 0), ("held_from", lag), ("held_to", lag + horizon)):
        assert held[column].tolist() == dates[long_short.index + offset].tolist()
    assert found.tables["strategy"].date.tolist() == dates[gains.index].tolist()
    assert ("portfolios_delayed" in found.tables) == (lag == 0)
    assert not any("survivors" in note for note in found.notes)


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize(
    ("frequency", "days", "per_year", "held"),
    [("W-FRI", 5, 52, 1), ("W-FRI", 20, 13, 4), ("ME", 20, 12, 1), ("B", 5, 50.4, 5)],
)
def test_a_label_in_market_days_is_annualised_by_its_real_span(frequency, days, per_year, held):
    frame = price_frame(frequency, 10, 200).drop(columns=["close", "shares"]).rename(columns={"ret": "x"})
    frame["forward_return"] = np.where(frame.x.groupby(frame.id).shift() > 0, 0.01, -0.01) + frame.x / 100
    frame[f"cumret_{days}d_y"] = (frame.forward_return > 0).astype(int)
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "data.look_back": 2, "data.accept": ["future"]})
    tables = stocklstm.report(run).tables
    long_short = tables["long_short"]
    dates = pd.date_range("2001-01-01", periods=210, freq=frequency)
    assert tables["portfolios"].annual_return[0] == pytest.approx(long_short["LSTM, equal"].mean() * per_year)
    assert long_short.held_to.tolist() == dates[dates.searchsorted(long_short.date) + 1 + held].tolist()
    assert run.summary["data"]["horizon"] == held


def test_a_class_that_training_lacks_gives_no_false_skill():
    frame = price_frame(periods=200)
    frame["cumret_1d_y"] = np.where(frame.ret > 0, 1, 0)
    frame.loc[(frame.date > "2001-09-01") & (frame.id < 3), "cumret_1d_y"] = 2
    frame = frame.drop(columns=["ret", "close"])
    found = stocklstm.report(stocklstm.fit(None, TINY | {"data.path": saved(frame)}))
    assert found.tables["forecasts"].log_loss.max() < 3
    assert not found.answer["has_skill"]


def test_r2_diebold_mariano_and_importance():
    options = {"data": planted_features(lambda x: x, scoring="shared"), "model.learning_rate": 0.02}
    found = stocklstm.report(stocklstm.fit(None, TINY | options), importance=True)
    frame = found.predictions.astype({"label": float})
    model_errors = (frame.label - frame.score) ** 2
    ridge_errors = (frame.label - frame.ridge) ** 2

    r2 = evaluation_json(found.folder)["r2"]
    assert r2 == pytest.approx(1 - model_errors.sum() / (frame.label**2).sum())
    assert r2 > 0.6

    saved_by_date = (ridge_errors - model_errors).groupby(frame.date).mean().to_numpy()
    mean, t = slow_regression(saved_by_date, np.ones((len(saved_by_date), 1)), lags=3)
    row = found.tables["diebold_mariano"].set_index(["forecaster", "against"]).loc["LSTM", "ridge regression"]
    assert row.tolist() == pytest.approx([mean[0], t[0]])

    importance = found.tables["importance"].set_index("feature").loss_increase
    assert importance.x > 1
    assert abs(importance.z) < 0.03


@pytest.mark.draws
def test_ties_share_their_weight_and_any_day_stands_for_its_own_month():
    prices = price_frame("BME", 6, 30)
    first_of_month = prices.date.dt.to_period("M").dt.start_time
    scores = prices[["id"]].assign(date=first_of_month, score=np.where(prices.id == 0, 2, 1))
    found = stocklstm.report(scores, prices, overrides={"data.horizon": 1, "data.label_lag": 0}, top=2)
    assert found.method["first_date"] == "2001-01-31"
    assert found.method["samples"] == 6 * 29
    later = prices.pivot(index="date", columns="id", values="ret")[1:]
    tied = later.loc[:, 1:].mean(axis=1)
    np.testing.assert_allclose(found.tables["long_short"]["dataframe, equal"], (later[0] - tied) / 2)
