import copy
import warnings

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, assert_same_weights, curves, saved, weights
from lightning.pytorch.plugins import MixedPrecision
from torch import nn

import stocklstm
from stocklstm import StockDataModule, StockLSTM, UserError
from stocklstm.data.synthetic.files import write_sample
from stocklstm.data.synthetic.market import Market

pytestmark = pytest.mark.filterwarnings("ignore")


def plain_trainer(**options):
    defaults = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return lightning.Trainer(**defaults | {"enable_model_summary": False} | options)


def test_original_yaml_matches_a_naive_loop(small_file):
    frame = pd.read_csv(small_file).dropna(subset="cumret_5d_y").fillna(0).query("PERMNO < 10004")
    windows, labels = [], []
    for _, stock in frame.groupby("PERMNO"):
        values = stock.drop(columns=stock.columns[[0, 1, 3, 6, 7, 41, 42]]).to_numpy(np.float32)
        for start in range(len(stock) - 21):
            windows.append(values[start : start + 21])
            labels.append(int(stock.iloc[start + 21, 41]))
    x, y = torch.tensor(np.array(windows)), torch.tensor(labels)
    torch.manual_seed(0)
    lstm, head = nn.LSTM(36, 72, 3, batch_first=True), nn.Linear(72, 3)
    optimizer, losses = torch.optim.Adam([*lstm.parameters(), *head.parameters()], 0.01), []
    for _ in range(2):
        for inputs, targets in zip(x.split(200), y.split(200), strict=True):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(head(lstm(inputs)[0][:, -1]), targets)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())

    options = {"data.path": saved(frame), "data.batch_size": 200, "data.micro_batch_size": 64, "trainer.max_epochs": 2}
    run = stocklstm.fit("original", options | {"trainer.log_every_n_steps": 1, "trainer.accelerator": "cpu"})
    assert [loss for _, loss in curves(run.folder)["step_loss"]] == pytest.approx(losses, abs=1e-4)
    assert sorted(file.name for file in run.last_checkpoint.parent.glob("epoch_*")) == [
        "epoch_000.ckpt",
        "epoch_001.ckpt",
    ]
    served = StockDataModule(**torch.load(run.last_checkpoint, weights_only=True)["StockDataModule"]["options"])
    assert torch.cat([batch.x for batch in served.train_dataloader()], dim=1).transpose(0, 1).equal(x)


class FirstGradient(lightning.Callback):
    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.gradient = torch.cat([weights.grad.flatten() for weights in module.parameters()])


@pytest.mark.parametrize("k", [1, 7])
def test_micro_batches_give_the_whole_batchs_gradient(small_file, k):
    options = {"batch_size": 300, "labels_per_sequence": k, "shuffle": False}
    model, seen = StockLSTM(hidden_size=8, num_features=36, num_classes=3), FirstGradient()
    trainer = plain_trainer(max_steps=1, callbacks=[seen], limit_val_batches=0)
    trainer.fit(copy.deepcopy(model), StockDataModule(small_file, micro_batch_size=11, **options))
    assert trainer.accumulate_grad_batches > 3
    batch = next(iter(StockDataModule(small_file, micro_batch_size=9999, **options).train_dataloader()))
    nn.functional.cross_entropy(
        model(batch.x, len(batch.y)).flatten(0, 1), batch.y.flatten(), ignore_index=-1
    ).backward()
    torch.testing.assert_close(
        seen.gradient, torch.cat([weights.grad.flatten() for weights in model.parameters()]), atol=1e-7, rtol=1e-4
    )


def test_packed_and_dense_agree_and_padding_adds_nothing():
    dense, packed = (
        StockLSTM(layout=layout, kernel="torch", head_sizes=[24, 12, 6], num_features=36, num_classes=3)
        for layout in ("dense", "packed")
    )
    packed.load_state_dict(dense.state_dict())
    x = torch.randn(25, 4, 36)
    expected = dense(x, 5)
    assert dense.lstm.input_size == 40
    torch.testing.assert_close(packed(x, 5), expected)
    dense.lstm.weight_ih_l0.data[:, 36:] = 99
    torch.testing.assert_close(dense(x, 5), expected)
    torch.testing.assert_close(dense(x[:23])[0], expected[2])  # later steps never reach an earlier label


