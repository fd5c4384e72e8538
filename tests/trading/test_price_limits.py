"""Daily price limits are found where synthetic prices have them, and nowhere else."""

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, saved, table_of
from report_helpers import evaluation_json, random_scores

import stocklstm
from stocklstm import UserError
from stocklstm.ingest.prices.obstacles import extreme_moves
from stocklstm.ingest.table import Obstacle
from stocklstm.trading.tradability import Tradability, find_price_limits


def rows_with(returns, tick=0.01, first_price=40):
    """`returns` is [stocks, days]."""
    close = first_price * np.cumprod(1 + returns, axis=1)
    index = pd.MultiIndex.from_product([range(len(close)), pd.bdate_range("2020-01-01", periods=close.shape[1])])
    return pd.Series(np.round(close.ravel() / tick) * tick, index.set_names(["id", "date"]), name="close").reset_index()


def tradability_of(rows, price_limits="auto"):
    return Tradability.of(table_of(rows, features=["ret_1"], horizon=1), price_limits)


def rows_at(obstacles, obstacle):
    return np.flatnonzero(obstacles == obstacle).tolist()


@pytest.mark.parametrize(
    ("limit", "volatility", "locked_days", "bars"),
    [
        (0.05, 0.02, [30, 60, 90], "one price"),
        (0.1, 0.03, [30, 60, 90], "a range"),
        (0.1, 0.015, [30, 60, 90], "closes alone"),
        (0.1, 0.03, [30, 31, 32, 33], "closes alone"),
        (0.2, 0.03, [30, 60, 90], "closes alone"),
    ],
)
def test_a_few_locked_days_show_the_limit_of_a_small_file(limit, volatility, locked_days, bars):
    returns = np.random.default_rng(0).normal(0, volatility, (20, 250)).clip(-0.95 * limit, 0.95 * limit)
    returns[0, locked_days] = limit
    returns[1, 100] = -limit
    rows = rows_with(returns)
    if bars != "closes alone":
        rows = rows.assign(high=rows.close * 1.01, low=rows.close * 0.97)
        rows.loc[locked_days, "high"] = rows.close
        rows.loc[350, "low"] = rows.close[350]
    if bars == "one price":
        rows.loc[locked_days, "low"] = rows.close
    found = tradability_of(rows)
    assert found.price_limits == [limit]
    assert rows_at(found.to_buy, Obstacle.UPPER_LIMIT) == locked_days
    assert rows_at(found.to_sell, Obstacle.LOWER_LIMIT) == [350]


def test_each_band_of_a_market_is_found():
    bands = np.repeat([0.05, 0.1, 0.2], 10)[:, None]
    returns = (0.03 * np.random.default_rng(0).standard_t(2, (30, 300))).clip(-bands, bands)
    found = tradability_of(rows_with(returns, tick=0.05, first_price=500))
    assert found.price_limits == [0.05, 0.1, 0.2]
    returns[:, 0] = 0  # a first price has no move
    assert (found.to_buy[(returns == bands).ravel()] == Obstacle.UPPER_LIMIT).all()
    assert (found.to_sell[(returns == -bands).ravel()] == Obstacle.LOWER_LIMIT).all()
    assert not found.to_buy[(returns < 0.04).ravel()].any()


def test_a_cheap_stock_is_locked_at_the_tick_nearest_to_its_limit():
    rows = rows_with(np.zeros((1, 4))).assign(close=[1.04, 1.14, 1.24, 1.12])  # +9.6%, +8.8% and -9.7%
    found = tradability_of(rows, [0.1])
    assert rows_at(found.to_buy, Obstacle.UPPER_LIMIT) == [1]
    assert rows_at(found.to_sell, Obstacle.LOWER_LIMIT) == [3]


@pytest.mark.parametrize("shape", [(6, 120), (20, 500), (150, 1000)])
@pytest.mark.parametrize(
    ("degrees", "tick", "dearest"), [(1000, 0.01, 100), (3, 0.01, 100), (1000, 1 / 8, 20), (3, 1 / 8, 3), (5, 0.01, 2)]
)
def test_random_walks_have_no_limits_whatever_their_tails_and_ticks(shape, degrees, tick, dearest):
    random = np.random.default_rng(0)
    for volatility in (0.005, 0.01, 0.02, 0.04):
        steps = volatility * random.standard_t(degrees, shape)
        close = dearest * random.uniform(0.1, 1, (shape[0], 1)) * np.exp(steps.cumsum(axis=1))
        close = np.maximum(np.round(close / tick), 1) * tick
        moves = extreme_moves({"ret": (close[:, 1:] / close[:, :-1] - 1).ravel()})
        traits = {"extreme_move": moves, "price": close[:, 1:].ravel()}
        assert find_price_limits(traits, np.flatnonzero(~np.isnan(moves))) == []


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize(
    ("given", "limits", "said"),
    [("auto", [0.1], "of 10% were found"), ("none", [], None), ("[0.2,0.02]", [0.02, 0.2], "were given")],
)
def test_the_report_uses_and_states_the_limits(command, tmp_path, given, limits, said):
    returns = np.random.default_rng(0).normal(0, 0.015, (12, 60))
    returns[:4, 30:34] = 0.1
    rows = rows_with(returns)
    words = [saved(random_scores(rows), "scores.csv"), "--data.path", saved(rows), "--data.features=[ret_1]"]
    output = command("report", *words, "--output=out", f"--data.price_limits={given}")
    found = evaluation_json(tmp_path / "out")
    assert found["method"]["price_limits"] == limits
    assert said in output if said else "price limits" not in output
    assert (len(found["fills"]) > 1) == bool(limits)


@pytest.mark.parametrize("given", ["10", "0.1x", "[10]", "[0]", "[-0.1]", "[]", "[0.1,auto]", "[.nan]", "off"])
def test_bad_limits_are_refused(command, given):
    message = command("prepare", "--data.path", saved(price_frame(periods=5)), f"--data.price_limits={given}", status=2)
    assert "data.price_limits" in message


def test_only_daily_prices_can_have_limits():
    monthly = price_frame("ME", periods=30).assign(ret=0.1)
    assert tradability_of(monthly).price_limits == []
    with pytest.raises(UserError, match="price limits need daily prices"):
        stocklstm.report(random_scores(monthly), monthly, overrides={"data.price_limits": [0.1]})


@pytest.mark.parametrize(("first_price", "moves"), [(40, [0.1, 0.1]), (40, [0.05, 0.1]), (1.6, [0.1, 0.1, 0.1])])
def test_two_days_with_one_price_show_the_limit_and_a_doubled_move_is_locked_too(first_price, moves):
    returns = np.random.default_rng(0).normal(0, 0.01, (12, 100))
    days = list(range(30, 30 + len(moves)))
    returns[0, :30] = 0
    returns[0, days] = moves
    returns[1, 50] = 0.1025  # two limits of 5%, across a missing day
    rows = rows_with(returns, first_price=first_price).eval("high = close * 1.01").eval("low = close * 0.99")
    rows.loc[days, "high"] = rows.loc[days, "low"] = rows.close
    assert rows_at(tradability_of(rows).to_buy, Obstacle.UPPER_LIMIT) == days
    rows.loc[150, ["high", "low"]] = rows.close[150]
    assert tradability_of(rows, [0.05]).to_buy[150] == Obstacle.UPPER_LIMIT
