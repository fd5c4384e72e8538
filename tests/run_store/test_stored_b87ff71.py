"""A rank run, a walk-forward and a sweep, as the release b87ff71 stored them. Never rewrite their files.

Each was trained on synthetic prices with the example.yaml beside it, in a folder that has since moved. scores.csv is
what that release predicted, and figures.json the evaluation.json of its report.
"""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT

import stocklstm
from stocklstm.evaluation.weights import Candidates, Sort

PRICES = {"data.path": "prices.csv"}
SIDE_FILES = {"data.join": ["weekly.csv"], "data.universe": "members.csv"}


@pytest.fixture
def enter(monkeypatch):
    return lambda name: monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored" / name, name))


class LargerSide(Sort):
    def stocks_on_side(self, stocks):
        return super().stocks_on_side(stocks) if self.top else -(-stocks // self.groups)

    stocks_in_band = stocks_on_side


@pytest.fixture(autouse=True)
def lopsided_groups(monkeypatch):
    """That release rounded every border up, and so held more stocks short than long. All else must match it."""
    sides = Candidates.sides

    def released_sides(candidates, score):
        larger = replace(candidates, sort=LargerSide(candidates.sort.groups, candidates.sort.top))
        return sides(candidates, score)[0], sides(larger, score)[1]

    def released_ranks(sort, group, stocks):
        return [-(-border * stocks // sort.groups) for border in (group, group + 1)]

    monkeypatch.setattr(Candidates, "sides", released_sides)
    monkeypatch.setattr(Sort, "ranks_of_group", released_ranks)


def assert_same_scores(run, options):
    expected = pd.read_csv("scores.csv", parse_dates=["date"])
    found = stocklstm.predict(run, start="2020-06-15", overrides=options)
    assert found.id.astype(int).tolist() == expected.id.tolist()
    assert found.date.tolist() == expected.date.tolist()
    assert found.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-5)


def is_newer(row):
    """The trees have since been strengthened, and the others added."""
    return isinstance(row, dict) and any(
        value in ("boosted trees", "historical mean", "score") for value in row.values()
    )


def figures(content, place=""):
    """The numbers and verdicts of a JSON-like value, by their place in it. Wording is free to change."""
    if isinstance(content, list):
        content = dict(enumerate(row for row in content if not is_newer(row)))
    if isinstance(content, dict):
        return {key: each for name, part in content.items() for key, each in figures(part, f"{place}/{name}").items()}
    return {place: float(content)} if isinstance(content, int | float) else {}


def assert_same_figures(report):
    expected = figures(json.loads(Path("figures.json").read_text()))
    # These tests are under half a year long, and a year that short no longer gets a Sharpe ratio.
    expected = {place: value for place, value in expected.items() if not re.fullmatch(r"/years/\d+/sharpe", place)}
    found = figures(json.loads((report.folder / "evaluation.json").read_text()))
    assert {place: found.get(place) for place in expected} == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_a_rank_run_with_a_join_and_a_universe_opens_whole(enter, command):
    enter("b87ff71_rank")
    files = PRICES | SIDE_FILES
    assert_same_scores("runs/rank", files)
    assert_same_figures(stocklstm.report("runs/rank", overrides=files))

    repeated = stocklstm.fit("runs/rank/version_0/config.yaml", {"name": "repeated"})
    stored_losses = stocklstm.Run("runs/rank").metrics.val_loss.tolist()
    assert repeated.metrics.val_loss.tolist() == pytest.approx(stored_losses, abs=2e-5)
    assert "repeated" in command("compare", "runs/rank", repeated.folder)

    resumed = stocklstm.fit(None, files | {"ckpt_path": "runs/rank", "trainer.max_epochs": 2})
    assert resumed.metrics.epoch.tolist() == [0, 1]


def test_a_walk_forward_opens_whole(enter, command):
    enter("b87ff71_walk_forward")
    assert_same_scores("runs/walk", PRICES)
    assert_same_figures(stocklstm.report("runs/walk", overrides=PRICES))
    assert "fold_1" in command("compare", "runs/walk/fold_0_seed_0", "runs/walk/fold_1_seed_0")

    finished = stocklstm.Run("runs/walk/fold_0_seed_0").best_checkpoint
    stored_bytes = finished.read_bytes()
    shutil.rmtree("runs/walk/fold_1_seed_0")  # as if it had been interrupted after the first fold
    Path("runs/walk/evaluation.json").unlink()
    assert_same_figures(stocklstm.walk_forward("example.yaml"))
    assert finished.read_bytes() == stored_bytes


def test_a_sweep_opens_whole(enter, command):
    enter("b87ff71_sweep")
    assert_same_scores("runs/sweep/trial_1", PRICES)
    assert_same_figures(stocklstm.report("runs/sweep/trial_1", overrides=PRICES))
    assert "trial_1" in command("compare", "runs/sweep/trial_0", "runs/sweep/trial_1")

    stored_losses = pd.read_csv("runs/sweep/trials.csv").sort_values("trial").val_loss.tolist()
    best = stocklstm.fit("runs/sweep/best.yaml")
    assert best.summary["best"]["val_loss"] == pytest.approx(min(stored_losses), abs=2e-5)

    command("sweep", "--config=example.yaml", "--trials=3")
    trials = pd.read_csv("runs/sweep/trials.csv").sort_values("trial")
    assert trials.status.tolist() == ["finished"] * 3
    assert trials.val_loss.tolist()[:2] == stored_losses