def test_clipping_under_a_loss_scaler_equals_clipping_without(small_file):
    class ScaledFloat32(MixedPrecision):
        def autocast_context_manager(self):
            return torch.autocast("cpu", enabled=False)

    model, results = StockLSTM(hidden_size=8, num_features=36, num_classes=3), []
    for plugins in ([], [ScaledFloat32("16-mixed", "cpu")]):
        trainer = plain_trainer(max_steps=1, gradient_clip_val=1e-3, plugins=plugins, limit_val_batches=0)
        trainer.fit(copy.deepcopy(model), StockDataModule(small_file, shuffle=False))
        results.append(torch.cat([state["exp_avg"].flatten() for state in trainer.optimizers[0].state.values()]))
    assert results[0].norm() == pytest.approx(0.1 * 1e-3, rel=1e-3)
    torch.testing.assert_close(*results, atol=1e-9, rtol=1e-4)


class NoteRates(lightning.Callback):
    def on_train_start(self, trainer, module):
        self.rates = []
        trainer.optimizers[0].register_step_pre_hook(lambda used, *_: self.rates.append(used.param_groups[0]["lr"]))


@pytest.mark.parametrize(
    ("schedule", "decay"), [("linear", lambda x: 1 - x), ("cosine", lambda x: np.cos(x * np.pi / 2) ** 2)]
)
def test_the_optimizer_follows_the_schedule_and_the_log_shows_it(small_file, schedule, decay):
    options = {"data.batch_size": 32, "model.schedule": schedule, "model.learning_rate": 0.01, "trainer.max_steps": 40}
    options |= {"data.path": small_file, "trainer.log_every_n_steps": 1, "trainer.callbacks": [seen := NoteRates()]}
    run = stocklstm.fit(None, TINY | options)
    assert seen.rates == pytest.approx([0.005, 0.01, *0.01 * decay(np.arange(38) / 38)])
    assert [rate for _, rate in curves(run.folder)["learning_rate"]] == pytest.approx(seen.rates)


def test_a_plain_trainer_fits_reloads_and_predicts(small_file):
    trainer = plain_trainer(max_epochs=1)
    trainer.fit(StockLSTM(hidden_size=8), StockDataModule(small_file))
    trainer.save_checkpoint("plain.ckpt")
    loss = float(trainer.callback_metrics["val_loss"])
    model = StockLSTM.load_from_checkpoint("plain.ckpt", weights_only=True)
    assert plain_trainer().validate(model, StockDataModule(small_file))[0]["val_loss"] == pytest.approx(loss)
    reordered = StockDataModule(pd.read_csv(small_file).drop(columns=["PRC"]).iloc[:, ::-1])
    for data in (reordered, StockDataModule.load_from_checkpoint("plain.ckpt", weights_only=True)):
        assert plain_trainer().validate(model, data)[0]["val_loss"] == pytest.approx(loss)
    batches = plain_trainer().predict(StockLSTM(hidden_size=8), StockDataModule(small_file), ckpt_path="plain.ckpt")
    np.testing.assert_allclose(torch.cat(batches)[:, 0], stocklstm.predict("plain.ckpt").p_0, atol=1e-6)


@pytest.mark.parametrize("signal", [0.3, 0.0])
def test_a_planted_signal_is_learned_and_noise_is_not(tmp_path, signal):
    write_sample(tmp_path / "market.parquet", Market(stocks=80, days=700, signal=signal))
    run = stocklstm.fit("cpu", TINY | {"data.path": "market.parquet", "model.hidden_size": 16, "data.val_stride": 1})
    gain = np.log(3) - run.summary["best"]["val_loss"]
    assert gain > 0.015 if signal else gain < 0.002


@pytest.mark.parametrize("scaling", ["robust", "rank"])
def test_the_test_period_changes_no_weight_and_no_validation_loss(small_file, scaling):
    frame = pd.read_csv(small_file)
    options = TINY | {"data.val_start": "2024-09-02", "data.test_start": "2024-11-01", "data.scaling": scaling}
    altered, late = frame.copy(), frame.date >= "2024-11-01"
    altered.loc[late, frame.columns[8:41]] *= -50
    altered.loc[late, "cumret_5d_y"] = 1
    altered = altered[~late | (frame.PERMNO != 10002)]
    first, second = (stocklstm.fit(None, options | {"data.path": each}) for each in (frame, altered))
    assert first.summary["data"]["fingerprint"] != second.summary["data"]["fingerprint"]
    assert_same_weights(first.last_checkpoint, second.last_checkpoint)
    assert first.metrics.val_loss.equals(second.metrics.val_loss)


