"""Timing on a GPU, against a simulated one."""

import math
import time
from functools import partial
from operator import length_hint

import pytest
import torch

from stocklstm.timing import resources
from stocklstm.timing.ledger import Ledger
from stocklstm.timing.timeline import DeviceTimeline
from stocklstm.timing.verdict import verdict


class Machine:
    """A host's clock, and a GPU that works through a queue behind it."""

    def __init__(self):
        self.now = 0
        self.queued_until = 0
        self.waits = 0  # for an event

    @property
    def gpu_free_at(self):
        return max(self.now, self.queued_until)

    def work(self, on_host, on_gpu):
        self.queued_until = self.gpu_free_at + on_gpu
        self.now += on_host


class Event:
    """What DeviceTimeline uses of `torch.cuda.Event`."""

    def __init__(self, machine):
        self.machine = machine
        self.passed_at = None

    def record(self):
        self.passed_at = self.machine.gpu_free_at

    def query(self):
        return self.passed_at <= self.machine.now

    def synchronize(self):
        self.machine.waits += 1
        self.machine.now = max(self.machine.now, self.passed_at)

    def elapsed_time(self, later):
        return 1000 * (later.passed_at - self.passed_at)


def test_device_events_charge_queued_work_to_its_phase_without_waiting():
    machine = Machine()
    charged = []

    def sink(phase, seconds, gpu_waiting):
        charged.append((phase, seconds))

    timeline = DeviceTimeline(sink, partial(Event, machine), lambda: machine.now)
    for phase, on_host, on_gpu in [("forward", 1, 10), ("backward", 1, 20), ("input", 5, 0)]:
        machine.work(on_host, on_gpu)
        timeline.mark(phase)
        timeline.drain(wait=False)
    assert charged == []
    assert machine.waits == 0
    timeline.drain(wait=True)
    assert charged == [("forward", 10), ("backward", 20), ("input", 0)]


@pytest.mark.parametrize(
    ("kernels", "waits_each_step", "least_idle", "most_idle", "bound_by"),
    [
        (0.5, False, 0.5, 1, "overhead"),
        (1.5, False, 0, 0.01, "compute"),
        (8, True, 0, 0.2, "compute"),
    ],
)
def test_a_gpu_that_waits_for_the_host_is_told_from_events_alone(
    kernels, waits_each_step, least_idle, most_idle, bound_by
):
    """`kernels` is how many times longer the passes take on the GPU than the host takes to launch them."""
    machine = Machine()
    ledger = Ledger()
    timeline = DeviceTimeline(ledger.add, partial(Event, machine), lambda: machine.now * 0.999)  # the clocks drift
    phases = [("input", 0.1, 0), ("forward", 1, kernels), ("backward", 2, 2 * kernels), ("other", 0.1, 0)]
    for step in range(300):
        for phase, on_host, on_gpu in phases:
            machine.work(on_host, on_gpu)
            if waits_each_step and phase == "other":
                machine.now = machine.gpu_free_at
            timeline.mark(phase)
        timeline.then(lambda: ledger.end_step(1, 0))
        if step == 150:  # an idle GPU outside training does not count
            machine.now = machine.gpu_free_at + 200
            timeline.mark("validation")
        timeline.drain(wait=False)
    timeline.drain(wait=True)

    figures = ledger.figures()
    assert least_idle <= figures["gpu_waiting"] <= most_idle
    assert verdict(figures)["bound_by"] == bound_by


def test_the_drivers_counter_is_read_only_after_a_second_of_training(monkeypatch):
    # Not training, training for too short a time, and at last training for long enough.
    training_since = iter([math.inf, time.perf_counter() + 999, -99.0])
    monkeypatch.setattr(resources, "_SAMPLE_SECONDS", 0.001)
    monkeypatch.setattr(torch.cuda, "utilization", lambda device: 10 if length_hint(training_since) else 90)
    busy = resources.GpuBusy(None, lambda: next(training_since, math.inf))
    while busy.share is None:
        time.sleep(0.001)
    busy.stop()
    assert busy.share == 0.9
