"""`StepTimer` on Lightning modules. The clock is fake, and each planted fault is a sleep on it."""

import enum
import json
import time
from pathlib import Path

import fake_clock
import lightning
import pytest
import torch
from helpers import TINY
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch.utils.data import DataLoader, TensorDataset

import stocklstm
from stocklstm import StepTimer

pytestmark = pytest.mark.filterwarnings("ignore")
PAUSE = 0.05
STEPS = 12


@pytest.fixture(autouse=True)
def clock():
    with fake_clock.installed():
        yield


class Foreign(lightning.LightningModule):
    """Someone else's module, which sleeps in the phase `slow`."""

    flops_per_batch = 1000

    def __init__(self, slow=None, manual=False):
        super().__init__()
        self.slow = slow
        self.automatic_optimization = not manual
        self.layer = torch.nn.Linear(4, 1)
        self.layer.weight.register_hook(lambda _: self.pause("backward"))

    def pause(self, phase):
        if phase == self.slow:
            time.sleep(PAUSE)

    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        self.pause("transfer")
        return batch

    def training_step(self, batch):
        self.pause("forward")
        loss = self.layer(batch[0]).square().mean()
        self.log("loss", loss)
        if not self.automatic_optimization:
            self.manual_backward(loss)
            self.optimizers().step()
        return loss

    def validation_step(self, batch):
        self.pause("validation")

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.01)
        optimizer.register_step_pre_hook(lambda *_: self.pause("optimizer"))
        return optimizer


def timed(slow, manual=False, **options):
    """The summary of 12 batches of 8 rows, in which the phase `slow` sleeps 12 times."""
    model = Foreign(slow, manual)

    class Rows(TensorDataset):
        def __getitems__(self, indices):
            model.pause("input")
            return [self[i] for i in indices]

    class Logger(CSVLogger):
        def log_metrics(self, *args, **kwargs):
            model.pause("logging")

    class Disk(TorchCheckpointIO):
        def save_checkpoint(self, *args, **kwargs):
            model.pause("checkpoint")

    timer = StepTimer()
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        callbacks=[timer, ModelCheckpoint(every_n_train_steps=1 if slow == "checkpoint" else 99)],
        logger=Logger("logs"),
        plugins=[Disk()],
        log_every_n_steps=1,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )
    rows = torch.randn(8 * STEPS, 4)
    validation = DataLoader(TensorDataset(rows), 8 if slow == "validation" else len(rows))
    started = time.perf_counter()
    trainer.fit(model, DataLoader(Rows(rows), 8), validation)

    assert timer.summary()["wall_seconds"]["total"] <= time.perf_counter() - started
    # The probes are off again.
    assert "start" not in vars(trainer.profiler)
    assert "log_metrics" not in vars(trainer.logger)
    return timer.summary()


@pytest.mark.parametrize(
    ("slow", "bound_by"),
    [
        ("input", "input"),
        ("transfer", "transfer"),
        ("forward", "compute"),
        ("backward", "compute"),
        ("optimizer", "overhead"),
        ("logging", "logging"),
        ("checkpoint", "checkpoint"),
        ("validation", "validation"),
    ],
)
def test_a_planted_fault_is_named_on_someone_elses_module(slow, bound_by):
    summary = timed(slow)
    wall = summary["wall_seconds"]
    if slow in wall:
        seconds = wall[slow]
        share = seconds / wall["total"]
    else:
        share = summary["step_share"][slow]
        seconds = share * summary["step_seconds"]["mean"] * STEPS
    assert summary["verdict"]["bound_by"] == bound_by
    assert share > 0.5
    assert seconds > 0.99 * STEPS * PAUSE  # all the time that was planted, in its own phase
    assert (summary["steps"], summary["samples"]) == (STEPS, 8 * STEPS)
    assert summary["flops_per_second"] == pytest.approx(summary["samples_per_second"] * 1000 / 8)
    saved = json.loads(Path("logs/lightning_logs/version_0/summary.json").read_text())
    assert saved["verdict"]["bound_by"] == bound_by


def test_manual_optimization():
    assert timed("backward", manual=True)["step_share"]["backward"] > 0.5


def test_a_step_holds_all_the_batches_that_it_accumulates():
    summary = timed("forward", accumulate_grad_batches=3, profiler="simple")
    assert summary["steps"] == STEPS / 3
    assert summary["step_seconds"]["p50"] > 2.9 * PAUSE


def plain_fit(model, *loaders, **options):
    timer = StepTimer(report=False)
    quiet = {"logger": False, "enable_checkpointing": False, "num_sanity_val_steps": 0}
    lightning.Trainer(accelerator="cpu", callbacks=[timer], **quiet, **options).fit(model, *loaders)
    return timer.summary()


@pytest.mark.parametrize("slow", ["input", "validation"])
def test_building_a_loader_is_charged_to_its_phase(slow):
    class Rebuilt(Foreign):
        def loader(self, phase):
            if phase == slow:
                time.sleep(6 * PAUSE)
            return DataLoader(TensorDataset(torch.randn(24, 4)), 8)

        def train_dataloader(self):
            return self.loader("input")

        def val_dataloader(self):
            return self.loader("validation")

    summary = plain_fit(Rebuilt(), max_epochs=4, reload_dataloaders_every_n_epochs=1)
    assert summary["verdict"]["bound_by"] == slow


def test_an_enum_in_the_batch_and_an_optimizer_that_lightning_does_not_see():
    class Direct(Foreign):
        def training_step(self, batch):
            self.layer(batch["x"]).sum().backward()
            self.optimizers(use_pl_optimizer=False).step()

    batches = [{"split": enum.Enum("Split", "train test").train, "x": torch.randn(8, 4)}] * 5
    summary = plain_fit(Direct(manual=True), DataLoader(batches, None), max_epochs=1)
    assert (summary["steps"], summary["samples"]) == (5, 40)


def test_a_trace_names_the_phases(small_file, capsys):
    run = stocklstm.fit(None, TINY | {"data.path": small_file, "trace_steps": 2})
    assert capsys.readouterr().out.count("trace.json. Open it") == 1
    events = json.loads((run.folder / "trace.json").read_text())["traceEvents"]
    names = [event.get("name") for event in events]
    assert {"input", "transfer", "forward", "optimizer"} <= set(names)
    assert names.count("backward") == 2
