import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, assert_same_weights, loaded, price_frame, saved, table_of, words
from scipy.stats import rankdata

import stocklstm
from stocklstm import StockDataModule, StockLSTM, UserError
from stocklstm.model.tasks import Regression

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
    model = StockLSTM(4, 1, network=network, num_features=2, num_classes=3, look_back=3).eval()
    x, layer = torch.randn(7, 5, 2), model.body[0]
    windows = torch.stack([x[day - 2 : day + 1] for day in range(2, 7)])
    states = torch.einsum("kdbf,hfd->kbh", windows, layer.weight) + layer.bias
    torch.testing.assert_close(model(x, 5), model.head(states.relu() if network == "mlp" else states))


def test_a_checkpoint_never_imports_its_class(command):
    options = SMALL | {"data.path": saved(price_frame()), "model.network": "nets.Causal", "model.dropout": 0.1}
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
def test_each_network_and_target_resumes_to_the_bit(command, network, target):
    options = SMALL | {"data.path": saved(price_frame()), "model.network": network, "data.target": target}
    whole = stocklstm.fit(None, options | {"name": "whole"})
    command("fit", *words(options), "--name=parts", "--trainer.max_epochs=-1", "--trainer.max_steps=3")
    parts = stocklstm.fit(None, options | {"name": "parts", "ckpt_path": "last"})
    assert_same_weights(whole.last_checkpoint, parts.last_checkpoint)
    pd.testing.assert_frame_equal(*(run.metrics[["train_loss", "val_r2"]] for run in (whole, parts)))


@pytest.mark.parametrize("target", ["rank", "return"])
def test_a_numeric_target_is_the_forward_return_or_its_rank_and_validation_scores_it(target):
    prices = price_frame(exits=2)
    run = stocklstm.fit(None, SMALL | {"data.path": saved(prices), "data.target": target, "data.scoring": "shared"})
    found = stocklstm.predict(run).dropna()
    growth = 1 + prices.pivot(index="date", columns="id", values="ret")
    forward = (growth.shift(-2) * growth.shift(-3).fillna(1) - 1).iloc[:-3].stack().dropna()
    if target == "rank":
        forward = forward.groupby("date").transform(lambda day: ((2 * rankdata(day) - 1) / len(day) - 1) * 3**0.5)
    np.testing.assert_allclose(found.label, forward[list(zip(found.date, found.id, strict=True))], atol=1e-6)
    assert list(found.columns[:4]) == ["id", "date", "score", "label"]
    split, dates = run.summary["data"]["split"], growth.index
    validation = found[
        (found.date >= split["val_start"]) & (found.date < dates[dates.get_loc(split["test_start"]) - 3])
    ]
    r2 = 1 - ((validation.label - validation.score) ** 2).sum() / (validation.label**2).sum()
    assert run.summary["best"]["val_r2"] == pytest.approx(r2, abs=1e-5)


@pytest.mark.parametrize(("loss", "expected"), [("squared", 0.25 + 9), ("huber", 0.25 + 5)])
def test_the_losses_skip_padding(loss, expected):
    outputs = torch.tensor([[1.0], [0.0], [7.0]], requires_grad=True)
    (found := Regression(0.1, loss).summed_loss(outputs, torch.tensor([0.05, 0.3, torch.nan]))).backward()
    assert found.item() == pytest.approx(expected) and outputs.grad[2] == 0


def test_a_feature_files_numeric_label():
    frame = price_frame().rename(columns={"ret": "cumret_1d_y"})
    with pytest.raises(UserError, match=r"data\.target"):
        table_of(frame)
    samples = loaded(StockDataModule(saved(frame), target="return", label_lag=0, look_back=1)).samples
    np.testing.assert_allclose(samples.labels, frame.cumret_1d_y, rtol=1e-6)
    np.testing.assert_allclose(samples.table.column("forward_return"), frame.cumret_1d_y, rtol=1e-6)
    with_classes = frame.assign(forward_return=frame.cumret_1d_y, cumret_1d_y=1 * (frame.cumret_1d_y > 0))
    np.testing.assert_allclose(
        table_of(with_classes, target="return").column("cumret_1d_y"), frame.cumret_1d_y, rtol=1e-6
    )
    assert "forward_return" not in table_of(frame.assign(cumret_1d_y=100 * frame.cumret_1d_y), target="return").columns
