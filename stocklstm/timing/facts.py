"""What `compare` needs beside the timings of a model that is not ours."""

from typing import Any

import torch
from torch.utils.data import DataLoader

from stocklstm.hardware.machine import this_machine
from stocklstm.storage import stamp


def timing_facts(device: torch.device, precision: str, settings: dict[str, Any]) -> dict[str, Any]:
    machine = this_machine()
    return {
        **stamp("timing"),
        "device": device.type,
        "device_name": torch.cuda.get_device_name(device) if device.type == "cuda" else machine.cpu,
        "precision": precision,
        "machine": machine.as_dict(),
        "settings": settings,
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
