"""How much goes where, from the hardware's size. No stopwatch decides, so a seeded run repeats."""

import gc

import torch

DEFAULT_STATE_WIDTH = 3 * 72  # layers times hidden size

# On a CPU, about 1,000 windows of 21 days are fastest: fewer waste calls, and more fall out of the cache.
_CPU_STATE_VALUES = 1024 * 21 * DEFAULT_STATE_WIDTH
# An estimate: cuDNN keeps about 6 values for each state value, and needs as much again to work in.
_VALUES_PER_STATE = 14
_VALUES_PER_INPUT = 5  # the batch, its padded copy, cuDNN's own, and two batches on their way
_DAYS_THAT_FILL_A_CARD = 1 << 15
_ACTIVATION_SHARE = 0.25
_CONTEXT_BYTES = 1 << 30


def input_dtype(precision: str, device_type: str) -> torch.dtype:
    """The type that the LSTM computes in. A panel stored in it is half the size and is never cast."""
    if precision in ("16-mixed", "bf16-mixed") and device_type == "cuda":
        return torch.float16  # autocast runs cuDNN's LSTM in fp16 under both
    return torch.bfloat16 if precision == "bf16-mixed" else torch.float32


def micro_batch_size(
    steps: int, state_width: int, dtype: torch.dtype, card_bytes: int | None, features: int = 0
) -> int:
    """Sequences of `steps` days in one pass. `card_bytes` is from `usable_card_bytes`, or None off a card."""
    if card_bytes is None:
        return max(64, _CPU_STATE_VALUES // (steps * max(state_width, features // 2)) // 8 * 8)
    values = steps * (state_width * _VALUES_PER_STATE + features * _VALUES_PER_INPUT)
    by_memory = int(card_bytes * _ACTIVATION_SHARE) // (values * dtype.itemsize)
    by_indexing = 2**30 // (steps * max(4 * state_width, features))  # cuDNN indexes with 32 bits; stay at half
    most = min(by_memory, by_indexing)
    return most // 8 * 8 or max(1, most)


def scoring_limit(steps: int, training_days: int) -> int:
    """On a card, scoring takes no more sequence-days than a step of training, unless that would leave it idle."""
    return max(1, max(training_days, _DAYS_THAT_FILL_A_CARD) // steps)


def usable_card_bytes(device: torch.device) -> int:
    """The card's size, or less if so much is taken that a pass would need over half of what is free."""
    free, total = card_memory(device)
    return min(total, int(free / 2 / _ACTIVATION_SHARE))


def card_memory(device: torch.device) -> tuple[int, int]:
    """Free and total bytes, once an earlier fit's panel, which a reference cycle keeps alive, is gone."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)


def panel_fits(panel_bytes: int, free_bytes: int, card_bytes: int) -> bool:
    return panel_bytes + card_bytes * _ACTIVATION_SHARE + _CONTEXT_BYTES <= free_bytes
