"""What must hold on a GPU. Each test also runs on the CPU, with all but its CUDA assertions, so that none can rot."""

from contextlib import contextmanager

import lightning
import numpy as np
import pytest
import torch
from helpers import TINY, price_frame, saved
from planted import plant

import stocklstm
from stocklstm import StockDataModule
from stocklstm.data.windows.plan import TrainingPlan
from stocklstm.hardware import memory

TIMED_STEPS = 6  # the timer waits for the GPU in so many steps at most, to measure its kernels


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def options(device, converted_file):
    """On a GPU, with the units and the precision that choose cuDNN's real kernels."""
    on_gpu = {"trainer.precision": None, "model.hidden_size": 72} if device == "cuda" else {}
    return TINY | {"data.path": converted_file, "trainer.accelerator": device, "data.batch_size": 128} | on_gpu


def forbid_waits(device, is_forbidden):
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error" if is_forbidden else "default")


@contextmanager
def without_waits(device):
    forbid_waits(device, True)
    try:
        yield
    finally:
        forbid_waits(device, False)


class ForbidWaits(lightning.Callback):
    """In the second epoch, from its second pass to its last: an epoch's first pass uploads its order."""

    strict_passes = 0

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        is_strict = trainer.current_epoch == 1 and index < trainer.num_training_batches - 1
        assert not is_strict or trainer.global_step > TIMED_STEPS
        self.strict_passes += is_strict
        forbid_waits(module.device.type, is_strict)

    def on_exception(self, trainer, module, exception):
        forbid_waits(module.device.type, False)


@pytest.mark.parametrize("layout", ["dense", "packed"])
@pytest.mark.parametrize("resident", [True, False])
def test_no_step_waits_for_the_device(device, options, monkeypatch, layout, resident):
    monkeypatch.setattr(memory, "panel_fits", lambda *_: resident)
    guard = ForbidWaits()
    more = {
        "model.layout": layout,
        "model.kernel": "torch",
        "trainer.gradient_clip_val": 1,
        "trainer.log_every_n_steps": 1,
        "trainer.callbacks": [guard],
    }
    summary = stocklstm.fit(None, options | more).summary
    assert guard.strict_passes > 3
    assert summary["device"] == device
    assert (summary["peak_memory_bytes"]["gpu"] > 0) == (device == "cuda")
    assert sum(summary["step_share"].values()) == pytest.approx(1)


@pytest.mark.parametrize("resident", [True, False])
def test_batches_on_the_device_equal_those_on_the_host(device, converted_file, monkeypatch, resident):
    monkeypatch.setattr(memory, "panel_fits", lambda *_: resident)
    data = StockDataModule(converted_file)
    epoch = TrainingPlan(data.load().labels >= 0, 5, 100, 7).epoch(np.random.default_rng(0))
    on_device = data.windows(torch.device(device, 0))
    assert on_device.panel.is_cuda == (resident and device == "cuda")
    for got, expected in zip(on_device.batches(epoch), data.windows().batches(epoch), strict=True):
        assert got.x.device.type == device
        assert got.x.cpu().equal(expected.x)
        assert got.y.cpu().equal(expected.y)
        assert got.dates().equal(expected.dates().to(device))
        assert got.stocks().equal(expected.stocks().to(device))


def test_a_run_moves_between_the_device_and_the_cpu(device, options):
    options |= {"ckpt_path": "last", "trainer.max_epochs": 3}
    for accelerator, at_pass in ((device, 2), ("cpu", 7)):
        interrupted = {"trainer.accelerator": accelerator, "trainer.callbacks": [plant("Interrupt", at_pass=at_pass)]}
        with pytest.raises(KeyboardInterrupt):
            stocklstm.fit(None, options | interrupted)
    run = stocklstm.fit(None, options)
    assert run.metrics.epoch.tolist() == [0, 1, 2]
    on_device = stocklstm.predict(run, overrides={"trainer.accelerator": device})
    on_cpu = stocklstm.predict(run, overrides={"trainer.accelerator": "cpu", "model.kernel": "torch"})
    np.testing.assert_allclose(on_device.score, on_cpu.score, atol=2e-3)


@pytest.mark.parametrize("network", ["gru", "mlp"])
def test_a_numeric_target_makes_no_step_wait(options, network):
    more = {"model.network": network, "data.target": "return", "trainer.callbacks": [ForbidWaits()]}
    run = stocklstm.fit(None, options | more)
    assert np.isfinite(run.summary["best"]["val_r2"])


@pytest.mark.parametrize("resident", [True, False])
def test_an_ensemble_for_a_portfolio_makes_no_step_wait(options, monkeypatch, resident):
    monkeypatch.setattr(memory, "panel_fits", lambda *_: resident)
    portfolio = {"model.loss": "sharpe", "model.ensemble": 2, "data.min_steps_per_epoch": 8}
    more = {"data.path": saved(price_frame()), "data.look_back": 3, "trainer.callbacks": [ForbidWaits()]}
    assert np.isfinite(stocklstm.fit(None, options | portfolio | more).summary["best"]["val_sharpe"])


def test_watching_makes_no_later_step_wait(device):
    net = torch.nn.Linear(8, 8).to(device)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    x = torch.ones(4, 8, pin_memory=device == "cuda")

    def train(steps):
        for _ in range(steps):
            net(x.to(device, non_blocking=True)).sum().backward()
            optimizer.step()

    with stocklstm.watch() as timer:
        train(TIMED_STEPS)
        with without_waits(device):
            train(5)
    summary = timer.summary()
    assert summary["steps"] == TIMED_STEPS + 5
    if device == "cuda":
        assert 0 <= summary["gpu_waiting"] <= 1
        assert summary["step_share"]["transfer"] > 0


@pytest.mark.parametrize("layout", ["dense", "packed"])
def test_a_cuda_graph_trains_as_the_ordinary_step_does(device, options, capsys, layout):
    options |= {"model.layout": layout, "model.schedule": "linear", "data.labels_per_sequence": 5}
    ordinary = stocklstm.fit(None, options).metrics
    replayed = stocklstm.fit(None, options | {"cuda_graph": True}).metrics
    assert ("Training without cuda_graph" in capsys.readouterr().err) == (device == "cpu")
    np.testing.assert_allclose(replayed[["train_loss", "val_loss"]], ordinary[["train_loss", "val_loss"]], rtol=5e-3)
