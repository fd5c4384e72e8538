"""The choice of the device, of how many, and of the precision."""

import pytest
import torch

from stocklstm import UserError
from stocklstm.hardware.cluster import backend_for
from stocklstm.hardware.devices import choose_accelerator, choose_precision, count_devices
from stocklstm.hardware.gpus import Gpu
from stocklstm.hardware.machine import Machine

V100 = Gpu("Tesla V100-SXM2-16GB", (7, 0), "580.65")
A100 = Gpu("NVIDIA A100", (8, 0), "580.65")
TWO_OF_EACH = Machine(cores=2, gpus=2)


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
    ("devices", "accelerator", "count"),
    [(2, "cuda", 2), ([1], "cuda", 1), ("0,1", "cuda", 2), (-1, "cuda", 2), ("auto", "cuda", 1), (4, "cpu", 4)],
)
def test_devices_are_counted(devices, accelerator, count):
    assert count_devices(devices, accelerator, TWO_OF_EACH) == count


@pytest.mark.parametrize(
    ("devices", "accelerator", "message"),
    [
        (3, "cuda", "2 GPU"),
        ([2], "cuda", "2 GPU"),
        ("0,5", "cuda", "2 GPU"),
        (2, "mps", "1 GPU"),
        (64, "cpu", "4 processes"),
        (0, "cpu", "from 1"),
        ([0], "cpu", "from 1"),
        ([], "cuda", "from 1"),
    ],
)
def test_devices_that_are_not_there_are_refused(devices, accelerator, message):
    with pytest.raises(UserError, match=message):
        count_devices(devices, accelerator, TWO_OF_EACH)


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_use_gloo_where_there_is_no_nccl(monkeypatch, has_nccl, backend):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert (backend_for("cuda"), backend_for("cpu")) == (backend, "gloo")
