"""Each GPU gets a build of torch that runs on it, and a wrong build gets the command that mends it."""

import os
import runpy
import subprocess
import sys
from dataclasses import replace

import pytest
from helpers import ROOT

from stocklstm import UserError
from stocklstm.hardware import gpus
from stocklstm.hardware.devices import choose_accelerator, choose_precision, gpu_problem
from stocklstm.hardware.gpus import Gpu, build_for, driver_problem
from stocklstm.hardware.machine import Machine, this_machine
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
    assert on_sample.value == "cpu"
    assert FIX in on_sample.note
    assert choose_accelerator("cpu", wrong, on_sample=False).value == "cpu"


def test_a_gpu_that_torch_cannot_see():
    assert FIX in gpu_problem(replace(CU130, gpu=replace(A100, driver="535.1"), torch_sees_gpu=False))
    assert "needs 525 or newer" in gpu_problem(replace(CU126, gpu=replace(V100, driver="470.57"), torch_sees_gpu=False))
    assert "without CUDA" in gpu_problem(Machine(gpu=T4))
    assert driver_problem(V100) is None


def test_pip_is_upgraded_wherever_pytorchs_index_is_used(monkeypatch):
    installer = runpy.run_path(str(ROOT / "scripts/install.py"))
    commands = []
    monkeypatch.setattr(subprocess, "call", lambda command, cwd: commands.append(" ".join(command)))
    monkeypatch.setattr(sys, "argv", ["install.py", "--torch=cu126"])
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setitem(installer["main"].__globals__, "require_supported_python", lambda: None)
    monkeypatch.setitem(installer["main"].__globals__, "escape_path_files", lambda *_: None)
    installer["main"]()
    texts = [(ROOT / name).read_text() for name in ("README.md", "docs/install.md", "Dockerfile")]
    for text in [*texts, "\n".join(commands), gpu_problem(replace(CU130, gpu=V100))]:
        assert text.index("--upgrade pip") < text.index("--index-url")


@pytest.mark.parametrize(("version", "cause"), [((3, 10, 9), "3.11 or newer"), ((3, 15, 0), "has no build for")])
def test_the_installer_refuses_a_python_that_its_torch_lacks(monkeypatch, version, cause):
    check = runpy.run_path(str(ROOT / "scripts/install.py"))["require_supported_python"]
    with monkeypatch.context() as patches, pytest.raises(SystemExit, match=cause):
        patches.setattr(sys, "version_info", version)
        check()


@pytest.mark.skipif(os.name == "nt", reason="the stand-in is a shell script")
def test_nvidia_smi_is_read_and_an_unusable_gpu_stops_the_command(tmp_path, monkeypatch, command, small_file):
    program = tmp_path / "nvidia-smi"
    program.write_text('#!/bin/sh\necho "Tesla V100-SXM2-16GB, 580.65, 7.0"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpus.gpus_in_machine() == [V100]
    monkeypatch.setattr(assembly, "this_machine", lambda: replace(CU130, gpu=V100))
    assert FIX in command("fit", "--config=v100", f"--data.path={small_file}", status=2)


def test_a_v100_with_too_new_a_cudnn_is_told_before_training(monkeypatch):
    def refusal():
        raise RuntimeError("cuDNN version 91100 is not compatible with devices with SM < 7.5. Please install")

    monkeypatch.setattr("torch.backends.cudnn.version", refusal)
    found = this_machine.__wrapped__()
    machine = replace(CU126, gpu=V100, cudnn=found.cudnn, cudnn_error=found.cudnn_error)
    with pytest.raises(UserError, match="cuDNN version 91100 is not compatible") as refused:
        choose_accelerator("auto", machine, on_sample=False)
    assert FIX in str(refused.value)
