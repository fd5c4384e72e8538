"""Measure what a run takes of the machine: its peak memory, how busy its GPU is, and its share of the CPU."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

_SAMPLE_SECONDS = 0.25
_COUNTER_SECONDS = 1.0  # the driver's counter covers up to this much of the past

_THREADS = Path("/proc/self/task")  # only Linux has it


def peak_host_bytes() -> int:
    if sys.platform == "win32":
        try:
            import psutil
        except ImportError:  # in a user's own Python
            return 0
        return psutil.Process().memory_info().peak_wset
    import resource  # Windows lacks it

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak  # macOS counts bytes, and Linux KiB


class GpuBusy:
    """The mean of the driver's utilisation counter. A thread reads it, since each query takes milliseconds."""

    def __init__(self, device: torch.device, training_since: Callable[[], float]) -> None:
        """Start reading. `training_since` gives the `time.perf_counter()` since which there has been only training."""
        self._device = device
        self._training_since = training_since
        self._total = 0.0
        self._samples = 0
        self._stop = threading.Event()
        threading.Thread(target=self._watch, daemon=True, name="stocklstm-gpu-busy").start()

    @property
    def share(self) -> float | None:
        return self._total / self._samples if self._samples else None

    def stop(self) -> None:
        self._stop.set()

    def _watch(self) -> None:
        while not self._stop.wait(_SAMPLE_SECONDS):
            if time.perf_counter() - self._training_since() < _COUNTER_SECONDS:
                continue
            try:
                self._total += torch.cuda.utilization(self._device) / 100
            except Exception:  # MIG slices and some containers have no counter; the summary then says null
                return
            self._samples += 1


class CpuShare:
    """The share of the CPU time that this process asks for which it gets. Other programs take the rest.

    The scheduler counts how long each thread ran, and how long it was ready to but had no core. So a thread that
    sleeps, or waits for a disk or a GPU, does not lower the share.
    """

    def __init__(self) -> None:
        self._at_start = _scheduler_times()

    def so_far(self) -> float | None:
        ran = waited = 0
        for thread, (thread_ran, thread_waited) in _scheduler_times().items():
            ran_before, waited_before = self._at_start.get(thread, (0, 0))
            ran += thread_ran - ran_before
            waited += thread_waited - waited_before
        return ran / (ran + waited) if ran else None


def _scheduler_times() -> dict[str, tuple[int, int]]:
    """Return the nanoseconds that each thread has run, and has waited for a core."""
    times = {}
    with suppress(OSError):
        for thread in _THREADS.iterdir():
            with suppress(OSError):  # it has just ended
                ran, waited, _ = (thread / "schedstat").read_text().split()
                times[thread.name] = (int(ran), int(waited))
    return times
