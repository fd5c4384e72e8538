"""Cut time into labelled stretches, on the host's clock or on a GPU's."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch

from stocklstm.common.torch_internals import spin_gpu
from stocklstm.timing.ledger import STEP_PHASES, WARM_UP_STEPS

_MOST_PENDING = 1000  # marks that may pile up before they are passed on

# For measuring the kernels' time.
_WANTED_STEPS = 2
_MOST_TRIES = 4
_MOST_STRETCHES = 2000  # in a step; a script may never end one
_LEAST_HOLD_SECONDS = 0.0005
_MOST_HOLD_SECONDS = 0.25
_MOST_DOUBT = 0.05  # the share of a step's time that may be of unknown use
_PHASES_OF_THE_HOST = ("input", "transfer", "logging")  # they launch next to no kernels

_MOST_CYCLES_PER_SECOND = 3e9  # no GPU's clock is faster


class HostTimeline:
    """A timeline on the host's clock. `mark(phase)` ends a stretch of `phase`, and `sink` is told its seconds.

    The sink gets many stretches at once. A model's passes empty the CPU's caches, so summing after each is far slower.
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

    def end_step(self, phase: str, samples: int) -> tuple[None, bool]:
        """End a stretch of `phase`, and with it a step, which has no kernel time and is never disturbed."""
        self.mark(phase)
        return None, False

    def drain(self, wait: bool) -> None:
        """Pass all pending stretches to the sink. Without `wait`, they are left for a later call, to go in bulk."""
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
    """A timeline of CUDA events, which are read later, once the GPU has passed them.

    A stretch lasts from when the GPU finishes the work queued before it until it finishes the work queued in it. So a
    kernel is charged to the phase that launched it, and the loader only for the time that the GPU sat idle.
    """

    def __init__(self, sink: Callable[[str, float], None], device: torch.device) -> None:
        self._sink = sink
        self._device = device
        self._spare_events: list[torch.cuda.Event] = []
        self._pending: deque[tuple[str, torch.cuda.Event] | Callable[[], None]] = deque()
        self._last_event = _record_event(device)
        self._kernels = _KernelTimer(device)

    @property
    def is_measuring_kernels(self) -> bool:
        return not self._kernels.is_done

    def mark(self, phase: str) -> None:
        if is_capturing():
            return
        spare = self._spare_events.pop() if self._spare_events else None
        self._pending.append((phase, _record_event(self._device, spare)))
        if not self._kernels.is_done:
            self._kernels.mark(phase)
        if len(self._pending) > _MOST_PENDING:  # the script may never end a step
            self.drain(wait=False)

    def then(self, action: Callable[[], None]) -> None:
        self._pending.append(action)

    def end_step(self, phase: str, samples: int) -> tuple[float | None, bool]:
        """End a stretch of `phase`, and with it a step.

        Return the seconds of the step's kernels, if known, and whether the step was disturbed: slowed down to be
        measured, or only captured.
        """
        self.mark(phase)
        if is_capturing():
            return None, True
        if self._kernels.is_done:
            return self._kernels.seconds_for(samples), False
        self._kernels.end_step(samples)
        return None, True

    def drain(self, wait: bool) -> None:
        """Pass on the stretches that the GPU has finished. With `wait`, wait for it to finish them all."""
        if is_capturing():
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


