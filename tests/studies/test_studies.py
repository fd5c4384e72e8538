import json
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import TINY, feature_frame, loaded, price_frame, saved, words
from report_helpers import SMALL

import stocklstm
from stocklstm import Run, StockDataModule
from stocklstm.config.commands import WalkForwardOptions
from stocklstm.config.migrations import upgrade_study
from stocklstm.studies.search import ask_optuna
from stocklstm.studies.study_folder import Study
from stocklstm.studies.trials import Trial
from stocklstm.studies.walk_forward import plan_folds
from stocklstm.training.callbacks.record import RunRecord


@pytest.fixture
def interrupt_second_run(monkeypatch):
    """Ctrl-C once, at the end of the first epoch of the second run."""
    starts, original = [], RunRecord.on_train_epoch_end

    def on_train_epoch_end(self, trainer, module):
        original(self, trainer, module)
        if trainer.current_epoch == 0:
            starts.append(self)
            if len(starts) == 2:
                signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(RunRecord, "on_train_epoch_end", on_train_epoch_end)
    return starts


@pytest.mark.parametrize(("window", "second_start"), [("expanding", "2024-03-27"), ("rolling", "2024-05-01")])
def test_exact_fold_dates(small_file, window, second_start):
    data = loaded(StockDataModule(small_file, val_start="2024-09-02", test_start="2024-10-01", test_end="2024-12-09"))
    folds = plan_folds(data.samples.table, data.options, WalkForwardOptions(2, window))
    assert [list(fold.values()) for fold in folds] == [
        ["2024-03-27", "2024-09-02", "2024-10-01", "2024-11-04"],
        [second_start, "2024-10-07", "2024-11-05", "2024-12-09"],
    ]


def test_walk_forward_joins_its_folds_and_continues(command, small_file, interrupt_second_run):
    args = ["walk-forward", *words(TINY), f"--data.path={small_file}", "--folds=2", "--seeds=[0,1]", "--name=w"]
    assert "To continue" in command(*args, status=130)
    assert "Converting" not in command(*args)
    assert len(interrupt_second_run) == 4  # no epoch was trained twice
    result, joined = (
        json.loads(Path("runs/w/evaluation.json").read_text()),
        pd.read_parquet("runs/w/predictions.parquet"),
    )
    assert [row["seed"] for row in result["seeds"]] == ["0", "1", "mean", "standard deviation"]
    assert not joined.duplicated(["id", "date"]).any() and joined.date.nunique() == 80 - 6
    fold = result["folds"][-1]
    seeds = [Run(f"runs/w/fold_1_seed_{seed}/version_0") for seed in (0, 1)]
    expected = stocklstm.predict(seeds, start=fold["test_start"])
    expected = expected[expected.date <= joined.date.max()]
    assert joined[joined.date >= fold["test_start"]].score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-6)
    assert "Walk-forward" in Path("runs/w/report.html").read_text()
    assert "begun with model.learning_rate" in command(*args, "--model.learning_rate=0.5", status=2)


def test_a_sweep_prunes_survives_a_failure_continues_and_writes_the_best(command, small_file, interrupt_second_run):
    args = ["sweep", *words(TINY), f"--data.path={small_file}", "--trainer.max_epochs=3", "--name=s"]
    args.append("--search.model.learning_rate=[0.001,0.002,-1,0.003,30]")
    command(*args, status=130)
    assert "train s validation s logging s setup s" in command(*args)
    table = pd.read_csv("runs/s/trials.csv")
    assert table.sort_values("trial").status.tolist() == ["finished", "finished", "failed", "finished", "pruned"]
    assert Run("runs/s/trial_4/version_0").summary["epochs"] == 1
    assert len(interrupt_second_run) == 4
    assert stocklstm.fit("runs/s/best.yaml").summary["best"]["val_loss"] == pytest.approx(table.val_loss.min())


def test_a_sweep_through_optuna_from_a_config(command, small_file):
    Path("search.yaml").write_text(
        "method: optuna\nsearch:\n  model.learning_rate: {low: 1e-4, high: 1e-2, log: true}\n  model:\n    "
        "head_sizes: [[], [4]]\n"
    )
    command("sweep", *words(TINY), f"--data.path={small_file}", "--config=search.yaml", "--trials=2", "--name=s")
    table = pd.read_csv("runs/s/trials.csv")
    assert table.status.tolist() == ["finished"] * 2 and table["model.learning_rate"].between(1e-4, 1e-2).all()


def test_optuna_learns_from_earlier_trials():
    space, trials = {"x": {"low": 0.0, "high": 1.0}}, []
    for number in range(25):
        values = ask_optuna(space, 0, trials)
        trials.append(Trial(number, values, "finished", [abs(values["x"] - 0.8)]))
    assert pd.Series([trial.losses[0] for trial in trials[15:]]).median() < 0.15


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--trials=1", "Nothing to search"),
        ("--search.model.learnig_rate=[1]", "Did you mean 'model.learning_rate'"),
        ("--search.data.horizon=[5,20]", "cannot be compared"),
        ("--search.model.dropout={low: 0, high: 0.5}", "method=optuna"),
    ],
)
def test_bad_searches(command, option, message):
    assert message in command("sweep", option, status=2)


