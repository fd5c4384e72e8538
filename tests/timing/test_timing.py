"""Planted faults are sleeps many times longer than a step, so a noisy machine cannot change a verdict."""

import enum
import json
import math
import time
from contextlib import ExitStack
from operator import length_hint
from pathlib import Path
from types import SimpleNamespace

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
from stocklstm.timing import resources, timeline
from stocklstm.timing.ledger import Ledger
from stocklstm.timing.phase_timer import PhaseTimer
from stocklstm.timing.timeline import DeviceTimeline, HostTimeline
from stocklstm.timing.verdict import verdict

pytestmark = pytest.mark.filterwarnings("ignore")
PAUSE = 0.05


class Foreign(lightning.LightningModule):
    flops_per_batch = 1000

    def __init__(self, slow=None, manual=False):
        super().__init__()
        self.layer, self.slow, self.automatic_optimization = torch.nn.Linear(4, 1), slow, not manual
        self.layer.weight.register_hook(lambda _: self.pause("backward"))

    def pause(self, where):
        time.sleep(PAUSE * (where == self.slow))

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
    model, timer = Foreign(slow, manual), StepTimer()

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
    rows, started = torch.randn(96, 4), time.perf_counter()
    trainer.fit(model, DataLoader(Rows(rows), 8), DataLoader(TensorDataset(rows), 8 if slow == "validation" else 96))
    assert timer.summary()["wall_seconds"]["total"] <= time.perf_counter() - started
    assert "start" not in vars(trainer.profiler) and "log_metrics" not in vars(trainer.logger)
    return timer.summary()


@pytest.mark.parametrize(
    ("slow", "bound_by"),
    [(name, name) for name in ("input", "transfer", "logging", "checkpoint", "validation")]
    + [("forward", "compute"), ("backward", "compute"), ("optimizer", "overhead")],
)
def test_a_planted_fault_is_named_on_someone_elses_module(slow, bound_by):
    summary = timed(slow)
    wall = summary["wall_seconds"]
    assert summary["verdict"]["bound_by"] == bound_by
    assert (summary["step_share"][slow] if slow in summary["step_share"] else wall[slow] / wall["total"]) > 0.5
    charged = summary["step_share"][slow] * summary["step_seconds"]["mean"] * 12 if slow not in wall else wall[slow]
    assert charged > 0.99 * 12 * PAUSE  # all the time that was planted, in its own phase
    assert (summary["steps"], summary["samples"]) == (12, 96)
    assert summary["flops_per_second"] == pytest.approx(summary["samples_per_second"] * 1000 / 8)
    assert json.loads(Path("logs/lightning_logs/version_0/summary.json").read_text())["verdict"]["bound_by"] == bound_by


def test_manual_optimization_and_accumulation():
    assert timed("backward", manual=True)["step_share"]["backward"] > 0.5
    summary = timed("forward", accumulate_grad_batches=3, profiler="simple")
    assert summary["steps"] == 4 and summary["step_seconds"]["p50"] > 2.9 * PAUSE


def plain_fit(model, *loaders, **options):
    timer = StepTimer(report=False)
    quiet = {"logger": False, "enable_checkpointing": False, "num_sanity_val_steps": 0}
    lightning.Trainer(accelerator="cpu", callbacks=[timer], **quiet, **options).fit(model, *loaders)
    return timer.summary()


@pytest.mark.parametrize("slow", ["input", "validation"])
def test_building_a_loader_is_charged_to_its_phase(slow):
    class Rebuilt(Foreign):
        def loader(self, phase):
            time.sleep(6 * PAUSE * (phase == slow))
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


def recorded(busy=None, **changes):
    share = {
        "input": 0.01,
        "transfer": 0,
        "forward": 0.35,
        "backward": 0.6,
        "optimizer": 0.01,
        "logging": 0,
        "other": 0.03,
    }
    wall = {"setup": 7, "train": 40, "validation": 7, "checkpoint": 0.1, "teardown": 0}
    share, wall = ({key: changes.get(key, value) for key, value in part.items()} for part in (share, wall))
    shares = {key: value / sum(share.values()) for key, value in share.items()}
    return {
        "step_share": shares,
        "wall_seconds": wall | {"total": sum(wall.values())},
        "step_seconds": {"mean": 0.1},
        "gpu_busy": busy,
    }


@pytest.mark.parametrize(
    ("timing", "bound_by"),
    [
        (recorded(), "compute"),
        (recorded(busy=0.95), "compute"),
        (recorded(busy=0.2), "overhead"),
        (recorded(busy=0.5, input=0.15), "overhead"),
        (recorded(busy=0.95) | {"gpu_waiting": 0.4}, "compute"),
        (recorded(other=0.6), "overhead"),
        (recorded(busy=0.2, input=3), "input"),
        (recorded(input=0.3, validation=90), "validation"),
        (recorded(setup=60), "setup"),
        (recorded(checkpoint=15), "checkpoint"),
    ],
)
def test_rules(timing, bound_by):
    assert verdict(timing)["bound_by"] == bound_by


def test_the_most_to_gain_and_advice_passed_in():
    found = verdict(recorded(setup=0, train=10, validation=30, checkpoint=0), {"validation": "ours"})
    assert (found["max_speedup"], found["advice"]) == (pytest.approx(4), "ours")


