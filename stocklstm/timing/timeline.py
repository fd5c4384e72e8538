"""Cut time into labelled stretches, on the host's clock or on a GPU's."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable

import torch

from stocklstm.timing.gpu_queue import GpuQueue
from stocklstm.timing.kernel_time import KernelTimer
from stocklstm.timing.ledger import StepOnGpu

_MOST_PENDING = 1000  # marks that may pile up before they are passed on


class HostTimeline:
    """`mark(phase)` ends a stretch of `phase`, and `sink` is told its seconds.

    It is told of many stretches at once. A model's passes empty the CPU's caches, so summing after each is far slower.
    """

    def __init__(self, sink: Callable[[str, float], None]) -> None:
        self._sink = sink
        self._last = time.perf_counter()
        self._pending: deque[tuple[str, float] | Callable[[], None]] = deque()

    def mark(self, phase: str) -> None:
        self._pending.append((phase, time.perf_counter()))
        if len(self._pending) > _MOST_PENDING:
            self.drain(wait=True)

    def then(self, action: Callable[[], None]) -> None:
        """Run `action` once all earlier stretches have reached the sink."""
        self._pending.append(action)

    def end_step(self, phase: str, samples: int) -> StepOnGpu | None:
        """End a stretch of `phase`, and with it a step."""
        self.mark(phase)
        return None

    def drain(self, wait: bool) -> None:
        """With `wait`, pass on all that is pending. Without, it is left for a later call, to be done in bulk."""
        if not wait:
            return
        while self._pending:
            item = self._pending.popleft()
            if callable(item):
                item()
            else:
                phase, ended = item
                seconds = ended - self._last
                self._last = ended
                self._sink(phase, seconds)


class DeviceTimeline:
    """Like HostTimeline, but with CUDA events that are read later, once the GPU has passed them.

    A stretch lasts from when the GPU finishes the work queued before it until it finishes the work queued in it.
    So a kernel is charged to the phase that launched it, and the loader only for the time that the GPU sat idle.
    """

    def __init__(self, sink: Callable[[str, float], None], queue: GpuQueue) -> None:
        self._sink = sink
        self._queue = queue
        self._spare_events: list[torch.cuda.Event] = []
        self._pending: deque[tuple[str, torch.cuda.Event] | Callable[[], None]] = deque()
        self._last_event = queue.record()
        self._kernels = KernelTimer(queue)

    @property
    def is_measuring_kernels(self) -> bool:
        return not self._kernels.is_done

    def mark(self, phase: str) -> None:
        if self._queue.is_capturing():
            return
        spare = self._spare_events.pop() if self._spare_events else None
        self._pending.append((phase, self._queue.record(spare)))
        if not self._kernels.is_done:
            self._kernels.mark(phase)
        if len(self._pending) > _MOST_PENDING:  # the script may never end a step
            self.drain(wait=False)

    def then(self, action: Callable[[], None]) -> None:
        self._pending.append(action)

    def end_step(self, phase: str, samples: int) -> StepOnGpu:
        """End a stretch of `phase`, and with it a step."""
        self.mark(phase)
        if self._queue.is_capturing():
            return StepOnGpu(is_disturbed=True)
        if self._kernels.is_done:
            return StepOnGpu(kernel_seconds=self._kernels.seconds_for(samples))
        self._kernels.end_step(samples)
        return StepOnGpu(is_disturbed=True)

    def drain(self, wait: bool) -> None:
        """Pass on the stretches that the GPU has finished. With `wait`, wait for it to finish them all."""
        if self._queue.is_capturing():
            return
        while self._pending:
            item = self._pending[0]
            if callable(item):
                item()
                self._pending.popleft()
                continue
            phase, event = item
            if wait:
                event.synchronize()
            elif not event.query():
                return
            self._sink(phase, self._last_event.elapsed_time(event) / 1000)
            self._spare_events.append(self._last_event)
            self._last_event = event
            self._pending.popleft()
