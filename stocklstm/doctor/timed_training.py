"""Time real training, under one variant at a time, and a bare matrix product to set it against."""

import math
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

from stocklstm.common import console
from stocklstm.common.errors import OutOfMemory
from stocklstm.common.lightning_internals import simple_profiler
from stocklstm.config.settings import Settings
from stocklstm.data.batches.batch import Batch
from stocklstm.data.batches.gather import BatchSource
from stocklstm.data.module import StockDataModule
from stocklstm.data.windows import splits
from stocklstm.data.windows.plan import BatchPlan, divide_up
from stocklstm.data.windows.planner import Planner
from stocklstm.doctor.experiments import Variant
from stocklstm.doctor.measurements import Speed
from stocklstm.hardware.machine import compute_settings
from stocklstm.hardware.memory import input_dtype
from stocklstm.model.module import StockLSTM
from stocklstm.model.objectives import Objective
from stocklstm.training.assembly import make_trainer
from stocklstm.training.cuda_graph import WARM_UP_STEPS
from stocklstm.training.failures import explained_failures
from stocklstm.training.step import LeanStep

ROUNDS = 5
_PREALLOCATED_BATCHES = 4
# A trial lasts a moment, so planning a whole epoch of a large table would take longer than the trial.
_MOST_LABELS = 4_000_000
_MOST_STEPS = 2000
_BLOCK_ROWS = 4096

WARM_UP_MICRO_BATCHES = 2
_MOST_WARM_UP_SECONDS = 0.5


@dataclass(frozen=True)
class PlannedEpoch:
    """The batches that a variant's trials train on."""

    plan: BatchPlan
    micro_batches: int  # in a step
    labels_in_step: int


