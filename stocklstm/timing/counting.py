"""Count the samples in anybody's batch."""

from collections.abc import Mapping
from typing import Any

from torch.nn.utils.rnn import PackedSequence


def count_samples(batch: Any, depth: int = 5) -> int:
    """The length of the first tensor. `depth` ends the search in objects that refer to themselves, as enums do."""
    if isinstance(samples := getattr(batch, "num_samples", None), int):
        return samples
    if isinstance(batch, PackedSequence):
        return int(batch.batch_sizes[0])
    if isinstance(shape := getattr(batch, "shape", None), tuple):
        return shape[0] if shape else 0
    if not isinstance(batch, Mapping | list | tuple):
        batch = getattr(batch, "__dict__", {})
    parts = () if depth == 0 else batch.values() if isinstance(batch, Mapping) else batch
    return next(filter(None, (count_samples(part, depth - 1) for part in parts)), 0)
