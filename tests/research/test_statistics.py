import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sklearn.metrics
from helpers import feature_frame, loaded, rows_of, saved, table_of

from stocklstm.data.module import StockDataModule
from stocklstm.research import portfolios
from stocklstm.research import statistics as stats
from stocklstm.research.contest import Contest
from stocklstm.research.forecasters import Logistic
from stocklstm.research.holdings import Holding
from stocklstm.research.past_returns import past_return_signals
from stocklstm.research.portfolios import Sort

random = np.random.default_rng(0)


@pytest.mark.parametrize("lags", [0, 4, 8])
def test_newey_west_matches_its_formula(lags):
    series = pd.Series(random.normal(0.1, 1, 304)).rolling(5).mean().dropna()
    errors, days = (series - series.mean()).tolist(), range(300)
    variance = sum(errors[i] * errors[j] * max(0, 1 - abs(i - j) / (lags + 1)) for i in days for j in days)
    assert stats.newey_west(series, lags).t == pytest.approx(series.sum() / variance**0.5)


def test_overlapping_labels_do_not_inflate_t():
    random = np.random.default_rng(1)
    series = [pd.Series(random.normal(size=500)).rolling(5).mean() for _ in range(300)]
    assert np.std([stats.newey_west(each, stats.overlap_lags(5, 500)).t for each in series]) < 1.25
    assert np.std([stats.newey_west(each, 0).t for each in series]) > 2


def test_forecast_scores_match_scikit_learn():
    probabilities = random.dirichlet([1, 1, 1], 400)
    truth = np.where(random.random(400) < 0.3, probabilities.argmax(1), random.integers(3, size=400))
    confusion = stats.confusion_matrix(truth, probabilities.argmax(1), 3)
    assert confusion.tolist() == sklearn.metrics.confusion_matrix(truth, probabilities.argmax(1)).tolist()
    assert stats.matthews(confusion) == pytest.approx(sklearn.metrics.matthews_corrcoef(truth, probabilities.argmax(1)))
    assert stats.log_losses(probabilities, truth).mean() == pytest.approx(
        sklearn.metrics.log_loss(truth, probabilities)
    )
    assert stats.matthews(np.array([[5, 0], [7, 0]])) == 0


@pytest.mark.parametrize(("ranked", "reference"), [(False, scipy.stats.pearsonr), (True, scipy.stats.spearmanr)])
def test_daily_ic_matches_scipy(ranked, reference):
    frame = pd.DataFrame(
        {"date": random.integers(6, size=200), "x": random.normal(size=200).round(1), "y": random.normal(size=200)}
    )
    frame.loc[::9, "y"] = np.nan
    frame.loc[frame.date == 5, "x"] = 0.1
    expected = [reference(day.x, day.y)[0] for _, day in frame.dropna().query("date < 5").groupby("date")]
    found = stats.CrossSections(frame.date).figures(frame.x, frame.y)
    np.testing.assert_allclose(found["rank_ic" if ranked else "ic"], [*expected, np.nan])


WORKED = pd.DataFrame(
    {
        "date": pd.to_datetime(["2020-12-28"] * 4 + ["2021-01-04"] * 4),
        "id": list("abcd") * 2,
        "score": [1, 2, 3, 4, 1, 3, 2, 4],
        "forward_return": [0.0, 0.0, 0.2, 0.0, 0.1, -0.3, 0.1, -0.1],
        "cap": [1, 3, 1, 3] * 2,
    }
)


def test_a_worked_portfolio():
    table = table_of(WORKED.assign(cumret_5d_y=[0, 1] * 4))
    holding, frame = Holding(table, lag=0), WORKED.assign(end_row=0)
    test = portfolios.backtest(frame, Sort(2), holding, None)
    np.testing.assert_allclose(test.groups, [[0, 0.1], [0.1, -0.2]])
    # Both sides are bought; then the short side swaps b for c, and the long side goes from (6/11 c, 5/11 d) to b and d.
    traded = [2, 1 + 6 / 11 + 0.5 + (0.5 - 5 / 11)]
    assert test.traded.tolist() == pytest.approx(traded)
    figures = portfolios.performance(test)
    assert figures["annual_return"] == pytest.approx(-0.1 * 52)
    assert figures["sharpe"] == pytest.approx(-0.1 / 0.08**0.5 * 52**0.5)
    assert figures["max_drawdown"] == pytest.approx(0.3)
    assert figures["turnover"] == pytest.approx(sum(traded) / 8)
    assert figures["return_net_10bps"] == pytest.approx((-0.2 - 0.001 * sum(traded)) / 2 * 52)
    assert figures["break_even_bps"] == pytest.approx(-0.2 / sum(traded) * 1e4)
    assert [(row["year"], round(row["return"], 9)) for row in portfolios.by_year(test)] == [(2021, -0.23)]
    np.testing.assert_allclose(portfolios.backtest(frame, Sort(2), holding, "cap").long_short, [0.05, -0.3])


def test_drawdown_counts_a_first_loss_and_few_stocks_get_few_groups():
    assert portfolios.max_drawdown(pd.Series([-0.5, 0.2, -0.5, 4])) == pytest.approx(0.7)
    assert [portfolios.group_count(stocks) for stocks in (600, 30, 16, 4)] == [10, 5, 3, 2]


def test_the_logistic_baseline_learns_from_training_windows_alone():
    frame = feature_frame([300] * 4).drop(columns="row")
    late = frame.date >= "2020-10-01"
    frame["cumret_5d_y"] = np.where((frame.x.shift(1) > 0) ^ late, 2, 0)
    data = loaded(StockDataModule(saved(frame), classes=[0, 1, 2], val_start="2020-10-01"))
    end_rows = data.samples.end_rows("test")
    found = Logistic("logistic", "").forecast(Contest(data, end_rows, data))
    assert np.corrcoef(found["logistic_2"], frame.x[end_rows])[0, 1] > 0.95
    np.testing.assert_allclose(sum(found.values()), 1, atol=1e-6)


def test_reversal_and_momentum_use_only_the_past():
    ret = random.normal(0, 0.02, 400)
    prices = pd.DataFrame({"id": 1, "date": pd.bdate_range("2020-01-01", periods=400), "ret": ret})
    signals = past_return_signals(table_of(prices), np.array([300]))
    assert signals["reversal"][0] == pytest.approx(-np.log1p(ret[296:301]).sum())
    assert signals["momentum"][0] == pytest.approx(np.log1p(ret[51:280]).sum())
    features = rows_of(prices)[["id", "date", "ret_1", "forward_return"]].assign(cumret_5d_y=np.arange(400) % 3)
    assert past_return_signals(table_of(features), np.array([300]))["reversal"] == pytest.approx(
        signals["reversal"], rel=1e-5
    )