class Stopwatch(Callback):
    """A callback that lets training warm up, counts its samples for `seconds`, and then ends the trial.

    At the `deadline`, a `time.perf_counter()`, it stops after the micro-batch in hand.
    """

    def __init__(self, seconds: float, accelerator: str, deadline: float, warm_up: int = WARM_UP_MICRO_BATCHES) -> None:
        self.rate = 0.0  # samples/s, once the time is up. It stays 0 if the deadline came during the warm-up.
        self._deadline = deadline
        self._warm_up = warm_up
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
        """The peak memory on a GPU. On a CPU, it is what is saved for backward, since a process never shrinks."""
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
                raise _TimeIsUp
            self._start_if_warm()
            return
        self._samples += batch.num_samples
        if is_late or time.perf_counter() - self._started >= self._seconds:
            _synchronize(self._accelerator)
            self.rate = self._samples / (time.perf_counter() - self._started)
            raise _TimeIsUp

    def _start_if_warm(self) -> None:
        """Start the clock once the warm-up is over. On a CPU, one slow micro-batch is enough."""
        _synchronize(self._accelerator)
        now = time.perf_counter()
        was_slow = self._accelerator == "cpu" and now - self._warming_since >= _MOST_WARM_UP_SECONDS
        if self._micro_batches == self._warm_up or was_slow:
            self._started = now

    def _count_saved(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        self._saved_bytes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()


class _TimeIsUp(Exception):
    """The exception that ends a trial at once. `Trainer.should_stop` would wait for the step's other micro-batches."""


class Bench:
    """A test bench for the user's model and data.

    It trains in the same loop as `fit`, so that its fixed costs count.
    """

    def __init__(self, data: StockDataModule, settings: Settings, objective: Objective, base: Variant) -> None:
        self._panel_dtype = base.placement.dtype
        self.data = data
        self._settings = settings
        self._objective = objective
        self._is_end_row = _thinned_end_rows(data)
        self._epochs: dict[tuple[int, int, int], PlannedEpoch] = {}

    def run_rounds(
        self, variants: Sequence[Variant], seconds: float, deadline: float, description: str
    ) -> dict[Variant, Speed]:
        """Time each variant for `seconds`, in several rounds.

        They take turns, forwards and then backwards, so that a drift in the machine's speed favours none. No trial
        begins after the `deadline`, a `time.perf_counter()`, so a variant may have fewer rounds, or none.
        """
        speeds = dict.fromkeys(variants, Speed())
        there_and_back = [*speeds, *reversed(speeds)]
        turns = list(islice(cycle(there_and_back), ROUNDS * len(speeds)))
        with console.progress(description, len(turns), " trials", unit_scale=False) as bar:
            for variant in turns:
                if time.perf_counter() >= deadline:
                    break
                speeds[variant] = self._after_another_round(variant, speeds[variant], seconds, deadline)
                bar.update()
        return speeds

    def train(
        self, variant: Variant, seconds: float, deadline: float = math.inf, callbacks: Iterable[Callback] = ()
    ) -> Stopwatch:
        """Run one trial on a fresh model. It raises `OutOfMemory` if the variant does not fit."""
        until_captured = WARM_UP_STEPS + 1 if variant.cuda_graph else 0
        stopwatch = Stopwatch(seconds, variant.accelerator, deadline, WARM_UP_MICRO_BATCHES + until_captured)
        trainer = self._trainer(variant, [*callbacks, stopwatch])
        model = self._model(variant)
        with compute_settings(variant.threads), explained_failures(self.data), suppress(_TimeIsUp):
            trainer.fit(model, self.batches(variant))
        return stopwatch

    def train_steps(self, variant: Variant, micro_batches: int, callbacks: list[Callback]) -> None:
        """Train a fresh model on so many micro-batches, which are the same each time."""
        with explained_failures(self.data):
            self._trainer(variant, callbacks, epochs=1).fit(
                self._model(variant), islice(self.batches(variant, 0), micro_batches)
            )

    def batches(self, variant: Variant, start: int | None = None) -> Iterator[Batch]:
        """Return an endless stream of training batches, from a random one unless `start` is given.

        All come from the config's own panel. One in another precision would take as much memory again.
        """
        source = self.data.windows(variant.placement.device, self._panel_dtype)
        batches = _endless_batches(source, self.epoch(variant).plan, start)
        if variant.placement.dtype != self._panel_dtype:
            batches = (replace(batch, x=batch.x.to(variant.placement.dtype)) for batch in batches)
        if variant.preallocated:
            return cycle(list(islice(batches, _PREALLOCATED_BATCHES)))
        return batches

    def epoch(self, variant: Variant) -> PlannedEpoch:
        labels_per_sequence = min(variant.labels_per_sequence, variant.batch_size)
        sizes = (labels_per_sequence, variant.batch_size, variant.micro_batch_size)
        if sizes not in self._epochs:
            self._epochs[sizes] = self._plan_epoch(*sizes)
        return self._epochs[sizes]

    def loader_rate(self, variant: Variant, seconds: float) -> float:
        """Return the samples/s of the loader alone, when nothing is done with its batches."""
        batches = self.batches(variant)
        next(batches)  # the first one includes the loader's start
        samples = 0
        started = time.perf_counter()
        while time.perf_counter() - started < seconds:
            samples += next(batches).num_samples
        _synchronize(variant.accelerator)
        return samples / (time.perf_counter() - started)

    def _after_another_round(self, variant: Variant, speed: Speed, seconds: float, deadline: float) -> Speed:
        if speed.out_of_memory:
            return speed
        try:
            stopwatch = self.train(variant, seconds, deadline)
        except OutOfMemory:
            return replace(speed, out_of_memory=True)
        return speed.with_round(stopwatch.rate, stopwatch.memory_bytes) if stopwatch.rate else speed

    def _trainer(self, variant: Variant, callbacks: list[Callback], epochs: int = -1) -> Trainer:
        arguments = {
            "devices": 1,
            "accumulate_grad_batches": self.epoch(variant).micro_batches,
            "gradient_clip_val": self._settings.trainer.gradient_clip_val,
            "gradient_clip_algorithm": self._settings.trainer.gradient_clip_algorithm,
            "max_epochs": epochs,
            "limit_val_batches": 0,
            "logger": False,
            "enable_checkpointing": False,
            "profiler": simple_profiler(None),
        }
        return make_trainer(
            arguments, variant.placement, callbacks=[*callbacks, LeanStep(callbacks, cuda_graph=variant.cuda_graph)]
        )

    def _model(self, variant: Variant) -> StockLSTM:
        changes: dict[str, Any] = {
            "layout": variant.layout,
            "kernel": variant.kernel,
            "schedule": "constant",  # any other needs to know the last step, and a trial has none
        }
        options = self._settings.model.as_dict() | changes
        return StockLSTM(**options, **self.data.model_arguments())

    def _plan_epoch(self, labels_per_sequence: int, batch_size: int, micro_batch_size: int) -> PlannedEpoch:
        labels_so_far = np.cumsum(self._is_end_row, dtype=np.int32)
        is_end_row = self._is_end_row & (labels_so_far <= _MOST_STEPS * batch_size)
        del labels_so_far  # it is as long as the table
        planner = Planner(self.data.samples, is_end_row, labels_per_sequence, batch_size, micro_batch_size)
        training_plan = self._objective.training_plan(planner)
        random = np.random.default_rng(0) if self.data.options.shuffle else None
        return PlannedEpoch(training_plan.epoch(random), training_plan.micro_batches, training_plan.labels_in_step)


def matmul_flops(accelerator: str, precision: str, seconds: float) -> float:
    """Return the FLOP/s of a large matrix product, which is the most that this device does in this precision."""
    size = 8192 if accelerator == "cuda" else 1536
    matrix = torch.randn(size, size, device=accelerator).to(input_dtype(precision, accelerator))
    product = matrix @ matrix  # this warms up, and allocates the result
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while not durations or time.perf_counter() < deadline:
        _synchronize(accelerator)
        started = time.perf_counter()
        torch.mm(matrix, matrix, out=product)
        _synchronize(accelerator)
        durations.append(time.perf_counter() - started)
    return 2 * size**3 / statistics.median(durations)


def _thinned_end_rows(data: StockDataModule) -> np.ndarray:
    """Mark the rows on which a training window ends, and thin them out in a large table.

    Whole blocks are dropped, so that windows keep their neighbours.
    """
    is_end_row = data.samples.status == splits.TRAIN
    keep_every = divide_up(data.samples.counts["train"], _MOST_LABELS)
    if keep_every > 1:
        blocks = np.arange(len(is_end_row) // _BLOCK_ROWS + 1)
        is_kept = np.repeat(blocks % keep_every == 0, _BLOCK_ROWS)
        is_end_row &= is_kept[: len(is_end_row)]
    return is_end_row


def _endless_batches(source: BatchSource, plan: BatchPlan, start: int | None) -> Iterator[Batch]:
    """Yield batches for ever. By default they start at random, or each round would find its rows in the cache."""
    if start is None:
        start = int(np.random.default_rng().integers(len(plan.starts)))
    yield from source.batches(plan, start)
    while True:
        yield from source.batches(plan)


def _synchronize(accelerator: str) -> None:
    """Wait for the work that is queued on the device, so that a clock reading includes it."""
    if accelerator != "cpu":
        torch.accelerator.synchronize()
