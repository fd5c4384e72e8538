"""Measure how long a step's kernels take on a GPU, without the gaps in which the GPU waits for the host.

For a few early steps, the GPU is held back before each stretch until the host has queued all of it. The kernels then
run back to back, between two events. torch.profiler would give their times too, but it slows down every later launch.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

import torch

from stocklstm.timing.gpu_queue import GpuQueue
from stocklstm.timing.ledger import STEP_PHASES, WARM_UP_STEPS

_WANTED_STEPS = 2
_MOST_TRIES = 4
_MOST_STRETCHES = 2000  # in a step; a script may never end one
_LEAST_HOLD_SECONDS = 0.0005
_MOST_HOLD_SECONDS = 0.25
_MOST_DOUBT = 0.05  # the share of a step's time that may be of unknown use
_PHASES_OF_THE_HOST = ("input", "transfer", "logging")  # they launch next to no kernels


@dataclass(frozen=True)
class _Stretch:
    phase: str
    host_seconds: float
    start: torch.cuda.Event
    end: torch.cuda.Event
    # False if the GPU began before the host was done, as it does when the host waits for it, such as in `.item()`.
    was_held: bool

    @property
    def gpu_seconds(self) -> float:
        return self.start.elapsed_time(self.end) / 1000


class KernelTimer:
    def __init__(self, queue: GpuQueue) -> None:
        self._queue = queue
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
        """The kernels' time in a step of this many samples. None if no step could be measured."""
        # The least, since an epoch's short last step has more kernel time for each sample.
        return min(self._measured) * max(1, samples) if self._measured else None

    def mark(self, phase: str) -> None:
        """End a stretch of `phase`, and begin the next."""
        if len(self._stretches) >= _MOST_STRETCHES:
            return
        end = self._queue.record()
        host_seconds = time.perf_counter() - self._began
        self._stretches.append(_Stretch(phase, host_seconds, self._start, end, was_held=not self._start.query()))
        self._begin_stretch()

    def end_step(self, samples: int) -> None:
        """Call it right after a `mark`. It waits for the GPU, or the holds would carry over into later steps."""
        self._queue.record().synchronize()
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
            self._queue.hold(min(2 * expected + _LEAST_HOLD_SECONDS, _MOST_HOLD_SECONDS))
        self._start = self._queue.record()
        self._began = time.perf_counter()

    def _kernel_seconds(self) -> float | None:
        """None if the step is not like the one before it, or if too much of it could not be held."""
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
