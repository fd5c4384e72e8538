"""Runs with different networks of the user's own, in one command."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, price_frame, saved

import stocklstm

SOURCE = """
from torch import nn

class Wide(nn.Linear):
    def __init__(self, features):
        super().__init__(features, 6)

class Narrow(nn.Linear):
    def __init__(self, features):
        super().__init__(features, 2)
"""
CLASSES = ["two_nets.Wide", "two_nets.Narrow"]


def test_each_run_gets_its_own_class_of_those_that_are_named(command, monkeypatch):
    saved(SOURCE, "two_nets.py")
    monkeypatch.setattr(sys, "path", sys.path[:])
    options = TINY | {"data.path": saved(price_frame()), "data.look_back": 3, "trainer.max_epochs": 1}
    wide, narrow = (stocklstm.fit(None, options | {"model.network": name, "name": name[9:]}) for name in CLASSES)
    alone = [
        stocklstm.predict(wide, overrides={"model.network": CLASSES[0]}).score,
        stocklstm.predict(narrow, overrides={"model.network": CLASSES[1]}).score,
    ]

    command("predict", "--ckpt_path", wide.folder, narrow.folder, "--model.network", *CLASSES)
    np.testing.assert_allclose(pd.read_parquet("predictions.parquet").score, np.mean(alone, axis=0), atol=1e-6)

    narrow_ic = stocklstm.report(narrow, overrides={"model.network": CLASSES[1]}).tables["ic"].rank_ic.iloc[0]
    command("report", wide.folder, "--against", narrow.folder, "--model.network", *CLASSES)
    rival = json.loads((wide.folder / "evaluation.json").read_text())["ic"][-1]
    assert rival["rank_ic"] == pytest.approx(narrow_ic)
    in_python = stocklstm.report(wide, against=narrow, overrides={"model.network": CLASSES})
    assert in_python.tables["ic"].rank_ic.iloc[-1] == pytest.approx(narrow_ic)

    (narrow.folder / "test_predictions.parquet").unlink()  # with those, its class is not needed
    unnamed = command("report", wide.folder, "--against", narrow.folder, f"--model.network={CLASSES[0]}", status=2)
    assert f"--model.network={CLASSES[1]}" in unnamed
