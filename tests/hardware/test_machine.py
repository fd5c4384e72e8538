"""What is found out about the machine that a run is on."""

import os
from operator import attrgetter

import pytest
import torch
from helpers import TINY, finish, start, words

from stocklstm import Run
from stocklstm.hardware import machine
from stocklstm.hardware.machine import without_tf32


def test_container_limits(tmp_path):
    assert machine.container_cores(tmp_path) is None
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert machine.container_cores(tmp_path) is None
    (tmp_path / "cpu.max").write_text("250000 100000\n")
    (tmp_path / "memory.max").write_text("4000\n")
    assert (machine.container_cores(tmp_path), machine.container_memory(tmp_path)) == (2, 4000)


def test_container_limits_under_the_first_version_of_cgroups(tmp_path):
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/cpu.cfs_period_us").write_text("100000\n")
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("-1\n")
    assert machine.container_cores(tmp_path) is None
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("50000\n")
    assert machine.container_cores(tmp_path) == 1
    (tmp_path / "memory").mkdir()
    (tmp_path / "memory/memory.limit_in_bytes").write_text("4000\n")
    assert machine.container_memory(tmp_path) == 4000


def test_v100_yaml_on_a_cpu_without_bf16(small_file):
    options = {key: value for key, value in TINY.items() if key not in ("trainer.precision", "trainer.accelerator")}
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "CUDA_VISIBLE_DEVICES": ""}
    output = finish(
        start("fit", "--config", "configs/v100.yaml", f"--data.path={small_file}", *words(options), env=limited)
    )
    assert "CPU" in output
    assert not any(noise in output for noise in ("warning: `", "Warning", "GPU available", "Tip", "Seed set"))
    assert Run("runs/v100-small/version_0").summary["precision"] == "32-true"


@pytest.mark.parametrize("owner", ["backends", "backends.cudnn", "backends.cudnn.rnn", "backends.cuda.matmul"])
@pytest.mark.parametrize("flag", ["tf32", "ieee"])
def test_tf32_is_off_in_a_run_whichever_of_torchs_flags_the_user_has_set(owner, flag):
    flags = attrgetter(owner)(torch)
    operations = (torch.backends.cudnn.rnn, torch.backends.cudnn.conv, torch.backends.cuda.matmul)
    with without_tf32():  # which also puts back what this test sets
        usual = flags.fp32_precision
        flags.fp32_precision = flag
        users = [operation.fp32_precision for operation in operations]
        with machine.compute_settings(threads=1):
            assert torch.backends.cudnn.rnn.fp32_precision == "ieee"
            assert not torch.backends.cudnn.allow_tf32
            assert torch.get_float32_matmul_precision() == "highest"  # Lightning reads this
        assert [operation.fp32_precision for operation in operations] == users
        flags.fp32_precision = usual
    assert torch.backends.cudnn.allow_tf32
