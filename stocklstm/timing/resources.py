"""Peak memory, and how busy a GPU is."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable

import torch

_SAMPLE_SECONDS = 0.25
_COUNTER_SECONDS = 1.0  # the driver's counter covers up to this much of the past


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
    """Samples the driver's utilisation counter from a thread, since each query takes milliseconds."""

    def __init__(self, device: torch.device, training_since: Callable[[], float]) -> None:
        """`training_since` gives the `time.perf_counter()` since which there has been nothing but training."""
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
