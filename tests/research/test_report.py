"""The report against a slow computation from the raw rows, and its answer on planted cases."""

import json
import math
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import TINY, price_frame, saved, table_of
from hypothesis import example, given, settings
from hypothesis import strategies as st

import stocklstm
from stocklstm.config.settings import Settings
from stocklstm.research.evaluation import evaluate_predictions
from stocklstm.research.holdings import Holding
from stocklstm.research.out_of_sample import out_of_sample
from stocklstm.research.page import _COLUMNS, _cells
from stocklstm.research.portfolios import Sort, backtest, performance

# Periods in a year, and those of reversal, of momentum's gap and of momentum.
CALENDARS = {"B": (252, 5, 21, 250), "W-FRI": (52, 1, 4, 52), "ME": (12, 1, 1, 12), "MS": (12, 1, 1, 12)}


def evaluated(run):
    frame, data = out_of_sample(run, Settings.of("report"))
    return frame, evaluate_predictions(frame, Holding(data.samples.table, data.options.label_lag))


def slow_strategy(scores, returns, sizes, horizon, lag):
    """`scores` is {period: {stock: score}}. Gives each period's long-short return, trades, and the gains by period."""
    long_short, traded, gains, ended = {}, {}, defaultdict(float), {}
    for t, today in scores.items():
        order = sorted(today, key=today.get)
        long_short[t] = traded[t] = 0
        for sign, members in ((-1, order[: math.ceil(len(order) / 2)]), (1, order[math.ceil(len(order) / 2) :])):
            value = {stock: sizes[stock, t] / sum(sizes[other, t] for other in members) for stock in members}
            before = ended.get((t - horizon, sign), {})
            traded[t] += sum(abs(value.get(stock, 0) - before.get(stock, 0)) for stock in {*value, *before})
            for day in range(t + lag + 1, t + lag + horizon + 1):
                for stock in members:
                    gain = value[stock] * returns.get((stock, day), 0)
                    value[stock], long_short[t], gains[day] = (
                        value[stock] + gain,
                        long_short[t] + sign * gain,
                        gains[day] + sign * gain / horizon,
                    )
            ended[t, sign] = {stock: held / sum(value.values()) for stock, held in value.items()}
    return pd.Series(long_short), pd.Series(traded), pd.Series(gains).sort_index()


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
    prices, dates = (
        price_frame(frequency, 14, 110, seed, exits=3),
        pd.date_range("2001-01-01", periods=110, freq=frequency),
    )
    data = {"path": saved(prices), "horizon": horizon, "label_lag": lag, "scaling": scaling, "min_price": min_price}
    data |= {
        "scoring": scoring,
        "look_back": 4,
        "features": ["ret_1", "ma_5", "size"],
        "test_start": str(dates[70].date()),
    }
    run = stocklstm.fit(None, TINY | {"data": data, "trainer.max_epochs": 1})
    frame, found = evaluated(run)

    per_year, reversal, gap, year = CALENDARS[frequency]
    rows = prices.assign(t=dates.searchsorted(prices.date)).set_index(["id", "t"])
    returns, predicted = rows.ret.to_dict(), stocklstm.predict(run).set_index(["id", "date"]).score
    scores, outcomes, momentum, reversals = defaultdict(dict), {}, [], []
    for stock, t in returns:
        ahead = [returns[stock, day] for day in range(t + lag + 1, t + lag + horizon + 1) if (stock, day) in returns]
        if 70 <= t < 110 - lag - horizon and ahead and rows.close[stock, t] >= (min_price or 0):
            scores[t][stock], outcomes[stock, t] = predicted[stock, dates[t]], np.prod(np.add(ahead, 1)) - 1
            momentum.append(sum(np.log1p(returns[stock, day]) for day in range(max(1, t - year + 1), t - gap + 1)))
            reversals.append(-sum(np.log1p(returns[stock, day]) for day in range(t - reversal + 1, t + 1)))
    scores = dict(sorted(scores.items()))
    assert found.method["samples"] == len(outcomes)
    np.testing.assert_allclose(frame[["momentum", "reversal"]].T, [momentum, reversals], atol=1e-5)
    rank_ic = [
        scipy.stats.spearmanr([*today.values()], [outcomes[stock, t] for stock in today])[0]
        for t, today in scores.items()
    ]
    assert found.tables["ic"].rank_ic[0] == pytest.approx(np.mean(rank_ic), abs=1e-6)

    portfolios = found.tables["portfolios"].set_index(["forecaster", "weighting"])
    for weighting, sizes in (("equal", defaultdict(lambda: 1)), ("value", (rows.close * rows.shares).to_dict())):
        long_short, traded, gains = slow_strategy(scores, returns, sizes, horizon, lag)
        np.testing.assert_allclose(found.tables["long_short"][f"LSTM, {weighting}"], long_short, atol=1e-9)
        np.testing.assert_allclose(found.tables["strategy"][f"LSTM, {weighting}"], gains, atol=1e-9)
        annual = long_short.mean() * per_year / horizon
        volatility = gains.iloc[horizon - 1 : len(gains) - horizon + 1].std() * per_year**0.5
        expected = [annual, volatility, annual / volatility, annual - 0.001 * traded.mean() * per_year / horizon]
        columns = ["annual_return", "volatility", "sharpe", "return_net_10bps"]
        assert portfolios.loc["LSTM", weighting][columns].tolist() == pytest.approx(expected)
    held = found.tables["long_short"]
    for column, offset in (("date", 0), ("held_from", lag), ("held_to", lag + horizon)):
        assert held[column].tolist() == dates[long_short.index + offset].tolist()
    assert found.tables["strategy"].date.tolist() == dates[gains.index].tolist()
    assert ("portfolios_delayed" in found.tables) == (lag == 0) and not any("survivors" in note for note in found.notes)


