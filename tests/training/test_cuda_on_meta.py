"""The CUDA path without a GPU: real steps of `fit` on the meta device, which has shapes and no values."""

import sys
from contextlib import nullcontext
from dataclasses import replace

import lightning
import pytest
import torch
from helpers import TINY
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import stocklstm
from stocklstm import StockDataModule, StockLSTM
from stocklstm.data.batches.batch import RowIndex
from stocklstm.data.batches.gather import BatchSource, Gains
from stocklstm.model.metrics import ClassMetrics
from stocklstm.training.assembly import make_trainer
from stocklstm.training.callbacks.progress import LossLog

aten = torch.ops.aten
META = torch.device("meta")
READS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.is_nonzero, aten._unique2}
STEPS = 4


class Fault(Exception):
    pass


class Watched(Exception):
    pass


class Watch(TorchDispatchMode):
    """It sees only the thread that trains, so not the one that gathers a streamed batch."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, kinds, args=(), kwargs=None):
        kwargs = kwargs or {}
        packet = operation.overloadpacket
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if any(each.is_meta for each in tensors):
            self.names.append(packet.__name__)
            has_mask = any(each.dtype == torch.bool for each in tensors[1:])
            is_masked = has_mask and packet in (aten.index, aten.index_put_)
            if packet in READS or is_masked:
                raise Fault(f"the host reads the device in {operation}")
            if packet is aten._to_copy and kwargs.get("device") == torch.device("cpu"):
                if not kwargs.get("non_blocking"):
                    raise Fault("the host reads the device in a copy that blocks")
                return torch.zeros(args[0].shape)
            if any(each.is_cpu and each.dim() for each in tensors):
                raise Fault(f"a tensor was left on the CPU for {operation}")
        elif packet is aten._to_copy and kwargs.get("device") == META and args[0].dim():
            raise Fault("a tensor was left on the CPU, and is copied within the step")
        return operation(*args, **kwargs)


class WatchSteps(lightning.Callback):
    """From the second step, since the first uploads the epoch's order and makes the optimizer's state."""

    def __init__(self):
        self.watch = Watch()
        self.is_on = False

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 1 and not self.is_on:
            self.is_on = self.watch.__enter__()
            next(each for each in trainer.callbacks if isinstance(each, LossLog))._every = 1
        if trainer.global_step == 1 + STEPS:
            raise Watched

    def on_exception(self, *_):
        if self.is_on:
            self.watch.__exit__(None, None, None)


class Stream:
    """Stands in for a CUDA stream, and for its events."""

    def __init__(self, *_):
        pass

    def record_event(self):
        return self

    def wait_event(self, event):
        pass

    def query(self):
        return True


@pytest.fixture
def steps_on_meta(converted_file, monkeypatch):
    def make_trainer_on_meta(arguments, placement, **ours):
        plugins = [*ours.pop("plugins"), MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("meta"))]
        ours |= {"strategy": SingleDeviceStrategy("cpu"), "plugins": plugins, "precision": None}
        trainer = make_trainer(arguments, placement, **ours)
        trainer.strategy._root_device = META
        trainer.strategy.accelerator.setup_device = lambda device: None
        trainer.strategy.teardown = lambda: None
        return trainer

    def run(resident, **options):
        on_host = StockDataModule.windows

        def windows(data, *_):
            host = on_host(data, torch.device("cpu"), torch.float32)
            home = META if resident else "cpu"
            lookups = {"row_index": RowIndex(data.samples.table, home), "gains": Gains(data.samples, home)}
            return replace(host, panel=host.panel.to(home), labels=host.labels.to(home), device=META, **lookups)

        monkeypatch.setattr(StockDataModule, "windows", windows)
        watcher = WatchSteps()
        small = {
            "data.path": converted_file,
            "data.batch_size": 100,
            "data.labels_per_sequence": 5,
            "data.look_back": 3,
        }
        small["model.num_layers"] = 1  # on this device, each layer of each day runs in Python
        logged = {"trainer.log_every_n_steps": 0, "trainer.callbacks": [watcher], "model.kernel": "torch"}
        with pytest.raises(Watched):
            stocklstm.fit(None, TINY | small | logged | options)
        return watcher.watch.names

    empty = torch.empty
    for loop in ("fit_loop", "evaluation_loop"):
        monkeypatch.setattr(f"lightning.pytorch.loops.{loop}.has_len_all_ranks", lambda *_: True)
    monkeypatch.setattr("stocklstm.training.assembly.make_trainer", make_trainer_on_meta)
    monkeypatch.setattr("stocklstm.training.callbacks.progress._is_on_gpu", lambda loss: loss.is_meta)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_, **__: None)
    monkeypatch.setattr(BatchSource, "streams_to_gpu", property(lambda windows: windows.panel.is_cpu))
    monkeypatch.setattr(MixedPrecision, "autocast_context_manager", lambda _: nullcontext())
    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory=False, **options: empty(*shape, **options))
    for name in ("_amp_foreach_non_finite_check_and_unscale_", "_amp_update_scale_"):  # they have no meta kernel
        monkeypatch.setattr(torch, name, lambda *_: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    for name in ("Stream", "current_stream", "set_device"):
        monkeypatch.setattr(torch.cuda, name, Stream)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    return run


PANELS = pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])


@PANELS
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model.layout": "packed", "model.num_layers": 2, "model.dropout": 0.1, "trainer.gradient_clip_val": 1},
        {"data.labels_per_sequence": 1, "data.micro_batch_size": 40},
        {"model.loss": "sharpe", "model.ensemble": 2, "data.labels_per_sequence": 12},
    ],
    ids=["default", "packed and clipped", "exact in three passes", "an ensemble for a portfolio"],
)
def test_a_step_stays_on_the_device_and_never_waits_for_it(steps_on_meta, resident, options):
    names = steps_on_meta(resident, **options)
    assert names.count("_fused_adamw_") == STEPS
    assert names.count("_foreach_sub_") == STEPS  # it undoes the count of a step that overflowed
    if "model.loss" not in options:  # a portfolio's backward pass has one of its own
        assert ("index_select" in names) == resident


def after_the_metrics(monkeypatch, fault):
    add = ClassMetrics.add

    def add_then_fault(metrics, logits, labels, loss):
        add(metrics, logits, labels, loss)
        if is_watched():
            fault(labels, loss)

    monkeypatch.setattr(ClassMetrics, "add", add_then_fault)


def reads_the_loss(monkeypatch):
    after_the_metrics(monkeypatch, lambda labels, loss: float(loss))


def masks_the_labels(monkeypatch):
    after_the_metrics(monkeypatch, lambda labels, loss: labels[labels >= 0])


def copies_the_loss_back(monkeypatch):
    monkeypatch.setattr("stocklstm.training.callbacks.progress._is_on_gpu", lambda loss: False)


def leaves_the_labels_behind(monkeypatch):
    step = StockLSTM.training_step

    def with_labels_on_the_cpu(model, batch, index):
        if is_watched():
            batch = replace(batch, y=torch.zeros(batch.y.shape).long())
        return step(model, batch, index)

    monkeypatch.setattr(StockLSTM, "training_step", with_labels_on_the_cpu)


def uploads_in_each_step(monkeypatch):
    forward = StockLSTM.forward
    monkeypatch.setattr(StockLSTM, "forward", lambda model, *args: forward(model, *args) * torch.ones(3).to(META))


def is_watched():
    return torch._C._len_torch_dispatch_stack() > 0


@PANELS
@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (reads_the_loss, "host reads"),
        (masks_the_labels, "host reads"),
        (copies_the_loss_back, "host reads"),
        (leaves_the_labels_behind, "left on the CPU"),
        (uploads_in_each_step, "left on the CPU"),
    ],
)
def test_a_planted_fault_is_caught(steps_on_meta, monkeypatch, resident, plant, message):
    plant(monkeypatch)
    with pytest.raises(Fault, match=message):
        steps_on_meta(resident)
