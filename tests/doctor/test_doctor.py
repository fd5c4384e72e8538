import json
import math
import time
from pathlib import Path

import fake_clock
import pytest
import torch
import yaml
from helpers import TINY, words

from stocklstm import StockLSTM
from stocklstm.doctor import diagnosis, examine, timed_training
from stocklstm.doctor.setup_checks import OtherPrograms, setup_checks
from stocklstm.hardware.machine import Machine
from stocklstm.timing.resources import CpuShare

RESULT_KEYS = """
    format format_version device device_name precision machine settings kernel data samples_per_second experiments
    enough_batch_size faster_settings speedup step_share verdict checks flops_per_second matmul_flops_per_second
    loader_samples_per_second disk_bytes_per_second findings not_measured cuda_graph
"""
EXPERIMENT_KEYS = """
    varies value accelerator precision layout batch_size micro_batch_size threads kernel labels_per_sequence
    preallocated cuda_graph samples_per_second rounds ratio tie step_seconds passes memory_bytes out_of_memory
    updates_per_epoch
"""


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Run on a fake clock, with time for every experiment. Only `simulate_device` makes anything take long."""
    monkeypatch.setattr(examine, "LEAST_SECONDS", 600)
    monkeypatch.setattr(examine, "matmul_flops", lambda *_: 1e9)
    with fake_clock.installed(tick=2e-4) as clock:
        yield clock


def simulate_device(monkeypatch, seconds, most_sequences=math.inf):
    """Make each forward pass take the same time, whatever its size, and run out of memory if it is too large."""
    forward = StockLSTM.forward

    def simulated(self, x, scored=1):
        if x.shape[1] > most_sequences:
            raise torch.OutOfMemoryError
        time.sleep(seconds)
        return forward(self, x, scored)

    monkeypatch.setattr(StockLSTM, "forward", simulated)


def assert_has_released_keys(result):
    assert list(result) == RESULT_KEYS.split()
    assert list(result["data"]) == ["source", "synthetic", "rows", "fingerprint"]
    assert list(result["verdict"]) == ["bound_by", "evidence", "advice", "max_speedup"]
    assert list(result["experiments"][0]) == EXPERIMENT_KEYS.split()
    assert list(result["checks"][0]) == ["name", "found", "problem"]
    assert list(result["findings"][0]) == ["topic", "speedup", "text"]


def test_doctor_shows_a_tiny_batch_to_waste_the_device_and_survives_out_of_memory(command, small_file, monkeypatch):
    simulate_device(monkeypatch, seconds=0.1, most_sequences=300)
    monkeypatch.setattr(timed_training, "ROUNDS", 3)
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


def test_on_a_slow_machine_it_keeps_to_its_time_and_says_what_is_missing(command, small_file, monkeypatch, clock):
    simulate_device(monkeypatch, seconds=2)
    monkeypatch.setattr(examine, "LEAST_SECONDS", 8)
    output = command("doctor", *words(TINY), f"--data.path={small_file}", "--seconds=20", "--output=here")
    assert clock.slept <= 20 + 2

    result = json.loads(Path("here/doctor.json").read_text())
    assert result["samples_per_second"] > 0
    assert 1 < len(result["experiments"]) < 6
    assert {"varies": "kernel", "value": "torch"} in result["not_measured"]
    assert "Time ran out before these were tried" in output
    assert "No other device" not in output


@pytest.mark.parametrize(("network", "target"), [("gru", "rank"), ("mlp", "return")])
def test_other_networks_and_targets_are_timed_in_the_lean_loop(command, small_file, monkeypatch, network, target):
    simulate_device(monkeypatch, seconds=0.1)
    monkeypatch.setattr(timed_training, "ROUNDS", 1)
    monkeypatch.setattr(diagnosis, "_save_chart", lambda *_: None)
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


def test_a_matrix_product_is_rated_by_its_flops_and_its_time(monkeypatch):
    sizes = []
    monkeypatch.setattr(torch, "mm", lambda left, right, out: (sizes.append(len(left)), time.sleep(0.5)))
    rate = timed_training.matmul_flops("cpu", "32-true", seconds=1.2)
    assert len(sizes) == 3
    assert rate == pytest.approx(2 * sizes[0] ** 3 / 0.5, rel=0.01)


def test_the_charts_ticks_keep_the_configs_batch_and_leave_out_its_neighbour():
    assert diagnosis._far_apart([336, 1344, 4096, 5376, 21504, 86016], keep=4096) == [336, 1344, 4096, 21504, 86016]


def test_faults_in_the_setup():
    machine = Machine(cores=2, memory_bytes=8 << 30)
    sound = setup_checks(machine, threads=2, panel_bytes=1 << 30, disk_speed=5e8)
    assert not any(check.problem for check in sound)
    faulty = setup_checks(machine, threads=16, panel_bytes=9 << 30, disk_speed=1e7)
    assert [check.name for check in faulty if check.problem] == ["cores", "memory", "disk"]


def test_it_holds_one_panel_and_says_first_that_the_cores_are_busy(command, small_file, monkeypatch):
    simulate_device(monkeypatch, seconds=0.1)
    monkeypatch.setattr(timed_training, "ROUNDS", 1)
    monkeypatch.setattr(diagnosis, "_save_chart", lambda *_: None)
    monkeypatch.setattr(CpuShare, "so_far", lambda _: 0.6)
    monkeypatch.setattr(examine, "this_machine", lambda: Machine(cores=2, native_bf16=True, memory_bytes=1 << 33))
    command(
        "doctor", *words(TINY), f"--data.path={small_file}", "--model.kernel=fused", "--seconds=0.1", "--output=here"
    )
    result = json.loads(Path("here/doctor.json").read_text())
    assert "bf16-mixed" in {row["precision"] for row in result["experiments"]}
    assert len(list(Path().rglob("panel-*.bin"))) == 1
    assert result["findings"][0]["text"].startswith("Other programs took 40% of the CPU time")


@pytest.mark.parametrize(("busy_percent", "is_told"), [(55, False), (95, True)])
def test_without_the_schedulers_counts_busy_cores_show_in_the_systems_load(monkeypatch, busy_percent, is_told):
    monkeypatch.setattr(CpuShare, "so_far", lambda _: None)
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    monkeypatch.setattr("psutil.cpu_percent", lambda: busy_percent)
    monkeypatch.setattr("psutil.Process.cpu_percent", lambda _: 250)
    assert bool(OtherPrograms().check(threads=4).problem) == is_told
