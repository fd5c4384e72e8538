"""What the timer asks of a GPU. It is always the model's GPU, which need not be the current one."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from stocklstm.torch_internals import spin_gpu

_MOST_CYCLES_PER_SECOND = 3e9  # no GPU's clock is faster


@dataclass(frozen=True)
class GpuQueue:
    device: torch.device

    def record(self, spare: torch.cuda.Event | None = None) -> torch.cuda.Event:
        """Queue an event, which notes when the GPU reaches it. One that is no longer needed may be used again."""
        event = spare or torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event

    def hold(self, seconds: float) -> None:
        """Keep the GPU from what is queued next for at least this long. The host goes on."""
        with torch.cuda.device(self.device):
            spin_gpu(int(seconds * _MOST_CYCLES_PER_SECOND))

    def is_capturing(self) -> bool:
        """While a script captures a CUDA graph, nothing runs, and to ask about an event would spoil the capture.

        A capture is always on the current device.
        """
        return torch.cuda.is_current_stream_capturing()