def test_search_keys_of_one_section_add_up(command, small_file):
    Path("search.yaml").write_text("search:\n  model:\n    dropout: [0.1]\n")
    search = ["--search.model.learning_rate=[1e-3,0.01]", "--search.model.hidden_size", "[4,8]"]
    command("sweep", *words(TINY), f"--data.path={small_file}", "--config=search.yaml", *search, "--name=s")
    tried = pd.read_csv("runs/s/trials.csv")[["model.dropout", "model.learning_rate", "model.hidden_size"]]
    assert sorted(tried.to_numpy().tolist()) == [[0.1, 0.001, 4], [0.1, 0.001, 8], [0.1, 0.01, 4], [0.1, 0.01, 8]]


def test_a_sweep_tells_when_trials_were_validated_on_other_samples(command):
    path = saved(feature_frame(lengths=(200, 200, 200)).query("PERMNO < 10003 or row >= 530"))
    args = ["sweep", *words(TINY), f"--data.path={path}"]
    assert "not on the same samples" in command(*args, "--search.data.look_back=[2,30]", "--name=a")
    assert "not on the same samples" not in command(*args, "--search.data.look_back=[2,3]", "--name=b")


@pytest.mark.usefixtures("figures_only")
def test_a_walk_forward_on_the_best_config_tests_after_the_dates_that_chose_it(command, small_file):
    command("sweep", *words(TINY), f"--data.path={small_file}", "--search.model.dropout=[0]", "--name=s")
    command("walk-forward", "--config=runs/s/best.yaml", "--folds=1", "--name=w")
    tuned = torch.load("runs/s/trial_0/version_0/checkpoints/best.ckpt", weights_only=True)["StockDataModule"]
    assert pd.read_parquet("runs/w/predictions.parquet").date.min() > pd.Timestamp(tuned["seen_until"])


def test_a_walk_forward_without_validation(command, small_file):
    args = ["walk-forward", *words(TINY), f"--data.path={small_file}", "--folds=1", "--name=w"]
    assert "Give a number" in command(*args, "--seed_everything=true", status=2)
    assert "no validation" in command(*args, "--trainer.limit_val_batches=0")
    assert json.loads(Path("runs/w/evaluation.json").read_text())["folds"][0]["val_loss"] is None


def test_no_searched_key_moves_the_split(command, small_file):
    args = ["sweep", *words(TINY), f"--data.path={small_file}", "--name=s"]
    command(*args, "--search.data.train_start=[2024-03-01,2024-07-01]")
    first, second = (Run(f"runs/s/trial_{number}").summary["data"] for number in range(2))
    assert first["labels"]["train"] > second["labels"]["train"]
    assert [first["split"][key] == second["split"][key] for key in ("val_start", "test_start")] == [True, True]
    for key in ("config", "data.horizon+"):
        assert "cannot be compared" in command(*args, f"--search.{key}=[1]", status=2)


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize("study", [["walk-forward", "--folds=2"], ["sweep", "--search.model.dropout=[0,0.1]"]])
@pytest.mark.parametrize("fault", ["changed during the study", "no such file"])
def test_a_study_stops_when_its_file_changes_or_goes_and_continues_where_it_is_back(command, monkeypatch, study, fault):
    frame = price_frame(stocks=6)
    path, args = saved(frame), [*study, *words(SMALL), "--name=s"]
    spoil = path.unlink if fault == "no such file" else lambda: saved(frame[:-9])
    starts = []
    with monkeypatch.context() as patch:
        train = Study.train
        patch.setattr(Study, "train", lambda *args: (starts and spoil(), starts.append(1), train(*args))[2])
        assert fault in command(*args, f"--data.path={path}", status=2)
    assert len(list(Path("runs/s").glob("*/version_*"))) == 1
    path.unlink(missing_ok=True)
    for stored in Path("runs/s").rglob("test_predictions.parquet"):
        stored.unlink()
    assert "failed" not in command(*args, f"--data.path={saved(frame, 'moved.csv')}")
    assert len({Run(run).summary["data"]["fingerprint"] for run in Path("runs/s").glob("*/version_0")}) == 1


@pytest.mark.parametrize(("window", "second_start"), [("expanding", "2024-05-01"), ("rolling", "2024-06-05")])
def test_folds_begin_at_train_start(small_file, window, second_start):
    dates = {"train_start": "2024-05-01", "val_start": "2024-09-02", "test_start": "2024-10-01"}
    data = loaded(StockDataModule(small_file, **dates, test_end="2024-12-09"))
    folds = plan_folds(data.samples.table, data.options, WalkForwardOptions(2, window))
    assert [fold["train_start"] for fold in folds] == ["2024-05-01", second_start]


def test_a_time_limit_that_a_study_stored_as_text_is_the_same_limit():
    stored = {"options": {"trainer.max_time": "{'hours': 1}", "data.test_start": 20200102}}
    options = upgrade_study(stored)["options"]
    assert (options["trainer.max_time"], options["data.test_start"]) == ({"hours": 1}, "2020-01-02")
