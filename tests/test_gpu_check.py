import json
import subprocess
from pathlib import Path

import forking
import psutil
import pytest

from benchmarks import gpu_check, speed
from benchmarks.bench import Bench
from benchmarks.gpu_parts import PARTS, Part


@pytest.fixture(autouse=True)
def forked_processes(monkeypatch):
    if forking.CAN_FORK:
        monkeypatch.setattr(subprocess, "Popen", forking.popen)
        monkeypatch.setattr(psutil, "Popen", forking.popen)


@pytest.fixture
def small_model(monkeypatch):
    """The size of the arithmetic is not what is tested."""
    real_options = Bench.options

    def options(*args, **keywords):
        return [*real_options(*args, **keywords), "--model.hidden_size=8"]

    monkeypatch.setattr(Bench, "options", options)


@pytest.fixture
def fewer_loops(monkeypatch):
    """Each process takes a while to warm up, so those that differ only by an option borrow another's rates."""
    real_take_turns = speed.take_turns
    streamed = speed.our_name("shared", "streamed")

    def take_turns(commands, *args):
        rates = real_take_turns({name: commands[name] for name in ("per-sample", "plain", streamed)}, *args)
        return {name: rates.get(name, rates[streamed]) for name in commands}

    monkeypatch.setattr(speed, "take_turns", take_turns)


def test_every_part_runs_and_a_failed_one_stops_no_other(monkeypatch, small_model, fewer_loops):
    def broken(check):
        raise RuntimeError("CUDA error: planted")

    monkeypatch.setattr(gpu_check, "PARTS", {"broken": Part(broken, 1)} | PARTS)
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k test_watching")  # this suite runs the rest of that file itself
    check = gpu_check.new_check(Path("sent"), Path(), quick=True)
    assert not gpu_check.run_all(check, lambda name, check, seconds: gpu_check.run_here(name, check))

    parts = json.loads(Path("sent/results.json").read_text())["parts"]
    failures = {name: part["text"] for name, part in parts.items() if part["status"] != "passed"}
    assert failures == {"broken": "CUDA error: planted"}
    assert len(parts) == 8
    assert "Traceback" in Path("sent/broken.log").read_text()
    assert ("NO USABLE GPU" in Path("sent/README.md").read_text()) == (check.bench.accelerator == "cpu")
    for row in ("per-sample", "packed", "unpadded", "streamed"):
        assert row in Path("sent/benchmark.md").read_text()


@pytest.mark.parametrize(("seconds", "status"), [(0, "FAILED"), (200, "passed")])
def test_a_part_has_a_process_and_a_time_limit_of_its_own(seconds, status):
    check = gpu_check.new_check(Path("sent"), Path(), quick=True)
    assert gpu_check.run_apart("predictions", check, seconds).status == status
