import json
from pathlib import Path

import torch
import yaml
from helpers import TINY, words

from stocklstm import StockLSTM
from stocklstm.doctor.setup_checks import setup_checks
from stocklstm.hardware.machine import Machine

RESULT_KEYS = """
    format format_version device device_name precision machine settings kernel data samples_per_second experiments
    enough_batch_size faster_settings speedup step_share verdict checks flops_per_second matmul_flops_per_second
    loader_samples_per_second disk_bytes_per_second findings
"""
EXPERIMENT_KEYS = """
    varies value accelerator precision layout batch_size micro_batch_size threads kernel labels_per_sequence
    preallocated samples_per_second rounds ratio tie step_seconds passes memory_bytes out_of_memory updates_per_epoch
"""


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


def test_faults_in_the_setup():
    machine = Machine(cores=2, memory_bytes=8 << 30)
    sound = setup_checks(machine, threads=2, panel_bytes=1 << 30, disk_speed=5e8)
    assert not any(check.problem for check in sound)
    faulty = setup_checks(machine, threads=16, panel_bytes=9 << 30, disk_speed=1e7)
    assert [check.name for check in faulty if check.problem] == ["cores", "memory", "disk"]
