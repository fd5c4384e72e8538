"""`StepTimer`, the Lightning callback that says where the time goes."""

import json
import textwrap
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from stocklstm.common import console
from stocklstm.common.lightning_internals import loop_methods
from stocklstm.common.storage import write_json
from stocklstm.timing.display import timing_facts, timing_scalars, timing_text
from stocklstm.timing.patching import patch
from stocklstm.timing.phase_timer import PhaseTimer
from stocklstm.timing.torch_facts import count_samples, device_facts, loader_settings

# Lightning announces these to its profiler, whichever one is in use. A test pins the names.
_ACTION_ENDINGS = {
    "train_dataloader_next": "input",
    ".batch_to_device": "transfer",
    ".training_step": "forward",
    ".optimizer_step": "optimizer",
}
# A callback does not declare what it is for, so its time is labelled by the words that such callbacks are named with.
_LOGGING_WORDS = ("Progress", "Monitor", "Log")
_LOGGING_HOOKS = ("on_train_batch_end", "on_train_epoch_end")


class StepTimer(Callback):
    """A callback that splits each training step and the whole run into phases, and names what the run is bound by.

    It works on any LightningModule. A batch counts as its `num_samples` attribute, or else as the length of its
    first tensor. FLOP/s are reported if the module has a number `flops_per_batch` or a method `batch_flops(batch)`.

    Args:
        advice: What to tell the user for each verdict, in place of the general advice.
        trace_steps: Record this many steps, after the warm-up, to `trace.json` in the log folder.
        report: At the end, print the summary, and write it to `summary.json` in the logger's folder.
    """

    def __init__(self, advice: Mapping[str, str] | None = None, trace_steps: int = 0, report: bool = True) -> None:
        self._advice = advice
        self._trace_steps = trace_steps
        self._report = report
        # A stopped timer can give a summary, and does not count the wait until the fit begins.
        self.start()
        self._timer.stop()

    def summary(self) -> dict[str, Any]:
        """Return the speed, the shares of a step, the seconds of the run, the peak memory and the verdict so far."""
        return self._timer.summary(self._advice)

    def start(self, since: float | None = None) -> None:
        """Start timing the set-up before the trainer runs. `since`, a `time.perf_counter()`, backdates the start."""
        self._timer = PhaseTimer(since)
        self._probes = ExitStack()
        self._awaits_first_batch = False
        self._trace_ends_at: int | None = None  # the timer's count of steps
        # The step in progress.
        self._step = 0
        self._samples = 0
        self._flops = 0
        self._has_optimized = False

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
        self._probes = _attach_probes(trainer, self._enter, self._timer.leave)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._timer.switch("input")  # Lightning now makes the loader's iterator, which may start worker processes
        self._awaits_first_batch = True

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._awaits_first_batch:
            self._timer.switch("other")
            self._awaits_first_batch = False
        count_flops = getattr(pl_module, "batch_flops", None)
        flops = count_flops(batch) if count_flops else getattr(pl_module, "flops_per_batch", None)
        self._flops += (flops or 0) * trainer.world_size
        # Our own batches know the samples of all ranks. Of any other, each rank is taken to have as many.
        self._samples += getattr(batch, "samples_over_ranks", None) or count_samples(batch) * trainer.world_size

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor) -> None:
        self._timer.enter("backward")

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._timer.leave("backward")

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        # Lightning does not count the steps of an optimizer that the module calls directly.
        if trainer.global_step == self._step and not self._has_optimized:
            return  # gradients are still accumulating
        self._timer.end_step(self._samples, self._flops)
        self._step = trainer.global_step
        self._samples = 0
        self._flops = 0
        self._has_optimized = False

        if self._trace_steps and self._trace_ends_at is None and trainer.is_global_zero and self._timer.is_warm:
            self._trace_ends_at = self._timer.steps + self._trace_steps
            self._timer.start_trace(_log_folder(trainer) / "trace.json")
        elif self._timer.steps == self._trace_ends_at:
            self._finish_trace()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scalars = timing_scalars(self.summary())
        for logger in trainer.loggers:
            logger.log_metrics(scalars, step=trainer.global_step - 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._end_training()
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger) and trainer.is_global_zero:
                code_block = textwrap.indent(timing_text(self.summary()), "    ")  # TensorBoard reads Markdown
                logger.experiment.add_text("timing", code_block, trainer.global_step)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._end_training()
        self._timer.stop()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        summary = self.summary()
        self._timer.stop()
        if not self._report or not trainer.is_global_zero:
            return
        console.say(timing_text(summary))
        if trainer.loggers:
            settings = loader_settings(trainer.train_dataloader) | {"threads": torch.get_num_threads()}
            facts = timing_facts(device_facts(trainer.strategy.root_device), str(trainer.precision), settings)
            _merge_into(_log_folder(trainer) / "summary.json", summary, facts)

    def _enter(self, phase: str) -> None:
        if phase == "optimizer":
            self._has_optimized = True
        self._timer.enter(phase)

    def _end_training(self) -> None:
        self._finish_trace()
        self._timer.end_training()
        self._probes.close()

    def _finish_trace(self) -> None:
        path = self._timer.finish_trace()
        if path:
            console.item("Trace", f"{path}. Open it at https://ui.perfetto.dev")


