"""What `compare` needs beside the timings of a model that is not ours."""

from typing import Any

import torch

from stocklstm.hardware.machine import this_machine
from stocklstm.storage import stamp


def timing_facts(device: torch.device, precision: str, settings: dict[str, Any]) -> dict[str, Any]:
    machine = this_machine()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else machine.cpu
    facts = {"device": device.type, "device_name": name, "precision": precision, "machine": machine.as_dict()}
    return stamp("timing") | facts | {"settings": settings}


def loader_settings(loader: object) -> dict[str, Any]:
    names = ("batch_size", "num_workers", "pin_memory", "persistent_workers")
    return {name: getattr(loader, name) for name in names} if isinstance(loader, torch.utils.data.DataLoader) else {}
