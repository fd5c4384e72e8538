"""Every use of Lightning's private state. Check this file, and run its tests, before allowing a newer Lightning."""

import atexit
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lightning.fabric.utilities import distributed
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.profilers import SimpleProfiler
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.nn.parallel import DistributedDataParallel

# The hooks that Lightning calls for each micro-batch, in their order.
INNER_STEP_HOOKS = ("on_before_zero_grad", "on_before_backward", "on_after_backward", "on_before_optimizer_step")
STEP_HOOKS = ("on_train_batch_start", *INNER_STEP_HOOKS, "on_train_batch_end")
# Lightning's names for the parts of a step in its profile. StepTimer and fit-profile.txt rely on them.
TO_DEVICE = "[Strategy]SingleDeviceStrategy.batch_to_device"
FORWARD = "[Strategy]SingleDeviceStrategy.training_step"
BACKWARD = "[Strategy]SingleDeviceStrategy.backward"
_UPDATE = "[LightningModule]StockLSTM.optimizer_step"


def batches_begun(trainer: Any) -> int:
    """Return the number of micro-batches that have begun in this epoch."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def batches_completed(trainer: Any) -> int:
    return trainer.fit_loop.epoch_loop.batch_progress.current.completed


def rewrite_loop_counters(checkpoint: dict[str, Any], epoch: int, mid_epoch: bool, validation_pending: bool) -> None:
    """Set the position in a checkpoint's loop counters, which otherwise depend on the hook that saved them."""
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
    """Return Lightning's record of how many epochs or batches are done. With `begun`, one more is under way."""

    def stages(done: int) -> dict[str, int]:
        started = done + 1 if begun else done
        return {"ready": started, "started": started, "processed": done, "completed": done}

    return {"total": stages(total), "current": stages(current)}


def disable_signal_handling(trainer: Any) -> None:
    """Turn off Lightning's signal handlers.

    They stop in the middle of a step, and under DDP its check for them waits for the GPU.
    """
    trainer._signal_connector.register_signal_handlers = lambda: None
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None


def loop_methods(trainer: Any) -> dict[str, tuple[Any, str]]:
    """Return the object and the method to time, for each of the timer's phases that begin before any hook is called."""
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
    """DDP that wraps the model on the current stream.

    Lightning uses a side stream, which only a CUDA graph needs. The gradients would then be accumulated on that stream.
    torch warns of it, and makes the two streams wait.
    """

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        return DistributedDataParallel(model, device_ids=self.determine_ddp_device_ids(), **self._ddp_kwargs)


class _DurationSum:
    """A stand-in for a list of durations, of which the profiler's report takes only the length and the sum."""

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
    """Return a profiler that keeps only totals.

    Lightning's keeps some fifty floats a batch: gigabytes on a long run.
    """
    profiler = SimpleProfiler(folder, "profile")
    profiler.recorded_durations = defaultdict(_DurationSum)
    return profiler


def replace_micro_batch(trainer: Any, train_micro_batch: Callable[[Any], None]) -> None:
    """Make Lightning's epoch loop call `train_micro_batch(fetcher)` in place of its own `advance`.

    The first micro-batch after a resume stays with Lightning, which finds its place there.
    """
    loop = trainer.fit_loop.epoch_loop
    usual_advance = loop.advance

    def advance(fetcher: Any) -> None:
        if loop.restarting:
            usual_advance(fetcher)
            return
        loop.val_loop.restarting = False
        train_micro_batch(fetcher)

    loop.advance = advance


