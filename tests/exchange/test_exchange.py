import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import TINY, feature_frame, saved
from torch import nn

import stocklstm
from stocklstm import Run, UserError

FRAME = feature_frame([120] * 4).assign(row=lambda frame: np.sin(frame.row) * 9)
TRAIN, TEST = FRAME[FRAME.date < "2020-04-15"], FRAME[FRAME.date >= "2020-04-15"]


def windows(frame, look_back=21):
    each = [torch.tensor(stock[["row", "x"]].to_numpy(np.float32)) for _, stock in frame.groupby("PERMNO")]
    return torch.cat([stock.unfold(0, look_back, 1).transpose(1, 2) for stock in each])


class Theirs(nn.Module):
    def __init__(self, sizes, **options):
        super().__init__()
        self.last = nn.Linear([6, *sizes][-1], 3)  # declared before the layers that feed it
        self.rnn = nn.LSTM(2, 6, 2, batch_first=True, **options)
        self.hidden = nn.ModuleList(map(nn.Linear, [6, *sizes], sizes))

    def forward(self, x):
        x = self.rnn(x)[0][:, -1]
        for layer in self.hidden:
            x = layer(x).tanh()
        return self.last(x)


def imported(command, content, *options, status=0):
    torch.save(content, "weights.pth")
    args = ["--config", "original", "weights.pth", f"--data.path={saved(TRAIN, 'train.csv')}", "--name=theirs"]
    return command("import", *args, *options, status=status)


@pytest.mark.parametrize(("sizes", "bias", "padding"), [([], True, 1), ([6, 4, 4], False, 8)])
@pytest.mark.draws
def test_an_import_gives_their_probabilities_and_is_a_run_like_any(command, sizes, bias, padding):
    model = Theirs(sizes, bias=bias)
    content = {"loss": np.float64(3), "model_state_dict": nn.DataParallel(model).state_dict()}
    output = imported(command, content, "--model.head_activation=tanh", f"--model.pad_features_to={padding}")
    assert "unscaled" in output and ("tanh follows" in output) == bool(sizes)
    found = stocklstm.predict(run := Run("runs/theirs"), TEST)
    np.testing.assert_allclose(found[["p_0", "p_1", "p_2"]], model(windows(TEST)).softmax(1).detach(), atol=1e-5)
    assert "no earlier export" in command("export", run.folder, "--output=weights.pth", status=2)
    assert "val_loss" in command("validate", "--ckpt_path", run.folder)
    assert "logistic regression" in stocklstm.report(run, TEST).tables["forecasts"].forecaster.tolist()
    tuned = stocklstm.fit(
        "original",
        {"init_from": run, "data.path": "train.csv", "trainer.max_epochs": 1},
    )
    assert tuned.summary["epochs"] == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Theirs([], bidirectional=True).state_dict(), "bidirectional"),
        (Theirs([], proj_size=2).state_dict(), "proj_size"),
        (nn.Sequential(nn.GRU(2, 6), nn.Linear(6, 3)).state_dict(), "a GRU"),
        (nn.Sequential(nn.LSTM(2, 6), nn.BatchNorm1d(6), nn.Linear(6, 3)).state_dict(), "'1.weight', of shape [6]"),
        (nn.Sequential(nn.LSTM(2, 6), nn.Linear(126, 3)).state_dict(), "takes 126 inputs"),
        (nn.Sequential(nn.LSTM(5, 6), nn.Linear(6, 3)).state_dict(), "takes 5 features, and the data has 2"),
        (nn.Sequential(nn.LSTM(2, 6), nn.Linear(6, 4)).state_dict(), "4 outputs"),
        (nn.LSTM(2, 6), "state_dict()"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(command, content, message):
    assert message in imported(command, content, status=2) and not Path("runs").exists()


def test_a_run_without_a_split_is_judged_on_a_later_file_alone():
    run = stocklstm.fit(
        None, TINY | {"data.path": saved(TRAIN, "train.csv"), "data.split": "none", "data.look_back": 2}
    )
    for data, message in ((None, "no test period"), (FRAME, "Add --start=2020-04-15"), (TRAIN[:-1], "later dates")):
        with pytest.raises(UserError, match=message):
            stocklstm.report(run, data)
    found = stocklstm.report(run, FRAME, start="2020-04-15")
    assert found.method["first_date"] == "2020-04-20" and "labels overlap" in found.notes[0]
    Path("train.csv").unlink()
    assert "no baseline could learn" in str(stocklstm.report(run, TEST).notes)


def test_a_forward_return_that_was_added_after_training_is_used():
    run = stocklstm.fit(None, TINY | {"data.path": saved(FRAME), "data.look_back": 2})
    before = stocklstm.report(run)
    saved(FRAME.assign(forward_return=(FRAME.cumret_5d_y - 1) / 100))
    after = stocklstm.report(run)
    assert "portfolios" in after.tables.keys() - before.tables.keys()
    pd.testing.assert_frame_equal(before.tables["forecasts"], after.tables["forecasts"])


@pytest.mark.parametrize(
    ("network", "target", "scaling"),
    [("lstm", "classes", "robust"), ("gru", "return", "standard"), ("mlp", "classes", "rank")],
)
def test_an_export_gives_what_exact_scoring_gives(command, network, target, scaling):
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index == 30, np.nan).mask(FRAME.index == 40, 50))
    options = {"data.path": frame, "data.look_back": 4, "data.target": target, "data.scaling": scaling}
    run = stocklstm.fit(
        None, TINY | options | {"model.network": network, "model.head_sizes": [5], "model.layout": "packed"}
    )
    expected = stocklstm.predict(run).filter(regex="^p_" if target == "classes" else "score")
    output = command("export", run.folder, "--output", "model.onnx")
    if scaling == "rank":
        assert "whole market" in output
        by_date = frame.groupby("date")[["row", "x"]]
        frame[["row", "x"]] = ((2 * by_date.rank() - 1) / by_date.transform("count") - 1) * 3**0.5
    session, x = onnxruntime.InferenceSession("model.onnx"), windows(frame, 4)
    for size in (1, len(x)):
        np.testing.assert_allclose(session.run(None, {"features": x[:size].numpy()})[0], expected[:size], atol=1e-5)
    metadata = session.get_modelmeta().custom_metadata_map
    assert [json.loads(metadata[key]) for key in ("features", "classes")] == [
        ["row", "x"],
        run.summary["data"]["classes"],
    ]
    command("export", run.folder, "--output=model.pth", status=2 * (network == "mlp"))
    if network != "mlp":
        exec(command.output.out.partition("\nInput ")[0], names := {})
        np.testing.assert_allclose(names["predict"](x).detach(), expected, atol=1e-5)


def test_numbered_layers_of_one_shape_run_in_the_order_of_their_numbers(command):
    layers = {"rnn": nn.LSTM(2, 6), "fc10": nn.Linear(6, 3), "fc2": nn.Linear(6, 6), "fc1": nn.Linear(6, 6)}
    assert "runs fc1, fc2, fc10 in that order" in imported(command, nn.ModuleDict(layers).state_dict())
