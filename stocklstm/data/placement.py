"""How much goes where, as pure functions of the hardware's size. No stopwatch decides, so a seeded run repeats."""

import torch

DEFAULT_STATE_WIDTH = 3 * 72  # layers times hidden size

# On a CPU, about 1,000 windows of 21 days are fastest: fewer waste calls, and more fall out of the cache.
_CPU_STATE_VALUES = 1024 * 21 * DEFAULT_STATE_WIDTH
# An estimate: cuDNN keeps about 6 values for each state value, and needs as much again to work in.
_VALUES_PER_STATE = 14
_ACTIVATION_SHARE = 0.25
_CONTEXT_BYTES = 1 << 30


def input_dtype(precision: str, device_type: str) -> torch.dtype:
    """The type that the LSTM computes in. A panel stored in it is half the size and is never cast."""
    if precision in ("16-mixed", "bf16-mixed") and device_type == "cuda":
        return torch.float16  # autocast runs cuDNN's LSTM in fp16 under both
    return torch.bfloat16 if precision == "bf16-mixed" else torch.float32


def micro_batch_size(steps: int, state_width: int, dtype: torch.dtype, card_bytes: int | None) -> int:
    """Sequences of `steps` days in one pass. `card_bytes` is the card's total memory, or None off a card."""
    per_sequence = steps * state_width
    if card_bytes is None:
        return max(64, _CPU_STATE_VALUES // per_sequence // 8 * 8)
    by_memory = int(card_bytes * _ACTIVATION_SHARE) // (per_sequence * _VALUES_PER_STATE * dtype.itemsize)
    by_indexing = 2**30 // (4 * per_sequence)  # cuDNN indexes the gates with 32 bits; stay at half
    return max(8, min(by_memory, by_indexing) // 8 * 8)


def panel_fits(panel_bytes: int, free_bytes: int, card_bytes: int) -> bool:
    return panel_bytes + card_bytes * _ACTIVATION_SHARE + _CONTEXT_BYTES <= free_bytes
