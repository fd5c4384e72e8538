"""Scoring in shared sequences: which history each sample gets."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, TINY, feature_frame, saved, unsplit, words
from hypothesis import given
from hypothesis import strategies as st

import stocklstm
from stocklstm import Run, StockDataModule, StockLSTM
from stocklstm.data.windows import splits
from stocklstm.data.windows.scoring_plan import shared_windows

SHARED = TINY | {"data.scoring": "shared", "data.labels_per_sequence": 7, "data.look_back": 5}


def histories(data, end_rows):
    """For each sample that is served, its row and the rows that the model sees up to it."""
    found = []
    for batch in data.loader(end_rows):
        for sequence, step in batch.wanted.T.nonzero().tolist():
            seen = batch.x[: data.options.look_back + step, sequence, 0].long().tolist()
            assert batch.y[step, sequence] == data.samples.labels[seen[-1]]
            found.append((seen[-1], seen))
        assert (batch.y[~batch.wanted] == -1).all()
        assert batch.num_samples == batch.wanted.sum()
    return found


@given(
    seed=st.integers(0, 99),
    look_back=st.integers(2, 6),
    k=st.integers(2, 12),
    micro=st.integers(1, 9),
    max_gap=st.sampled_from([None, 0, 2]),
    frequency=st.sampled_from(["B", "D", "W", "ME"]),
)
def test_each_sample_is_scored_once_after_a_history_that_training_could_give(
    monkeypatch, seed, look_back, k, micro, max_gap, frequency
):
    monkeypatch.setattr(splits, "_CHUNK_ROWS", 50)
    random = np.random.default_rng(seed)
    frame = feature_frame([60, 3, 25, 60], seed)
    frame["date"] = pd.date_range("2010-01-01", periods=60, freq=frequency)[frame.groupby("PERMNO").cumcount()]
    frame = frame[(random.random(len(frame)) > 0.1) | (frame.PERMNO == 10001)]
    frame = frame.assign(row=np.arange(len(frame), dtype=float))
    options = {"look_back": look_back, "labels_per_sequence": k, "max_gap": max_gap, "micro_batch_size": micro}
    data = StockDataModule(frame, split="none", scaling="none", scoring="shared", **options)
    end_rows = data.load().all_end_rows()
    whole = histories(data, end_rows)
    assert [row for row, _ in whole] == end_rows.tolist()
    stock_of_row = frame.PERMNO.to_numpy()
    for row, seen in whole:
        assert seen == list(range(row - len(seen) + 1, row + 1))
        assert len(set(stock_of_row[seen])) == 1
        assert look_back <= len(seen) < look_back + k
        assert set(seen[look_back - 1 :]) <= set(end_rows)
    assert max(len(seen) for _, seen in whole) > look_back
    some = np.sort(random.choice(end_rows, 9, replace=False))
    assert histories(data, some) == [each for each in whole if each[0] in some]

    ranks = [shared_windows(data.samples, end_rows, k, 0, micro, rank, 3) for rank in range(3)]
    assert len({len(each.starts) for each in ranks}) == 1
    assert sum(sum(each.labels) for each in ranks) == len(end_rows)


def test_daily_sequences_are_cut_every_so_many_weekdays_from_1970():
    frame = feature_frame([30, 30])
    data = unsplit(frame, scoring="shared", look_back=3, labels_per_sequence=10)
    firsts = [frame.date[row] for row, seen in histories(data, data.samples.all_end_rows()) if len(seen) == 3]
    assert [str(day.date()) for day in firsts] == ["2020-01-03", "2020-01-09", "2020-01-23", "2020-02-06"] * 2


@pytest.fixture(params=["B", "ME"])
def frame(request):
    frame = feature_frame([150, 150, 120, 150]).drop(columns="row")
    dates = pd.date_range("2001-01-01", periods=160, freq=request.param).delete([20, 21, 47, 100])
    return frame.assign(date=dates[frame.groupby("PERMNO").cumcount()])


def test_a_score_depends_on_no_later_row_first_date_start_or_other_stock(frame):
    run = stocklstm.fit(None, SHARED | {"data.path": frame})
    dates = frame.date.unique()
    whole = stocklstm.predict(run).set_index(["id", "date"]).score
    exact = stocklstm.predict(run, overrides={"data.scoring": "exact"}).set_index(["id", "date"]).score
    assert whole.index.equals(exact.index)
    assert 0.7 < ((whole - exact).abs() > 1e-6).mean() < 0.9
    for part in (
        stocklstm.predict(run, frame[frame.date <= dates[93]]),
        stocklstm.predict(run, frame[frame.date <= dates[8]]),
        stocklstm.predict(run, frame.assign(cumret_5d_y=frame.cumret_5d_y.where(frame.index % 3 > 0))),
        stocklstm.predict(run, start=dates[52], end=dates[53]),
        stocklstm.predict(run, frame[frame.PERMNO == 10003], overrides={"data.micro_batch_size": 1}),
        *(stocklstm.predict(run, frame[frame.date >= dates[i]], start=dates[i + 5 + 7 - 2]) for i in (22, 25)),
    ):
        np.testing.assert_allclose(part.score, whole[part.set_index(["id", "date"]).index], atol=1e-7, rtol=0)


def scoring_and_stride(run):
    settings = run.summary["settings"]
    return settings["scoring"], settings["val_stride"]


def test_validation_tests_and_reports_use_the_shared_predictions(command, small_file):
    run = stocklstm.fit(None, SHARED | {"data.path": small_file})
    summary = run.summary
    scored = stocklstm.predict(run).dropna(subset="label")
    assert scoring_and_stride(run) == ("shared", 1)
    losses = -np.log(scored[["p_0", "p_1", "p_2"]].to_numpy()[np.arange(len(scored)), scored.label.astype(int)])
    tested = scored.date >= summary["data"]["split"]["test_start"]
    dates = scored.date[~tested & (scored.date >= summary["data"]["split"]["val_start"])].unique()[:-6]
    assert losses[scored.date.isin(dates)].mean() == pytest.approx(summary["best"]["val_loss"], abs=1e-6)
    loss = re.search(r"shared scoring: test_loss (\S+)", command("test", "--ckpt_path", run.folder))[1]
    assert float(loss) == pytest.approx(losses[tested].mean(), abs=2e-6)
    reported = {}
    for scoring in ([], ["--data.scoring=exact", "--threads=1"]):
        command("report", run.folder, *scoring)
        result = json.loads((run.folder / "evaluation.json").read_text())
        reported[result["method"]["scoring"]] = result["forecasts"][0]["log_loss"]
    assert reported["shared"] == pytest.approx(losses[tested].mean(), abs=1e-6) != reported["exact"]
    both = [command("validate", "--ckpt_path", run.folder, *more) for more in ([], ["--data.scoring=exact"])]
    assert all(f"on {summary['data']['labels']['val']} samples" in each for each in both)
    assert "exact scoring" in both[1]


def test_no_score_gets_more_history_than_training_gave(command, small_file):
    def scores(run, **options):
        return stocklstm.predict(run, overrides={f"data.{key}": value for key, value in options.items()}).score

    options = SHARED | {"data.path": small_file}
    exact = stocklstm.fit(None, options | {"data.labels_per_sequence": 1})
    assert exact.summary["settings"]["scoring"] == "exact"
    assert scores(exact, labels_per_sequence=42).equals(scores(exact, scoring="exact"))
    assert "trained on exact windows is scored on exact windows" in command("test", "--ckpt_path", exact.folder)
    run = stocklstm.fit(None, options)
    assert scores(run, labels_per_sequence=42).equals(scores(run))
    brief = stocklstm.fit(None, options | {"data.train_start": "2024-08-20", "data.val_start": "2024-09-02"})
    assert torch.load(brief.best_checkpoint, weights_only=True)["StockDataModule"]["sharing"]["labels"] == 3
    tuned = stocklstm.fit(None, options | {"init_from": run.folder, "data.labels_per_sequence": 1})
    assert scores(tuned, labels_per_sequence=7).equals(scores(tuned, scoring="exact"))


def test_a_shared_score_is_the_models_output_on_that_history():
    frame = feature_frame([40, 40]).drop(columns="row")
    run = stocklstm.fit(None, SHARED | {"data.path": frame, "data.split": "none", "data.scaling": "none"})
    model = StockLSTM.load_from_checkpoint(run.best_checkpoint, weights_only=True, kernel="torch")
    stock = frame[frame.PERMNO == 10002].set_index("date").x
    # 2020-01-21 is 13,058 = 7 x 1,865 + 3 weekdays into 1970, so its sequence scores from the 16th.
    history = torch.tensor(stock["2020-01-10":"2020-01-21"].to_numpy(np.float32))[:, None, None]
    found = stocklstm.predict(run, start="2020-01-21", end="2020-01-21").iloc[1]
    assert [found.p_0, found.p_1, found.p_2] == pytest.approx(model(history)[0, 0].softmax(0).tolist(), abs=1e-6)


def test_a_run_stored_before_shared_scoring_stays_exact_under_the_shipped_config(command, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/version_1", "stored"))
    same = ["--config=cpu", "--config=mine.yaml", "--ckpt_path=run", "--data.path=synthetic.csv"]
    mine = "data: {look_back: 5, batch_size: 16, min_steps_per_epoch: 1}\nmodel: {hidden_size: 4, num_layers: 1}"
    saved(mine, "mine.yaml")
    assert "with exact scoring:" in command("test", *same)
    # Its checkpoint does not say how long its sequences were, so only exact windows are sure to be no longer.
    assert "with exact scoring:" in command("test", *same, "--data.scoring=shared")
    assert "Kernel fused" in command("fit", *same, "--trainer.max_epochs=2")  # a newer option gets its default
    assert scoring_and_stride(Run("run")) == ("exact", 5)
    printed = command("fit", *same, "--data.scoring=shared", "--trainer.max_epochs=3")
    assert "data.scoring from exact to shared" in printed
    assert scoring_and_stride(Run("run")) == ("shared", 5)
    assert "with shared scoring:" in command("test", "--ckpt_path", Run("run").last_checkpoint)


def test_a_study_begun_before_shared_scoring_stays_exact(command, small_file):
    args = ["walk-forward", "--config=cpu", *words(TINY), f"--data.path={small_file}", "--folds=1", "--name=w"]
    args.append("--data.min_steps_per_epoch=1")
    command(*args, "--data.scoring=exact")
    study = json.loads(Path("runs/w/study.json").read_text())
    del study["options"]["data.scoring"]
    Path("runs/w/study.json").write_text(json.dumps(study))
    assert "begun with data.scoring exact" in command(*args, "--data.scoring=shared", status=2)
    for _ in range(2):
        command(*args, "--seeds=[0,1]")
    assert Run("runs/w/fold_0_seed_1/version_0").summary["settings"]["scoring"] == "exact"
