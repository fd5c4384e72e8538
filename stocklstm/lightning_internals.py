"""Every use of Lightning's private state. Check this file, and run its tests, before allowing a newer Lightning."""

import atexit
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lightning.fabric.utilities import distributed
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.plugins.precision import MixedPrecision, Precision
from lightning.pytorch.profilers import SimpleProfiler
from lightning.pytorch.strategies import SingleDeviceStrategy

_HOOKS = ["on_train_batch_start", "on_before_zero_grad", "on_before_backward", "on_after_backward"]
_HOOKS += ["on_before_optimizer_step", "on_train_batch_end"]


def batches_begun(trainer: Any) -> int:
    """The number of micro-batches that have begun in this epoch."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def batches_completed(trainer: Any) -> int:
    return trainer.fit_loop.epoch_loop.batch_progress.current.completed


def rewrite_loop_counters(checkpoint: dict[str, Any], epoch: int, mid_epoch: bool, validation_pending: bool) -> None:
    """Lightning finds its place from counters that depend on the hook that saved them. This sets them outright."""
    loops, not_last = checkpoint["loops"]["fit_loop"], {"is_last_batch": False}
    loops["epoch_progress"] = _counters(epoch, epoch, begun=mid_epoch)
    loops["epoch_loop.batch_progress"] = _counters(0, 0) | not_last
    # On resuming, Lightning runs a validation that was due only if its counters say that it had begun.
    loops["epoch_loop.val_loop.batch_progress"] = _counters(0, 0, begun=validation_pending) | not_last


def set_batches_done(trainer: Any, epoch: int, done: int) -> None:
    batches = int(trainer.num_training_batches)
    counters = _counters(epoch * batches + done, done) | {"is_last_batch": done == batches}
    trainer.fit_loop.epoch_loop.batch_progress.load_state_dict(counters)


def set_logged_step(trainer: Any, step: int) -> None:
    trainer.fit_loop.epoch_loop._batches_that_stepped = step


def _counters(total: int, current: int, begun: bool = False) -> dict[str, Any]:
    def stages(count: int) -> dict[str, int]:
        return {"ready": count + begun, "started": count + begun, "processed": count, "completed": count}

    return {"total": stages(total), "current": stages(current)}


def disable_signal_handling(trainer: Any) -> None:
    """Lightning's handlers stop in the middle of a step, and under DDP its check for them waits for the GPU."""
    trainer._signal_connector.register_signal_handlers = lambda: None
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None


def loop_methods(trainer: Any) -> dict[str, tuple[Any, str]]:
    """For the timer's phases that begin before any hook is called: the object and the name of the method to time."""
    return {"input": (trainer.fit_loop, "setup_data"), "validation": (trainer.fit_loop.epoch_loop.val_loop, "run")}


def abandon_other_ranks(fabric: Any) -> None:
    """Kill the other ranks after an error. Under NCCL, a clean exit would wait for ranks that wait for this one."""
    atexit.unregister(distributed._destroy_dist_connection)
    started = getattr(fabric.strategy.launcher, "procs", [])  # torchrun and srun end the ranks themselves
    while started:
        started.pop().kill()  # off the list first, or Lightning would answer by killing this process