class _KernelTimer:
    """A timer of a step's kernels, without the gaps in which the GPU waits for the host.

    For a few early steps, the GPU is held back before each stretch until the host has queued all of it. The kernels
    then run back to back, between two events. torch.profiler would give their times too, but it slows down every later
    launch.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._has_other_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._steps = 0
        self._measured: list[float] = []  # seconds of kernels for one sample, in each step that could be measured
        self._step_before: list[_Stretch] = []  # it tells how long each stretch of this step must be held
        self._stretches: list[_Stretch] = []
        self._begin_stretch()

    @property
    def is_done(self) -> bool:
        if self._has_other_ranks:  # a backward pass would wait for their holds, and count that as its own work
            return True
        return len(self._measured) == _WANTED_STEPS or self._steps == WARM_UP_STEPS + _MOST_TRIES

    def seconds_for(self, samples: int) -> float | None:
        """Return the kernels' time in a step of this many samples, or None if no step could be measured."""
        # The least, since an epoch's short last step has more kernel time for each sample.
        return min(self._measured) * max(1, samples) if self._measured else None

    def mark(self, phase: str) -> None:
        """End a stretch of `phase`, and begin the next."""
        if len(self._stretches) >= _MOST_STRETCHES:
            return
        end = _record_event(self._device)
        host_seconds = time.perf_counter() - self._began
        self._stretches.append(_Stretch(phase, host_seconds, self._start, end, was_held=not self._start.query()))
        self._begin_stretch()

    def end_step(self, samples: int) -> None:
        """End a step, right after a `mark`. It waits for the GPU, or the holds would carry over into later steps."""
        _record_event(self._device).synchronize()
        seconds = self._kernel_seconds() if self._steps >= WARM_UP_STEPS else None
        if seconds is not None:
            self._measured.append(seconds / max(1, samples))
        self._steps += 1
        self._step_before = self._stretches
        self._stretches = []
        if not self.is_done:
            self._begin_stretch()

    def _begin_stretch(self) -> None:
        place = len(self._stretches)
        if self._steps >= WARM_UP_STEPS and place < len(self._step_before):
            expected = self._step_before[place].host_seconds
            _hold_gpu(self._device, min(2 * expected + _LEAST_HOLD_SECONDS, _MOST_HOLD_SECONDS))
        self._start = _record_event(self._device)
        self._began = time.perf_counter()

    def _kernel_seconds(self) -> float | None:
        """Return this step's kernel time, or None if it is unlike the step before, or too much of it was not held."""
        phases = [stretch.phase for stretch in self._stretches]
        if phases != [stretch.phase for stretch in self._step_before] or len(phases) >= _MOST_STRETCHES:
            return None
        in_step = [stretch for stretch in self._stretches if stretch.phase in STEP_PHASES]
        known = sum(stretch.gpu_seconds for stretch in in_step if stretch.was_held)
        not_held = [stretch for stretch in in_step if not stretch.was_held]
        in_doubt = sum(stretch.gpu_seconds for stretch in not_held if stretch.phase not in _PHASES_OF_THE_HOST)
        # A step without holds takes at least as long as its kernels, and as the host's work.
        on_host = sum(stretch.host_seconds if stretch.was_held else stretch.gpu_seconds for stretch in in_step)
        if in_doubt > _MOST_DOUBT * max(known + in_doubt, on_host):
            return None
        return known + in_doubt  # counted as busy, so that no gain is promised that may not be there


@dataclass(frozen=True)
class _Stretch:
    """One stretch of a step whose kernels are being measured."""

    phase: str
    host_seconds: float
    start: torch.cuda.Event
    end: torch.cuda.Event
    # False if the GPU began before the host was done, as it does when the host waits for it, such as in `.item()`.
    was_held: bool

    @property
    def gpu_seconds(self) -> float:
        return self.start.elapsed_time(self.end) / 1000


def is_capturing() -> bool:
    """Tell whether a script is capturing a CUDA graph, which is always on the current device.

    Nothing runs during a capture, and to ask about an event would spoil it.
    """
    return torch.cuda.is_current_stream_capturing()


def _record_event(device: torch.device, spare: torch.cuda.Event | None = None) -> torch.cuda.Event:
    """Queue an event on the model's GPU, which need not be the current one. A spare event is used again."""
    event = spare or torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(device))
    return event


def _hold_gpu(device: torch.device, seconds: float) -> None:
    """Delay the work that is queued next by at least this long. The host goes on."""
    with torch.cuda.device(device):
        spin_gpu(int(seconds * _MOST_CYCLES_PER_SECOND))
