import itertools
import json
import time
from pathlib import Path

import pytest
import torch
import yaml
from helpers import TINY, words

from stocklstm import StockLSTM
from stocklstm.doctor import display, examine
from stocklstm.doctor.setup_checks import setup_checks
from stocklstm.hardware.machine import Machine

RESULT_KEYS = """
    format format_version device device_name precision machine settings kernel data samples_per_second experiments
    enough_batch_size faster_settings speedup step_share verdict checks flops_per_second matmul_flops_per_second
    loader_samples_per_second disk_bytes_per_second findings not_measured
"""
EXPERIMENT_KEYS = """
    varies value accelerator precision layout batch_size micro_batch_size threads kernel labels_per_sequence
    preallocated samples_per_second rounds ratio tie step_seconds passes memory_bytes out_of_memory updates_per_epoch
"""


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    """So that every experiment runs, however busy the machine is."""
    monkeypatch.setattr(examine, "LEAST_SECONDS", 600)


def limit_memory(monkeypatch, most_sequences):
    forward = StockLSTM.forward

    def limited(self, x, scored=1):
        if x.shape[1] > most_sequences:
            raise torch.OutOfMemoryError
        return forward(self, x, scored)

    monkeypatch.setattr(StockLSTM, "forward", limited)


def assert_has_released_keys(result):
    assert list(result) == RESULT_KEYS.split()
    assert list(result["data"]) == ["source", "synthetic", "rows", "fingerprint"]
    assert list(result["verdict"]) == ["bound_by", "evidence", "advice", "max_speedup"]
    assert list(result["experiments"][0]) == EXPERIMENT_KEYS.split()
    assert list(result["checks"][0]) == ["name", "found", "problem"]
    assert list(result["findings"][0]) == ["topic", "speedup", "text"]


def test_doctor_shows_a_tiny_batch_to_waste_the_device_and_survives_out_of_memory(command, small_file, monkeypatch):
    limit_memory(monkeypatch, most_sequences=300)
    options = [*words(TINY), f"--data.path={small_file}", "--data.batch_size=8", "--data.labels_per_sequence=1"]
    output = command("doctor", *options, "--seconds=1", "--output=here")
    assert "A batch of 8 wastes the device" in output
    assert "batch_size 512 out of memory" in output
    assert "your config (fused kernel)" in output
    assert "kernel torch" in output
    assert "These are exact windows" in output

    result = json.loads(Path("here/doctor.json").read_text())
    assert_has_released_keys(result)
    assert result["verdict"]["bound_by"] == "overhead"
    memory = {row["batch_size"]: row["memory_bytes"] for row in result["experiments"] if row["varies"] == "batch_size"}
    assert memory[128] > 2 * memory[32] > 0
    assert Path("here/doctor.png").read_bytes().startswith(b"\x89PNG")

    fast_config = Path("here/fast.yaml").read_text()
    assert "labels_per_sequence" not in fast_config
    assert "batch_size" not in yaml.safe_load(fast_config).get("data", {})
    command("fit", *options, "--config=here/fast.yaml", "--trainer.max_steps=5", "--name=x")
    assert "matrix product" in command("compare", "here", "runs/x")


def test_on_a_slow_machine_it_keeps_to_its_time_and_says_what_is_missing(command, small_file, monkeypatch):
    """The clock is simulated: each forward pass takes two seconds, and all else a moment."""
    passes = []
    forward = StockLSTM.forward
    ticks = itertools.count()

    def slow(self, *args):
        passes.append(1)
        return forward(self, *args)

    monkeypatch.setattr(StockLSTM, "forward", slow)
    monkeypatch.setattr(time, "perf_counter", lambda: 1 + 2 * len(passes) + next(ticks) / 5000)
    monkeypatch.setattr(examine, "LEAST_SECONDS", 8)
    monkeypatch.setattr(examine, "matmul_flops", lambda *_: 1e9)
    output = command("doctor", *words(TINY), f"--data.path={small_file}", "--seconds=20", "--output=here")
    assert 2 * len(passes) <= 20 + 2

    result = json.loads(Path("here/doctor.json").read_text())
    assert result["samples_per_second"] > 0
    assert 1 < len(result["experiments"]) < 6
    assert {"varies": "kernel", "value": "torch"} in result["not_measured"]
    assert "Time ran out before these were tried" in output
    assert "No other device" not in output


@pytest.mark.parametrize(("network", "target"), [("gru", "rank"), ("mlp", "return")])
def test_other_networks_and_targets_are_timed_in_the_lean_loop(command, small_file, monkeypatch, network, target):
    lightnings_steps = []
    clipped_to = set()
    monkeypatch.setattr(StockLSTM, "optimizer_step", lambda *_: lightnings_steps.append(1))
    monkeypatch.setattr(StockLSTM, "configure_gradient_clipping", lambda _, __, size, how: clipped_to.add(size))
    options = {"model.network": network, "data.target": target, "trainer.gradient_clip_val": 2}
    command("doctor", *words(TINY | options), f"--data.path={small_file}", "--seconds=0.1", "--output=here")
    varied = {row["varies"] for row in json.loads(Path("here/doctor.json").read_text())["experiments"]}
    assert "micro_batch_size" in varied
    assert not varied & {"layout", "kernel"}
    assert not lightnings_steps
    assert clipped_to == {2}


def test_the_charts_ticks_keep_the_configs_batch_and_leave_out_its_neighbour():
    assert display._far_apart([336, 1344, 4096, 5376, 21504, 86016], keep=4096) == [336, 1344, 4096, 21504, 86016]


def test_faults_in_the_setup():
    machine = Machine(cores=2, memory_bytes=8 << 30)
    sound = setup_checks(machine, threads=2, panel_bytes=1 << 30, disk_speed=5e8)
    assert not any(check.problem for check in sound)
    faulty = setup_checks(machine, threads=16, panel_bytes=9 << 30, disk_speed=1e7)
    assert [check.name for check in faulty if check.problem] == ["cores", "memory", "disk"]
