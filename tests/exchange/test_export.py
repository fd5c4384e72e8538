"""`stocklstm export`, against what `predict` gives."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, saved
from plain_windows import FRAME, windows

import stocklstm

onnxruntime = pytest.importorskip("onnxruntime")  # it comes late to a new Python


def ranked_as_the_export_asks(frame):
    by_date = frame.groupby("date")[["row", "x"]]
    ranks = ((2 * by_date.rank() - 1) / by_date.transform("count") - 1) * 3**0.5
    return frame.assign(row=ranks.row, x=ranks.x)


@pytest.mark.parametrize(
    ("network", "target", "scaling"),
    [("lstm", "classes", "robust"), ("gru", "return", "standard"), ("mlp", "classes", "rank")],
)
def test_an_export_gives_what_exact_scoring_gives(command, network, target, scaling):
    frame = FRAME.copy()
    frame.loc[30, "x"] = np.nan
    frame.loc[40, "x"] = 50  # an outlier, to be clipped
    data_options = {"data.path": frame, "data.look_back": 4, "data.target": target, "data.scaling": scaling}
    model_options = {"model.network": network, "model.head_sizes": [5], "model.layout": "packed"}
    run = stocklstm.fit(None, TINY | data_options | model_options)
    expected = stocklstm.predict(run).filter(regex="^p_" if target == "classes" else "score")

    output = command("export", run.folder, "--output", "model.onnx")
    if scaling == "rank":
        assert "whole market" in output
        frame = ranked_as_the_export_asks(frame)
    x = windows(frame, 4)
    session = onnxruntime.InferenceSession("model.onnx")
    for size in (1, len(x)):
        np.testing.assert_allclose(session.run(None, {"features": x[:size].numpy()})[0], expected[:size], atol=1e-5)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["features"]) == ["row", "x"]
    assert json.loads(metadata["classes"]) == run.summary["data"]["classes"]

    if network == "mlp":
        assert "only an LSTM or a GRU" in command("export", run.folder, "--output=model.pth", status=2)
        return
    command("export", run.folder, "--output=model.pth")
    printed_code = command.output.out.partition("\nInput ")[0]
    names = {}
    exec(printed_code, names)
    np.testing.assert_allclose(names["predict"](x).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["model.pth", "model.onnx"])
def test_only_an_earlier_export_is_replaced(command, name):
    words = ["export", ROOT / "tests/stored/version_1/run", f"--output={name}"]
    command(*words)
    command(*words)
    torch.save({"look_back": 21}, name)
    own = Path(name).read_bytes()
    assert "no earlier export" in command(*words, status=2)
    assert Path(name).read_bytes() == own
    command(*words, "--overwrite")


def test_the_recipe_for_ranks_counts_only_the_universe(command):
    members = saved("PERMNO,start,end\n10001,2020-01-01,\n10002,2020-01-01,\n", "members.csv")
    options = {"data.path": FRAME, "data.look_back": 4, "data.scaling": "rank", "data.universe": members}
    run = stocklstm.fit(None, TINY | options)
    assert "members.csv" in command("export", run.folder)
    x = windows(ranked_as_the_export_asks(FRAME[FRAME.PERMNO < 10003]), 4)
    found = onnxruntime.InferenceSession("model.onnx").run(None, {"features": x.numpy()})[0]
    np.testing.assert_allclose(found, stocklstm.predict(run).filter(regex="^p_"), atol=1e-5)


def test_a_run_of_the_first_release_is_exported(command):
    output = command("export", ROOT / "tests/stored/version_1/run", "--output=old.pth")
    assert "the probabilities of the classes" in output