def planted(score, volatility=0.02, stocks=150, days=300, signal=0.0):
    """The evaluation of a made-up model. The classes are terciles, and it knows which stocks are calm."""
    random, rows = np.random.default_rng(1), stocks * days
    frame = pd.DataFrame(
        {"id": np.repeat(range(stocks), days), "date": np.tile(pd.bdate_range("2001", periods=days), stocks)}
    )
    frame = frame.assign(x=random.normal(size=rows), noise=random.normal(size=rows), end_row=range(rows))
    frame["sigma"] = np.resize(volatility, stocks)[frame.id]
    frame["forward_return"] = np.expm1(frame.sigma * (random.normal(size=rows) + signal * frame.x) - frame.sigma**2 / 2)
    frame["class"] = frame.groupby("date").forward_return.transform(pd.qcut, 3, labels=False)
    table = table_of(frame[["id", "date", "x", "forward_return"]].assign(cumret_1d_y=frame["class"]))
    middle = frame.groupby("sigma")["class"].transform(lambda classes: (classes == 1).mean())
    frame = frame.assign(p_0=(1 - middle) / 2, p_1=middle, p_2=(1 - middle) / 2, score=frame.eval(score))
    frame = frame.assign(prior_0=1 / 3, prior_1=1 / 3, prior_2=1 / 3, logistic_1=1 / 3)
    frame = frame.assign(logistic_0=1 / 3 - frame.x / 100, logistic_2=1 / 3 + frame.x / 100)
    frame = frame[sorted(frame.columns)]
    return evaluate_predictions(frame, Holding(table, lag=1))


def test_a_lower_log_loss_is_no_skill_and_beats_nothing():
    found = planted("noise", volatility=[0.01, 0.04])
    assert found.tables["against_baselines"].query("measure == 'log loss'").model_is.tolist() == ["better"] * 2
    assert (found.answer["has_skill"], found.answer["beats"], found.answer["headline"][:3]) == (False, [], "No.")
    assert "log loss is lower" in found.answer["detail"] and "calm stocks" in found.answer["detail"]


def test_a_rank_ic_from_volatility_alone_is_no_skill():
    found = planted("noise / 1000 - sigma", volatility=[0.05, 0.3])
    assert found.tables["ic"].rank_ic_t[0] > 5 and not found.answer["has_skill"]


