"""The arithmetic of training, held to naive loops, and what it may and may not learn."""

import copy

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, assert_same_weights, curves, saved, weights
from torch import nn
from trainers import plain_trainer

import stocklstm
from stocklstm import StockDataModule, StockLSTM, UserError
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample

pytestmark = pytest.mark.filterwarnings("ignore")


def naive_windows(frame):
    """As the original script finds them: rows s to s+20 of a stock, with the label of row s+21."""
    windows = []
    labels = []
    for _, stock in frame.groupby("PERMNO"):
        values = stock.drop(columns=stock.columns[[0, 1, 3, 6, 7, 41, 42]]).to_numpy(np.float32)
        for start in range(len(stock) - 21):
            windows.append(values[start : start + 21])
            labels.append(int(stock.iloc[start + 21, 41]))
    return torch.tensor(np.array(windows)), torch.tensor(labels)


def naive_losses(x, y, epochs, batch_size):
    torch.manual_seed(0)
    lstm = nn.LSTM(36, 72, 3, batch_first=True)
    head = nn.Linear(72, 3)
    optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], 0.01)
    losses = []
    for _ in range(epochs):
        for inputs, targets in zip(x.split(batch_size), y.split(batch_size), strict=True):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(head(lstm(inputs)[0][:, -1]), targets)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def test_original_yaml_matches_a_naive_loop(small_file):
    frame = pd.read_csv(small_file).dropna(subset="cumret_5d_y").fillna(0).query("PERMNO < 10004")
    x, y = naive_windows(frame)
    options = {
        "data.path": saved(frame),
        "data.batch_size": 200,
        "data.micro_batch_size": 64,
        "trainer.max_epochs": 2,
        "trainer.log_every_n_steps": 1,
        "trainer.accelerator": "cpu",
    }
    run = stocklstm.fit("original", options)
    losses = [loss for _, loss in curves(run.folder)["step_loss"]]
    assert losses == pytest.approx(naive_losses(x, y, epochs=2, batch_size=200), abs=1e-4)
    kept = sorted(file.name for file in run.last_checkpoint.parent.glob("epoch_*"))
    assert kept == ["epoch_000.ckpt", "epoch_001.ckpt"]

    data = StockDataModule(**torch.load(run.last_checkpoint, weights_only=True)["StockDataModule"]["options"])
    served = torch.cat([batch.x for batch in data.train_dataloader()], dim=1)
    assert served.transpose(0, 1).equal(x)


def gradient_of(model):
    return torch.cat([each.grad.flatten() for each in model.parameters()])


class NoteGradient(lightning.Callback):
    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.gradient = gradient_of(module)


@pytest.mark.parametrize("labels_per_sequence", [1, 7])
def test_micro_batches_give_the_whole_batchs_gradient(small_file, labels_per_sequence):
    options = {"batch_size": 300, "labels_per_sequence": labels_per_sequence, "shuffle": False}
    model = StockLSTM(hidden_size=8, num_features=36, num_classes=3)
    seen = NoteGradient()
    trainer = plain_trainer(max_steps=1, callbacks=[seen], limit_val_batches=0)
    trainer.fit(copy.deepcopy(model), StockDataModule(small_file, micro_batch_size=11, **options))
    assert trainer.accumulate_grad_batches > 3

    batch = next(iter(StockDataModule(small_file, micro_batch_size=9999, **options).train_dataloader()))
    logits = model(batch.x, len(batch.y))
    nn.functional.cross_entropy(logits.flatten(0, 1), batch.y.flatten(), ignore_index=-1).backward()
    torch.testing.assert_close(seen.gradient, gradient_of(model), atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("signal", [0.3, 0.0])
def test_a_planted_signal_is_learned_and_noise_is_not(tmp_path, signal):
    write_sample(tmp_path / "market.parquet", Market(stocks=80, days=700, signal=signal))
    run = stocklstm.fit("cpu", TINY | {"data.path": "market.parquet", "model.hidden_size": 16, "data.val_stride": 1})
    gain = np.log(3) - run.summary["best"]["val_loss"]
    if signal:
        assert gain > 0.015
    else:
        assert gain < 0.002


@pytest.mark.parametrize("scaling", ["robust", "rank"])
def test_the_test_period_changes_no_weight_and_no_validation_loss(small_file, scaling):
    frame = pd.read_csv(small_file)
    is_test = frame.date >= "2024-11-01"
    altered = frame.copy()
    altered.loc[is_test, frame.columns[8:41]] *= -50
    altered.loc[is_test, "cumret_5d_y"] = 1
    altered = altered[~is_test | (frame.PERMNO != 10002)]

    options = TINY | {"data.val_start": "2024-09-02", "data.test_start": "2024-11-01", "data.scaling": scaling}
    first = stocklstm.fit(None, options | {"data.path": frame})
    second = stocklstm.fit(None, options | {"data.path": altered})
    assert first.summary["data"]["fingerprint"] != second.summary["data"]["fingerprint"]
    assert_same_weights(first.last_checkpoint, second.last_checkpoint)
    assert first.metrics.val_loss.equals(second.metrics.val_loss)


def test_a_loss_that_is_not_finite_stops_the_run_and_spoils_no_checkpoint(small_file):
    options = TINY | {"data.path": small_file, "name": "x"}
    run = stocklstm.fit(None, options)
    diverging = {
        "ckpt_path": "last",
        "trainer.max_epochs": 9,
        "model.learning_rate": 1e37,
        "model.weight_decay": 10,
        "checkpoint_minutes": 0,
    }
    with pytest.raises(UserError, match=r"stopped being finite.*learning_rate"):
        stocklstm.fit(None, options | diverging)
    assert all(tensor.isfinite().all() for tensor in weights(run.last_checkpoint).values())
