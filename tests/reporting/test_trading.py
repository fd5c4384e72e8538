"""Sparse and uneven dates, filters and holding periods in a report. tests/trading/ has the simulator's own tests."""

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, saved
from report_helpers import random_scores

import stocklstm
from stocklstm import UserError

pytestmark = pytest.mark.usefixtures("figures_only")

PERIODS = 130
DATES = pd.bdate_range("2001-01-01", periods=PERIODS)
DATA = {"data.features": ["ret_1"]}


def priced(holdings, prices):
    """Each date's holdings earn the next date's returns."""
    returns = prices.pivot(index="date", columns="id", values="ret").fillna(0)
    weights = holdings.astype({"date": returns.index.dtype}).pivot(index="date", columns="id", values="weight")
    return (weights.reindex_like(returns).shift() * returns).sum(axis=1)


def test_a_stock_that_fails_a_filter_is_not_bought_but_is_held_to_its_end():
    prices = price_frame(stocks=17, periods=PERIODS)
    options = DATA | {"data.horizon": 3, "data.min_price": 18}
    found = stocklstm.report(random_scores(prices), prices, overrides=options, weighting="score")
    holdings = pd.read_parquet(found.folder / "holdings.parquet").astype({"date": prices.date.dtype})
    is_held = holdings.pivot(index="date", columns="id", values="weight").notna()[: DATES[-5]]
    passes = prices.pivot(index="date", columns="id", values="close") >= 18
    passed_lately = passes.rolling(3, min_periods=1).max().shift() > 0
    assert 0.2 < is_held.mean(axis=None) < 0.8
    np.testing.assert_array_equal(is_held, passed_lately.loc[is_held.index, is_held.columns])


def test_holdings_give_the_returns_where_stocks_miss_days():
    prices = price_frame(periods=PERIODS).drop(columns="close").sample(frac=0.9, random_state=0).sort_index()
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


def test_uneven_dates_state_their_smaller_portfolios_and_an_idle_year_has_no_sharpe_ratio():
    prices = price_frame(periods=700)
    scores = random_scores(prices)
    found = stocklstm.report(
        scores[scores.date.isin(DATES[::10]) | (scores.date > "2003-06-01")], prices, overrides=DATA
    )
    assert "have less than the usual share of the money" in " ".join(found.notes)
    assert np.isnan(found.tables["years"].set_index(["weighting", "year"]).sharpe["equal", 2002])


def test_periods_that_are_not_ours_vouch_for_nothing():
    prices = price_frame(periods=PERIODS)
    scores = random_scores(prices).assign(period=np.where(prices.date < "2001-03-01", "in sample", "test"))
    assert "without look-ahead" in " ".join(stocklstm.report(scores, prices, overrides=DATA).notes)