class _Total:
    """Stands in for a list of durations, of which the report takes only the length and the sum."""

    def __init__(self) -> None:
        self._seconds, self._calls = 0.0, 0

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

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        is_plain = type(trainer.strategy) is SingleDeviceStrategy and type(trainer.profiler) is SimpleProfiler
        if not is_plain or type(trainer.precision_plugin) not in (Precision, MixedPrecision):
            return
        self._trainer, self._module, self._loop = trainer, module, trainer.fit_loop.epoch_loop
        self._hooks = {name: _listeners(trainer, module, name) for name in _HOOKS}
        # Only a user's callback can call `log` here.
        self._may_log = any(not type(each).__module__.startswith("stocklstm.") for each in trainer.callbacks)
        self._usual_advance, vars(self._loop)["advance"] = self._loop.advance, self._advance

    def _advance(self, fetcher: Any) -> None:
        trainer, loop, progress = self._trainer, self._loop, self._loop.batch_progress
        if loop.restarting:
            self._usual_advance(fetcher)
            return
        loop.val_loop.restarting = False
        batch, index = next(fetcher)[0], loop.batch_idx + 1
        progress.is_last_batch = fetcher.done
        batch = self._timed("[Strategy]SingleDeviceStrategy.batch_to_device", batch.to, trainer.strategy.root_device)
        progress.increment_ready()
        if self._may_log:
            trainer._logger_connector.on_batch_start(batch)
        self._call_hook("on_train_batch_start", batch, index)
        progress.increment_started()

        steps, ends_step = loop.automatic_optimization.optim_progress.optimizer.step, not loop._should_accumulate()
        if ends_step:
            steps.increment_ready()
        loss = self._loss_and_gradients(batch, index)
        if ends_step:
            self._timed("[LightningModule]StockLSTM.optimizer_step", self._step)
            steps.increment_completed()
        progress.increment_processed()

        self._call_hook("on_train_batch_end", {"loss": loss}, batch, index)
        if self._may_log:
            trainer._logger_connector.on_batch_end()
        progress.increment_completed()
        if self._may_log:
            trainer._logger_connector.update_train_step_metrics()

    def _loss_and_gradients(self, batch: Any, index: int) -> Any:
        trainer, micro_batches = self._trainer, self._trainer.accumulate_grad_batches
        precision, optimizer = trainer.precision_plugin, trainer.optimizers[0]
        with precision.forward_context() if isinstance(precision, MixedPrecision) else nullcontext():
            loss = self._timed("[Strategy]SingleDeviceStrategy.training_step", self._module.training_step, batch, index)
        loss = loss / micro_batches if micro_batches > 1 else loss
        if index % micro_batches == 0:
            counter = self._loop.automatic_optimization.optim_progress.optimizer.zero_grad
            counter.increment_ready()
            self._call_hook("on_before_zero_grad", optimizer)
            counter.increment_started()
            for group in optimizer.param_groups:
                for weights in group["params"]:
                    weights.grad = None
            counter.increment_completed()
        scaled = scaler.scale(loss) if (scaler := getattr(precision, "scaler", None)) else loss
        self._call_hook("on_before_backward", scaled)
        self._timed("[Strategy]SingleDeviceStrategy.backward", scaled.backward)
        self._call_hook("on_after_backward")
        return loss.detach()

    def _step(self) -> None:
        trainer, optimizer = self._trainer, self._trainer.optimizers[0]
        self._call_hook("on_before_optimizer_step", optimizer)
        self._module.configure_gradient_clipping(optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
        if scaler := getattr(trainer.precision_plugin, "scaler", None):
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()

    def _call_hook(self, hook: str, *args: Any) -> None:
        vars(self._module)["_current_fx_name"] = hook  # `log` reads it. nn.Module's own __setattr__ is slow.
        for action, listener, leading in self._hooks[hook]:
            if action:
                self._timed(action, listener, *leading, *args)
            else:
                listener(*leading, *args)
        vars(self._module)["_current_fx_name"] = None

    def _timed(self, action: str, work: Callable[..., Any], *args: Any) -> Any:
        """Profile `work` under Lightning's own action name, which StepTimer and fit-profile.txt rely on."""
        profiler = self._trainer.profiler
        profiler.start(action)
        try:
            return work(*args)
        finally:
            profiler.stop(action)


def _listeners(trainer: Any, module: LightningModule, hook: str) -> list[tuple[str, Callable[..., Any], tuple]]:
    """For each override of this hook: its profiler name ("" if it is not timed), its method and its first arguments."""
    found = []
    for owner, base in [*((callback, Callback) for callback in trainer.callbacks), (module, LightningModule)]:
        method = getattr(owner, hook)
        if getattr(method, "__func__", None) is not getattr(base, hook):
            is_ours = type(owner).__module__.startswith("stocklstm.") and "Progress" not in type(owner).__name__
            action = "" if is_ours or owner is module else f"[Callback]{owner.state_key}.{hook}"
            found.append((action, method, () if owner is module else (trainer, module)))
    return found
