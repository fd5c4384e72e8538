"""Time real training under one setting at a time."""

import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import chain, cycle, islice, repeat
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

from stocklstm.data.batches.gather import Batch
from stocklstm.data.module import StockDataModule
from stocklstm.data.windows import splits
from stocklstm.data.windows.plan import BatchPlan, TrainingPlan
from stocklstm.errors import UserError
from stocklstm.hardware import memory
from stocklstm.hardware.machine import compute_settings
from stocklstm.lightning_internals import simple_profiler
from stocklstm.model.module import StockLSTM
from stocklstm.training.assembly import Placement, make_trainer
from stocklstm.training.failures import explained_failures, is_out_of_memory

WARM_UP_MICRO_BATCHES = 2
TIE = 0.05
WIDE_GAP = 0.2  # when speeds differ by more than this, one round that disagrees is treated as noise
_MOST_LABELS = 4_000_000


@dataclass(frozen=True)
class Setting:
    accelerator: str
    precision: str
    layout: str
    batch_size: int
    micro_batch_size: int
    threads: int
    kernel: str = "torch"
    labels_per_sequence: int = 1
    preallocated: bool = False  # a few batches, made once and reused


@dataclass
class Result:
    rates: list[float] = field(default_factory=list)  # samples/s in each round
    memory_bytes: int = 0
    micro_batches: int = 1  # in a step
    out_of_memory: bool = False

    @property
    def rate(self) -> float:
        return statistics.median(self.rates) if self.rates and not self.out_of_memory else 0.0

    def against(self, other: "Result") -> tuple[float, bool]:
        """The ratio of speeds, and whether it is a tie: under 5%, or with the rounds disagreeing on the winner."""
        ratios = [mine / theirs for mine, theirs in zip(self.rates, other.rates, strict=False)]
        if self.out_of_memory or not ratios:
            return 0.0, False
        ratio = statistics.median(ratios)
        dissenting = sum((each > 1) != (ratio > 1) for each in ratios)
        return ratio, abs(ratio - 1) < TIE or dissenting > (abs(ratio - 1) > WIDE_GAP)


