"""Peak memory, and how busy a GPU is."""

import sys
import threading
from collections.abc import Callable

import psutil
import torch

_SAMPLE_SECONDS = 0.25


def peak_host_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class GpuBusy:
    """Samples the driver's utilisation counter from a thread, since each query takes milliseconds."""

    def __init__(self, device: torch.device, is_training: Callable[[], bool]) -> None:
        self._device, self._is_training = device, is_training
        self._total, self._samples = 0.0, 0
        self._stop = threading.Event()
        threading.Thread(target=self._watch, daemon=True, name="stocklstm-gpu-busy").start()

    @property
    def share(self) -> float | None:
        return self._total / self._samples if self._samples else None

    def stop(self) -> None:
        self._stop.set()

    def _watch(self) -> None:
        while not self._stop.wait(_SAMPLE_SECONDS):
            if self._is_training():
                try:
                    self._total += torch.cuda.utilization(self._device) / 100
                except Exception:  # MIG slices and some containers have no counter; the summary then says null
                    return
                self._samples += 1
