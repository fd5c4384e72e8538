"""The timer's core, on clocks that the tests move by hand."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch

from stocklstm.timing import timeline
from stocklstm.timing.ledger import HeldLedger, Ledger
from stocklstm.timing.phase_timer import PhaseTimer


def test_the_core_times_a_plain_loop_by_the_clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timeline, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    timer = PhaseTimer()

    def spend(seconds, *nested_phases):
        with ExitStack() as stack:
            for phase in nested_phases:
                stack.enter_context(timer.phase(phase))
            clock.now += seconds

    spend(7)
    timer.begin_training(torch.device("cpu"))
    for _ in range(4):
        spend(1, "input")
        spend(2, "optimizer", "forward")
        spend(1)
        timer.end_step(8, 0)
    spend(5, "validation", "input")
    spend(3, "validation", "checkpoint")

    summary = timer.summary()
    wall = {"total": 31, "setup": 7, "train": 16, "validation": 5, "checkpoint": 3, "teardown": 0}
    shares = {phase: share for phase, share in summary["step_share"].items() if share}
    assert summary["wall_seconds"] == wall
    assert shares == {"input": 0.25, "forward": 0.5, "other": 0.25}
    assert summary["samples_per_second"] == 2


def test_the_hosts_stretches_reach_the_sink_in_order_and_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter(range(0, 10_000, 2)).__next__)
    heard = []
    host = timeline.HostTimeline(lambda *stretch: heard.append(stretch))
    for phase in ["forward", "backward"] * 1000:
        host.mark(phase)
    host.then(lambda: heard.append("end"))
    assert len(heard) >= 1000
    host.drain(wait=True)
    assert heard == [("forward", 2), ("backward", 2)] * 1000 + ["end"]


def test_the_ledger_leaves_out_warm_up_and_finds_percentiles():
    ledger = Ledger()
    for seconds in [9] * 2 + [0.1] * 95 + [1.0] * 5:
        ledger.add("forward", seconds)
        ledger.end_step(10, 0)
    figures = ledger.figures()
    assert figures["samples_per_second"] == pytest.approx(1000 / 14.5)
    assert figures["step_seconds"] == pytest.approx({"mean": 0.145, "p50": 0.1, "p90": 0.1, "p99": 1}, rel=0.01)


def test_held_time_goes_where_later_events_say():
    ledger = HeldLedger()
    for purpose, seconds in (("setup", 1), ("validation", 2), ("train", 4)):
        ledger.add("forward", seconds)
        ledger.release(purpose)
    ledger.add("backward", 4)
    ledger.end_step(16, 0, kernel_seconds=6)
    ledger.add("other", 32)

    figures = ledger.figures()
    wall = {"total": 43, "setup": 1, "train": 8, "validation": 2, "checkpoint": 0, "teardown": 32}
    assert figures["wall_seconds"] == wall
    assert figures["gpu_waiting"] == 0.25