def test_a_baseline_that_ranks_as_well_is_not_beaten():
    found = planted("x + noise / 3", volatility=[0.01, 0.04], signal=0.1)
    assert (found.answer["has_skill"], found.answer["beats"]) == (True, ["class prior"])
    assert found.answer["headline"].startswith("Partly") and "logistic regression" in found.answer["headline"]


def test_a_class_that_training_lacks_gives_no_false_skill():
    frame = price_frame(periods=200).assign(cumret_1d_y=lambda f: np.where(f.ret > 0, 1, 0))
    frame.loc[(frame.date > "2001-09-01") & (frame.id < 3), "cumret_1d_y"] = 2
    found = evaluated(stocklstm.fit(None, TINY | {"data.path": saved(frame)}))[1]
    assert found.tables["forecasts"].log_loss.max() < 3 and not found.answer["has_skill"]


def test_the_sharpe_ratio_hardly_depends_on_the_first_day_of_the_test():
    frame, data = out_of_sample(
        stocklstm.fit(None, TINY | {"data.path": saved(price_frame(periods=900))}), Settings.of("report")
    )
    starts, holding = sorted(frame.date.unique())[:5], Holding(data.samples.table, 1)
    frame = frame.assign(score=frame.momentum)
    tests = [backtest(frame[frame.date >= start], Sort(2), holding, None) for start in starts]
    assert np.ptp([performance(test)["sharpe"] for test in tests]) < 0.35


@pytest.mark.parametrize(
    ("frequency", "days", "per_year", "held"),
    [("W-FRI", 5, 52, 1), ("W-FRI", 20, 13, 4), ("ME", 20, 12, 1), ("B", 5, 50.4, 5)],
)
def test_a_label_in_market_days_is_annualised_by_its_real_span(frequency, days, per_year, held):
    frame = price_frame(frequency, 10, 200).drop(columns=["close", "shares"]).rename(columns={"ret": "x"})
    frame["forward_return"] = np.where(frame.x.groupby(frame.id).shift() > 0, 0.01, -0.01) + frame.x / 100
    frame[f"cumret_{days}d_y"] = (frame.forward_return > 0).astype(int)
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "data.look_back": 2})
    found, dates = evaluated(run)[1], pd.date_range("2001-01-01", periods=210, freq=frequency)
    long_short = found.tables["long_short"]
    assert found.tables["portfolios"].annual_return[0] == pytest.approx(long_short["LSTM, equal"].mean() * per_year)
    assert long_short.held_to.tolist() == dates[dates.searchsorted(long_short.date) + 1 + held].tolist()
    assert run.summary["data"]["horizon"] == held


def test_the_page_names_the_period_the_same_close_and_the_survivors(command):
    prices = price_frame("ME", 15, 150)
    run = stocklstm.fit(None, TINY | {"data": {"path": saved(prices), "horizon": 1, "label_lag": 0, "look_back": 3}})
    output = command("report", run.folder)
    assert "with a month's delay" in output and "only survivors" in output
    page, result = (run.folder / "report.html").read_text(), json.loads((run.folder / "evaluation.json").read_text())
    assert "held for 1 month" in page and " days" not in page.split("<details>")[0] and ">volatility<" in page
    scored = stocklstm.predict(run, start=result["method"]["first_date"])
    scored["later"] = scored.groupby("id").forward_return.shift(-1)
    ranked = scored.dropna(subset="later").sort_values("score").groupby("date").later
    expected = 12 * ranked.apply(lambda later: later[-5:].mean() - later[:5].mean()).mean()
    assert result["portfolios_delayed"][0]["annual_return"] == pytest.approx(expected)
    assert {"equal_t", "value_t"} <= result["groups"][0].keys()


def test_the_page_never_shows_minus_zero():
    assert _cells(_COLUMNS, pd.DataFrame({"ic": [-1e-7], "advantage": [-1e-7], "return": [-1e-7]}), None)["rows"] == [
        ["0.0000", "+0.0000", "0.0%"]
    ]
