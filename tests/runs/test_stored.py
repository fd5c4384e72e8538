"""What users stored with a release must open in every later one. Never rewrite tests/stored/; only add to it.

Each folder there that is named after a release was trained by it, on synthetic data, with the example.yaml beside it,
and has since moved. scores.csv is what that release predicted, and figures.json the evaluation.json of its report.
"""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from helpers import ROOT

import stocklstm
from stocklstm import Run, StockDataModule, UserError

STORED = ROOT / "tests/stored"
WITH_TREES = ("boosted trees", "all together")
REREAD = "our reading has changed, not your file"
PRICES = {"data.path": "prices.csv"}


@pytest.fixture
def enter(monkeypatch):
    """Enters a copy of a stored example, and returns its run's folder and the options that say where its files are."""

    def enter(name):
        monkeypatch.chdir(shutil.copytree(STORED / name, name))
        config = yaml.safe_load(Path("example.yaml").read_text())
        files = {f"data.{key}": config["data"][key] for key in ("path", "join", "universe") if key in config["data"]}
        return f"runs/{config['name']}", files

    return enter


def as_words(options):
    return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in options.items()]


def scores(run, options):
    start = pd.read_csv("scores.csv").date.min()
    return stocklstm.predict(run, start=start, overrides=options)


def assert_same_scores(run, options):
    expected = pd.read_csv("scores.csv", parse_dates=["date"])
    found = scores(run, options)
    assert found.date.tolist() == expected.date.tolist()
    assert found.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-5)


def numbers(content, place=""):
    """The numbers and verdicts of a JSON-like value, by their place in it. Wording is free to change."""
    if isinstance(content, list):
        content = dict(enumerate(content))
    if "trees" in place or (isinstance(content, dict) and any(name in content.values() for name in WITH_TREES)):
        return {}  # see CHANGELOG.md
    if isinstance(content, dict):
        return {key: each for name, part in content.items() for key, each in numbers(part, f"{place}/{name}").items()}
    return {place: float(content)} if isinstance(content, int | float) else {}


def assert_same_figures(report, places=("",)):
    expected = numbers(json.loads(Path("figures.json").read_text()))
    expected = {place: value for place, value in expected.items() if place.startswith(places)}
    corrected = r"/method/t_limit|/decay/0/rank_ic(_t)?|/spanning/\d+/(loading_)?t"  # see CHANGELOG.md
    expected = {place: value for place, value in expected.items() if not re.fullmatch(corrected, place)}
    found = numbers(json.loads((report.folder / "evaluation.json").read_text()))
    assert expected
    assert {place: found.get(place) for place in expected} == pytest.approx(expected, rel=1e-3, abs=1e-4)


def assert_same_forecasts(report):
    """For b87ff71, whose portfolios and baselines have since been corrected. The model's row is the first."""
    assert_same_figures(report, ("/forecasts/0/", "/ic/0/"))


def resume(command, run, files, status=0):
    return command("fit", f"--ckpt_path={run}", *as_words(files), "--trainer.max_epochs=2", status=status)


def edit(path, column, change):
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    frame.loc[40, column] = str(float(frame.loc[40, column]) + change)
    frame.to_csv(path, index=False)


@pytest.mark.parametrize("name", ["version_1", "version_1_shared"])
def test_a_first_run_predicts_compares_repeats_and_resumes(name, command, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / name, name))
    expected = pd.read_csv("scores.csv").score.tolist()
    assert stocklstm.predict("run", "synthetic.csv").score.tolist() == pytest.approx(expected, abs=1e-5)
    command("compare", "run", stocklstm.fit("run/config.yaml").folder)
    assert REREAD not in resume(command, "run", {"data.path": "synthetic.csv"})
    assert Run("run").metrics.epoch.tolist() == [0, 1]


def test_a_stored_watch_compares_with_a_run(command):
    shown = command("compare", STORED / "timing_1", STORED / "version_1/run")
    assert "13,646" in shown and "batch_size (16 against 8)" in shown


@pytest.mark.parametrize("name", ["ensemble", "sharpe", "join"])
def test_a_run_of_198f601_predicts_reports_and_resumes(enter, command, name):
    run, files = enter(f"198f601_{name}")
    assert_same_scores(run, files)
    assert_same_figures(stocklstm.report(run, overrides=files))
    assert REREAD not in resume(command, run, files)
    assert Run(run).metrics.epoch.tolist() == [0, 1]


