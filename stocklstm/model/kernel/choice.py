"""The choice of the LSTM's kernel. It goes by the hardware and the shape, never by timing, so a seeded run repeats."""

import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import torch
from torch import nn

from stocklstm.common.torch_internals import cpu_capabilities, has_hooks, shows_hooks_and_transforms

# For layers of up to this many weights: the smallest micro-batch at which the fused kernel keeps up with torch.
# A thread reads all weights for each day of a tile, which pays only while they stay in its cache or the tile is full.
# docs/benchmarks.md has the measurements.
_FEWEST_SEQUENCES = {10_000: 1, 50_000: 8, 140_000: 32, 300_000: 96}
# Registers twice as wide take more sequences to fill.
_FEWEST_SEQUENCES_AVX512 = {10_000: 1, 50_000: 16, 140_000: 32, 300_000: 96}
_FEWEST_SEQUENCES_AMX = {50_000: 1, 140_000: 8, 300_000: 16, 530_000: 32}


@dataclass(frozen=True)
class Kernel:
    """The kernel that was chosen."""

    name: str  # fused or torch
    reason: str = ""  # why it is not the fused one, where that could be a surprise


def choose_kernel(asked: str, lstm: nn.Module, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
    """Choose the kernel for an LSTM that computes in `dtype`, on micro-batches of this many `sequences`."""
    if asked == "torch" or (asked == "auto" and device_type != "cpu"):
        return Kernel("torch")
    reason = _obstacle(lstm, device_type, dtype)
    if not reason and asked == "auto":
        reason = _disadvantage(lstm, dtype, sequences)
    return Kernel("torch", reason) if reason else Kernel("fused")


def _obstacle(lstm: nn.Module, device_type: str, dtype: torch.dtype) -> str:
    """Say why the fused kernel cannot run, or return "" if it can."""
    if device_type != "cpu":
        return "the fused kernel runs only on a CPU"
    if dtype not in (torch.float32, torch.bfloat16):
        return "the fused kernel computes only in fp32 and bf16"
    if type(lstm) is not nn.LSTM or lstm.bidirectional or lstm.batch_first or lstm.proj_size or not lstm.bias:
        return "the fused kernel runs only a plain nn.LSTM"
    if next(lstm.parameters()).dtype != torch.float32:
        return "the fused kernel needs weights in fp32"
    if not shows_hooks_and_transforms(lstm):
        return f"torch {torch.__version__} does not tell the fused kernel of hooks and torch.func"
    if has_hooks(lstm):
        return "the fused kernel would skip the LSTM's hooks"
    if not _has_numba():
        return "Numba is not installed"
    return ""


def _disadvantage(lstm: nn.Module, dtype: torch.dtype, sequences: int) -> str:
    """Say why torch's kernel would be faster, or return "" if it would not."""
    assert isinstance(lstm, nn.LSTM)
    widest_input = max(lstm.hidden_size, lstm.input_size)
    weights = 4 * lstm.hidden_size * (lstm.hidden_size + widest_input)
    fewest = next((count for most, count in _limits(dtype).items() if weights <= most), None)
    if fewest is None:
        return "the fused kernel gains nothing on layers this wide"
    if sequences < fewest:
        return f"the fused kernel gains only from {fewest} sequences in a micro-batch, and there are {sequences}"
    return ""


def _limits(dtype: torch.dtype) -> dict[int, int]:
    processor = cpu_capabilities()
    if dtype == torch.bfloat16 and processor.get("amx_bf16") and sys.platform == "linux":
        return _FEWEST_SEQUENCES_AMX
    return _FEWEST_SEQUENCES_AVX512 if processor.get("avx512_f") else _FEWEST_SEQUENCES


@cache
def _has_numba() -> bool:
    return find_spec("numba") is not None
