"""Time a device's work: a stretch of training, or a bare matrix product."""

import statistics
import time
from contextlib import ExitStack
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from stocklstm.data.batches.batch import Batch
from stocklstm.hardware.memory import input_dtype

WARM_UP_MICRO_BATCHES = 2
_MOST_WARM_UP_SECONDS = 0.5


class TimeIsUp(Exception):
    """It ends a trial at once. `Trainer.should_stop` would wait for the step's other micro-batches."""


class Stopwatch(Callback):
    """Lets training warm up, counts its samples for `seconds`, and then raises `TimeIsUp`.

    At the `deadline`, a `time.perf_counter()`, it stops after the micro-batch in hand.
    """

    def __init__(self, seconds: float, accelerator: str, deadline: float) -> None:
        self.rate = 0.0  # samples/s, once the time is up. It stays 0 if the deadline came during the warm-up.
        self._deadline = deadline
        self._seconds = seconds
        self._accelerator = accelerator
        self._micro_batches = 0
        self._samples = 0
        self._warming_since = 0.0
        self._started: float | None = None  # once it has warmed up
        self._saved_bytes: dict[int, int] = {}  # by address, so that views of one tensor count once
        self._hooks = ExitStack()

    @property
    def memory_bytes(self) -> int:
        """The peak on a GPU. On a CPU, the tensors saved for backward, since the process's size never shrinks."""
        if self._accelerator == "cuda":
            return torch.cuda.max_memory_allocated()
        return sum(self._saved_bytes.values())

    def on_train_batch_start(self, *_: Any) -> None:
        if self._micro_batches > 0:
            return
        self._warming_since = time.perf_counter()
        if self._accelerator == "cuda":
            torch.cuda.reset_peak_memory_stats()
        else:
            hooks = torch.autograd.graph.saved_tensors_hooks(self._count_saved, lambda tensor: tensor)
            self._hooks.enter_context(hooks)

    def on_before_backward(self, *_: Any) -> None:
        self._hooks.close()

    def on_exception(self, *_: Any) -> None:
        self._hooks.close()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, index: int) -> None:
        self._micro_batches += 1
        is_late = time.perf_counter() >= self._deadline
        if self._started is None:
            if is_late:
                raise TimeIsUp
            self._start_if_warm()
            return
        self._samples += batch.num_samples
        if is_late or time.perf_counter() - self._started >= self._seconds:
            synchronize(self._accelerator)
            self.rate = self._samples / (time.perf_counter() - self._started)
            raise TimeIsUp

    def _start_if_warm(self) -> None:
        """On a CPU, one slow micro-batch is warm-up enough."""
        synchronize(self._accelerator)
        now = time.perf_counter()
        was_slow = self._accelerator == "cpu" and now - self._warming_since >= _MOST_WARM_UP_SECONDS
        if self._micro_batches == WARM_UP_MICRO_BATCHES or was_slow:
            self._started = now

    def _count_saved(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        self._saved_bytes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()


def matmul_flops(accelerator: str, precision: str, seconds: float) -> float:
    """FLOP/s of a large matrix product: the most that this device does in this precision."""
    size = 8192 if accelerator == "cuda" else 1536
    matrix = torch.randn(size, size, device=accelerator).to(input_dtype(precision, accelerator))
    product = matrix @ matrix  # this warms up, and allocates the result
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while not durations or time.perf_counter() < deadline:
        synchronize(accelerator)
        started = time.perf_counter()
        torch.mm(matrix, matrix, out=product)
        synchronize(accelerator)
        durations.append(time.perf_counter() - started)
    return 2 * size**3 / statistics.median(durations)


def synchronize(accelerator: str) -> None:
    """Wait for the work that is queued on the device, so that a clock reading includes it."""
    if accelerator != "cpu":
        torch.accelerator.synchronize()
