"""Runs that the release 9daac8e stored, on files that it read differently from today. Never rewrite their files.

Each was trained on synthetic data with the example.yaml beside it, in a folder that has since moved. scores.csv is
what that release predicted.
"""

import shutil

import pandas as pd
import pytest
from helpers import ROOT

import stocklstm


def enter(monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored" / name, name))


def assert_same_scores(path):
    expected = pd.read_csv("scores.csv", parse_dates=["date"])
    found = stocklstm.predict("runs/old", path, start=f"{expected.date.min():%F}")
    assert found.date.tolist() == expected.date.tolist()
    assert found.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-5)


def test_a_run_stored_with_37_features_keeps_them(monkeypatch, command):
    """The file is the original 43 columns and a forward return, which made that release take PRC for a feature."""
    enter(monkeypatch, "9daac8e_37_features")
    stored_fingerprint = stocklstm.Run("runs/old").summary["data"]["fingerprint"]
    assert_same_scores("features.csv")

    output = command("fit", "--config=example.yaml", "--ckpt_path=last", "--trainer.max_epochs=2")
    resumed = stocklstm.Run("runs/old")
    assert "Features 37" in output
    assert "PRC" in resumed.summary["data"]["features"]
    assert resumed.metrics.epoch.tolist() == [0, 1]

    as_then = command("fit", "--config=example.yaml", "--name=as_then", "--data.reading_version=1")
    assert "keeps the reading" in as_then
    assert stocklstm.Run("runs/as_then").summary["data"]["fingerprint"] == stored_fingerprint

    assert "Features 36" in command("fit", "--config=example.yaml", "--name=new")


def test_a_run_stored_with_exits_as_periods_reports_and_says_so(monkeypatch, command):
    """Four stocks leave in the middle of a month, and that release counted each such date as a period."""
    enter(monkeypatch, "9daac8e_monthly_exits")
    stored_fingerprint = stocklstm.Run("runs/old").summary["data"]["fingerprint"]
    assert_same_scores("prices.csv")
    assert "counts as a whole month" in command("report", "runs/old", "--data.path=prices.csv")

    resumed = stocklstm.fit("example.yaml", {"ckpt_path": "last", "trainer.max_epochs": 2})
    assert resumed.metrics.epoch.tolist() == [0, 1]
    assert resumed.summary["data"]["fingerprint"] == stored_fingerprint

    new = stocklstm.fit("example.yaml", {"name": "new"})
    assert new.summary["data"]["fingerprint"] != stored_fingerprint
