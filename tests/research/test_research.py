import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, TINY, feature_frame, saved, words

import stocklstm
from stocklstm import StockLSTM
from stocklstm.data.synthetic.files import write_sample
from stocklstm.data.synthetic.market import Market


@pytest.fixture
def run(small_file):
    return stocklstm.fit(None, TINY | {"data.path": small_file})


def test_predictions_match_a_window_scored_by_hand(command, run, small_file):
    command("predict", "--ckpt_path", run.best_checkpoint, "--data.path", small_file, "--output=p.parquet")
    predictions, frame = pd.read_parquet("p.parquet"), pd.read_csv(small_file)
    assert list(predictions) == ["id", "date", "p_0", "p_1", "p_2", "score", "label", "forward_return"]
    assert len(predictions) == (frame.groupby("PERMNO").size() - 20).sum()
    scaler = torch.load(run.best_checkpoint, weights_only=True)["StockDataModule"]["scaler"]
    stock = frame.query("PERMNO == 10003")
    window = ((stock[scaler["features"]][40:61] - scaler["center"]) / scaler["scale"]).clip(-3, 3).fillna(0)
    model = StockLSTM.load_from_checkpoint(run.best_checkpoint, map_location="cpu", weights_only=True).eval()
    expected = model(torch.tensor(window.to_numpy(np.float32))[:, None])[0, 0].softmax(0).tolist()
    row = predictions.query("id == 10003").iloc[40]
    assert (str(row.date), row.label) == (stock.date.iloc[60], stock.cumret_5d_y.iloc[61])
    assert [row.p_0, row.p_1, row.p_2, row.score] == pytest.approx([*expected, expected[2] - expected[0]], abs=1e-6)
    assert row.forward_return == pytest.approx(stock.forward_return.iloc[61])


def test_features_are_found_by_name_and_need_no_label(command, run, small_file):
    frame = pd.read_csv(small_file)
    bare = frame.drop(columns=["cumret_5d_y", "cumret_20d_y", "forward_return"]).iloc[:, ::-1].rename(columns=str.upper)
    pd.testing.assert_frame_equal(stocklstm.predict(run, bare), stocklstm.predict(run).iloc[:, :6])
    output = command("predict", "--ckpt_path", run.folder, "--data.path", saved(frame.drop(columns="gap")), status=2)
    assert "no column 'gap'. The checkpoint was trained with it" in output
    assert "that is the input" in command(
        "predict", "--ckpt_path", run.folder, "--data.path", saved(frame), "--output=data.csv", status=2
    )


@pytest.mark.parametrize("scaling", ["robust", "rank"])
def test_later_rows_change_no_prediction(scaling):
    write_sample(Path("crsp.csv"), Market(stocks=10, days=200), "ciz")
    run = stocklstm.fit(None, TINY | {"data.path": "crsp.csv", "data.scaling": scaling, "trainer.precision": None})
    whole = stocklstm.predict(run, end="2024-09-30")
    cut = stocklstm.predict(run, pd.read_csv("crsp.csv").query("DlyCalDt <= '2024-09-30'"))
    assert cut.date.max() == pd.Timestamp("2024-09-30") and "market_cap" in cut
    pd.testing.assert_frame_equal(cut.iloc[:, :6], whole.iloc[:, :6], atol=1e-6, rtol=0)


def test_an_ensemble_is_the_mean(command, run, small_file):
    other = stocklstm.fit(None, TINY | {"data.path": small_file, "seed_everything": 1, "data.exclude": ["gap"]})
    command("predict", "--ckpt_path", run.folder, f"--ckpt_path={other.folder}", "--output=p.csv", "--start=2024-12-01")
    alone = [stocklstm.predict(each, start="2024-12-01").score for each in (run, other)]
    assert not np.allclose(*alone)
    np.testing.assert_allclose(pd.read_csv("p.csv").score, np.mean(alone, axis=0), atol=1e-6)
    longer = stocklstm.fit(None, TINY | {"data.path": small_file, "data.horizon": 20})
    assert "Score them apart" in command("predict", "--ckpt_path", run.folder, longer.folder, status=2)


@pytest.mark.parametrize("signal", [0.3, 0.0])
@pytest.mark.draws
def test_the_report_finds_the_planted_signal_and_no_skill_in_random_walks(command, signal):
    write_sample(Path("market.parquet"), Market(stocks=70, days=900, signal=signal), "legacy")
    run = stocklstm.fit("cpu", TINY | {"data.path": "market.parquet", "model.hidden_size": 16})
    command("report", run.folder)
    result, page = json.loads((run.folder / "evaluation.json").read_text()), (run.folder / "report.html").read_text()
    assert result["answer"]["has_skill"] == bool(signal) == ("class prior" in result["answer"]["beats"])
    assert result["method"]["samples"] == run.summary["data"]["labels"]["test"]
    assert len(result["portfolios"]) == 10 and result["method"]["groups"] == 10
    assert not signal or result["portfolios"][0]["t"] > 3
    assert "Synthetic data" in page and result["answer"]["headline"] in page and result["data"]["fingerprint"] in page
    assert page.count("data:image/png") == 5 and "http" not in page.replace("http-equiv", "").split("base64")[0]
    assert len(pd.read_csv(run.folder / "tables/daily_ic.csv")) == result["method"]["days"]