def test_a_loss_that_is_not_finite_stops_the_run_and_spoils_no_checkpoint(small_file, tmp_path):
    options = TINY | {"data.path": small_file, "name": "x"}
    run = stocklstm.fit(None, options)
    with pytest.raises(UserError, match=r"stopped being finite.*learning_rate"):
        stocklstm.fit(
            None,
            options
            | {
                "ckpt_path": "last",
                "trainer.max_epochs": 9,
                "model.learning_rate": 1e37,
                "model.weight_decay": 10,
                "checkpoint_minutes": 0,
            },
        )
    assert all(tensor.isfinite().all() for tensor in weights(run.last_checkpoint).values())


def test_a_model_in_memory_keeps_its_scaler_like_a_loaded_one(small_file, capsys):
    frame, model, trainer = pd.read_csv(small_file), StockLSTM(hidden_size=8), plain_trainer(max_epochs=1)
    trainer.fit(model, StockDataModule(frame))
    trainer.save_checkpoint("plain.ckpt")
    late = frame.drop(columns="PRC").query("date > '2024-09-01'").iloc[:, ::-1]
    batches = plain_trainer().predict(model, StockDataModule(late))
    np.testing.assert_allclose(torch.cat(batches)[:, 0], stocklstm.predict("plain.ckpt", late).p_0, atol=1e-6)
    with pytest.raises(stocklstm.UserError, match="no column 'gap'"):
        plain_trainer().predict(model, StockDataModule(late.drop(columns="gap")))
    plain_trainer().predict(model, StockDataModule(late, look_back=5))
    assert "trained with data.look_back 21, and this data has 5" in "".join(capsys.readouterr())


def test_numpy_and_pandas_arguments_give_a_checkpoint_that_loads(small_file):
    model = StockLSTM(hidden_size=np.int64(8), learning_rate=np.float64(0.01), head_sizes=np.array([4]))
    data = StockDataModule(small_file, batch_size=np.int64(500), features=pd.Index(["gap", "ret_1"]), exclude=("gap",))
    trainer = plain_trainer(max_epochs=1)
    trainer.fit(model, data)
    trainer.save_checkpoint("plain.ckpt")
    assert len(stocklstm.predict("plain.ckpt")) == len(data.samples.all_end_rows())


def test_batch_first_input_is_told_of(small_file):
    model = StockLSTM(hidden_size=8)
    plain_trainer(max_steps=1, limit_val_batches=0).fit(model, StockDataModule(small_file))
    with pytest.warns(UserWarning, match=r"trained on 21 days, and got \[64, 21, 36\]"):
        model(torch.zeros(64, 21, 36))
    with pytest.raises(UserError, match="with 36 features"):
        model(torch.zeros(64, 36, 21))
    with pytest.raises(UserError, match="time-major"):
        plain_trainer().fit(model, [(torch.zeros(64, 21, 36), torch.zeros(64))])
    with warnings.catch_warnings(action="error"):
        model(torch.zeros(21, 21, 36)), model(torch.zeros(25, 21, 36), 5)


@pytest.mark.parametrize("own", ["scheduler", "optimizer"])
def test_a_subclass_keeps_its_own_learning_rate(small_file, own):
    class Mine(StockLSTM):
        def configure_optimizers(self):
            if own == "optimizer":
                return torch.optim.SGD(self.parameters(), 0.5)
            optimizer = super().configure_optimizers()
            return [optimizer], [
                {"scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), "interval": "step"}
            ]

    trainer = plain_trainer(max_steps=3, limit_val_batches=0, callbacks=[seen := NoteRates()])
    trainer.fit(Mine(hidden_size=4, learning_rate=1.0), StockDataModule(small_file, batch_size=99))
    assert seen.rates == ([1, 0.5, 0.25] if own == "scheduler" else [0.5] * 3)
