import lightning
import numpy as np
import pytest
import torch
from helpers import TINY
from planted import plant

import stocklstm
from stocklstm import StockDataModule
from stocklstm.data.windows.plan import TrainingPlan
from stocklstm.hardware import memory

pytestmark = pytest.mark.cuda
ON_GPU = TINY | {"trainer.accelerator": "cuda", "trainer.precision": None, "model.hidden_size": 72}


class ForbidWaits(lightning.Callback):
    """In the second epoch, from its second pass to its last: an epoch's first pass uploads its order."""

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        strict = trainer.current_epoch == 1 and index < trainer.num_training_batches - 1
        torch.cuda.set_sync_debug_mode("error" if strict else "default")

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("layout", ["dense", "packed"])
@pytest.mark.parametrize("resident", [True, False])
def test_no_step_waits_for_the_device(small_file, monkeypatch, layout, resident):
    monkeypatch.setattr(memory, "panel_fits", lambda *_: resident)
    options = {
        "data.path": small_file,
        "model.layout": layout,
        "trainer.gradient_clip_val": 1,
        "trainer.log_every_n_steps": 1,
        "trainer.callbacks": [ForbidWaits()],
    }
    summary = stocklstm.fit(None, ON_GPU | options).summary
    assert summary["device"] == "cuda"
    assert summary["peak_memory_bytes"]["gpu"] > 0
    assert sum(summary["step_share"].values()) == pytest.approx(1)


@pytest.mark.parametrize("resident", [True, False])
def test_batches_on_the_gpu_equal_those_on_the_host(small_file, monkeypatch, resident):
    monkeypatch.setattr(memory, "panel_fits", lambda *_: resident)
    data = StockDataModule(small_file)
    epoch = TrainingPlan(data.load().labels >= 0, 5, 100, 7).epoch(np.random.default_rng(0))
    on_gpu = data.windows(torch.device("cuda:0"))
    assert on_gpu.panel.is_cuda == resident
    for got, expected in zip(on_gpu.batches(epoch), data.windows().batches(epoch), strict=True):
        assert got.x.is_cuda
        assert got.x.cpu().equal(expected.x)
        assert got.y.cpu().equal(expected.y)
        assert got.dates().equal(expected.dates().cuda())
        assert got.stocks().equal(expected.stocks().cuda())


def test_a_run_moves_between_the_gpu_and_the_cpu(small_file):
    options = ON_GPU | {"data.path": small_file, "ckpt_path": "last", "trainer.max_epochs": 3}
    for accelerator, at_pass in (("cuda", 2), ("cpu", 7)):
        interrupted = {"trainer.accelerator": accelerator, "trainer.callbacks": [plant("Interrupt", at_pass=at_pass)]}
        with pytest.raises(KeyboardInterrupt):
            stocklstm.fit(None, options | interrupted)
    run = stocklstm.fit(None, options)
    assert run.metrics.epoch.tolist() == [0, 1, 2]
    on_gpu = stocklstm.predict(run, overrides={"trainer.accelerator": "cuda"})
    on_cpu = stocklstm.predict(run, overrides={"trainer.accelerator": "cpu"})
    np.testing.assert_allclose(on_gpu.score, on_cpu.score, atol=2e-3)


@pytest.mark.parametrize("network", ["gru", "mlp"])
def test_a_numeric_target_makes_no_step_wait(small_file, network):
    options = {"model.network": network, "data.target": "return", "data.path": small_file}
    run = stocklstm.fit(None, ON_GPU | options | {"trainer.callbacks": [ForbidWaits()]})
    assert np.isfinite(run.summary["best"]["val_r2"])


def test_watching_makes_no_step_wait():
    net = torch.nn.Linear(8, 8).cuda()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    x = torch.ones(4, 8).pin_memory()
    with stocklstm.watch() as timer:
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(5):
                net(x.cuda(non_blocking=True)).sum().backward()
                optimizer.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert timer.summary()["gpu_waiting"] is not None
    assert timer.summary()["step_share"]["transfer"] > 0
