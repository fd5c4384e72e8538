"""Read from torch's objects what a timing needs: the device, a loader's settings, and the samples in a batch."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import DataLoader


def device_facts(device: torch.device) -> dict[str, Any]:
    """Return what only the process that trains knows about its device and its torch."""
    return {
        "type": device.type,
        "gpu_name": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "torch": str(torch.__version__),
        "torch_cuda": torch.version.cuda,
    }


def loader_settings(loader: object) -> dict[str, Any]:
    """Return the settings that bear on speed. Anything but a DataLoader, such as a list of batches, has none."""
    if not isinstance(loader, DataLoader):
        return {}
    return {
        "batch_size": loader.batch_size,
        "num_workers": loader.num_workers,
        "pin_memory": loader.pin_memory,
        "persistent_workers": loader.persistent_workers,
    }


def count_samples(batch: Any, depth: int = 5) -> int:
    """Count the samples in a batch of any make: its `num_samples`, or else the length of its first tensor.

    `depth` stops the search in objects that refer to themselves, as enums do.
    """
    samples = getattr(batch, "num_samples", None)
    if isinstance(samples, int):
        return samples
    if isinstance(batch, PackedSequence):
        return int(batch.batch_sizes[0])
    shape = getattr(batch, "shape", None)
    if isinstance(shape, tuple):
        return shape[0] if shape else 0
    if depth == 0:
        return 0

    if isinstance(batch, Mapping):
        parts: Any = batch.values()
    elif isinstance(batch, (list, tuple)):
        parts = batch
    else:
        parts = getattr(batch, "__dict__", {}).values()
    for part in parts:
        samples = count_samples(part, depth - 1)
        if samples:
            return samples
    return 0


def first_shape(batch: Any) -> tuple[int, ...]:
    """Return the shape of the batch's inputs, which come first. It is empty if they are no tensor or array."""
    while isinstance(batch, (list, tuple, Mapping)) and batch:
        batch = next(iter(batch.values() if isinstance(batch, Mapping) else batch))
    shape = getattr(batch, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else ()


def count_loaded_samples(batch: Any) -> int:
    """Count as `count_samples` does, but know a batch of [days, samples, features] by the length of its labels."""
    inputs = labels = batch
    if isinstance(batch, (list, tuple)) and batch:
        inputs = batch[0]
        labels = batch[-1]
    if isinstance(inputs, torch.Tensor) and isinstance(labels, torch.Tensor):
        shape = inputs.shape
        if inputs is not labels and len(shape) == 3 and labels.dim() and shape[1] == labels.shape[0]:
            return shape[1]
        if shape:
            return shape[0]
    return count_samples(batch)
