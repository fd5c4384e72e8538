"""What the model is fed, once the table's features are scaled."""

import numpy as np
import pandas as pd
import pytest
from crsp_frames import stock
from helpers import TINY, feature_frame, loaded, price_frame, saved, unsplit

import stocklstm
from stocklstm import StockDataModule


@pytest.mark.parametrize("test_value", [2.0, 1000.0])
def test_the_scaler_sees_training_rows_alone(test_value):
    frame = feature_frame([100] * 3)
    frame["x"] = np.where(frame.date < "2020-03-16", frame.PERMNO - 10000.0, test_value)
    data = loaded(StockDataModule(saved(frame), features=["x"], val_start="2020-03-16", test_start="2020-04-20"))
    scaler = data.samples.fitted.scaler
    assert (scaler.center, scaler.scale) == ([2.0], [1.4826])
    assert data.windows().panel.max() == pytest.approx(3 if test_value == 1000 else 1 / 1.4826)


@pytest.mark.parametrize("scaling", ["robust", "rank", "none"])
def test_odd_features_give_a_finite_loss_and_are_counted(scaling):
    frame = feature_frame().assign(blank=np.nan, flat=7.0, huge=lambda f: 1e9 + 1000 * f.x, wild=lambda f: f.x)
    frame.loc[[3, 50], "wild"] = [np.inf, -np.inf]
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "data.split": "none", "data.scaling": scaling})
    data = run.summary["data"]
    assert np.isfinite(run.metrics.train_loss).all()
    assert data["rules"]["infinite feature values, treated as blank"] == 2
    assert data["rules"]["blank feature values, fed as 0 after scaling"] == 180
    assert [warning.rpartition(": ")[2] for warning in data["warnings"]] == ["blank.", "flat.", "huge."]


@pytest.mark.parametrize("scaling", ["robust", "rank"])
def test_a_stock_that_is_filtered_out_moves_no_scaled_feature_of_the_others(scaling):
    def scaled(frame):
        options = {"split": "none", "features": ["ret_1"], "min_price": 5, "scaling": scaling}
        return StockDataModule(saved(frame), **options).windows().panel[:30]

    kept = pd.concat([stock(permno, 10, permno / 100, PRC=10) for permno in (1, 2, 3)])
    np.testing.assert_array_equal(scaled(pd.concat([kept, stock(4, 10, 0.5, PRC=1)])), scaled(kept))


def test_rank_scaling_scales_a_market_wide_column_over_time_by_its_training_rows():
    frame = feature_frame([100] * 3).assign(vix=lambda f: f.groupby("PERMNO").cumcount() + 10.0)
    frame.loc[5, "vix"] = np.nan
    options = {"features": ["x", "vix"], "val_start": "2020-03-16", "test_start": "2020-04-20"}
    path = saved(frame)
    ranked, robust = (loaded(StockDataModule(path, scaling=way, **options)) for way in ("rank", "robust"))
    assert ranked.windows().panel[:, 1].equal(robust.windows().panel[:, 1])
    assert len(ranked.windows().panel[:, 0].unique()) == 3


@pytest.mark.parametrize("scaling", ["robust", "rank"])
def test_with_one_stock_the_features_against_the_market_stay_zero(scaling):
    prices = price_frame(stocks=1).assign(ret=lambda f: f.ret / 7)
    data = unsplit(prices, scaling=scaling, thresholds=[0.0], features=["ret_1", "excess_1", "excess_5", "size"])
    assert data.windows().panel[:, 1:].abs().max() < 1e-6 < data.windows().panel[:, 0].std()
