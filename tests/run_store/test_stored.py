"""What users stored must open in every later release. Never rewrite these files; add a folder for a new version."""

import shutil

import pandas as pd
import pytest
from helpers import ROOT

import stocklstm

VERSIONS = sorted((ROOT / "tests/stored").glob("version_*"))


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_run_predicts_resumes_compares_and_repeats(stored, command, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stored, "stored"))
    expected = pd.read_csv("scores.csv").score.tolist()
    assert stocklstm.predict("run", "synthetic.csv").score.tolist() == pytest.approx(expected, abs=1e-5)
    command("compare", "run", stocklstm.fit("run/config.yaml").folder)
    resumed = stocklstm.fit(None, {"ckpt_path": "run", "data.path": "synthetic.csv", "trainer.max_epochs": 2})
    assert resumed.metrics.epoch.tolist() == [0, 1]


def test_a_stored_watch_compares_with_a_run(command):
    shown = command("compare", ROOT / "tests/stored/timing_1", VERSIONS[0] / "run")
    assert "13,646" in shown and "batch_size (16 against 8)" in " ".join(shown.split())
