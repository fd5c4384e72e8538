import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, table_of
from report_helpers import backtest

from stocklstm.evaluation.baseline_inputs import past_returns
from stocklstm.evaluation.performance import max_drawdown
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import Market
from stocklstm.trading.policies import Sort, group_count

TWO_WEEKS = pd.DataFrame(
    {
        "date": pd.to_datetime(["2020-12-28"] * 4 + ["2021-01-04"] * 4),
        "id": list("abcd") * 2,
        "score": [1, 2, 3, 4, 1, 3, 2, 4],
        "forward_return": [0.0, 0.0, 0.2, 0.0, 0.1, -0.3, 0.1, -0.1],
        "market_cap": [1, 3, 1, 3] * 2,
    }
)


def two_weeks(weighting):
    table = table_of(TWO_WEEKS.assign(cumret_5d_y=[0, 1] * 4))
    holding = Holding(Market.of(table, np.arange(8), "auto"), lag=0)
    return backtest(TWO_WEEKS.assign(end_row=[0, 2, 4, 6, 1, 3, 5, 7]), holding, weighting)


def test_a_worked_portfolio():
    test = two_weeks("equal")
    np.testing.assert_allclose(test.long_short, [0.1, -0.3])
    # Both sides are bought; then the short side swaps b for c, and the long side goes from (6/11 c, 5/11 d) to b and d.
    traded = [2, 1 + 6 / 11 + 0.5 + (0.5 - 5 / 11)]
    assert test.traded.tolist() == pytest.approx(traded)
    assert test.annual_return() == pytest.approx(-0.1 * 52)
    assert test.sharpe() == pytest.approx(-0.1 / 0.08**0.5 * 52**0.5)
    assert max_drawdown(test.returns) == pytest.approx(0.3)
    assert test.turnover == pytest.approx(sum(traded) / 8)
    assert test.annual_return(cost_bps=10) == pytest.approx((-0.2 - 0.001 * sum(traded)) / 2 * 52)
    assert test.break_even_bps == pytest.approx(-0.2 / sum(traded) * 1e4)
    (year,) = test.years()
    assert year["year"] == 2021
    assert year["return"] == pytest.approx(-0.23)


def test_a_worked_portfolio_with_value_weights():
    np.testing.assert_allclose(two_weeks("value").long_short, [0.05, -0.3])


def test_drawdown_counts_a_first_loss():
    assert max_drawdown(pd.Series([-0.5, 0.2, -0.5, 4])) == pytest.approx(0.7)


@pytest.mark.parametrize("groups", [2, 3, 5, 10])
def test_groups_are_cut_alike_from_both_ends(groups):
    stocks = np.arange(groups, 150)
    ranks = np.array([Sort(groups).ranks_of_group(group, stocks) for group in range(groups)])
    sizes = ranks[:, 1] - ranks[:, 0]
    np.testing.assert_array_equal(sizes, sizes[::-1])
    np.testing.assert_array_equal(sizes[0], stocks // groups)
    assert (ranks[1:, 0] >= ranks[:-1, 1]).all()
    # Only the median stock can be in no group, where it lies on a border.
    np.testing.assert_array_equal(stocks - sizes.sum(axis=0), stocks % 2 * (groups % 2 == 0))


def test_few_stocks_get_few_groups():
    assert [group_count(stocks) for stocks in (600, 30, 16, 4)] == [10, 5, 3, 2]


def test_the_sharpe_ratio_hardly_depends_on_the_first_day_of_the_test():
    table = table_of(price_frame(periods=900))
    end_rows = np.flatnonzero((table.index["day"] >= 720) & (table.index["day"] < 894))
    holding = Holding(Market.of(table, end_rows, "auto"), lag=1)
    frame = pd.DataFrame(
        {
            "id": table.stock_of(end_rows),
            "date": table.calendar[table.index["day"][end_rows]],
            "end_row": end_rows,
            "score": past_returns(table, end_rows)["momentum"],
        }
    )
    starts = sorted(frame.date.unique())[:5]
    sharpe_ratios = [backtest(frame[frame.date >= start], holding).sharpe() for start in starts]
    assert np.ptp(sharpe_ratios) < 0.35