def test_a_run_whose_file_is_now_refused_goes_on_with_the_doubt_in_its_answer(enter, command):
    run, files = enter("198f601_raw_splits")
    assert "--data.accept=[splits]" in command("fit", "--config=example.yaml", "--name=new", status=2)
    assert "jump by a split's ratio" in command("predict", f"--ckpt_path={run}", *as_words(files))
    assert "in doubt (splits)" in stocklstm.report(run, overrides=files).answer["headline"]
    assert REREAD in resume(command, run, files)
    assert Run(run).metrics.epoch.tolist() == [0, 1]


def test_a_study_continues_with_the_doubts_about_its_file(enter, command):
    enter("198f601_raw_splits")
    study = ["walk-forward", "--config=example.yaml", "--folds=2", "--name=study"]
    command(*study, "--data.accept=[splits]")
    shutil.rmtree("runs/study/fold_1_seed_0")
    assert "in doubt (splits)" in command(*study)


def test_kept_predictions_are_used_and_the_holdings_stay_the_same(enter, command):
    run, files = enter("198f601_sharpe")
    holdings = pd.read_parquet(Run(run).folder / "holdings.parquet")
    assert "No model is run" in command("report", run, *as_words(files))
    pd.testing.assert_frame_equal(pd.read_parquet(Run(run).folder / "holdings.parquet"), holdings)

    command("predict", f"--ckpt_path={run}", *as_words(files), "--start=2020-07-20", "--positions", "--output=now.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("positions.csv"), atol=1e-5)


def test_a_run_keeps_its_37_features_by_name(enter, command):
    """The file is the original 43 columns and a forward return, which made 9daac8e take PRC for a feature."""
    run, files = enter("9daac8e_37_features")
    assert_same_scores(run, files)
    assert "Features 37" in command("fit", "--config=example.yaml", "--ckpt_path=last", "--trainer.max_epochs=2")
    assert "PRC" in Run(run).summary["data"]["features"]
    assert Run(run).metrics.epoch.tolist() == [0, 1]
    assert "Features 36" in command("fit", "--config=example.yaml", "--name=new")


@pytest.mark.parametrize("name", ["9daac8e_monthly_exits", "b87ff71_rank", "b87ff71_suspended", "198f601_halts"])
def test_a_run_gets_a_correction_says_so_once_and_keeps_its_scaler_and_dates(enter, command, name):
    """Those releases took exits in mid-month for periods, gave a weekly file no lag, and mislabelled halts."""
    run, files = enter(name)
    before = Run(run).summary["data"]
    scaler = stored_state(run)["scaler"]

    assert command("predict", f"--ckpt_path={run}", *as_words(files)).count(REREAD) == 1
    assert command("test", f"--ckpt_path={run}", *as_words(files)).count(REREAD) == 1
    assert command("report", run, *as_words(files)).count(REREAD) == 1
    assert REREAD in (Run(run).folder / "report.html").read_text(encoding="utf-8")
    assert resume(command, run, files).count(REREAD) == 1

    after = Run(run).summary["data"]
    assert Run(run).metrics.epoch.tolist() == [0, 1]
    assert (after["split"], after["features"]) == (before["split"], before["features"])
    assert scaler.items() <= stored_state(run)["scaler"].items()
    as_new = stocklstm.fit("example.yaml", {"name": "new", "data.features": before["features"]})
    assert after["fingerprint"] == as_new.summary["data"]["fingerprint"] != before["fingerprint"]
    assert REREAD not in command("fit", f"--ckpt_path={run}", *as_words(files), "--trainer.max_epochs=3")


def stored_state(run):
    return torch.load(Run(run).last_checkpoint, weights_only=True)["StockDataModule"]


def test_a_lag_that_looked_ahead_becomes_todays_unless_the_user_gives_it(enter, command):
    run, files = enter("b87ff71_rank")

    def with_lag(lag):
        return files | {"data.join": [{"path": "weekly.csv", "lag": lag}]}

    assert_same_scores(run, with_lag(0))
    assert scores(run, files).score.equals(scores(run, with_lag(7)).score)
    assert not scores(run, files).score.equals(scores(run, with_lag(0)).score)

    pd.read_csv("prices.csv")[:-5].to_csv("other.csv", index=False)
    said = command("predict", f"--ckpt_path={run}", *as_words(files | {"data.path": "other.csv"}))
    assert "spread is now joined with a lag of 7" in said and REREAD not in said


def test_a_lag_that_is_longer_than_todays_default_is_kept(enter, command):
    run, files = enter("b87ff71_rank")
    summary = Run(run).folder / "summary.json"
    summary.write_text(summary.read_text().replace("used from 0 days", "used from 12 days"))
    resume(command, run, files)
    assert stored_state(run)["join_timings"][0]["lag"] == 12


@pytest.mark.parametrize("name", ["198f601_join", "b87ff71_sweep"])
def test_one_changed_value_is_refused_on_resume(enter, command, name):
    run, files = enter(name)
    edit("prices.csv", "ret", 0.001)
    run = f"{run}/trial_0" if "sweep" in name else run
    assert "trained on other data" in resume(command, run, files, status=2)


@pytest.mark.parametrize("name", ["9daac8e_monthly_exits", "b87ff71_rank"])
def test_a_changed_file_or_filter_is_refused_though_the_reading_has_changed_too(enter, command, name):
    run, files = enter(name)
    assert "trained on other data" in resume(command, run, files | {"data.min_price": "15"}, status=2)
    pd.read_csv("prices.csv")[:-1].to_csv("prices.csv", index=False)
    assert "trained on other data" in resume(command, run, files, status=2)


def test_a_resumed_run_has_a_checksum_that_notices_any_edit(enter, command):
    run, files = enter("b87ff71_rank")
    resume(command, run, files)
    edit("prices.csv", "ret", 0.001)
    assert "trained on other data" in resume(command, run, files, status=2)


def test_a_stored_reading_version_is_dropped(enter):
    run, _ = enter("b87ff71_rank")
    assert "reading_version: 2" in (Run(run).folder / "config.yaml").read_text()
    repeated = stocklstm.fit(Run(run).folder / "config.yaml", {"name": "repeated"})
    assert "reading_version" not in (repeated.folder / "config.yaml").read_text()
    assert "used from 7 days" in repeated.summary["data"]["joins"][0]
    assert StockDataModule.load_from_checkpoint(Run(run).last_checkpoint, weights_only=True).options.look_back == 5


def test_a_walk_forward_opens_whole(enter, command):
    study, files = enter("b87ff71_walk_forward")
    assert_same_scores(study, files)
    assert_same_forecasts(stocklstm.report(study, overrides=files))
    assert "fold_1" in command("compare", "runs/walk/fold_0_seed_0", "runs/walk/fold_1_seed_0")

    finished = Run("runs/walk/fold_0_seed_0").best_checkpoint
    stored_bytes = finished.read_bytes()
    shutil.rmtree("runs/walk/fold_1_seed_0")  # as if it had been interrupted after the first fold
    Path("runs/walk/evaluation.json").unlink()
    assert_same_forecasts(stocklstm.walk_forward("example.yaml"))
    assert finished.read_bytes() == stored_bytes

    edit("prices.csv", "ret", 0.001)
    with pytest.raises(UserError, match="begun on other data"):
        stocklstm.walk_forward("example.yaml")


def test_a_walk_forward_gets_a_correction_and_keeps_its_folds(enter, command):
    study, files = enter("b87ff71_suspended_walk_forward")
    folds = json.loads(Path(study, "study.json").read_text())["options"]["the folds"]
    assert command("report", study, *as_words(files)).count(REREAD) == 1
    shutil.rmtree(f"{study}/fold_1_seed_0")
    assert command("walk-forward", "--config=example.yaml").count(REREAD) == 1
    assert Run(f"{study}/fold_1_seed_0").summary["data"]["split"] == folds[1]

    joined = pd.read_parquet(f"{study}/predictions.parquet").astype({"id": int})
    prices = pd.read_csv("prices.csv", parse_dates=["date"])
    assert set(joined.merge(prices, on=["id", "date"]).tradestatus) == {1}


def test_a_sweep_opens_whole(enter, command):
    enter("b87ff71_sweep")
    assert_same_scores("runs/sweep/trial_1", PRICES)
    assert_same_forecasts(stocklstm.report("runs/sweep/trial_1", overrides=PRICES))
    assert "trial_1" in command("compare", "runs/sweep/trial_0", "runs/sweep/trial_1")

    stored_losses = pd.read_csv("runs/sweep/trials.csv").sort_values("trial").val_loss.tolist()
    best = stocklstm.fit("runs/sweep/best.yaml")
    assert best.summary["best"]["val_loss"] == pytest.approx(min(stored_losses), abs=2e-5)

    command("sweep", "--config=example.yaml", "--trials=3")
    trials = pd.read_csv("runs/sweep/trials.csv").sort_values("trial")
    assert trials.status.tolist() == ["finished"] * 3
    assert trials.val_loss.tolist()[:2] == stored_losses


def test_a_checkpoint_without_its_run_or_a_checksum_does_not_resume_on_another_table(enter, command):
    run, files = enter("b87ff71_suspended")
    shutil.copy(Run(run).last_checkpoint, "loose.ckpt")
    pd.read_csv("prices.csv")[:-20].to_csv("prices.csv", index=False)
    assert "trained on other data" in resume(command, "loose.ckpt", files, status=2)