class Bookkeeping:
    """The counters, hooks and profiling of Lightning's `advance`, for a function that replaces it.

    Only the step hooks of the `profiled` callbacks are profiled. `may_log` says whether any hook might call `log`, for
    which Lightning must be told of each micro-batch.
    """

    def __init__(self, trainer: Any, module: LightningModule, profiled: Sequence[Callback], may_log: bool) -> None:
        self._trainer = trainer
        self._module = module
        self._loop = trainer.fit_loop.epoch_loop
        self._may_log = may_log
        self._listeners = {hook: _listeners(trainer, module, hook, profiled) for hook in STEP_HOOKS}

    def fetch(self, fetcher: Any) -> tuple[Any, int]:
        """Return the next micro-batch and its index in the epoch."""
        batch, _, _ = next(fetcher)
        index = self._loop.batch_idx + 1
        self._loop.batch_progress.is_last_batch = fetcher.done
        return batch, index

    def begin_batch(self, batch: Any, index: int) -> bool:
        """Begin a micro-batch, and return whether it is the last of its step."""
        loop = self._loop
        loop.batch_progress.increment_ready()
        if self._may_log:
            self._trainer._logger_connector.on_batch_start(batch)
        self.call_hook("on_train_batch_start", batch, index)
        loop.batch_progress.increment_started()

        ends_step = not loop._should_accumulate()
        if ends_step:
            loop.automatic_optimization.optim_progress.optimizer.step.increment_ready()
        return ends_step

    def begin_zero_grad(self, optimizer: Any) -> None:
        counter = self._loop.automatic_optimization.optim_progress.optimizer.zero_grad
        counter.increment_ready()
        self.call_hook("on_before_zero_grad", optimizer)
        counter.increment_started()

    def end_zero_grad(self) -> None:
        self._loop.automatic_optimization.optim_progress.optimizer.zero_grad.increment_completed()

    def begin_update(self, optimizer: Any) -> None:
        self._trainer.profiler.start(_UPDATE)
        self.call_hook("on_before_optimizer_step", optimizer)

    def end_update(self) -> None:
        self._trainer.profiler.stop(_UPDATE)
        self._loop.automatic_optimization.optim_progress.optimizer.step.increment_completed()

    def end_batch(self, loss: Any, batch: Any, index: int) -> None:
        progress = self._loop.batch_progress
        progress.increment_processed()
        self.call_hook("on_train_batch_end", {"loss": loss}, batch, index)
        if self._may_log:
            self._trainer._logger_connector.on_batch_end()
        progress.increment_completed()
        if self._may_log:
            self._trainer._logger_connector.update_train_step_metrics()

    def call_hook(self, hook: str, *args: Any) -> None:
        attributes = vars(self._module)  # nn.Module's own __setattr__ is slow
        attributes["_current_fx_name"] = hook  # `log` reads it
        for listener, action in self._listeners[hook]:
            if action:
                self.profile(action, listener, *args)
            else:
                listener(*args)
        attributes["_current_fx_name"] = None

    def profile(self, action: str, work: Callable[..., Any], *args: Any) -> Any:
        """Return `work(*args)`, and profile the call as `action`."""
        profiler = self._trainer.profiler
        profiler.start(action)
        try:
            return work(*args)
        finally:
            profiler.stop(action)


def _listeners(
    trainer: Any, module: LightningModule, hook: str, profiled: Sequence[Callback]
) -> list[tuple[Callable[..., Any], str | None]]:
    """Return the overrides of a hook in Lightning's order, each with its name in the profile if it is profiled."""
    listeners: list[tuple[Callable[..., Any], str | None]] = []
    for callback in trainer.callbacks:
        if overrides(callback, Callback, hook):
            is_profiled = any(callback is each for each in profiled)
            action = f"[Callback]{callback.state_key}.{hook}" if is_profiled else None
            listeners.append((partial(getattr(callback, hook), trainer, module), action))
    if overrides(module, LightningModule, hook):
        listeners.append((getattr(module, hook), None))
    return listeners


def overrides(owner: object, base: type, hook: str) -> bool:
    """Return whether `owner` overrides the hook: by a method or, as LambdaCallback does, by an instance attribute."""
    return getattr(getattr(owner, hook), "__func__", None) is not getattr(base, hook)
