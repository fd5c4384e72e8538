"""The built-in networks, and those of a user's own."""

import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import TINY, assert_same_weights, weights, words

import stocklstm
from stocklstm import StockLSTM, UserError

NETS = """
import torch
from torch import nn

class Causal(nn.Module):
    def __init__(self, inputs, dropout):
        super().__init__()
        self.layer, self.dropout = nn.Linear(inputs, 5), nn.Dropout(dropout)
    def forward(self, x):
        return self.dropout(self.layer(x)).cumsum(0) / torch.arange(1, len(x) + 1)[:, None, None]

class Hidden(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(1))
    def forward(self, x):
        return x + self.gate * x.mean(0)

class Normed(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x.flatten(0, 1)).view(x.shape)

class BatchFirst(nn.GRU):
    def __init__(self, inputs, width):
        super().__init__(inputs, width, batch_first=True)

class LastDay(Hidden):
    def forward(self, x):
        return x[-1]

class NormedEachDay(nn.BatchNorm1d):
    def forward(self, x):
        return torch.stack([super(NormedEachDay, self).forward(day) for day in x])

class WeightNormed(nn.Sequential):
    def __init__(self, inputs):
        super().__init__(nn.utils.weight_norm(nn.Linear(inputs, 5)))

class Lazy(nn.Sequential):
    def __init__(self, inputs):
        super().__init__(nn.LazyLinear(5), nn.Tanh())

class Double(Causal):
    def forward(self, x):
        return super().forward(x).double()

class Whole(Causal):
    def forward(self, x):
        return super().forward(x).long()

class OneWindow(Causal):
    def __init__(self, inputs, look_back):
        super().__init__(inputs, 0)
        self.position = nn.Parameter(torch.zeros(look_back, 1, 5))
    def forward(self, x):
        return super().forward(x) + self.position
"""
SMALL = TINY | {"data.look_back": 4, "data.horizon": 2, "data.features": ["ret_1", "ma_5"]}


@pytest.fixture(autouse=True)
def own_module(own_folder, monkeypatch):
    Path("nets.py").write_text(NETS)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    sys.modules.pop("nets", None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nets.Hidden", "not causal"),
        ("nets.Normed", "not causal"),
        ("nets.BatchFirst", "mixes a batch"),
        ("nets.LastDay", r"gives \[3, 2\]"),
        ("nets.Absent", "cannot be imported"),
        ("os.system", "no subclass"),
        ("transformer", "Choose one of"),
    ],
)
def test_a_network_that_could_leak_or_cannot_run_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        StockLSTM(network=name, num_features=2, num_classes=3)


@pytest.mark.parametrize("network", ["mlp", "linear"])
def test_a_feed_forward_network_reads_each_days_whole_window(network):
    model = StockLSTM(hidden_size=4, num_layers=1, network=network, num_features=2, num_classes=3, look_back=3).eval()
    layer = model.body[0]
    x = torch.randn(7, 5, 2)
    windows = torch.stack([x[day - 2 : day + 1] for day in range(2, 7)])
    states = torch.einsum("kdbf,hfd->kbh", windows, layer.weight) + layer.bias
    torch.testing.assert_close(model(x, 5), model.head(states.relu() if network == "mlp" else states))


def test_packed_and_dense_agree_and_padding_adds_nothing():
    options = {"kernel": "torch", "head_sizes": [24, 12, 6], "num_features": 36, "num_classes": 3}
    dense = StockLSTM(layout="dense", **options)
    packed = StockLSTM(layout="packed", **options)
    packed.load_state_dict(dense.state_dict())
    x = torch.randn(25, 4, 36)
    expected = dense(x, 5)
    assert dense.lstm.input_size == 40
    torch.testing.assert_close(packed(x, 5), expected)
    dense.lstm.weight_ih_l0.data[:, 36:] = 99
    torch.testing.assert_close(dense(x, 5), expected)
    torch.testing.assert_close(dense(x[:23])[0], expected[2])  # later days never reach an earlier label


def test_kept_predictions_are_made_anew_once_the_networks_file_is_edited(price_file, command):
    run = stocklstm.fit(None, SMALL | {"data.path": price_file, "model.network": "nets.Causal"})
    report = ["report", run.folder, "--model.network=nets.Causal"]
    command(*report)
    before = pd.read_parquet(run.folder / "test_predictions.parquet").score
    assert "No model is run" in command(*report)

    Path("nets.py").write_text(NETS.replace("self.layer(x)).cumsum(0)", "-2 * self.layer(x)).cumsum(0)"))
    del sys.modules["nets"]
    assert "No model is run" not in command(*report)
    assert not before.equals(pd.read_parquet(run.folder / "test_predictions.parquet").score)


def test_a_checkpoint_never_imports_its_class(price_file, command):
    options = SMALL | {"data.path": price_file, "model.network": "nets.Causal", "model.dropout": 0.1}
    run = stocklstm.fit(None, options)
    del sys.modules["nets"]
    for args in (["report", run.folder], ["predict", "--ckpt_path", run.folder], ["fit", "--ckpt_path", run.folder]):
        assert "--model.network=nets.Causal" in command(*args, status=2)
    with pytest.raises(UserError, match="never imports"):
        StockLSTM.load_from_checkpoint(run.best_checkpoint)
    assert "nets" not in sys.modules
    assert StockLSTM.load_from_checkpoint(run.best_checkpoint, network="nets.Causal").head[0].in_features == 5
    command("report", run.folder, "--model.network=nets.Causal")
    assert "Causal's advantage" in (run.folder / "report.html").read_text().replace("&#39;", "'")


@pytest.mark.parametrize(("network", "target"), [("gru", "rank"), ("mlp", "return"), ("nets.Causal", "return")])
def test_each_network_and_target_resumes_to_the_bit(price_file, command, network, target):
    options = SMALL | {"data.path": price_file, "model.network": network, "data.target": target}
    whole = stocklstm.fit(None, options | {"name": "whole"})
    command("fit", *words(options), "--name=parts", "--trainer.max_epochs=-1", "--trainer.max_steps=3")
    parts = stocklstm.fit(None, options | {"name": "parts", "ckpt_path": "last"})
    assert_same_weights(whole.last_checkpoint, parts.last_checkpoint)
    columns = ["train_loss", "val_r2"]
    pd.testing.assert_frame_equal(whole.metrics[columns], parts.metrics[columns])


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("name", ["WeightNormed", "Lazy", "Double"])
def test_usual_layers_and_types_train_resume_and_predict(price_file, name):
    network = {"model.network": f"nets.{name}"}
    options = SMALL | network | {"data.path": price_file, "model.ensemble": 2, "ckpt_path": "last"}
    first = weights(stocklstm.fit(None, options | {"trainer.max_epochs": 1}).last_checkpoint)
    run = stocklstm.fit(None, options)
    assert not any(values.equal(first[name]) for name, values in weights(run.last_checkpoint).items())
    assert stocklstm.predict(run, overrides=network).score.nunique() > 100


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Whole", "torch.int64, through which no gradient"),
        ("OneWindow", "takes 4 days, the look_back, but shared windows give it up to 45.*labels_per_sequence=1"),
        ("NormedEachDay", "in training it mixes a batch's sequences"),
    ],
)
def test_a_network_that_cannot_be_trained_is_told_why(price_file, name, message):
    options = SMALL | {"data.path": price_file, "model.network": f"nets.{name}"}
    with pytest.raises(UserError, match=message):
        stocklstm.fit(None, options)
    if name == "OneWindow":
        assert stocklstm.fit(None, options | {"data.labels_per_sequence": 1}).summary["status"] == "finished"
