"""Count the samples in a batch of any make."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence


def count_samples(batch: Any, depth: int = 5) -> int:
    """`num_samples`, or the first tensor's length. `depth` stops the search in self-referring objects, like enums."""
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
    """Of the batch's inputs, which come first. It is empty if they are no tensor or array."""
    while isinstance(batch, (list, tuple, Mapping)) and batch:
        batch = next(iter(batch.values() if isinstance(batch, Mapping) else batch))
    shape = getattr(batch, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else ()


def count_loaded_samples(batch: Any) -> int:
    """Like `count_samples`, but it also knows a batch of [days, samples, features] by the length of its labels."""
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
