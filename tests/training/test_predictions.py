"""What `predict` gives, and what the commands that score a checkpoint say about their data."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, feature_frame, saved
from report_helpers import shared_folder

import stocklstm
from stocklstm import StockLSTM
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample

FORECAST_COLUMNS = ["id", "date", "p_0", "p_1", "p_2", "score"]


@pytest.fixture(scope="module")
def run(small_file, tmp_path_factory):
    with shared_folder(tmp_path_factory):
        return stocklstm.fit(None, TINY | {"data.path": small_file, "trainer.default_root_dir": Path.cwd()})


@pytest.fixture
def crsp_file():
    write_sample(Path("crsp.csv"), Market(stocks=10, days=200), "ciz")
    return "crsp.csv"


def test_predictions_match_a_window_scored_by_hand(command, run, small_file):
    command("predict", "--ckpt_path", run.best_checkpoint, "--data.path", small_file, "--output=p.parquet")
    predictions = pd.read_parquet("p.parquet")
    frame = pd.read_csv(small_file)
    assert list(predictions) == [*FORECAST_COLUMNS, "label", "forward_return", "period"]
    assert len(predictions) == (frame.groupby("PERMNO").size() - 20).sum()

    scaler = torch.load(run.best_checkpoint, weights_only=True)["StockDataModule"]["scaler"]
    stock = frame.query("PERMNO == 10003")
    window = ((stock[scaler["features"]][40:61] - scaler["center"]) / scaler["scale"]).clip(-3, 3).fillna(0)
    model = StockLSTM.load_from_checkpoint(run.best_checkpoint, map_location="cpu", weights_only=True).eval()
    expected = model(torch.tensor(window.to_numpy(np.float32))[:, None])[0, 0].softmax(0).tolist()

    row = predictions.query("id == 10003").iloc[40]
    assert str(row.date) == stock.date.iloc[60]
    assert [row.p_0, row.p_1, row.p_2, row.score] == pytest.approx([*expected, expected[2] - expected[0]], abs=1e-6)
    assert row.label == stock.cumret_5d_y.iloc[61]
    assert row.forward_return == pytest.approx(stock.forward_return.iloc[61])


def test_features_are_found_by_name_and_need_no_label(command, run, small_file):
    frame = pd.read_csv(small_file)
    bare = frame.drop(columns=["cumret_5d_y", "cumret_20d_y", "forward_return"])
    shuffled = bare.iloc[:, ::-1].rename(columns=str.upper)
    pd.testing.assert_frame_equal(
        stocklstm.predict(run, shuffled)[FORECAST_COLUMNS], stocklstm.predict(run)[FORECAST_COLUMNS]
    )

    output = command("predict", "--ckpt_path", run.folder, "--data.path", saved(frame.drop(columns="gap")), status=2)
    assert "no column 'gap'. The checkpoint was trained with it" in output
    output = command("predict", "--ckpt_path", run.folder, "--data.path", saved(frame), "--output=data.csv", status=2)
    assert "that is the input" in output


@pytest.mark.parametrize("scaling", ["robust", "rank"])
def test_later_rows_change_no_prediction(crsp_file, scaling):
    run = stocklstm.fit(None, TINY | {"data.path": crsp_file, "data.scaling": scaling, "trainer.precision": None})
    whole = stocklstm.predict(run, end="2024-09-30")
    cut = stocklstm.predict(run, pd.read_csv(crsp_file).query("DlyCalDt <= '2024-09-30'"))
    assert cut.date.max() == pd.Timestamp("2024-09-30")
    assert "market_cap" in cut
    pd.testing.assert_frame_equal(cut[FORECAST_COLUMNS], whole[FORECAST_COLUMNS], atol=1e-6, rtol=0)


def test_an_ensemble_is_the_mean(command, run, small_file):
    other = stocklstm.fit(None, TINY | {"data.path": small_file, "seed_everything": 1, "data.exclude": ["gap"]})
    command("predict", "--ckpt_path", run.folder, f"--ckpt_path={other.folder}", "--output=p.csv", "--start=2024-12-01")
    alone = [stocklstm.predict(each, start="2024-12-01").score for each in (run, other)]
    assert not np.allclose(*alone)
    np.testing.assert_allclose(pd.read_csv("p.csv").score, np.mean(alone, axis=0), atol=1e-6)

    longer = stocklstm.fit(None, TINY | {"data.path": small_file, "data.horizon": 20})
    assert "Score them apart" in command("predict", "--ckpt_path", run.folder, longer.folder, status=2)


def test_quantiles_and_thresholds_do_not_average(crsp_file):
    by_quantiles = stocklstm.fit(None, TINY | {"data.path": crsp_file, "data.thresholds": None})
    by_thresholds = stocklstm.fit(None, TINY | {"data.path": crsp_file, "data.thresholds": [-0.01, 0.01]})
    with pytest.raises(stocklstm.UserError, match="thresholds"):
        stocklstm.predict([by_quantiles, by_thresholds])


def test_a_short_or_narrow_price_file_is_warned_of(command, crsp_file):
    run = stocklstm.fit(None, TINY | {"data.path": crsp_file})
    output = command("predict", "--ckpt_path", run.folder, "--data.path", saved(pd.read_csv(crsp_file)[:30]))
    assert "need 271 days" in output
    assert "1 stocks, and training had 10" in output


def test_a_run_on_undated_rows_predicts(command):
    frame = feature_frame().drop(columns="date")
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "data.split": "none"})
    assert len(stocklstm.predict(run)) == 3 * (60 - 20)
    assert "test_loss" in command("test", "--ckpt_path", run.folder, "--data.path", saved(frame[:-1], "other.csv"))


def test_validating_on_a_changed_file_refuses_dates_that_were_seen(command, run, small_file):
    assert "has seen dates" not in command("validate", "--ckpt_path", run.folder)
    changed = saved(pd.read_csv(small_file)[:-1])
    words = ["validate", "--ckpt_path", run.folder, "--data.path", changed]
    unseen, seen = re.findall(r"--data.val_start=[\d-]+", command(*words, status=2))
    assert "has seen dates" not in command(*words, unseen)
    assert "not out of sample" in command(*words, seen)


def test_a_prediction_has_its_own_days_market_cap_and_no_other_stocks_outcome():
    frame = feature_frame([30, 30, 30])[["PERMNO", "date", "row"]]
    frame = frame.assign(RET=0.01, PRC=10 + frame.row, SHROUT=1)
    options = {"data.path": frame, "data.split": "none", "data.features": ["ret_1"], "data.thresholds": [0.0]}
    predictions = stocklstm.predict(stocklstm.fit(None, TINY | options))
    assert predictions.market_cap.tolist() == frame.groupby("PERMNO").tail(10).PRC.tolist()
    assert predictions.forward_return.isna().tolist() == ([False] * 4 + [True] * 6) * 3
