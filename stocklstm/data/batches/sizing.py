"""How many sequences are computed at once."""

import torch

from stocklstm.config.options import DataOptions
from stocklstm.hardware import memory


def suitable_micro_batch_size(
    options: DataOptions,
    *,
    labels_per_sequence: int,
    features: int,
    state_width: int,
    dtype: torch.dtype,
    gpu_bytes: int | None,
    scoring: bool,
) -> int:
    """A size for the model's shape and the memory. `gpu_bytes` is None on a CPU."""
    days = days_in_sequence(options.look_back, labels_per_sequence)
    size = memory.micro_batch_size(days, state_width, dtype, gpu_bytes, features)
    if scoring and gpu_bytes is not None:
        # Scoring should not be what sets a run's peak memory, so it is held to the days of a training step.
        days_in_training = days_in_sequence(options.look_back, options.labels_per_sequence)
        days_in_step = options.batch_size * days_in_training // options.labels_per_sequence
        return min(size, memory.scoring_limit(days, days_in_step))
    return size


def days_in_sequence(look_back: int, labels: int) -> int:
    return look_back - 1 + labels
