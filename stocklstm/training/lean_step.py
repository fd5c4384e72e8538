"""Lightning's training pass, without its work for features that a run does not use.

For each pass Lightning calls and profiles some sixty hooks, most of them empty, which is time for which a fast GPU
waits. This makes the same calls in the same order, and leaves the empty ones out. It covers
one device with Lightning's own precision plugins; everything else stays with Lightning, as does a resumed first pass.
tests/test_lean_step.py holds the two to the same weights, hooks and counters.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.plugins.precision import MixedPrecision, Precision
from lightning.pytorch.profilers import SimpleProfiler
from lightning.pytorch.strategies import SingleDeviceStrategy

_HOOKS = (
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
)


class LeanStep(Callback):
    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        is_plain = type(trainer.strategy) is SingleDeviceStrategy and type(trainer.profiler) is SimpleProfiler
        if not is_plain or type(trainer.precision_plugin) not in (Precision, MixedPrecision):
            return
        self._trainer, self._module, self._loop = trainer, module, trainer.fit_loop.epoch_loop
        self._hooks = {name: _listeners(trainer, module, name) for name in _HOOKS}
        # Only a user's callback can call `log` in a pass.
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
        self._tell("on_train_batch_start", batch, index)
        progress.increment_started()

        steps, ends_step = loop.automatic_optimization.optim_progress.optimizer.step, not loop._should_accumulate()
        if ends_step:
            steps.increment_ready()
        loss = self._loss_and_gradients(batch, index)
        if ends_step:
            self._timed("[LightningModule]StockLSTM.optimizer_step", self._step)
            steps.increment_completed()
        progress.increment_processed()

        self._tell("on_train_batch_end", {"loss": loss}, batch, index)
        if self._may_log:
            trainer._logger_connector.on_batch_end()
        progress.increment_completed()
        if self._may_log:
            trainer._logger_connector.update_train_step_metrics()

    def _loss_and_gradients(self, batch: Any, index: int) -> Any:
        trainer, passes = self._trainer, self._trainer.accumulate_grad_batches
        precision, optimizer = trainer.precision_plugin, trainer.optimizers[0]
        with precision.forward_context() if isinstance(precision, MixedPrecision) else nullcontext():
            loss = self._timed("[Strategy]SingleDeviceStrategy.training_step", self._module.training_step, batch, index)
        loss = loss / passes if passes > 1 else loss
        if index % passes == 0:
            counter = self._loop.automatic_optimization.optim_progress.optimizer.zero_grad
            counter.increment_ready()
            self._tell("on_before_zero_grad", optimizer)
            counter.increment_started()
            for group in optimizer.param_groups:
                for weights in group["params"]:
                    weights.grad = None
            counter.increment_completed()
        scaled = scaler.scale(loss) if (scaler := getattr(precision, "scaler", None)) else loss
        self._tell("on_before_backward", scaled)
        self._timed("[Strategy]SingleDeviceStrategy.backward", scaled.backward)
        self._tell("on_after_backward")
        return loss.detach()

    def _step(self) -> None:
        trainer, optimizer = self._trainer, self._trainer.optimizers[0]
        self._tell("on_before_optimizer_step", optimizer)
        self._module.configure_gradient_clipping(optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
        if scaler := getattr(trainer.precision_plugin, "scaler", None):
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()

    def _tell(self, hook: str, *args: Any) -> None:
        vars(self._module)["_current_fx_name"] = hook  # `log` reads it. nn.Module's own __setattr__ is slow.
        for action, listener, leading in self._hooks[hook]:
            if action:
                self._timed(action, listener, *leading, *args)
            else:
                listener(*leading, *args)
        vars(self._module)["_current_fx_name"] = None

    def _timed(self, action: str, work: Callable[..., Any], *args: Any) -> Any:
        """Under Lightning's name for it, which is how StepTimer and fit-profile.txt know it."""
        profiler = self._trainer.profiler
        profiler.start(action)
        try:
            return work(*args)
        finally:
            profiler.stop(action)


def _listeners(trainer: Any, module: LightningModule, hook: str) -> list[tuple[str, Callable[..., Any], tuple]]:
    """Those that do something in a hook: a name for the profiler if they are the user's, and their first arguments."""
    found = []
    for owner, base in [*((callback, Callback) for callback in trainer.callbacks), (module, LightningModule)]:
        method = getattr(owner, hook)
        if getattr(method, "__func__", None) is not getattr(base, hook):
            is_ours = type(owner).__module__.startswith("stocklstm.") and "Progress" not in type(owner).__name__
            action = "" if is_ours or owner is module else f"[Callback]{owner.state_key}.{hook}"
            found.append((action, method, () if owner is module else (trainer, module)))
    return found
