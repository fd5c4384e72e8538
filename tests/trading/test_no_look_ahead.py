"""What is decided on a date depends on no later one, and the strategy never uses more than its money."""

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, table_of
from hypothesis import given, settings
from hypothesis import strategies as st
from troubled_markets import GROUPS, LIMIT, SCORE_DAYS, SyntheticMarket, by_date_and_id, traded

import stocklstm
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import Market
from stocklstm.trading.policies import Sort
from stocklstm.trading.schedule import Schedule


def with_another_future(market, scores, day, future):
    """Return the rows and the scores up to `day`, and after it none, or those of a market with other stocks too."""
    date = market.dates[day]
    rows, scores = market.rows[market.rows.date <= date], scores[scores.date <= date]
    if future == "cut":
        return rows, scores
    other = SyntheticMarket(seed=1000 + day, stocks=30)
    stays = [stock for stock in other.price if stock >= 4]  # the first four may have left
    # It goes on from the last true prices.
    scale = {stock: market.price.get(stock, other.price[stock])[day] / other.price[stock][day] for stock in stays}
    later = other.rows[(other.rows.date > date) & other.rows.id.isin(stays)].copy()
    later[["close", "high", "low"]] = later[["close", "high", "low"]].mul(later.id.map(scale), axis=0)
    remaining = market.rows[(market.rows.date > date) & (market.rows.id < 4)]
    later_scores = other.scores(range(day + 1, market.days, 2)).query("id in @stays")
    return pd.concat([rows, later, remaining]), pd.concat([scores, later_scores])


def last_day_without_a_bad_print(market, day):
    """Only the row after a bad print shows it to be one."""
    bad_days = {each for (_, each), event in market.events.items() if event == "BAD_PRINT"}
    return max(set(range(day + 1)) - bad_days)


@settings(max_examples=10)
@given(
    days=st.sampled_from(list(SCORE_DAYS)),
    hold=st.sampled_from([1, 3, 10]),
    lag=st.integers(0, 2),
    rule=st.sampled_from([("equal", 0), ("equal", 0.15), ("score", 0)]),
    day=st.integers(20, 62),
    future=st.sampled_from(["cut", "changed"]),
    seed=st.integers(0, 999),
)
def test_orders_and_holdings_do_not_depend_on_later_rows_or_scores(days, hold, lag, rule, day, future, seed):
    weighting, buffer = rule
    # Whether a stock without a recorded delisting has left, or is only halted, is judged from the whole file.
    market = SyntheticMarket(seed, has_leavers=future == "changed")
    day = last_day_without_a_bad_print(market, day)
    scores = market.scores(SCORE_DAYS[days])
    options = {"hold": hold, "lag": lag, "weighting": weighting, "price_limits": [LIMIT]}
    options["sort"] = Sort(GROUPS, buffer=buffer, is_fixed=False)
    whole = traded(market.rows, scores, **options)
    other = traded(*with_another_future(market, scores, day, future), **options)

    for name in ("planned", "weights"):
        expected = by_date_and_id(whole, getattr(whole.ledger, name))[: market.dates[day]]
        found = by_date_and_id(other, getattr(other.ledger, name))[: market.dates[day]]
        assert expected.any(axis=None)
        np.testing.assert_allclose(*found.align(expected, fill_value=0), atol=1e-9)
    for name in ("gains", "traded_by_day"):
        found, expected = (getattr(test.ledger, name)[: len(found)] for test in (other, whole))
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize("future", ["cut", "changed"])
def test_the_reports_holdings_do_not_depend_on_later_rows_or_scores(future):
    market = SyntheticMarket(seed=5, has_leavers=False)
    day = last_day_without_a_bad_print(market, 45)
    scores = market.scores(SCORE_DAYS["daily"])
    data = {"data.features": ["ret_1"], "data.horizon": 3, "data.price_limits": [LIMIT]}
    last = market.dates[day - 3 if future == "cut" else day]  # a report leaves out the portfolios that it cannot sell

    def holdings(rows, scores):
        found = pd.read_parquet(stocklstm.report(scores, rows, overrides=data).folder / "holdings.parquet")
        return found[found.date <= last.date()].set_index(["date", "id"]).weight

    expected = holdings(market.rows, scores)
    assert len(expected) > 300
    pd.testing.assert_series_equal(holdings(*with_another_future(market, scores, day, future)), expected)


@settings(max_examples=6)
@given(
    days=st.sampled_from(list(SCORE_DAYS)),
    hold=st.sampled_from([1, 4, 10, 25]),
    weighting=st.sampled_from(["equal", "score"]),
    seed=st.integers(0, 999),
)
def test_no_side_holds_more_than_all_the_money(days, hold, weighting, seed):
    """Prices stand still, so that what is held is what was paid."""
    market = SyntheticMarket(seed)
    rows = market.rows.assign(close=market.rows.close * 0 + 50).drop(columns=["high", "low", "dlret"])
    test = traded(rows, market.scores(SCORE_DAYS[days]), hold=hold, weighting=weighting)
    for sign in (1, -1):
        held = np.maximum(sign * test.ledger.weights, 0).sum(axis=1)
        assert 0 < held.max() <= 1 + 1e-9


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prices")
    table = table_of(price_frame(stocks=2, periods=400), folder / "prices.csv", cache_dir=str(folder))
    return Market.of(table, np.arange(table.rows), "none")


def schedule_of(prices, days, hold):
    return Schedule(pd.DatetimeIndex(prices.table.calendar[days]), Holding(prices, 1, hold))


@pytest.mark.parametrize(
    ("days", "hold", "shares", "sold"),
    [
        ([0, 1, 2, 3], 2, [1 / 2] * 4, [2, 3, 4, 5]),
        ([0, 2, 4, 6], 4, [1 / 4, 1 / 2, 1 / 2, 1 / 2], [4, 6, 8, 10]),  # the first date counts as daily
        ([0, 10, 20, 30], 5, [1 / 5, 1, 1, 1], [5, 15, 25, 35]),
        ([0, 21, 40, 63, 84], 21, [1 / 21, 1, 1, 1, 1], [21, 40, 63, 84, 109]),  # each is held until the next
        ([0, 10, 20, 30, 31, 32], 5, [1 / 5, 1, 1, 1, 0, 0], [5, 15, 25, 35, 36, 37]),  # the money is in use
    ],
)
def test_each_portfolios_share_of_the_money_and_its_day_of_sale(prices, days, hold, shares, sold):
    schedule = schedule_of(prices, days, hold)
    assert schedule.shares.tolist() == pytest.approx(shares)
    assert schedule.sold.tolist() == sold


@settings(max_examples=80)
@given(
    gaps=st.lists(st.sampled_from([1, 1, 2, 5, 9, 10, 11, 19, 21, 23]), min_size=3, max_size=16),
    hold=st.sampled_from([1, 2, 5, 10, 21, 63]),
)
def test_any_dates_share_no_more_than_the_money_and_need_no_later_date(prices, gaps, hold):
    days = np.cumsum(gaps)
    whole = schedule_of(prices, days, hold)
    for day in days:
        assert whole.shares[(days <= day) & (whole.sold > day)].sum() <= 1 + 1e-8
    cut = schedule_of(prices, days[:-2], hold)
    assert cut.shares.tolist() == whole.shares[:-2].tolist()
    assert cut.sold.clip(max=days[-3] + 1).tolist() == whole.sold[:-2].clip(max=days[-3] + 1).tolist()
