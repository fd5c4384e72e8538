"""Every use of Lightning's private state. Check this file, and run its tests, before allowing a newer Lightning."""

import atexit
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lightning.fabric.utilities import distributed
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.plugins.precision import MixedPrecision, Precision
from lightning.pytorch.profilers import SimpleProfiler
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import nn
from torch.nn.parallel import DistributedDataParallel

# The hooks that Lightning calls for each micro-batch, in their order.
STEP_HOOKS = (
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
)


def batches_begun(trainer: Any) -> int:
    """The number of micro-batches that have begun in this epoch."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def batches_completed(trainer: Any) -> int:
    return trainer.fit_loop.epoch_loop.batch_progress.current.completed


def rewrite_loop_counters(checkpoint: dict[str, Any], epoch: int, mid_epoch: bool, validation_pending: bool) -> None:
    """Lightning finds its place from counters that depend on the hook that saved them. This sets them outright."""
    loops = checkpoint["loops"]["fit_loop"]
    loops["epoch_progress"] = _counters(epoch, epoch, begun=mid_epoch)
    loops["epoch_loop.batch_progress"] = _counters(0, 0) | {"is_last_batch": False}
    # On resuming, Lightning runs a validation that was due only if its counters say that it had begun.
    loops["epoch_loop.val_loop.batch_progress"] = _counters(0, 0, begun=validation_pending) | {"is_last_batch": False}


def set_batches_done(trainer: Any, epoch: int, done: int) -> None:
    """Make the loop go on after `done` micro-batches of this epoch."""
    per_epoch = int(trainer.num_training_batches)
    counters = _counters(epoch * per_epoch + done, done) | {"is_last_batch": done == per_epoch}
    trainer.fit_loop.epoch_loop.batch_progress.load_state_dict(counters)


def set_logged_step(trainer: Any, step: int) -> None:
    """Set the step under which Lightning gives metrics to the loggers."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = step


def _counters(total: int, current: int, begun: bool = False) -> dict[str, Any]:
    """Lightning's record of how many epochs or batches are done. With `begun`, one more is under way."""

    def stages(done: int) -> dict[str, int]:
        started = done + 1 if begun else done
        return {"ready": started, "started": started, "processed": done, "completed": done}

    return {"total": stages(total), "current": stages(current)}


def disable_signal_handling(trainer: Any) -> None:
    """Lightning's handlers stop in the middle of a step, and under DDP its check for them waits for the GPU."""
    trainer._signal_connector.register_signal_handlers = lambda: None
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None


def loop_methods(trainer: Any) -> dict[str, tuple[Any, str]]:
    """For the timer's phases that begin before any hook is called: the object and the name of the method to time."""
    return {
        "input": (trainer.fit_loop, "setup_data"),
        "validation": (trainer.fit_loop.epoch_loop.val_loop, "run"),
    }


def abandon_other_ranks(fabric: Any) -> None:
    """Kill the other ranks after an error. Under NCCL, a clean exit would wait for ranks that wait for this one."""
    atexit.unregister(distributed._destroy_dist_connection)
    started = getattr(fabric.strategy.launcher, "procs", [])  # torchrun and srun end the ranks themselves
    while started:
        started.pop().kill()  # off the list first, or Lightning would answer by killing this process


class SameStreamDDP(DDPStrategy):
    """Lightning wraps the model on a side stream, which only a CUDA graph needs.

    The gradients would then be accumulated on that stream. torch warns of it, and makes the two streams wait.
    """

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        return DistributedDataParallel(model, device_ids=self.determine_ddp_device_ids(), **self._ddp_kwargs)


class _Total:
    """Stands in for a list of durations, of which the report takes only the length and the sum."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._calls = 0

    def append(self, seconds: float) -> None:
        self._seconds += seconds
        self._calls += 1

    def __len__(self) -> int:
        return self._calls

    def __iter__(self) -> Iterator[float]:
        yield self._seconds


def simple_profiler(folder: Path | None) -> SimpleProfiler:
    """A profiler that keeps only totals. Lightning's keeps some fifty floats a batch: gigabytes on a long run."""
    profiler = SimpleProfiler(folder, "profile")
    profiler.recorded_durations = defaultdict(_Total)
    return profiler


class LeanStep(Callback):
    """Replaces Lightning's loop body for a micro-batch, to skip some sixty empty hooks that keep a fast GPU waiting.

    It makes the same calls in the same order, on one device with Lightning's own precision plugins. Anything else
    stays with Lightning, as does the first micro-batch after a resume.
    """

    def __init__(self, ours: Sequence[Callback] = (), progress_bar: Callback | None = None) -> None:
        """`ours` are callbacks that never call `log`, and are too quick to be worth profiling.

        `progress_bar` never calls `log` either, but it is profiled, so that StepTimer can charge it to logging. Every
        other callback gets all that Lightning would do around its hooks.
        """
        self._ours = (self, *ours)
        self._progress_bar = progress_bar

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        if not _runs_plainly(trainer):
            return
        # Ours are known by identity, not by class, since a user may pass a changed callback of one of our classes.
        others = [callback for callback in trainer.callbacks if not any(callback is own for own in self._ours)]
        may_log = any(callback is not self._progress_bar for callback in others)
        listeners = {hook: _listeners(trainer, module, hook, profiled=others) for hook in STEP_HOOKS}
        trainer.fit_loop.epoch_loop.advance = _LeanLoop(trainer, module, listeners, may_log).advance


