"""Size micro-batches and place the panel by the hardware's memory. Nothing is timed, so a seeded run repeats."""

import ctypes
import gc
import platform
import sys
from functools import cache

import pyarrow as pa
import torch

from stocklstm.common.errors import UserError
from stocklstm.hardware.machine import this_machine

DEFAULT_STATE_WIDTH = 3 * 72  # layers times hidden size

# On a CPU, about 1,000 windows of 21 days are fastest. With fewer, calls dominate; more overflow the cache.
_CPU_STATE_VALUES = 1024 * 21 * DEFAULT_STATE_WIDTH
# An estimate: cuDNN keeps about 6 values for each state value, and needs as much again to work in.
_VALUES_PER_STATE = 14
_VALUES_PER_INPUT = 5  # the batch, its padded copy, cuDNN's own, and two prefetched batches
_DAYS_THAT_FILL_A_GPU = 1 << 15
_ACTIVATION_SHARE = 0.25  # of a GPU's memory, for one micro-batch
_CONTEXT_BYTES = 1 << 30  # for CUDA itself
_MOST_VALUES_IN_TENSOR = 1 << 30  # cuDNN indexes with signed 32 bits; stay at half of that
_GATES = 4
_BYTES_TO_TRAIN_A_WEIGHT = 16  # four floats: the weight, its gradient and Adam's two moments

# The parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4


def input_dtype(precision: str, device_type: str) -> torch.dtype:
    """Return the type that the LSTM computes in. A panel stored in 16 bits is half the size and is never cast."""
    if precision in ("16-mixed", "bf16-mixed") and device_type == "cuda":
        return torch.float16  # autocast runs cuDNN's LSTM in fp16 under both
    return torch.bfloat16 if precision == "bf16-mixed" else torch.float32


def micro_batch_size(days: int, state_width: int, dtype: torch.dtype, gpu_bytes: int | None, features: int = 0) -> int:
    """Return how many sequences of this length a micro-batch holds.

    `gpu_bytes` is `usable_gpu_bytes`, or None off a GPU.
    """
    if gpu_bytes is None:
        width = max(state_width, features // 2)  # with very many features, the input fills the cache first
        by_cache = _CPU_STATE_VALUES // (days * width)
        return max(64, _down_to_multiple_of_8(by_cache))

    values_in_sequence = days * (state_width * _VALUES_PER_STATE + features * _VALUES_PER_INPUT)
    by_memory = int(gpu_bytes * _ACTIVATION_SHARE) // (values_in_sequence * dtype.itemsize)
    widest_tensor = max(_GATES * state_width, features)
    by_indexing = _MOST_VALUES_IN_TENSOR // (days * widest_tensor)
    most = min(by_memory, by_indexing)
    if most < 8:
        return max(1, most)
    return _down_to_multiple_of_8(most)


def scoring_limit(days: int, training_days: int) -> int:
    """Return the most sequences to score at once on a GPU: a training step's worth of days, or enough to fill it."""
    days_at_once = max(training_days, _DAYS_THAT_FILL_A_GPU)
    return max(1, days_at_once // days)


def usable_gpu_bytes(device: torch.device) -> int:
    """Return the GPU's memory, or less if so much is in use that a micro-batch would need over half of what is free."""
    free, total = gpu_memory(device)
    return min(total, int(free / 2 / _ACTIVATION_SHARE))


def gpu_memory(device: torch.device) -> tuple[int, int]:
    """Return the free and the total bytes. Garbage is collected first, since it may hold an earlier fit's panel."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)


def panel_fits(panel_bytes: int, free_bytes: int, gpu_bytes: int) -> bool:
    """Return whether the panel can stay on the GPU beside a micro-batch."""
    return panel_bytes + gpu_bytes * _ACTIVATION_SHARE + _CONTEXT_BYTES <= free_bytes


@cache
def keep_freed_memory() -> bool:
    """Stop glibc from giving freed memory back after each step, and return whether that worked.

    The page faults of taking it again would halve a CPU's speed.
    """
    if not _has_glibc():
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # Large blocks must come from the heap, since a mapped one is given back at once. Older glibc caps the threshold
    # at 32 MB; there, turn mapping off instead.
    uses_heap = mallopt(_M_MMAP_THRESHOLD, 1 << 30) or mallopt(_M_MMAP_MAX, 0)
    if not uses_heap:
        return False
    return bool(mallopt(_M_TRIM_THRESHOLD, 2**31 - 1))


def release_freed_memory() -> None:
    """Give back the memory that `keep_freed_memory` has kept.

    Call it between two kinds of work, since the free blocks that one leaves seldom suit the next.
    """
    pa.default_memory_pool().release_unused()
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _has_glibc() -> bool:
    return sys.platform == "linux" and platform.libc_ver()[0] == "glibc"


def require_room_for_weights(count: int) -> None:
    """Refuse a model that is too large to train.

    Call it before the weights are made, or the system may end the process without a message.
    """
    machine = this_machine()
    needed = _BYTES_TO_TRAIN_A_WEIGHT * count
    if needed > max(machine.memory_bytes, machine.gpu_bytes or 0):
        raise UserError(
            f"The model has {count:,} weights. Training them takes {needed / 1e9:,.0f} GB, and this machine has "
            f"{machine.memory_bytes / 1e9:,.0f}. Lower --model.hidden_size, num_layers, head_sizes or pad_features_to."
        )


def _down_to_multiple_of_8(count: int) -> int:
    """Round down to a multiple of 8, in which tensor cores and vector registers work."""
    return count // 8 * 8
