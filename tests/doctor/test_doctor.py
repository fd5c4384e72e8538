import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from helpers import TINY, saved, words

import stocklstm
from stocklstm import StockLSTM
from stocklstm.doctor import experiments
from stocklstm.doctor.experiments import Experiment
from stocklstm.doctor.findings import findings
from stocklstm.doctor.setup_checks import setup_checks
from stocklstm.doctor.trials import Result, Setting
from stocklstm.hardware.machine import Machine


def test_doctor_shows_a_tiny_batch_to_waste_the_device_and_survives_out_of_memory(command, small_file, monkeypatch):
    forward = StockLSTM.forward

    def small_memory(self, x, scored=1):
        if x.shape[1] > 300:
            raise torch.OutOfMemoryError
        return forward(self, x, scored)

    monkeypatch.setattr(StockLSTM, "forward", small_memory)
    options = [*words(TINY), f"--data.path={small_file}", "--data.batch_size=8", "--data.labels_per_sequence=1"]
    output = command("doctor", *options, "--seconds=1", "--output=here")
    result = json.loads(Path("here/doctor.json").read_text())
    assert "A batch of 8 wastes the device" in output and "batch_size 512 out of memory" in output
    assert result["verdict"]["bound_by"] == "overhead"
    assert "your config (fused kernel)" in output and "kernel torch" in output and "These are exact windows" in output
    assert "labels_per_sequence" not in Path("here/fast.yaml").read_text()
    memory = {row["batch_size"]: row["memory_bytes"] for row in result["experiments"] if row["varies"] == "batch_size"}
    assert memory[128] > 2 * memory[32] > 0
    assert Path("here/doctor.png").read_bytes().startswith(b"\x89PNG")
    assert "batch_size" not in yaml.safe_load(Path("here/fast.yaml").read_text()).get("data", {})
    command("fit", *options, "--config=here/fast.yaml", "--trainer.max_steps=5", "--name=x")
    assert "matrix product" in command("compare", "here", "runs/x")


@pytest.mark.parametrize(
    ("rates", "tie"),
    [
        ([103] * 5, True),
        ([110, 112, 98, 111, 115], True),
        ([110, 112, 108, 111, 115], False),
        ([50, 50, 101, 50, 50], False),
    ],
)
def test_a_difference_within_the_noise_is_a_tie(rates, tie):
    assert Result(rates).against(Result([100] * 5))[1] == tie


def test_only_clear_wins_that_leave_learning_alone_are_taken():
    base = Setting("cpu", "32-true", "dense", 64, 64, 2)
    rates = {
        ("batch_size", 999): 500,
        ("layout", "packed"): 102,
        ("micro_batch_size", 8): 120,
        ("micro_batch_size", 16): 140,
        ("threads", 1): 60,
    }
    tried = [Experiment(name, replace(base, **{name: value})) for name, value in rates]
    results = {each.setting: Result([rate] * 5) for each, rate in zip(tried, rates.values(), strict=True)} | {
        base: Result([100] * 5)
    }
    assert experiments.winners(base, tried, results) == replace(base, micro_batch_size=16)
    assert experiments.enough_batch({8: 1, 64: 9.5, 512: 10}) == 64


def test_a_winner_keeps_the_kernel_that_it_won_with():
    base = Setting("cpu", "bf16-mixed", "dense", 64, 64, 2, kernel="torch")
    fp32, one_thread = replace(base, precision="32-true", kernel="fused"), replace(base, threads=1)
    tried = [Experiment("precision", fp32), Experiment("threads", one_thread)]
    results = {base: Result([100] * 5), fp32: Result([135] * 5), one_thread: Result([110] * 5)}
    assert experiments.winners(base, tried, results) == replace(fp32, threads=1)


