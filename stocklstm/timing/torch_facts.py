"""What only the process that trains knows about its device, its torch and its loader."""

from typing import Any

import torch
from torch.utils.data import DataLoader


def device_facts(device: torch.device) -> dict[str, Any]:
    return {
        "type": device.type,
        "gpu_name": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "torch": str(torch.__version__),
        "torch_cuda": torch.version.cuda,
    }


def loader_settings(loader: object) -> dict[str, Any]:
    """The settings that bear on speed. Anything but a DataLoader, such as a list of batches, has none."""
    if not isinstance(loader, DataLoader):
        return {}
    return {
        "batch_size": loader.batch_size,
        "num_workers": loader.num_workers,
        "pin_memory": loader.pin_memory,
        "persistent_workers": loader.persistent_workers,
    }
