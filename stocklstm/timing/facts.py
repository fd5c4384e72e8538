"""What `compare` needs beside the timings of a model that is not ours."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stocklstm.hardware.machine import this_machine
from stocklstm.storage import stamp


def timing_facts(device: Mapping[str, Any], precision: str, settings: dict[str, Any]) -> dict[str, Any]:
    """`device` is from `device_facts`, perhaps in another Python."""
    machine = replace(this_machine(), torch=device["torch"], torch_cuda=device["torch_cuda"])
    return {
        **stamp("timing"),
        "device": device["type"],
        "device_name": device["gpu_name"] or machine.cpu,
        "precision": precision,
        "machine": machine.as_dict(),
        "settings": settings,
    }
