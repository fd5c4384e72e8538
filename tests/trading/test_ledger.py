"""The simulator and the report against a slow ledger of cash and shares."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from slow_ledger import LONG, SHORT, Portfolio, SlowLedger, slow_weights
from troubled_markets import GROUPS, SCORE_DAYS, SyntheticMarket, by_date_and_id, traded

import stocklstm
from stocklstm.ingest.table import Obstacle
from stocklstm.trading.policies import Sort


def slow_ledger(market, scores, schedule, weighting="equal", buffer=0):
    """Each portfolio's share of the money and its day of sale are the schedule's, which has tests of its own."""
    lag = schedule.holding.lag
    portfolios = []
    for date, share, sold in zip(schedule.dates, schedule.shares, schedule.sold, strict=True):
        day = market.dates.get_loc(date)
        today = scores[scores.date == date].set_index("id").score.to_dict()
        replaced = [each.amounts for each in portfolios if each.sold == day + lag]
        weights = slow_weights(today, weighting, GROUPS, buffer, replaced[-1] if replaced else None)
        portfolios.append(Portfolio(day + lag, sold + lag, {stock: share * each for stock, each in weights.items()}))
    return SlowLedger(market, portfolios)


def by_side(values, portfolios):
    return np.array([[values[number, side] for side in (LONG, SHORT)] for number in range(portfolios)])


def slow_holdings(ledger, like):
    holdings = pd.Series(ledger.holdings).unstack()
    return holdings.set_axis(ledger.market.dates[holdings.index]).reindex_like(like).fillna(0)


@settings(max_examples=8)
@given(
    days=st.sampled_from(list(SCORE_DAYS)),
    hold=st.sampled_from([1, 2, 5, 10]),
    lag=st.integers(0, 2),
    rule=st.sampled_from([("equal", 0), ("equal", 0.15), ("score", 0)]),
    seed=st.integers(0, 999),
)
@example(days="daily", hold=5, lag=1, rule=("equal", 0), seed=0)
@example(days="daily", hold=1, lag=0, rule=("score", 0), seed=1)
@example(days="uneven", hold=10, lag=1, rule=("equal", 0.15), seed=2)
@example(days="with holes", hold=5, lag=2, rule=("score", 0), seed=3)
def test_the_simulator_matches_the_slow_ledger(days, hold, lag, rule, seed):
    weighting, buffer = rule
    market = SyntheticMarket(seed)
    scores = market.scores([day for day in SCORE_DAYS[days] if day + lag < market.days])
    test = traded(market.rows, scores, hold=hold, lag=lag, weighting=weighting, sort=Sort(GROUPS, buffer=buffer))
    slow = slow_ledger(market, scores, test.schedule, weighting, buffer)

    ledger = test.ledger
    holdings = by_date_and_id(test, ledger.weights)
    np.testing.assert_allclose(holdings, slow_holdings(slow, holdings), atol=1e-6)
    np.testing.assert_allclose(ledger.gains, list(slow.gains.values())[-len(ledger.gains) :], atol=1e-6)
    np.testing.assert_allclose(ledger.earned, by_side(slow.earned, len(ledger.earned)), atol=1e-6)
    np.testing.assert_allclose(ledger.traded, by_side(slow.traded, len(ledger.traded)), atol=1e-6)
    np.testing.assert_allclose(ledger.amounts, [slow.amounts[each.name] for each in Obstacle], atol=1e-5)
    assert Counter({each.name: ledger.orders[each] for each in Obstacle}) == slow.orders


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize(("days", "hold", "lag", "buffer"), [("daily", 4, 1, 0), ("every third", 6, 2, 0.15)])
def test_the_reports_tables_are_those_of_the_slow_ledger(days, hold, lag, buffer):
    market = SyntheticMarket(seed=4)
    scores = market.scores([day for day in SCORE_DAYS[days] if day + lag + hold < market.days])
    data = {"data.features": ["ret_1"], "data.horizon": 2, "data.label_lag": lag}
    found = stocklstm.report(scores, market.rows, overrides=data, groups=GROUPS, hold=hold, buffer=buffer)
    schedule = traded(market.rows, scores, hold=hold, lag=lag).schedule
    slow = slow_ledger(market, scores, schedule, buffer=buffer)
    outcomes = [each.name for each in Obstacle if slow.amounts[each.name] > 0]
    assert len(outcomes) >= len(Obstacle) - 3  # so the market has nearly every obstacle

    gap = SCORE_DAYS[days].step
    share = gap / hold
    earned = by_side(slow.earned, len(schedule.dates)).sum(axis=1) / share
    turned_over = by_side(slow.traded, len(schedule.dates)).sum(axis=1) / share
    np.testing.assert_allclose(found.tables["long_short"]["dataframe, equal"], earned, atol=1e-6)

    gains = pd.Series(list(slow.gains.values()), market.dates)
    strategy = found.tables["strategy"].set_index("date")["dataframe, equal"]
    np.testing.assert_allclose(strategy.reindex(market.dates, fill_value=0), gains, atol=1e-6)

    wealth = (1 + gains).cumprod()
    filling = hold - gap
    first, last = market.dates.get_indexer(schedule.dates[[0, -1]]) + lag + 1
    figures = {
        "annual_return": earned.mean() * 252 / hold,
        "volatility": gains.iloc[first + filling : last + hold - filling].std() * 252**0.5,
        "max_drawdown": (1 - wealth / wealth.cummax()).max(),
        "turnover": turned_over.mean() / 4,
        "return_net_10bps": (earned - 0.001 * turned_over).mean() * 252 / hold,
    }
    assert found.tables["portfolios"].iloc[0][list(figures)].to_dict() == pytest.approx(figures, rel=1e-4)

    holdings = pd.read_parquet(found.folder / "holdings.parquet").astype({"date": market.dates.dtype, "id": int})
    holdings = holdings.pivot(index="date", columns="id", values="weight").reindex(market.dates).fillna(0)
    np.testing.assert_allclose(holdings, slow_holdings(slow, holdings), atol=1e-6)
    fills = found.tables["fills"]
    assert fills.orders.tolist() == [slow.orders[name] for name in outcomes]
    amounts = np.array([slow.amounts[name] for name in outcomes])
    np.testing.assert_allclose(fills.share_of_value, amounts / amounts.sum(), atol=1e-6)