def _attach_probes(trainer: Any, enter: Callable[[str], None], leave: Callable[[str], None]) -> ExitStack:
    """Patch Lightning to call `enter` and `leave` around loaders, transfers, loggers and saves.

    It has no callback hook for those. Closing the result takes the patches off again.
    """
    undo = ExitStack()

    def listening(method: Callable[[str], None], tell: Callable[[str], None]) -> Callable[[str], None]:
        def listen(action_name: str) -> None:
            phase = _phase_of(action_name)
            if phase:
                tell(phase)
            method(action_name)

        return listen

    def timed(method: Callable[..., Any], phase: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            enter(phase)
            try:
                return method(*args, **kwargs)
            finally:
                leave(phase)

        return call

    patch(undo, trainer.profiler, "start", listening(trainer.profiler.start, enter))
    patch(undo, trainer.profiler, "stop", listening(trainer.profiler.stop, leave))
    for phase, (loop, name) in loop_methods(trainer).items():
        patch(undo, loop, name, timed(getattr(loop, name), phase))
    for logger in trainer.loggers:
        for name in ("log_metrics", "save"):
            patch(undo, logger, name, timed(getattr(logger, name), "logging"))
    if not trainer.lightning_module.automatic_optimization:  # then Lightning announces no optimizer step
        for optimizer in trainer.optimizers:
            undo.enter_context(optimizer.register_step_pre_hook(lambda *_: enter("optimizer")))
            undo.enter_context(optimizer.register_step_post_hook(lambda *_: leave("optimizer")))
    return undo


@cache
def _phase_of(action: str) -> str | None:
    """Return the phase to charge one of the profiler's actions to, or None to leave it in the phase around it."""
    if action == "save_checkpoint":
        return "checkpoint"
    if action.startswith("[Callback]"):
        callback, _, hook = action.rpartition(".")
        if hook in _LOGGING_HOOKS and any(word in callback for word in _LOGGING_WORDS):
            return "logging"
        return None
    for ending, phase in _ACTION_ENDINGS.items():
        if action.endswith(ending):
            return phase
    return None


def _log_folder(trainer: Trainer) -> Path:
    """Return the logger's folder. `trainer.log_dir` would wait for all ranks, and only the first one asks."""
    logger = trainer.logger
    if logger is None:
        return Path(trainer.default_root_dir)
    return Path(logger.log_dir or logger.save_dir or trainer.default_root_dir)


def _merge_into(path: Path, summary: dict[str, Any], facts: dict[str, Any]) -> None:
    """Write summary.json, and keep the keys that another tool wrote to it, since the folder is not ours alone."""
    try:
        earlier = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        earlier = {}
    if earlier.get("format") == facts["format"]:  # an earlier StepTimer wrote it, so its facts are stale
        write_json(path, earlier | facts | summary)
    else:
        write_json(path, facts | earlier | summary)
