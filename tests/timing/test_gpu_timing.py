"""Timing on a GPU, against a simulated one that stands in for torch.cuda."""

import math
import time
from contextlib import contextmanager, nullcontext
from operator import length_hint

import pytest
import torch

from stocklstm.timing import phase_timer, resources
from stocklstm.timing.phase_timer import PhaseTimer
from stocklstm.timing.timeline import DeviceTimeline

SECOND_GPU = torch.device("cuda", 1)
MS = 0.001


class Machine:
    """A host's clock, and a GPU that works through a queue behind it."""

    def __init__(self):
        self.now = 0
        self.queued_until = 0
        self.waits = 0  # for an event
        self.is_capturing = False

    @property
    def gpu_free_at(self):
        return max(self.now, self.queued_until)

    def work(self, on_host, on_gpu, kernels=20):
        """The host launches each kernel after its share of the host's time."""
        for _ in range(kernels):
            self.now += on_host / kernels
            if not self.is_capturing:
                self.queued_until = self.gpu_free_at + on_gpu / kernels

    def item(self):
        self.now = self.gpu_free_at

    @contextmanager
    def capture(self):
        self.is_capturing = True
        yield
        self.is_capturing = False


class Event:
    def __init__(self, machine):
        self.machine = machine
        self.passed_at = None

    def record(self, stream):
        assert stream == f"the stream of {SECOND_GPU}"
        assert not self.machine.is_capturing
        self.passed_at = self.machine.gpu_free_at

    def query(self):
        assert not self.machine.is_capturing
        return self.passed_at <= self.machine.now

    def synchronize(self):
        assert not self.machine.is_capturing
        self.machine.waits += 1
        self.machine.now = max(self.machine.now, self.passed_at)

    def elapsed_time(self, later):
        assert later.query()
        return 1000 * (later.passed_at - self.passed_at)


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    stand_ins = {
        "Event": lambda enable_timing: Event(machine),
        "current_stream": lambda device: f"the stream of {device}",
        "device": nullcontext,
        "is_current_stream_capturing": lambda: machine.is_capturing,
        "max_memory_allocated": lambda device: 1,
        "_sleep": lambda cycles: machine.work(0, cycles / 1.5e9),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(time, "perf_counter", lambda: machine.now)
    monkeypatch.setattr(phase_timer, "GpuBusy", lambda *_: None)
    return machine


def timer_on_gpu():
    timer = PhaseTimer()
    timer.begin_training(SECOND_GPU)
    return timer


def run_step(machine, timer, kernel_ms, waits_in=None):
    """The host takes 10 ms to queue it."""
    for phase, host_ms, share in [("input", 1, 0), ("forward", 3, 0.3), ("backward", 5, 0.65), ("optimizer", 1, 0.05)]:
        with timer.phase(phase):
            machine.work(host_ms * MS, share * kernel_ms * MS)
            if phase == waits_in:
                machine.item()
    if waits_in == "other":
        machine.item()
    timer.end_step(32, 0)


def test_device_events_charge_queued_work_to_its_phase_without_waiting(machine):
    charged = {}
    timeline = DeviceTimeline(charged.__setitem__, SECOND_GPU)
    for phase, on_host, on_gpu in [("forward", 0, 10), ("backward", 1, 20), ("input", 5, 0)]:
        machine.work(on_host, on_gpu)
        timeline.mark(phase)
        timeline.drain(wait=False)
    assert charged == {}
    assert machine.waits == 0
    timeline.drain(wait=True)
    assert charged == pytest.approx({"forward": 10, "backward": 20, "input": 0})


@pytest.mark.parametrize("steps", [8, 100])
@pytest.mark.parametrize("waits_in", [None, "input", "other"])
@pytest.mark.parametrize("kernel_ms", [3, 5, 7, 8.5, 9.5, 12, 80])
def test_the_wait_is_right_to_five_points_from_a_gpu_that_is_30_to_100_per_cent_busy(
    machine, kernel_ms, waits_in, steps
):
    for _ in range(50):
        run_step(machine, PhaseTimer(), kernel_ms, waits_in)
    truly_busy = 50 * kernel_ms * MS / machine.gpu_free_at
    machine.item()

    timer = timer_on_gpu()
    for step in range(steps):
        run_step(machine, timer, kernel_ms, waits_in)
        if step == 50:  # an idle GPU outside training does not count
            with timer.phase("validation"):
                machine.work(2, 0)
    summary = timer.summary()
    assert summary["gpu_waiting"] == pytest.approx(1 - truly_busy, abs=0.05)
    if steps == 8 and summary["verdict"]["bound_by"] == "overhead":
        assert summary["verdict"]["max_speedup"] <= 1.05 / truly_busy
    if steps == 8 and truly_busy > 0.75:
        assert summary["verdict"]["bound_by"] == "compute"


def test_only_the_first_steps_wait_for_the_gpu_and_they_count_as_warm_up(machine):
    timer = timer_on_gpu()
    while not timer.is_warm:
        run_step(machine, timer, kernel_ms=5)
    assert timer.steps == 4
    machine.waits = 0
    for _ in range(20):
        run_step(machine, timer, kernel_ms=5)
    assert machine.waits == 0
    assert timer.summary()["step_seconds"]["mean"] == pytest.approx(10 * MS, rel=0.01)


def test_a_forward_pass_that_waits_for_the_gpu_gives_no_figure_rather_than_a_wrong_one(machine):
    timer = timer_on_gpu()
    for _ in range(20):
        run_step(machine, timer, kernel_ms=5, waits_in="forward")
    assert timer.is_warm
    assert timer.summary()["gpu_waiting"] is None


@pytest.mark.parametrize("steps_before", [0, 2, 10])
def test_a_script_can_capture_a_cuda_graph(machine, steps_before):
    timer = PhaseTimer()
    with nullcontext() if steps_before else machine.capture():
        timer.begin_training(SECOND_GPU)
    for _ in range(steps_before):
        run_step(machine, timer, kernel_ms=5)
    with machine.capture():
        run_step(machine, timer, kernel_ms=5)
    for _ in range(10):
        run_step(machine, timer, kernel_ms=5)
    assert timer.summary()["steps"] == steps_before + 11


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
