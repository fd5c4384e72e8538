"""Sparse and uneven dates, filters, holding periods and buffers, against a slow backtest on the raw rows."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, saved
from hypothesis import example, given, settings
from hypothesis import strategies as st
from report_helpers import random_scores

import stocklstm
from stocklstm import UserError

PERIODS = 130
DATES = pd.bdate_range("2001-01-01", periods=PERIODS)
SCORE_DATES = {
    "daily": range(10, PERIODS),
    "every third": range(10, PERIODS, 3),
    "every tenth": range(10, PERIODS, 10),
    "uneven": [10, 20, 29, 40, 50, 61, 70, 80, 92, 101, 111],
    "with holes": [t for t in range(10, PERIODS) if t % 7 and not 50 < t < 70],
}
DATA = {"data.features": ["ret_1"]}


def slow_backtest(scores, returns, hold, lag, buffer):
    """`scores` is {period: {stock: score}}. It sorts into three groups, and gives the report's main figures."""
    dates = list(scores)
    gaps = np.diff(dates)
    slack = int(np.median(gaps) // 5) if len(set(gaps)) > 1 else 0
    share = np.mean([hold if gap >= hold - slack else gap for gap in gaps]) / hold
    earned = defaultdict(float)
    traded = defaultdict(float)
    gains = defaultdict(float)
    for sign in (1, -1):
        unsold = {}  # by date, each portfolio's weights when it is sold
        for t, today in scores.items():
            order = sorted(today, key=today.get, reverse=sign > 0)
            side = len(order) // 3
            band = min(side + round(buffer * len(order)), len(order) // 2)
            due = [start for start in unsold if abs(start + hold - t) <= slack]
            replaced = unsold.pop(due[0]) if due else {}
            members = order[:side] + [stock for stock in order[side:band] if stock in replaced]
            value = dict.fromkeys(members, 1 / len(members))
            traded[t] += sum(abs(value.get(stock, 0) - replaced.get(stock, 0)) for stock in {*value, *replaced})
            for day in range(t + lag + 1, t + lag + hold + 1):
                for stock in members:
                    gain = value[stock] * returns.get((stock, day), 0)
                    value[stock] += gain
                    earned[t] += sign * gain
                    gains[day] += sign * share * gain
            unsold[t] = {stock: held / sum(value.values()) for stock, held in value.items()}
        for start in unsold:
            traded[start] += start + hold <= dates[-1]

    earned, traded = pd.Series(earned), pd.Series(traded)
    gains = pd.Series(gains).reindex(range(min(gains), max(gains) + 1), fill_value=0)
    per_year = 252 / gaps.mean() * share
    filling = round(hold * (1 - share))
    wealth = (1 + gains).cumprod()
    figures = {
        "annual_return": earned.mean() * per_year,
        "volatility": gains.iloc[filling : len(gains) - filling].std() * 252**0.5,
        "max_drawdown": (1 - wealth / wealth.cummax().clip(lower=1)).max(),
        "turnover": traded.mean() / 4,
        "return_net_10bps": (earned - 0.001 * traded).mean() * per_year,
    }
    return figures, earned, gains


def priced(holdings, prices):
    """Each date's holdings earn the next date's returns."""
    returns = prices.pivot(index="date", columns="id", values="ret").fillna(0)
    weights = holdings.astype({"date": returns.index.dtype}).pivot(index="date", columns="id", values="weight")
    return (weights.reindex_like(returns).shift() * returns).sum(axis=1)


@settings(max_examples=14)
@given(
    dates=st.sampled_from(list(SCORE_DATES)),
    horizon=st.integers(1, 4),
    hold=st.sampled_from([None, 2, 6, 10]),
    lag=st.integers(0, 2),
    buffer=st.sampled_from([0, 0.1, 0.4]),
    min_price=st.sampled_from([None, 18]),
    seed=st.integers(0, 9),
)
@example(dates="uneven", horizon=2, hold=10, lag=1, buffer=0.1, min_price=None, seed=0)
@example(dates="every tenth", horizon=3, hold=None, lag=1, buffer=0, min_price=18, seed=1)
@example(dates="every third", horizon=1, hold=6, lag=0, buffer=0.4, min_price=None, seed=2)
@example(dates="with holes", horizon=4, hold=None, lag=1, buffer=0.1, min_price=18, seed=3)
def test_the_backtest_matches_a_slow_one_and_its_own_holdings(dates, horizon, hold, lag, buffer, min_price, seed):
    prices = price_frame(stocks=17, periods=PERIODS, seed=seed, exits=3)
    prices.loc[(prices.id == 2) & (prices.date == prices.date[prices.id == 2].max()), "ret"] = -1
    scores = random_scores(prices, seed).assign(t=DATES.searchsorted(prices.date), close=prices.close)
    scores = scores[scores.t.isin(SCORE_DATES[dates])]
    options = DATA | {"data.horizon": horizon, "data.label_lag": lag, "data.min_price": min_price}
    found = stocklstm.report(
        scores[["id", "date", "score"]], prices, overrides=options, groups=3, hold=hold, buffer=buffer
    )

    hold = hold or horizon
    returns = prices.assign(t=DATES.searchsorted(prices.date)).set_index(["id", "t"]).ret.to_dict()
    by_date = defaultdict(dict)
    for row in scores.sort_values("t").itertuples():
        is_judged = row.t + lag + max(hold, horizon) < PERIODS and (row.id, row.t + lag + 1) in returns
        if is_judged and row.close >= (min_price or 0):
            by_date[row.t][row.id] = row.score
    by_date = {t: today for t, today in by_date.items() if len(today) >= 3}
    figures, earned, gains = slow_backtest(by_date, returns, hold, lag, buffer)

    assert found.tables["portfolios"].iloc[0][list(figures)].to_dict() == pytest.approx(figures)
    np.testing.assert_allclose(found.tables["long_short"]["dataframe, equal"], earned, atol=1e-9)
    strategy = found.tables["strategy"].set_index("date")["dataframe, equal"]
    np.testing.assert_allclose(strategy, gains, atol=1e-9)
    from_holdings = priced(pd.read_parquet(found.folder / "holdings.parquet"), prices)
    np.testing.assert_allclose(from_holdings, strategy.reindex(from_holdings.index, fill_value=0), atol=1e-9)


def test_holdings_give_the_returns_where_stocks_miss_days():
    prices = price_frame(periods=PERIODS).sample(frac=0.9, random_state=0).sort_index()
    found = stocklstm.report(random_scores(prices), prices, overrides=DATA, weighting="score")
    strategy = found.tables["strategy"].set_index("date")["dataframe, score"]
    from_holdings = priced(pd.read_parquet(found.folder / "holdings.parquet"), prices)
    np.testing.assert_allclose(from_holdings[strategy.index], strategy, atol=1e-9)


def test_scores_on_a_weekend_count_as_fridays_and_sparse_dates_need_few_lags():
    prices = price_frame(periods=300)
    fridays = random_scores(prices)[prices.date.dt.day_of_week == 4]
    on_time = stocklstm.report(fridays, prices, overrides=DATA)
    sundays = stocklstm.report(fridays.assign(date=fridays.date + pd.Timedelta(days=2)), prices, overrides=DATA)
    pd.testing.assert_frame_equal(sundays.tables["portfolios"], on_time.tables["portfolios"])
    assert "market was closed" in " ".join(sundays.notes)
    assert on_time.method["newey_west_lags"] == 3  # the holdings do not overlap

    both = pd.concat([fridays.assign(date=fridays.date + pd.Timedelta(days=1), score=0), fridays])
    assert stocklstm.report(both, prices, overrides=DATA).predictions.score.equals(on_time.predictions.score)


def test_a_feature_file_is_held_for_whole_labels_and_annualised_by_its_scores_dates():
    prices = price_frame(periods=200)
    ahead = [prices.groupby("id").ret.shift(-days) for days in (1, 2)]
    features = prices[["id", "date"]].assign(x=prices.ret, forward_return=(1 + ahead[0]) * (1 + ahead[1]) - 1)
    features["cumret_2d_y"] = (features.forward_return > 0).astype(int).where(features.forward_return.notna())
    scores = saved(random_scores(prices)[prices.date.isin(prices.date[:200:4])], "scores.csv")
    of_prices = stocklstm.report(scores, prices, overrides=DATA | {"data.horizon": 2}, hold=4).tables
    of_features = stocklstm.report(scores, features, hold=4).tables
    for table, column in (("long_short", "scores, equal"), ("portfolios", "annual_return"), ("portfolios", "turnover")):
        assert of_features[table][column][0] == pytest.approx(of_prices[table][column][0], rel=1e-4)
    long_short = of_features["long_short"]["scores, equal"]
    assert of_features["portfolios"].volatility[0] == pytest.approx(long_short.std() * 63**0.5)
    with pytest.raises(UserError, match="Give a multiple"):
        stocklstm.report(scores, features, hold=3)


def test_a_few_stocks_with_dates_of_their_own_do_not_outweigh_the_market():
    prices = price_frame(stocks=30, periods=PERIODS)
    scores = random_scores(prices)
    is_on_time = scores.date.isin(DATES[::10])
    options = {"overrides": DATA, "hold": 10}
    found = stocklstm.report(scores[is_on_time | (scores.id < 2)], prices, **options)
    assert found.tables["portfolios"].equals(
        stocklstm.report(scores[is_on_time], prices, **options).tables["portfolios"]
    )
    assert "are left out: they have under 10% of the stocks" in " ".join(found.notes)


def test_uneven_dates_state_their_leverage_and_an_idle_year_has_no_sharpe_ratio():
    prices = price_frame(periods=700)
    scores = random_scores(prices)
    found = stocklstm.report(
        scores[scores.date.isin(DATES[::10]) | (scores.date > "2003-06-01")], prices, overrides=DATA
    )
    assert "times the money" in " ".join(found.notes)
    assert np.isnan(found.tables["years"].set_index(["weighting", "year"]).sharpe["equal", 2002])


def test_periods_that_are_not_ours_vouch_for_nothing():
    prices = price_frame(periods=PERIODS)
    scores = random_scores(prices).assign(period=np.where(prices.date < "2001-03-01", "in sample", "test"))
    assert "without look-ahead" in stocklstm.report(scores, prices, overrides=DATA).notes[0]