def _runs_plainly(trainer: Any) -> bool:
    """The types must be exact, since a subclass may override any of the methods that the lean loop skips."""
    return (
        type(trainer.strategy) is SingleDeviceStrategy
        and type(trainer.profiler) is SimpleProfiler
        and type(trainer.precision_plugin) in (Precision, MixedPrecision)
    )


@dataclass(frozen=True)
class _Listener:
    call: Callable[..., Any]  # takes the hook's own arguments, without the trainer and the module
    action: str | None  # its name in the profile, if it is profiled


def _listeners(trainer: Any, module: LightningModule, hook: str, profiled: Sequence[Callback]) -> list[_Listener]:
    """The overrides of this hook, in Lightning's order: the callbacks', then the module's."""
    listeners = []
    for callback in trainer.callbacks:
        if _overrides(callback, Callback, hook):
            is_profiled = any(callback is each for each in profiled)
            action = f"[Callback]{callback.state_key}.{hook}" if is_profiled else None
            listeners.append(_Listener(partial(getattr(callback, hook), trainer, module), action))
    if _overrides(module, LightningModule, hook):
        listeners.append(_Listener(getattr(module, hook), None))
    return listeners


def _overrides(owner: object, base: type, hook: str) -> bool:
    """This also sees a plain function that was set on the instance, as LambdaCallback does."""
    return getattr(getattr(owner, hook), "__func__", None) is not getattr(base, hook)


class _LeanLoop:
    """Mirrors `advance` of Lightning's epoch loop. It runs for each micro-batch, so it is not split into more calls."""

    def __init__(
        self, trainer: Any, module: LightningModule, listeners: dict[str, list[_Listener]], may_log: bool
    ) -> None:
        self._trainer = trainer
        self._module = module
        self._listeners = listeners
        self._may_log = may_log  # whether a hook might call `log`, which needs Lightning's bookkeeping for each batch
        self._loop = trainer.fit_loop.epoch_loop
        self._usual_advance = self._loop.advance
        precision = trainer.precision_plugin
        self._autocast: Any = precision.forward_context if isinstance(precision, MixedPrecision) else nullcontext
        self._scaler = getattr(precision, "scaler", None)

    def advance(self, fetcher: Any) -> None:
        trainer = self._trainer
        loop = self._loop
        if loop.restarting:
            self._usual_advance(fetcher)
            return
        loop.val_loop.restarting = False

        batch, _, _ = next(fetcher)
        index = loop.batch_idx + 1
        progress = loop.batch_progress
        progress.is_last_batch = fetcher.done
        batch = self._profile("[Strategy]SingleDeviceStrategy.batch_to_device", batch.to, trainer.strategy.root_device)
        progress.increment_ready()
        if self._may_log:
            trainer._logger_connector.on_batch_start(batch)
        self._call_hook("on_train_batch_start", batch, index)
        progress.increment_started()

        steps = loop.automatic_optimization.optim_progress.optimizer.step
        ends_step = not loop._should_accumulate()
        if ends_step:
            steps.increment_ready()
        loss = self._loss_and_gradients(batch, index)
        if ends_step:
            self._profile("[LightningModule]StockLSTM.optimizer_step", self._optimizer_step)
            steps.increment_completed()
        progress.increment_processed()

        self._call_hook("on_train_batch_end", {"loss": loss}, batch, index)
        if self._may_log:
            trainer._logger_connector.on_batch_end()
        progress.increment_completed()
        if self._may_log:
            trainer._logger_connector.update_train_step_metrics()

    def _loss_and_gradients(self, batch: Any, index: int) -> Any:
        micro_batches = self._trainer.accumulate_grad_batches
        with self._autocast():
            action = "[Strategy]SingleDeviceStrategy.training_step"
            loss = self._profile(action, self._module.training_step, batch, index)
        if micro_batches > 1:
            loss = loss / micro_batches

        if index % micro_batches == 0:
            optimizer = self._trainer.optimizers[0]
            counter = self._loop.automatic_optimization.optim_progress.optimizer.zero_grad
            counter.increment_ready()
            self._call_hook("on_before_zero_grad", optimizer)
            counter.increment_started()
            for group in optimizer.param_groups:  # what `zero_grad` does, without its checks and its profiling
                for weights in group["params"]:
                    weights.grad = None
            counter.increment_completed()

        scaled = self._scaler.scale(loss) if self._scaler else loss
        self._call_hook("on_before_backward", scaled)
        self._profile("[Strategy]SingleDeviceStrategy.backward", scaled.backward)
        self._call_hook("on_after_backward")
        return loss.detach()

    def _optimizer_step(self) -> None:
        trainer = self._trainer
        optimizer = trainer.optimizers[0]
        self._call_hook("on_before_optimizer_step", optimizer)
        self._module.configure_gradient_clipping(optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
        if self._scaler:
            self._scaler.step(optimizer)
            self._scaler.update()
        else:
            optimizer.step()

    def _call_hook(self, hook: str, *args: Any) -> None:
        attributes = vars(self._module)  # nn.Module's own __setattr__ is slow
        attributes["_current_fx_name"] = hook  # `log` reads it
        for listener in self._listeners[hook]:
            if listener.action:
                self._profile(listener.action, listener.call, *args)
            else:
                listener.call(*args)
        attributes["_current_fx_name"] = None

    def _profile(self, action: str, work: Callable[..., Any], *args: Any) -> Any:
        """Profile `work` under Lightning's own action name, which StepTimer and fit-profile.txt rely on."""
        profiler = self._trainer.profiler
        profiler.start(action)
        try:
            return work(*args)
        finally:
            profiler.stop(action)
