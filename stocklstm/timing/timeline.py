"""Cut time into labelled stretches, on the host's clock or on a GPU's."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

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

    `sink` is also told for how much of the stretch the GPU waited for the host: the part of the host's time in it
    that came after the GPU had run out of earlier work.
    """

    def __init__(
        self,
        sink: Callable[[str, float, float], None],
        new_event: Callable[[], Any] = lambda: torch.cuda.Event(enable_timing=True),
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._sink = sink
        self._new_event = new_event
        self._clock = clock
        self._spare_events: list[Any] = []
        self._pending: deque[tuple[str, Any, float] | Callable[[], None]] = deque()
        self._last_event = self._record_event()
        self._last_marked = clock()  # when the host queued that event
        self._behind = 0.0  # how many seconds the GPU lagged behind the host at the last event

    def mark(self, phase: str) -> None:
        self._pending.append((phase, self._record_event(), self._clock()))
        if len(self._pending) > _MOST_PENDING:  # the script may never end a step
            self.drain(wait=False)

    def then(self, action: Callable[[], None]) -> None:
        self._pending.append(action)

    def drain(self, wait: bool) -> None:
        """Pass on the stretches that the GPU has finished. With `wait`, wait for it to finish them all."""
        while self._pending:
            item = self._pending[0]
            if callable(item):
                item()
                self._pending.popleft()
                continue
            phase, event, marked = item
            if wait:
                event.synchronize()
            elif not event.query():
                return

            on_gpu = self._last_event.elapsed_time(event) / 1000
            on_host = marked - self._last_marked
            gpu_waiting = min(on_gpu, max(0.0, on_host - self._behind))
            self._sink(phase, on_gpu, gpu_waiting)
            # The clocks drift, so bound the lag: at least 0, and at most the time since the event was queued.
            behind = max(0.0, self._behind + on_gpu - on_host)
            self._behind = min(behind, self._clock() - marked)

            self._spare_events.append(self._last_event)
            self._last_event = event
            self._last_marked = marked
            self._pending.popleft()

    def _record_event(self) -> Any:
        event = self._spare_events.pop() if self._spare_events else self._new_event()
        event.record()
        return event
