"""StepTimer: a callback that says where the time goes."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from stocklstm import console
from stocklstm.storage import write_json
from stocklstm.timing.counting import count_samples
from stocklstm.timing.display import timing_scalars, timing_text
from stocklstm.timing.ledger import WARM_UP_STEPS, Ledger
from stocklstm.timing.probes import attach_probes
from stocklstm.timing.resources import GpuBusy, peak_host_bytes
from stocklstm.timing.timeline import DeviceTimeline, HostTimeline
from stocklstm.timing.trace import Trace
from stocklstm.timing.verdict import verdict


class StepTimer(Callback):
    """Splits each training step and the whole run into phases, and names what the run is bound by.

    It works on any LightningModule. A batch counts as its `num_samples` attribute, or else as the length of its
    first tensor. FLOP/s are reported if the module has a number `flops_per_batch` or a method `batch_flops(batch)`.

    Args:
        advice: What to tell the user for each verdict, in place of the general advice.
        trace_steps: Record this many steps, after the warm-up, to `trace.json` in the log folder.
        report: At the end, print the summary, and write it to `summary.json` in the logger's folder.
    """

    def __init__(self, advice: Mapping[str, str] | None = None, trace_steps: int = 0, report: bool = True) -> None:
        self._advice, self._trace_steps, self._report = advice, trace_steps, report
        self._timeline: HostTimeline | DeviceTimeline | None = None
        self._reset()

    def _reset(self) -> None:
        self._ledger = Ledger()
        self._stack = ["setup"]
        self._step = self._steps_here = self._samples = self._flops = 0
        self._optimized = False
        self._training_since = math.inf
        self._peaks = {"host": 0, "gpu": 0}
        self._device = torch.device("cpu")
        self._busy: GpuBusy | None = None
        self._trace: Trace | None = None
        self._detach: Callable[[], None] | None = None

    def summary(self) -> dict[str, Any]:
        """Speed, shares of a step, seconds of the run, peak memory and the verdict, up to now."""
        if self._timeline:
            self._timeline.mark(self._stack[-1])
            self._timeline.drain(wait=True)
        figures = self._ledger.figures()
        figures |= {"peak_memory_bytes": self._peak_memory(), "gpu_busy": self._busy.share if self._busy else None}
        return figures | {"verdict": verdict(figures, self._advice)}

    def start(self, since: float | None = None) -> None:
        """Begin timing the set-up before the trainer does; `since` is a `time.perf_counter()` still earlier."""
        self._reset()
        self._timeline = HostTimeline(self._ledger.add)
        self._ledger.add("setup", time.perf_counter() - since if since else 0.0)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Charge a block of your own code to one of the summary's phases."""
        self._enter(name)
        try:
            yield
        finally:
            self._leave(name)

    def state_dict(self) -> dict[str, Any]:
        if self._timeline:
            self._timeline.drain(wait=True)
        return {"ledger": self._ledger.state(), "peaks": self._peak_memory()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._timeline:  # only while fitting: a later test must not count the run twice
            self._ledger.absorb(state_dict["ledger"])
            self._peaks = dict(state_dict["peaks"])

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and self._timeline is None:
            self.start()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._switch("other")
        self._step, self._device = trainer.global_step, trainer.strategy.root_device
        if self._device.type == "cuda":
            self._timeline = DeviceTimeline(self._ledger.add)
            self._busy = GpuBusy(self._device, lambda: self._training_since)
        self._detach = attach_probes(trainer, self._enter, self._leave)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._switch("input")  # Lightning now makes the loader's iterator, which may start worker processes

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._stack[0] == "input":
            self._switch("other")
        count_flops = getattr(pl_module, "batch_flops", None)
        flops = count_flops(batch) if count_flops else getattr(pl_module, "flops_per_batch", None) or 0
        self._samples += getattr(batch, "samples_over_ranks", None) or count_samples(batch) * trainer.world_size
        self._flops += flops * trainer.world_size

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor) -> None:
        self._enter("backward")

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._leave("backward")

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        # Lightning does not count the steps of an optimizer that the module calls directly.
        if (trainer.global_step == self._step and not self._optimized) or self._timeline is None:
            return  # gradients are still accumulating
        self._timeline.mark(self._stack[-1])
        self._timeline.then(partial(self._ledger.end_step, self._samples, self._flops))
        self._timeline.drain(wait=False)
        self._step, self._samples, self._flops, self._optimized = trainer.global_step, 0, 0, False
        self._steps_here += 1
        if self._steps_here >= WARM_UP_STEPS:
            self._training_since = min(self._training_since, time.perf_counter())
        if self._trace_steps and trainer.is_global_zero and self._steps_here == WARM_UP_STEPS:
            with self.phase("setup"):
                self._trace = Trace(_log_folder(trainer) / "trace.json", self._device.type == "cuda")
        elif self._steps_here == WARM_UP_STEPS + self._trace_steps:
            self._finish_trace()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scalars = timing_scalars(self.summary())
        for logger in trainer.loggers:
            logger.log_metrics(scalars, step=trainer.global_step - 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._end_training()
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger) and trainer.is_global_zero:
                text = "\n".join(f"    {line}" for line in timing_text(self.summary()).splitlines())
                logger.experiment.add_text("timing", text, trainer.global_step)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._end_training()
        self._timeline = None

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        summary, self._timeline = self.summary(), None
        if self._report and trainer.is_global_zero:
            console.say(timing_text(summary))
            if trainer.loggers:
                _merge_into(_log_folder(trainer) / "summary.json", summary)

    @property
    def _is_aside(self) -> bool:
        """Fetches and transfers inside validation or a save belong to it, not to a training step."""
        return "validation" in self._stack or "checkpoint" in self._stack

    def _enter(self, phase: str) -> None:
        self._optimized |= phase == "optimizer"
        if phase in ("validation", "checkpoint"):
            self._training_since = math.inf
        if self._timeline and (not self._is_aside or phase == "checkpoint"):
            self._timeline.mark(self._stack[-1])
            self._stack.append(phase)
            self._name_range()

    def _leave(self, phase: str) -> None:
        if self._timeline and len(self._stack) > 1 and self._stack[-1] == phase:
            self._timeline.mark(self._stack.pop())
            self._name_range()

    def _switch(self, phase: str) -> None:
        if self._timeline:
            self._timeline.mark(self._stack[-1])
        self._stack = [phase]
        self._name_range()

    def _name_range(self) -> None:
        if self._trace:
            self._trace.switch(self._stack[-1])

    def _finish_trace(self) -> None:
        trace, self._trace = self._trace, None
        if trace:
            with self.phase("teardown"):
                trace.finish()
            console.say(console.labelled("Trace", f"{trace.path}. Open it at https://ui.perfetto.dev"))

    def _end_training(self) -> None:
        self._finish_trace()
        self._switch("teardown")
        if self._detach:
            self._detach()
        if self._busy:
            self._busy.stop()
        self._detach = None

    def _peak_memory(self) -> dict[str, int]:
        gpu = torch.cuda.max_memory_allocated(self._device) if self._device.type == "cuda" else 0
        return {"host": max(self._peaks["host"], peak_host_bytes()), "gpu": max(self._peaks["gpu"], gpu)}


def _log_folder(trainer: Trainer) -> Path:
    """Not `trainer.log_dir`, which waits for all ranks."""
    logger = trainer.logger
    return Path((logger and (logger.log_dir or logger.save_dir)) or trainer.default_root_dir)


def _merge_into(path: Path, summary: dict[str, Any]) -> None:
    """The folder is not ours alone, so keys that another tool wrote are kept."""
    try:
        earlier = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        earlier = {}
    write_json(path, earlier | summary)
