"""Serve batches: one gather from the panel for each, with no Python per sample and no worker processes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch

from stocklstm.data.background import prefetch
from stocklstm.data.table import NO_LABEL
from stocklstm.data.windows.plan import BatchPlan


@dataclass
class Batch:
    """The last K of the T days are scored. A short sequence is padded on the right, with labels of -1 or NaN."""

    x: torch.Tensor  # [T, B, features], contiguous
    y: torch.Tensor  # [K, B]
    first: torch.Tensor  # [B], the table row on which each sequence's first window ends
    num_samples: int  # real labels, known without asking the device
    samples_over_ranks: int
    weight: float  # multiplies the summed loss, so that a step's micro-batches add up to its mean loss
    wanted: torch.Tensor | None = None  # [K, B], in shared scoring: the days to score, labelled or not

    def to(self, device: torch.device, non_blocking: bool = False) -> "Batch":
        if self.x.device == device:
            return self
        x, y = (tensor.to(device, non_blocking=non_blocking) for tensor in (self.x, self.y))
        return replace(self, x=x, y=y)


@dataclass(frozen=True)
class BatchSource:
    """The panel and its labels, on the GPU if they fit there and else on the host."""

    panel: torch.Tensor  # [rows, features]
    labels: torch.Tensor  # [rows], the label of the window that ends on each row
    look_back: int
    device: torch.device  # where batches are wanted
    served: list[int] = field(default_factory=list)  # the latest batch's size, for the out-of-memory message

    @property
    def streams_to_gpu(self) -> bool:
        return self.device.type == "cuda" and not self.panel.is_cuda

    def batches(self, epoch: BatchPlan, start: int = 0) -> Iterator[Batch]:
        gathered = self._gather(epoch, start)
        return _prefetched(gathered, self.device) if self.streams_to_gpu else gathered

    def _gather(self, epoch: BatchPlan, start: int) -> Iterator[Batch]:
        panel_device, warm = self.panel.device, self.look_back - 1
        # The epoch's order goes to the panel's device once, so that no step copies or waits.
        firsts = torch.from_numpy(epoch.first).to(panel_device)
        counts = None if epoch.count is None else torch.from_numpy(epoch.count).to(panel_device)
        masks = None if epoch.wanted is None else torch.from_numpy(epoch.wanted).to(panel_device)
        steps = torch.arange(-warm, max(epoch.longest, default=1), device=panel_device, dtype=firsts.dtype)[:, None]
        for i in range(start, len(epoch.starts)):
            # A rank with no sequences left runs one without labels, so that all ranks run the same micro-batch count.
            part = slice(epoch.starts[i], epoch.stops[i]) if epoch.labels[i] else slice(0, 1)
            first, offsets = firsts[part], steps[: warm + epoch.longest[i]]
            self.served[:] = [len(first)]
            rows = first + (offsets if counts is None else torch.minimum(offsets, counts[part] - 1))  # [T, B]
            shape = rows.numel(), self.panel.shape[1]
            x = torch.empty(shape, dtype=self.panel.dtype, device=panel_device, pin_memory=self.streams_to_gpu)
            torch.index_select(self.panel, 0, rows.view(-1), out=x)
            y = self.labels[rows[warm:]]
            y, padding = (y, torch.nan) if y.is_floating_point() else (y.long(), NO_LABEL)
            wanted = None if masks is None else masks[part, : len(y)].T
            if not epoch.labels[i]:
                y.fill_(padding)
            elif wanted is not None:
                y.masked_fill_(~wanted, padding)
            elif counts is not None:
                y.masked_fill_(offsets[warm:] >= counts[part], padding)
            counted = epoch.labels[i], epoch.labels_over_ranks[i], epoch.weights[i]
            yield Batch(x.view(*rows.shape, -1), y, first, *counted, wanted)


class Loader:
    """What Lightning iterates over. `position` is called at the first batch, once a resumed trainer knows it."""

    def __init__(self, windows: BatchSource, length: int, position: Callable[[], tuple[BatchPlan, int]]) -> None:
        self._windows, self._length, self._position = windows, length, position

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        yield from self._windows.batches(*self._position())


def _prefetched(pinned: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """For a panel too large for the GPU: a thread copies batches on a side stream, so that the host never waits."""
    side = torch.cuda.Stream(device)

    def copies() -> Iterator[tuple[Batch, torch.cuda.Event]]:
        torch.cuda.set_device(device)
        for batch in pinned:
            with torch.cuda.stream(side):
                on_gpu = replace(batch, y=batch.y.pin_memory()).to(device, non_blocking=True)
            yield on_gpu, side.record_event()

    for batch, copied in prefetch(copies(), depth=2):
        stream = torch.cuda.current_stream(device)
        stream.wait_event(copied)
        for tensor in (batch.x, batch.y):
            tensor.record_stream(stream)  # or the allocator could hand it to the next copy too early
        yield batch
