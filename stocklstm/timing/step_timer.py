"""StepTimer: a callback that says where the time goes."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from stocklstm import console
from stocklstm.storage import write_json
from stocklstm.timing.display import timing_scalars, timing_text
from stocklstm.timing.facts import loader_settings, timing_facts
from stocklstm.timing.ledger import WARM_UP_STEPS
from stocklstm.timing.phase_timer import PhaseTimer, count_samples
from stocklstm.timing.probes import attach_probes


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
        self.start()
        self._timer.stop()

    def summary(self) -> dict[str, Any]:
        """Speed, shares of a step, seconds of the run, peak memory and the verdict, up to now."""
        return self._timer.summary(self._advice)

    def start(self, since: float | None = None) -> None:
        """Start timing the set-up before the trainer runs. `since`, a `time.perf_counter()`, backdates the start."""
        self._timer, self._probes = PhaseTimer(since), ExitStack()
        self._step = self._samples = self._flops = 0
        self._optimized = self._awaits_first_batch = False

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Charge a block of your own code to one of the summary's phases."""
        return self._timer.phase(name)

    def state_dict(self) -> dict[str, Any]:
        return self._timer.state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._timer.is_running:  # only while fitting: a later test must not count the run twice
            self._timer.restore(state_dict)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and not self._timer.is_running:
            self.start()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        self._timer.begin_training(trainer.strategy.root_device)
        self._probes = attach_probes(trainer, self._enter, self._timer.leave)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._timer.switch("input")  # Lightning now makes the loader's iterator, which may start worker processes
        self._awaits_first_batch = True

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._awaits_first_batch:
            self._timer.switch("other")
            self._awaits_first_batch = False
        count_flops = getattr(pl_module, "batch_flops", None)
        flops = count_flops(batch) if count_flops else getattr(pl_module, "flops_per_batch", None) or 0
        self._samples += getattr(batch, "samples_over_ranks", None) or count_samples(batch) * trainer.world_size
        self._flops += flops * trainer.world_size

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor) -> None:
        self._timer.enter("backward")

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._timer.leave("backward")

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        # Lightning does not count the steps of an optimizer that the module calls directly.
        if trainer.global_step == self._step and not self._optimized:
            return  # gradients are still accumulating
        self._timer.end_step(self._samples, self._flops)
        self._step, self._samples, self._flops, self._optimized = trainer.global_step, 0, 0, False
        if self._trace_steps and trainer.is_global_zero and self._timer.steps == WARM_UP_STEPS:
            self._timer.start_trace(_log_folder(trainer) / "trace.json")
        elif self._timer.steps == WARM_UP_STEPS + self._trace_steps:
            self._timer.finish_trace()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scalars = timing_scalars(self.summary())
        for logger in trainer.loggers:
            logger.log_metrics(scalars, step=trainer.global_step - 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._timer.end_training()
        self._probes.close()
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger) and trainer.is_global_zero:
                text = "\n".join(f"    {line}" for line in timing_text(self.summary()).splitlines())
                logger.experiment.add_text("timing", text, trainer.global_step)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._timer.end_training()
        self._probes.close()
        self._timer.stop()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        summary = self.summary()
        self._timer.stop()
        if self._report and trainer.is_global_zero:
            console.say(timing_text(summary))
            if trainer.loggers:
                settings = loader_settings(trainer.train_dataloader) | {"threads": torch.get_num_threads()}
                facts = timing_facts(trainer.strategy.root_device, str(trainer.precision), settings)
                _merge_into(_log_folder(trainer) / "summary.json", summary, facts)

    def _enter(self, phase: str) -> None:
        self._optimized |= phase == "optimizer"
        self._timer.enter(phase)


def _log_folder(trainer: Trainer) -> Path:
    """Not `trainer.log_dir`, which waits for all ranks."""
    logger = trainer.logger
    return Path((logger and (logger.log_dir or logger.save_dir)) or trainer.default_root_dir)


def _merge_into(path: Path, summary: dict[str, Any], facts: dict[str, Any]) -> None:
    """The folder is not ours alone, so keys that another tool wrote are kept."""
    try:
        earlier = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        earlier = {}
    is_ours = earlier.get("format") == facts["format"]
    write_json(path, (earlier | facts if is_ours else facts | earlier) | summary)