def examined(*experiments, problems=()):
    """A doctor's result, from rows of what varies, its value, the ratio, samples/s and updates an epoch."""
    keys = ("varies", "value", "ratio", "samples_per_second", "updates_per_epoch")
    listed = [("config", 32768, 1.0, 100, 49), ("preallocated", True, 1.0, 100, 49), *experiments]
    rows = [
        dict(zip(keys, row, strict=True), batch_size=row[1], tie=row[2] == 1, out_of_memory=False) for row in listed
    ]
    best = max((row for row in rows if row["varies"] in ("config", "batch_size")), key=lambda row: row["ratio"])
    return findings(
        dict.fromkeys(("loader_samples_per_second", "flops_per_second", "matmul_flops_per_second"), 1e9)
        | {"experiments": rows, "settings": {"batch_size": 32768}, "enough_batch_size": best["batch_size"]}
        | {"faster_settings": {"model.kernel": "fused"}, "speedup": 1.1}
        | {"checks": [{"name": name, "problem": f"{name} is wrong"} for name in problems]}
    )


@pytest.mark.parametrize(
    ("ratio", "rate", "updates", "wasteful"), [(1.13, 150, 45, False), (1.5, 150, 19, False), (1.5, 110, 45, True)]
)
def test_a_batch_is_wasteful_only_for_a_large_gain_that_leaves_enough_updates(ratio, rate, updates, wasteful):
    found = examined(("batch_size", 86016, ratio, rate, updates))
    assert found[0].topic == ("overhead" if wasteful else "settings")
    assert any("wastes" in each.text for each in found) == wasteful


def test_the_largest_gain_leads():
    rows = ("batch_size", 86016, 1.5, 150, 45), ("labels_per_sequence", 42, 12.0, 1200, 49)
    assert [each.topic for each in examined(*rows, problems=["disk"])][:4] == [
        "windows",
        "overhead",
        "settings",
        "setup",
    ]
    assert examined(*rows, problems=["card"])[0].text == "card is wrong"


def test_faults_in_the_setup():
    machine = Machine(cores=2, memory_bytes=8 << 30)
    assert not any(check.problem for check in setup_checks(machine, 2, 1 << 30, 5e8))
    assert [check.name for check in setup_checks(machine, 16, 9 << 30, 1e7) if check.problem] == [
        "cores",
        "memory",
        "disk",
    ]


@pytest.fixture
def run(small_file):
    return stocklstm.fit(None, TINY | {"data.path": small_file})


def test_compare_names_the_phase_and_the_hardware(command, run):
    shutil.copytree(run.folder, "vm")
    summary = run.summary
    summary["samples_per_second"] /= 2
    summary["step_share"] = {
        phase: share / 2 + (phase == "other") / 2 for phase, share in summary["step_share"].items()
    }
    summary["machine"]["cpu"] = "Slow $ Xeon"
    summary["wall_seconds"]["checkpoint"] += 500
    Path("vm/summary.json").write_text(json.dumps(summary))
    output = command("compare", "vm", run.folder)
    assert "A trains 2.0x slower, and 100% of the gap is in other. Likely cause: cpu (Slow $ Xeon against" in output
    assert "A spends 500.0 s more on checkpoint" in output
    assert Path("compare.png").stat().st_size > 5000
    assert "a tie" in command("compare", run.folder, run.folder / "summary.json")


def test_compare_refuses_what_is_missing_damaged_or_foreign(command, run):
    Path("empty").mkdir()
    cases = {
        "nowhere": "no such file or folder",
        "empty": "holds no summary.json",
        saved((run.folder / "summary.json").read_text()[:200], "cut.json"): "damaged",
        saved('{"accuracy": 1}', "foreign.json"): "not a stocklstm",
        saved(json.dumps(run.summary | {"step_share": None}), "odd.json"): "damaged or incomplete",
        saved(json.dumps(run.summary | {"format_version": 9}), "new.json"): "Upgrade",
        run.last_checkpoint: "not JSON",
    }
    for path, message in cases.items():
        assert message in command("compare", run.folder, path, status=2)