@pytest.mark.draws
def test_text_stays_text_and_a_file_without_returns_says_so(command, small_file):
    frame = pd.read_csv(small_file).drop(columns=["forward_return", "TICKER"]).rename(columns={"gap": "<b>x</b>"})
    frame["PERMNO"] = frame.PERMNO.astype(str).replace({"10001": "=1+1", "10002": "<b>x</b>"})
    frame["cumret_5d_y"] = frame.cumret_5d_y.map({0: "=1+1", 1: "<b>x</b>", 2: "@up"})
    options = {"data.path": saved(frame), "data.classes": ["=1+1", "<b>x</b>", "@up"], "model.learning_rate": 0}
    run = stocklstm.fit(None, TINY | options)
    output = command("report", run.folder)
    assert "no forward returns" in output and "collapsed to one class" in output
    page = (run.folder / "report.html").read_text()
    assert "<b>x" not in page and "&lt;b&gt;x&lt;/b&gt;" in page and "Portfolios" not in page
    assert pd.read_csv(run.folder / "tables/confusion.csv")["class"].tolist() == ["'=1+1", "<b>x</b>", "'@up"]
    assert "apostrophe" in command("predict", "--ckpt_path", run.folder, "--output=p.csv")
    assert {"'=1+1", "<b>x</b>", "10003"} <= set(pd.read_csv("p.csv").id)
    saved(frame[:-1])
    assert "not the file" in command("report", run.folder, status=2)


def test_weights_that_saw_the_test_period_get_no_report(command, small_file):
    source = stocklstm.fit(None, TINY | {"data.path": small_file, "data.split": "none"})
    assert "look ahead" in command(
        "fit", *words(TINY), f"--data.path={small_file}", f"--init_from={source.folder}", "--name=x"
    )
    assert "is not out of sample" in command("report", "runs/x", status=2)


def test_the_notebook_example_runs():
    notebook = json.loads((ROOT / "examples/dataframe.ipynb").read_text())
    code = "\n".join("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code")
    predictions = runpy.run_path(str(saved(code, "notebook.py")))["predictions"]
    assert len(predictions) > 1000
    assert predictions.score.corr(predictions.forward_return) > 0.05


def test_wandb_logs_offline_beside_tensorboard(command, small_file, monkeypatch, tmp_path):
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    command("fit", f"--config={ROOT / 'examples/wandb.yaml'}", f"--data.path={small_file}", *words(TINY))
    (log,) = Path().rglob("offline-run-*/*.wandb")
    assert b"val_loss" in log.read_bytes()
    assert list(Path("runs").rglob("events.out.*"))


def test_a_short_or_narrow_price_file_is_warned_of(command):
    write_sample(Path("crsp.csv"), Market(stocks=10, days=200), "ciz")
    run = stocklstm.fit(None, TINY | {"data.path": "crsp.csv"})
    output = command("predict", "--ckpt_path", run.folder, "--data.path", saved(pd.read_csv("crsp.csv")[:30]))
    assert "need 271 days" in output and "1 stocks, and training had 10" in output


def test_a_run_on_undated_rows_predicts(command):
    frame = feature_frame().drop(columns="date")
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "data.split": "none"})
    assert len(stocklstm.predict(run)) == 3 * (60 - 20)
    assert "test_loss" in command("test", "--ckpt_path", run.folder, "--data.path", saved(frame[:-1], "other.csv"))


def test_quantiles_and_thresholds_do_not_average():
    write_sample(Path("crsp.csv"), Market(stocks=10, days=200), "ciz")
    options = TINY | {"data.path": "crsp.csv"}
    runs = [stocklstm.fit(None, options | {"data.thresholds": cuts}) for cuts in (None, [-0.01, 0.01])]
    with pytest.raises(stocklstm.UserError, match="thresholds"):
        stocklstm.predict(runs)


@pytest.mark.draws
def test_the_report_doubts_returns_of_another_horizon_and_a_short_test(command, run, small_file):
    doubts = "do not follow forward_return", "Cannot tell"
    fitting = command("report", run.folder)
    longer = command("report", stocklstm.fit(None, TINY | {"data.path": small_file, "data.horizon": 20}).folder)
    assert [(doubt in fitting, doubt in longer) for doubt in doubts] == [(False, True)] * 2


def test_validating_on_a_changed_file_warns_of_dates_that_were_seen(command, run, small_file):
    assert "has seen dates" not in command("validate", "--ckpt_path", run.folder)
    changed = saved(pd.read_csv(small_file)[:-1])
    assert "has seen dates" in command("validate", "--ckpt_path", run.folder, "--data.path", changed)


def test_a_prediction_has_its_own_days_market_cap_and_no_other_stocks_outcome():
    frame = feature_frame([30, 30, 30])[["PERMNO", "date", "row"]].assign(RET=0.01, PRC=lambda f: 10 + f.row, SHROUT=1)
    options = {"data.path": frame, "data.split": "none", "data.features": ["ret_1"], "data.thresholds": [0.0]}
    predictions = stocklstm.predict(stocklstm.fit(None, TINY | options))
    assert predictions.market_cap.tolist() == frame.groupby("PERMNO").tail(10).PRC.tolist()
    assert predictions.forward_return.isna().tolist() == ([False] * 4 + [True] * 6) * 3
