"""Size micro-batches and place the panel by the hardware's memory. Nothing is timed, so a seeded run repeats."""

import ctypes
import gc
import platform
import sys
from functools import cache

import torch

from stocklstm.errors import UserError
from stocklstm.hardware.machine import this_machine

DEFAULT_STATE_WIDTH = 3 * 72  # layers times hidden size

# On a CPU, about 1,000 windows of 21 days are fastest: fewer waste calls, and more fall out of the cache.
_CPU_STATE_VALUES = 1024 * 21 * DEFAULT_STATE_WIDTH
# An estimate: cuDNN keeps about 6 values for each state value, and needs as much again to work in.
_VALUES_PER_STATE = 14
_VALUES_PER_INPUT = 5  # the batch, its padded copy, cuDNN's own, and two prefetched batches
_DAYS_THAT_FILL_A_GPU = 1 << 15
_ACTIVATION_SHARE = 0.25
_CONTEXT_BYTES = 1 << 30
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def input_dtype(precision: str, device_type: str) -> torch.dtype:
    """The type that the LSTM computes in. A panel stored in it is half the size and is never cast."""
    if precision in ("16-mixed", "bf16-mixed") and device_type == "cuda":
        return torch.float16  # autocast runs cuDNN's LSTM in fp16 under both
    return torch.bfloat16 if precision == "bf16-mixed" else torch.float32


def micro_batch_size(days: int, state_width: int, dtype: torch.dtype, gpu_bytes: int | None, features: int = 0) -> int:
    """How many sequences of this length it holds. `gpu_bytes` is from `usable_gpu_bytes`, or None off a GPU."""
    if gpu_bytes is None:
        return max(64, _CPU_STATE_VALUES // (days * max(state_width, features // 2)) // 8 * 8)
    values = days * (state_width * _VALUES_PER_STATE + features * _VALUES_PER_INPUT)
    by_memory = int(gpu_bytes * _ACTIVATION_SHARE) // (values * dtype.itemsize)
    by_indexing = 2**30 // (days * max(4 * state_width, features))  # cuDNN indexes with 32 bits; stay at half
    most = min(by_memory, by_indexing)
    return most // 8 * 8 or max(1, most)


def scoring_limit(days: int, training_days: int) -> int:
    """The most sequences to score at once on a GPU: a training step's worth of days, or enough to keep the GPU busy."""
    return max(1, max(training_days, _DAYS_THAT_FILL_A_GPU) // days)


def usable_gpu_bytes(device: torch.device) -> int:
    """The GPU's memory, or less if so much is in use that a micro-batch would need over half of what is free."""
    free, total = gpu_memory(device)
    return min(total, int(free / 2 / _ACTIVATION_SHARE))


def gpu_memory(device: torch.device) -> tuple[int, int]:
    """Free and total bytes. Collect garbage first, since a reference cycle keeps an earlier fit's panel alive."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)


def panel_fits(panel_bytes: int, free_bytes: int, gpu_bytes: int) -> bool:
    return panel_bytes + gpu_bytes * _ACTIVATION_SHARE + _CONTEXT_BYTES <= free_bytes


@cache
def keep_freed_memory() -> bool:
    """Stop glibc from giving freed memory back after each step. The page faults would halve a CPU's speed."""
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # Older glibc caps the threshold at 32 MB; there, turn mapping off instead.
    unmapped = mallopt(_M_MMAP_THRESHOLD, 1 << 30) or mallopt(_M_MMAP_MAX, 0)
    return bool(unmapped and mallopt(_M_TRIM_THRESHOLD, 2**31 - 1))


def require_room_for_weights(count: int) -> None:
    """Before they are made: the system would end the process without a word. Each has a gradient and two moments."""
    needed, memory = 16 * count, this_machine().memory_bytes
    if needed > max(memory, this_machine().gpu_bytes or 0):
        raise UserError(
            f"The model has {count:,} weights. Training them takes {needed / 1e9:,.0f} GB, and this machine has "
            f"{memory / 1e9:,.0f}. Lower --model.hidden_size, num_layers, head_sizes or pad_features_to."
        )
