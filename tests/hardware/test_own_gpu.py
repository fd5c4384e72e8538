"""Each process touches only its own GPU, and builds DDP on the stream that it trains on. The GPUs are stand-ins."""

import inspect
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy

from stocklstm.common import lightning_internals
from stocklstm.config.parsing import parse_settings
from stocklstm.hardware.gpus import Gpu
from stocklstm.hardware.machine import Machine
from stocklstm.training import assembly, fit

OLD_CARD = Gpu("GTX 1060", (6, 1), "580.65")
FOUR_GPUS = Machine(gpu=OLD_CARD, torch_sees_gpu=True, gpus=4, torch_cuda="12.6", architectures=("sm_60", "sm_70"))


@pytest.mark.parametrize(
    ("devices", "local_rank", "index", "precision"),
    [
        ("auto", 0, 0, "32-true"),
        ("auto", 3, 3, "32-true"),
        ("2", 1, 1, "32-true"),
        ("-1", 2, 2, "32-true"),
        ("2,", 0, 2, "16-mixed"),
        ("2,3", 0, 2, "16-mixed"),
        ("2,3", 1, 3, "16-mixed"),
        ("[3,1]", 1, 1, "16-mixed"),
    ],
)
def test_a_rank_asks_only_its_own_gpu_for_memory(monkeypatch, devices, local_rank, index, precision):
    asked = []
    v100 = SimpleNamespace(name="V100", major=7, minor=0, total_memory=16 << 30)
    monkeypatch.setattr(assembly, "this_machine", lambda: FOUR_GPUS)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: v100)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: asked.append(device) or (8 << 30, 16 << 30))
    data = SimpleNamespace(fits_fp16=True, micro_batch_size_for=lambda *_: 8)

    settings = parse_settings("fit", [f"--trainer.devices={devices}"])
    placement = assembly.placement_for(settings, assembly.accelerator_for(settings), data, local_rank)
    placement.micro_batch_size(data, SimpleNamespace(state_width=216), 42)
    assert asked == [torch.device("cuda", index)]
    assert placement.precision == precision
    assert placement.facts()["device_name"] == ("V100" if index else "GTX 1060")


def test_ddp_is_built_on_the_current_stream(monkeypatch):
    assert "torch.cuda.Stream()" in inspect.getsource(DDPStrategy._setup_model), "SameStreamDDP is no longer needed"
    strategy = fit._strategy("auto", SimpleNamespace(size=2))
    monkeypatch.setattr(strategy, "determine_ddp_device_ids", lambda: [1])
    monkeypatch.setattr(torch.cuda, "Stream", None)
    monkeypatch.setattr(lightning_internals, "DistributedDataParallel", lambda model, device_ids: (model, device_ids))
    assert strategy._setup_model("model") == ("model", [1])
