"""Time real training, under one variant at a time."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.data.batches.batch import Batch
from stocklstm.data.batches.gather import BatchSource
from stocklstm.data.module import StockDataModule
from stocklstm.data.windows import splits
from stocklstm.data.windows.plan import BatchPlan, divide_up
from stocklstm.data.windows.planner import Planner
from stocklstm.doctor.stopwatch import Stopwatch, TimeIsUp, synchronize
from stocklstm.doctor.variants import Speed, Variant
from stocklstm.errors import OutOfMemory
from stocklstm.hardware.machine import compute_settings
from stocklstm.lightning_internals import LeanStep, simple_profiler
from stocklstm.model.module import StockLSTM
from stocklstm.objectives import Objective
from stocklstm.training.assembly import make_trainer
from stocklstm.training.failures import explained_failures

ROUNDS = 5
_PREALLOCATED_BATCHES = 4
# A trial lasts a moment, so planning a whole epoch of a large table would take longer than the trial.
_MOST_LABELS = 4_000_000
_MOST_STEPS = 2000
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class _Epoch:
    plan: BatchPlan
    micro_batches: int  # in a step
    labels_in_step: int


class Bench:
    """Runs the user's model on the user's data, in the same loop as `fit`, so that its fixed costs count."""

    def __init__(self, data: StockDataModule, settings: Settings, objective: Objective) -> None:
        self.data = data
        self._settings = settings
        self._objective = objective
        self._is_end_row = _thinned_end_rows(data)
        self._epochs: dict[tuple[int, int, int], _Epoch] = {}

    def run_rounds(
        self, variants: Sequence[Variant], seconds: float, deadline: float, description: str
    ) -> dict[Variant, Speed]:
        """The variants take turns, forwards and then backwards, so that a drift in the machine's speed favours none.

        No trial begins after the `deadline`, a `time.perf_counter()`. So a variant may have fewer rounds, or none.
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
        """One trial, on a fresh model. It raises `OutOfMemory` if the variant does not fit."""
        stopwatch = Stopwatch(seconds, variant.accelerator, deadline)
        trainer = self._trainer(variant, [*callbacks, stopwatch])
        model = self._model(variant)
        with compute_settings(variant.threads), explained_failures(self.data), suppress(TimeIsUp):
            trainer.fit(model, self.batches(variant))
        return stopwatch

    def batches(self, variant: Variant) -> Iterator[Batch]:
        """An endless stream of training batches."""
        source = self.data.windows(variant.placement.device, variant.placement.dtype)
        batches = _endless_batches(source, self._epoch(variant).plan)
        if variant.preallocated:
            return cycle(list(islice(batches, _PREALLOCATED_BATCHES)))
        return batches

    def micro_batches(self, variant: Variant) -> int:
        """The number of micro-batches in one step."""
        return self._epoch(variant).micro_batches

    def labels_in_step(self, variant: Variant) -> int:
        return self._epoch(variant).labels_in_step

    def loader_rate(self, variant: Variant, seconds: float) -> float:
        """Samples/s when nothing is done with the batches."""
        batches = self.batches(variant)
        next(batches)  # the first one includes the loader's start
        samples = 0
        started = time.perf_counter()
        while time.perf_counter() - started < seconds:
            samples += next(batches).num_samples
        synchronize(variant.accelerator)
        return samples / (time.perf_counter() - started)

    def _after_another_round(self, variant: Variant, speed: Speed, seconds: float, deadline: float) -> Speed:
        if speed.out_of_memory:
            return speed
        try:
            stopwatch = self.train(variant, seconds, deadline)
        except OutOfMemory:
            return replace(speed, out_of_memory=True)
        return speed.with_round(stopwatch.rate, stopwatch.memory_bytes) if stopwatch.rate else speed

    def _trainer(self, variant: Variant, callbacks: list[Callback]) -> Trainer:
        arguments = {
            "devices": 1,
            "accumulate_grad_batches": self.micro_batches(variant),
            "gradient_clip_val": self._settings.trainer.gradient_clip_val,
            "gradient_clip_algorithm": self._settings.trainer.gradient_clip_algorithm,
            "max_epochs": -1,
            "limit_val_batches": 0,
            "logger": False,
            "enable_checkpointing": False,
            "profiler": simple_profiler(None),
        }
        return make_trainer(arguments, variant.placement, callbacks=[*callbacks, LeanStep(callbacks)])

    def _model(self, variant: Variant) -> StockLSTM:
        changes: dict[str, Any] = {
            "layout": variant.layout,
            "kernel": variant.kernel,
            "schedule": "constant",  # any other needs to know the last step, and a trial has none
        }
        options = self._settings.model.as_dict() | changes
        return StockLSTM(**options, **self.data.model_arguments())

    def _epoch(self, variant: Variant) -> _Epoch:
        labels_per_sequence = min(variant.labels_per_sequence, variant.batch_size)
        sizes = (labels_per_sequence, variant.batch_size, variant.micro_batch_size)
        if sizes not in self._epochs:
            self._epochs[sizes] = self._plan_epoch(*sizes)
        return self._epochs[sizes]

    def _plan_epoch(self, labels_per_sequence: int, batch_size: int, micro_batch_size: int) -> _Epoch:
        labels_so_far = np.cumsum(self._is_end_row, dtype=np.int32)
        is_end_row = self._is_end_row & (labels_so_far <= _MOST_STEPS * batch_size)
        del labels_so_far  # it is as long as the table
        planner = Planner(self.data.samples, is_end_row, labels_per_sequence, batch_size, micro_batch_size)
        training_plan = self._objective.training_plan(planner)
        random = np.random.default_rng(0) if self.data.options.shuffle else None
        return _Epoch(training_plan.epoch(random), training_plan.micro_batches, training_plan.labels_in_step)


def _thinned_end_rows(data: StockDataModule) -> np.ndarray:
    """Marks the rows on which a training window ends. Whole blocks are dropped, so that windows keep neighbours."""
    is_end_row = data.samples.status == splits.TRAIN
    keep_every = divide_up(data.samples.counts["train"], _MOST_LABELS)
    if keep_every > 1:
        blocks = np.arange(len(is_end_row) // _BLOCK_ROWS + 1)
        is_kept = np.repeat(blocks % keep_every == 0, _BLOCK_ROWS)
        is_end_row &= is_kept[: len(is_end_row)]
    return is_end_row


def _endless_batches(source: BatchSource, plan: BatchPlan) -> Iterator[Batch]:
    """They start at a random micro-batch, or each round would find its rows in the CPU's cache."""
    start = int(np.random.default_rng().integers(len(plan.starts)))
    yield from source.batches(plan, start)
    while True:
        yield from source.batches(plan)