def test_the_core_times_a_plain_loop_by_the_clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(timeline, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    timer = PhaseTimer()

    def spend(seconds, *phases):
        with ExitStack() as stack:
            for phase in phases:
                stack.enter_context(timer.phase(phase))
            now[0] += seconds

    spend(7)
    timer.begin_training(torch.device("cpu"))
    for _ in range(4):
        spend(1, "input"), spend(2, "optimizer", "forward"), spend(1)
        timer.end_step(8, 0)
    spend(5, "validation", "input"), spend(3, "validation", "checkpoint")
    summary = timer.summary()
    assert summary["wall_seconds"] == {
        "total": 31,
        "setup": 7,
        "train": 16,
        "validation": 5,
        "checkpoint": 3,
        "teardown": 0,
    }
    assert {phase: share for phase, share in summary["step_share"].items() if share} == {
        "input": 0.25,
        "forward": 0.5,
        "other": 0.25,
    }
    assert summary["samples_per_second"] == 2


def test_the_ledger_leaves_out_warm_up_and_finds_percentiles():
    ledger = Ledger()
    for seconds in [9, 9, *[0.1] * 95, *[1.0] * 5]:
        ledger.add("forward", seconds)
        ledger.end_step(10, 0)
    figures = ledger.figures()
    assert figures["samples_per_second"] == pytest.approx(1000 / 14.5)
    assert figures["step_seconds"] == pytest.approx({"mean": 0.145, "p50": 0.1, "p90": 0.1, "p99": 1}, rel=0.01)


@pytest.fixture
def simulated():
    class Gpu:
        now = queued_until = waits = 0

    class Event:
        def record(self):
            self.at = max(Gpu.now, Gpu.queued_until)

        def query(self):
            return self.at <= Gpu.now

        def synchronize(self):
            Gpu.waits, Gpu.now = Gpu.waits + 1, max(Gpu.now, self.at)

        def elapsed_time(self, later):
            return 1000 * (later.at - self.at)

    return Gpu, Event


@pytest.mark.parametrize(
    ("kernels", "waits_each_step", "idle", "bound_by"),
    [(0.5, False, (0.5, 1), "overhead"), (1.5, False, (0, 0.01), "compute"), (8, True, (0, 0.2), "compute")],
)
def test_a_gpu_that_waits_for_the_host_is_told_from_events_alone(simulated, kernels, waits_each_step, idle, bound_by):
    (Gpu, Event), ledger = simulated, Ledger()
    timeline = DeviceTimeline(ledger.add, Event, lambda: Gpu.now * 0.999)  # the clocks drift
    for step in range(300):
        for phase, host in [("input", 0.1), ("forward", 1), ("backward", 2), ("other", 0.1)]:
            Gpu.queued_until = max(Gpu.now, Gpu.queued_until) + kernels * host * (host >= 1)
            Gpu.now = max(Gpu.now + host, Gpu.queued_until * (waits_each_step and phase == "other"))
            timeline.mark(phase)
        timeline.then(lambda: ledger.end_step(1, 0))
        if step == 150:  # an idle GPU outside training does not count
            Gpu.now = max(Gpu.now, Gpu.queued_until) + 200
            timeline.mark("validation")
        timeline.drain(wait=False)
    timeline.drain(wait=True)
    figures = ledger.figures()
    assert idle[0] <= figures["gpu_waiting"] <= idle[1] and verdict(figures)["bound_by"] == bound_by


def test_the_drivers_counter_is_read_only_after_a_second_of_training(monkeypatch):
    monkeypatch.setattr(resources, "_SAMPLE_SECONDS", 0.001)
    since = iter([math.inf, time.perf_counter() + 999, -99.0])
    monkeypatch.setattr(torch.cuda, "utilization", lambda device: 10 if length_hint(since) else 90)
    busy = resources.GpuBusy(None, lambda: next(since, math.inf))
    while busy.share is None:
        time.sleep(0.001)
    busy.stop()
    assert busy.share == 0.9


def test_device_events_charge_queued_work_to_its_phase_without_waiting(simulated):
    (Gpu, Event), charged = simulated, []
    timeline = DeviceTimeline(lambda *stretch: charged.append(stretch[:2]), Event, lambda: Gpu.now)
    for phase, host, kernels in [("forward", 1, 10), ("backward", 1, 20), ("input", 5, 0)]:
        Gpu.queued_until = max(Gpu.now, Gpu.queued_until) + kernels
        Gpu.now += host
        timeline.mark(phase)
        timeline.drain(wait=False)
    assert (charged, Gpu.waits) == ([], 0)
    timeline.drain(wait=True)
    assert charged == [("forward", 10), ("backward", 20), ("input", 0)]


def test_a_trace_names_the_phases(small_file):
    run = stocklstm.fit(None, TINY | {"data.path": small_file, "trace_steps": 2})
    names = [event.get("name") for event in json.loads((run.folder / "trace.json").read_text())["traceEvents"]]
    assert {"input", "transfer", "forward", "optimizer"} <= set(names) and names.count("backward") == 2


def test_the_hosts_stretches_reach_the_sink_in_order_and_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter(range(0, 10_000, 2)).__next__)
    heard = []
    timeline = HostTimeline(lambda *stretch: heard.append(stretch))
    for phase in ["forward", "backward"] * 1000:
        timeline.mark(phase)
    timeline.then(lambda: heard.append("end"))
    assert len(heard) >= 1000
    timeline.drain(wait=True)
    assert heard == [("forward", 2), ("backward", 2)] * 1000 + ["end"]