class Bench:
    """Runs the user's model on the user's data, in a real Trainer so that its fixed costs count."""

    def __init__(self, data: StockDataModule, model_options: dict[str, Any]) -> None:
        self.data, self._model_options = data, model_options
        is_end_row = data.samples.status == splits.TRAIN
        if (thinning := -(-data.samples.counts["train"] // _MOST_LABELS)) > 1:
            is_end_row &= np.repeat(np.arange(len(is_end_row) // 4096 + 1) % thinning == 0, 4096)[: len(is_end_row)]
        self._is_end_row = is_end_row
        self._plans: dict[tuple[int, int, int], tuple[int, BatchPlan]] = {}

    def measure(self, setting: Setting, seconds: float, result: Result, callbacks: Iterable[Callback] = ()) -> None:
        """Add one round to `result`."""
        if result.out_of_memory:
            return
        result.micro_batches = self._plan(setting)[0]
        stopwatch = _Stopwatch(seconds, setting.accelerator)
        loop = {"devices": 1, "accumulate_grad_batches": result.micro_batches, "max_epochs": -1, "limit_val_batches": 0}
        outputs = {"logger": False, "enable_checkpointing": False, "profiler": simple_profiler(None)}
        placement = Placement(setting.accelerator, setting.precision)
        trainer = make_trainer(loop | outputs, placement, callbacks=[*callbacks, stopwatch])
        options: dict[str, Any] = self._model_options | {"layout": setting.layout, "kernel": setting.kernel}
        options["schedule"] = "constant"
        model = StockLSTM(**options, **self.data.model_arguments())
        try:
            with compute_settings(setting.threads), explained_failures(self.data), suppress(_TimeIsUp):
                trainer.fit(model, self.batches(setting))
        except UserError as error:
            if not (error.__cause__ and is_out_of_memory(error.__cause__)):
                raise
            result.out_of_memory = True
            return
        result.rates.append(stopwatch.rate)
        # A round may begin on an epoch's last batch, which is short.
        result.memory_bytes = max(result.memory_bytes, stopwatch.memory_bytes)

    def batches(self, setting: Setting) -> Iterator[Batch]:
        placement = Placement(setting.accelerator, setting.precision)
        windows = self.data.windows(placement.device, placement.dtype)
        epoch = self._plan(setting)[1]
        # Start at a random micro-batch each round, or the rows would stay in the CPU's cache.
        start = int(np.random.default_rng().integers(len(epoch.starts)))
        endless = chain(windows.batches(epoch, start), chain.from_iterable(map(windows.batches, repeat(epoch))))
        return cycle(list(islice(endless, 4))) if setting.preallocated else endless

    def loader_rate(self, setting: Setting, seconds: float) -> float:
        batches = self.batches(setting)
        next(batches)
        started, samples = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            samples += next(batches).num_samples
        synchronize(setting.accelerator)
        return samples / (time.perf_counter() - started)

    def _plan(self, setting: Setting) -> tuple[int, BatchPlan]:
        key = min(setting.labels_per_sequence, setting.batch_size), setting.batch_size, setting.micro_batch_size
        if key not in self._plans:
            is_end_row = self._is_end_row & (np.cumsum(self._is_end_row, dtype=np.int32) <= 2000 * setting.batch_size)
            plan = TrainingPlan(is_end_row, *key)
            random = np.random.default_rng(0) if self.data.options.shuffle else None
            self._plans[key] = plan.micro_batches, plan.epoch(random)
        return self._plans[key]


def matmul_flops(accelerator: str, precision: str, seconds: float) -> float:
    """FLOP/s of a large matrix product: the most that this device does in this precision."""
    size, dtype = 8192 if accelerator == "cuda" else 1536, memory.input_dtype(precision, accelerator)
    matrix = torch.randn(size, size, device=accelerator).to(dtype)
    product = matrix @ matrix
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        synchronize(accelerator)
        started = time.perf_counter()
        torch.mm(matrix, matrix, out=product)
        synchronize(accelerator)
        times.append(time.perf_counter() - started)
    return 2 * size**3 / statistics.median(times)


def synchronize(accelerator: str) -> None:
    if accelerator != "cpu":
        torch.accelerator.synchronize()


class _TimeIsUp(Exception):
    pass


class _Stopwatch(Callback):
    def __init__(self, seconds: float, accelerator: str) -> None:
        self._seconds, self._accelerator = seconds, accelerator
        self._micro_batches = self._samples = 0
        self._started = self.rate = 0.0
        self._kept: dict[int, int] = {}
        self._watching = ExitStack()

    @property
    def memory_bytes(self) -> int:
        """The peak on a GPU. On a CPU, the tensors saved for backward, since the process's size never shrinks."""
        return torch.cuda.max_memory_allocated() if self._accelerator == "cuda" else sum(self._kept.values())

    def on_train_batch_start(self, *_: Any) -> None:
        if self._micro_batches == 0 and self._accelerator == "cuda":
            torch.cuda.reset_peak_memory_stats()
        elif self._micro_batches == 0:
            self._watching.enter_context(torch.autograd.graph.saved_tensors_hooks(self._note, lambda tensor: tensor))

    def on_before_backward(self, *_: Any) -> None:
        self._watching.close()

    def on_exception(self, *_: Any) -> None:
        self._watching.close()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, index: int) -> None:
        self._micro_batches += 1
        if self._micro_batches == WARM_UP_MICRO_BATCHES:
            synchronize(self._accelerator)
            self._started = time.perf_counter()
        elif self._micro_batches > WARM_UP_MICRO_BATCHES:
            self._samples += batch.num_samples
            if time.perf_counter() - self._started >= self._seconds:
                synchronize(self._accelerator)
                self.rate = self._samples / (time.perf_counter() - self._started)
                raise _TimeIsUp

    def _note(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        self._kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()
