import os
import runpy
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from helpers import ROOT, TINY, finish, start, words

from stocklstm import Run, UserError
from stocklstm.hardware import gpus, machine
from stocklstm.hardware.cluster import backend_for
from stocklstm.hardware.devices import choose_accelerator, choose_precision, count_devices, gpu_problem
from stocklstm.hardware.gpus import Gpu, build_for, driver_problem
from stocklstm.hardware.machine import Machine
from stocklstm.training import assembly

V100 = Gpu("Tesla V100-SXM2-16GB", (7, 0), "580.65")
T4 = Gpu("Tesla T4", (7, 5), "580.65")
GTX_1060 = Gpu("NVIDIA GeForce GTX 1060", (6, 1), "580.65")
A100 = Gpu("NVIDIA A100", (8, 0), "580.65")
H100 = Gpu("NVIDIA H100", (9, 0), "580.65")
CU126 = Machine(
    torch_cuda="12.6",
    architectures=("sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"),
    torch_sees_gpu=True,
)
CU130 = Machine(
    torch_cuda="13.0", architectures=("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"), torch_sees_gpu=True
)
FIX = "pip install torch==2.13.0+cu126 --index-url https://download.pytorch.org/whl/cu126"


@pytest.mark.parametrize(
    ("gpu", "build", "precision"),
    [
        (V100, "cu126", "16-mixed"),
        (T4, "cu130", "16-mixed"),
        (GTX_1060, "cu126", "32-true"),
        (A100, "cu130", "16-mixed"),
        (H100, "cu130", "16-mixed"),
    ],
)
def test_each_gpu(gpu, build, precision):
    assert build_for(gpu) == build
    assert choose_accelerator("auto", replace(CU126, gpu=gpu), on_sample=False).value == "cuda"
    assert choose_precision(None, "cuda", replace(CU126, gpu=gpu)).value == precision
    assert (gpu_problem(replace(CU130, gpu=gpu)) is None) == (build == "cu130")


def test_the_wrong_build_stops_unless_on_the_sample_or_told_to_use_the_cpu():
    wrong = replace(CU130, gpu=V100)
    with pytest.raises(UserError) as error:
        choose_accelerator("auto", wrong, on_sample=False)
    assert FIX in str(error.value)
    on_sample = choose_accelerator("auto", wrong, on_sample=True)
    assert on_sample.value == "cpu" and FIX in on_sample.note
    assert choose_accelerator("cpu", wrong, on_sample=False).value == "cpu"


def test_a_gpu_that_torch_cannot_see():
    assert FIX in gpu_problem(replace(CU130, gpu=replace(A100, driver="535.1"), torch_sees_gpu=False))
    assert "needs 525 or newer" in gpu_problem(replace(CU126, gpu=replace(V100, driver="470.57"), torch_sees_gpu=False))
    assert "without CUDA" in gpu_problem(Machine(gpu=T4))
    assert driver_problem(V100) is None


def test_without_a_gpu():
    assert choose_accelerator("auto", Machine(), False).note.startswith("No GPU")
    assert choose_accelerator("auto", Machine(system="Darwin"), False).value == "cpu"
    assert choose_accelerator("mps", Machine(system="Darwin"), False).value == "mps"
    with pytest.raises(UserError, match="no NVIDIA GPU"):
        choose_accelerator("gpu", Machine(), False)


@pytest.mark.parametrize(
    ("asked", "device", "facts", "expected", "noted"),
    [
        (None, "cpu", Machine(native_bf16=True), "bf16-mixed", False),
        (None, "cpu", Machine(), "32-true", False),
        ("16-mixed", "cpu", Machine(), "32-true", True),
        ("bf16-mixed", "cuda", Machine(gpu=A100), "16-mixed", True),
        (32, "cuda", Machine(gpu=V100), "32-true", False),
    ],
)
def test_precision(asked, device, facts, expected, noted):
    choice = choose_precision(asked, device, facts)
    assert (choice.value, bool(choice.note)) == (expected, noted)


def test_features_beyond_fp16_are_computed_in_fp32():
    assert choose_precision(None, "cuda", Machine(gpu=V100), fits_fp16=False).value == "32-true"


@pytest.mark.parametrize(
    ("devices", "accelerator", "outcome"),
    [
        *[(2, "cuda", 2), ([1], "cuda", 1), ("0,1", "cuda", 2), (-1, "cuda", 2), ("auto", "cuda", 1), (4, "cpu", 4)],
        *[(3, "cuda", "2 GPU"), ([2], "cuda", "2 GPU"), ("0,5", "cuda", "2 GPU"), (2, "mps", "1 GPU")],
        *[(64, "cpu", "4 processes"), (0, "cpu", "from 1"), ([0], "cpu", "from 1"), ([], "cuda", "from 1")],
    ],
)
def test_devices_that_are_not_there_are_refused(devices, accelerator, outcome):
    two = Machine(cores=2, gpus=2)
    if isinstance(outcome, int):
        assert count_devices(devices, accelerator, two) == outcome
    else:
        with pytest.raises(UserError, match=outcome):
            count_devices(devices, accelerator, two)


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_use_gloo_where_there_is_no_nccl(monkeypatch, has_nccl, backend):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert (backend_for("cuda"), backend_for("cpu")) == (backend, "gloo")


def test_pip_is_upgraded_wherever_pytorchs_index_is_used(monkeypatch):
    installer, commands = runpy.run_path(str(ROOT / "scripts/install.py")), []
    monkeypatch.setattr(subprocess, "call", lambda command, cwd: commands.append(" ".join(command)))
    monkeypatch.setattr(sys, "argv", ["install.py", "--torch=cu126"])
    monkeypatch.setattr(sys, "platform", "linux")
    installer["main"]()
    texts = [(ROOT / name).read_text() for name in ("README.md", "docs/install.md", "Dockerfile")]
    for text in [*texts, "\n".join(commands), gpu_problem(replace(CU130, gpu=V100))]:
        assert text.index("--upgrade pip") < text.index("--index-url")


def test_container_limits(tmp_path):
    assert machine.container_cores(tmp_path) is None
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert machine.container_cores(tmp_path) is None
    (tmp_path / "cpu.max").write_text("250000 100000\n")
    (tmp_path / "memory.max").write_text("4000\n")
    assert (machine.container_cores(tmp_path), machine.container_memory(tmp_path)) == (2, 4000)


@pytest.mark.skipif(os.name == "nt", reason="the stand-in is a shell script")
def test_nvidia_smi_is_read_and_an_unusable_gpu_stops_the_command(tmp_path, monkeypatch, command, small_file):
    program = tmp_path / "nvidia-smi"
    program.write_text('#!/bin/sh\necho "Tesla V100-SXM2-16GB, 580.65, 7.0"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpus.gpus_in_machine() == [V100]
    monkeypatch.setattr(assembly, "this_machine", lambda: replace(CU130, gpu=V100))
    assert FIX in command("fit", "--config=v100", f"--data.path={small_file}", status=2)


def test_v100_yaml_on_a_cpu_without_bf16(small_file):
    options = {key: value for key, value in TINY.items() if key not in ("trainer.precision", "trainer.accelerator")}
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "CUDA_VISIBLE_DEVICES": ""}
    output = finish(
        start("fit", "--config", "configs/v100.yaml", f"--data.path={small_file}", *words(options), env=limited)
    )
    assert "CPU" in output
    assert not any(noise in output for noise in ("warning: `", "Warning", "GPU available", "Tip", "Seed set"))
    assert Run("runs/v100-small/version_0").summary["precision"] == "32-true"
