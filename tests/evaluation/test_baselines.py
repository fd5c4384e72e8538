import numpy as np
import pandas as pd
import pytest
from helpers import feature_frame, loaded, price_frame, rows_of, saved, table_of
from report_helpers import planted_features

from stocklstm import StockDataModule
from stocklstm.evaluation.baseline_inputs import past_returns
from stocklstm.evaluation.baselines import LOGISTIC, RIDGE, TREES, baseline_forecasts
from stocklstm.reporting.kept_baselines import baseline_inputs


def test_the_logistic_baseline_learns_from_training_windows_alone():
    frame = feature_frame([300] * 4).drop(columns="row")
    is_reversed = frame.date >= "2020-10-01"  # after training, the rule turns around
    frame["cumret_5d_y"] = np.where((frame.x.shift(1) > 0) ^ is_reversed, 2, 0)
    data = loaded(StockDataModule(saved(frame), classes=[0, 1, 2], val_start="2020-10-01"))
    end_rows = data.samples.end_rows("test")
    found, _ = LOGISTIC.forecast(baseline_inputs(data.samples, end_rows, training=data.samples))
    assert np.corrcoef(found["logistic_2"], frame.x[end_rows])[0, 1] > 0.95
    np.testing.assert_allclose(sum(found.values()), 1, atol=1e-6)


@pytest.mark.parametrize(
    ("rule", "baseline", "look_back"),
    [
        (lambda x: x.shift(4), RIDGE, 6),
        (lambda x: x.abs() - 1, TREES, 6),
        (lambda x: 7 * x.rolling(50).mean(), TREES, 50),
    ],
)
def test_the_baselines_find_what_lies_earlier_in_the_window_or_is_not_linear(rule, baseline, look_back):
    data = loaded(StockDataModule(**planted_features(rule, look_back=look_back)))
    end_rows = data.samples.end_rows("test")
    found, _ = baseline_forecasts([baseline], baseline_inputs(data.samples, end_rows, training=data.samples))
    assert np.corrcoef(found[baseline.key], data.samples.labels[end_rows])[0, 1] > 0.7


def test_a_short_window_is_read_day_by_day_from_its_last():
    data = loaded(StockDataModule(saved(price_frame(periods=200)), look_back=3))
    inputs = baseline_inputs(data.samples, np.array([50, 333]), training=data.samples)
    panel = data.windows().panel.numpy()
    np.testing.assert_array_equal(next(inputs.test_inputs()), panel[[[50, 49, 48], [333, 332, 331]]])


def test_a_long_window_is_read_in_blocks():
    data = loaded(StockDataModule(saved(price_frame(periods=200)), look_back=21))
    inputs = baseline_inputs(data.samples, np.array([50, 333]), training=data.samples)
    panel = data.windows().panel.numpy()
    assert inputs.edges.tolist() == [0, 1, 2, 5, 10, 21]
    np.testing.assert_allclose(next(inputs.test_inputs())[1, 3], panel[324:329].mean(axis=0), atol=1e-6)


def test_reversal_and_momentum_use_only_the_past():
    ret = np.random.default_rng(0).normal(0, 0.02, 400)
    prices = pd.DataFrame({"id": 1, "date": pd.bdate_range("2020-01-01", periods=400), "ret": ret})
    from_prices = past_returns(table_of(prices), np.array([300]))
    assert from_prices["reversal"][0] == pytest.approx(-np.log1p(ret[296:301]).sum())
    assert from_prices["momentum"][0] == pytest.approx(np.log1p(ret[51:280]).sum())

    features = rows_of(prices)[["id", "date", "ret_1", "forward_return"]].assign(cumret_5d_y=np.arange(400) % 3)
    from_features = past_returns(table_of(features), np.array([300]))
    assert from_features["reversal"] == pytest.approx(from_prices["reversal"], rel=1e-5)
