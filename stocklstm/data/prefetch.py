"""Bring batches to the card ahead of the step, for a panel too large to live there."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from stocklstm.data.background import ahead

if TYPE_CHECKING:
    from stocklstm.data.batches import Batch

DEPTH = 2


def prefetched(pinned: Iterator["Batch"], device: torch.device) -> Iterator["Batch"]:
    """A thread gathers into pinned memory and copies on a side stream. The step's stream waits; the host does not."""
    side = torch.cuda.Stream(device)

    def copies() -> Iterator[tuple["Batch", torch.cuda.Event]]:
        torch.cuda.set_device(device)
        for batch in pinned:
            with torch.cuda.stream(side):
                on_card = replace(batch, y=batch.y.pin_memory()).to(device, non_blocking=True)
            yield on_card, side.record_event()

    for batch, copied in ahead(copies(), DEPTH):
        stream = torch.cuda.current_stream(device)
        stream.wait_event(copied)
        for tensor in (batch.x, batch.y):
            tensor.record_stream(stream)  # or the allocator could hand it to the next copy too early
        yield batch
