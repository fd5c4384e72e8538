"""The training step, and the callback that puts it in place of Lightning's."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.precision import MixedPrecision, Precision
from lightning.pytorch.profilers import SimpleProfiler
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.amp import GradScaler

from stocklstm.common import console
from stocklstm.common.lightning_internals import BACKWARD, FORWARD, TO_DEVICE, Bookkeeping, replace_micro_batch
from stocklstm.training.cuda_graph import StepGraph, why_no_graph, without_cast_cache


def train_micro_batch(
    trainer: Trainer,
    model: LightningModule,
    autocast: Callable[[], AbstractContextManager[Any]],
    scaler: GradScaler | None,
    books: Bookkeeping,
    fetcher: Any,
) -> None:
    """Train on the next micro-batch, and update the weights if it is the last of its step.

    The calls on `books` keep Lightning's counters, hooks and profile as its own loop would.
    """
    batch, index = books.fetch(fetcher)
    batch = books.profile(TO_DEVICE, batch.to, trainer.strategy.root_device)
    ends_step = books.begin_batch(batch, index)

    micro_batches = trainer.accumulate_grad_batches
    with autocast():
        loss = books.profile(FORWARD, model.training_step, batch, index)
    if micro_batches > 1:
        loss = loss / micro_batches

    optimizer = trainer.optimizers[0]
    if index % micro_batches == 0:
        books.begin_zero_grad(optimizer)
        _zero_grad(optimizer)
        books.end_zero_grad()

    scaled = scaler.scale(loss) if scaler else loss
    books.call_hook("on_before_backward", scaled)
    books.profile(BACKWARD, scaled.backward)
    books.call_hook("on_after_backward")
    loss = loss.detach()
    del scaled  # the last reference to the autograd graph

    if ends_step:
        books.begin_update(optimizer)
        _update_weights(trainer, model, scaler)
        books.end_update()
    books.end_batch(loss, batch, index)


def replay_step(trainer: Trainer, graph: StepGraph, books: Bookkeeping, fetcher: Any) -> None:
    """Train on the next batch through a CUDA graph of `_bare_step`. All its time counts as the forward pass's."""
    batch, index = books.fetch(fetcher)
    books.begin_batch(batch, index)
    optimizer = trainer.optimizers[0]
    books.begin_zero_grad(optimizer)
    books.end_zero_grad()
    books.begin_update(optimizer)  # which sets this step's learning rate
    loss = books.profile(FORWARD, graph.train, batch)
    books.end_update()
    books.end_batch(loss, batch, index)


def _bare_step(
    trainer: Trainer,
    model: LightningModule,
    autocast: Callable[[], AbstractContextManager[Any]],
    scaler: GradScaler | None,
    batch: Any,
) -> torch.Tensor:
    """Do the arithmetic of `train_micro_batch`, for a step of one micro-batch."""
    _zero_grad(trainer.optimizers[0])
    with autocast():
        loss: Any = model.training_step(batch, 0)
    (scaler.scale(loss) if scaler else loss).backward()
    _update_weights(trainer, model, scaler)
    return loss.detach()


def _update_weights(trainer: Trainer, model: LightningModule, scaler: GradScaler | None) -> None:
    optimizer = trainer.optimizers[0]
    model.configure_gradient_clipping(optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
    if scaler:
        scaler.step(optimizer)
        scaler.update()
    else:
        optimizer.step()


def _zero_grad(optimizer: Any) -> None:
    """Set every gradient to None, without the overhead of `optimizer.zero_grad`."""
    for group in optimizer.param_groups:
        for weights in group["params"]:
            weights.grad = None


class LeanStep(Callback):
    """Replaces Lightning's step by `train_micro_batch`, to skip some sixty empty hooks that keep a fast GPU waiting.

    It makes the same calls in the same order, on one device with Lightning's own precision plugins. Any other run
    stays with Lightning.

    Args:
        ours: Callbacks that never call `log`, and are too quick to be worth profiling. Every other callback gets all
            that Lightning would do around its hooks.
        progress_bar: It never calls `log` either, but it is profiled, so that StepTimer can charge it to logging.
        cuda_graph: Replay the step as a CUDA graph, unless `why_no_graph` gets a reason not to.
    """

    def __init__(
        self, ours: Sequence[Callback] = (), progress_bar: Callback | None = None, cuda_graph: bool = False
    ) -> None:
        self.why_no_graph = ""
        self._wants_graph = cuda_graph
        self._ours = (self, *ours)
        self._progress_bar = progress_bar

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not _has_standard_parts(trainer):
            self._go_without_graph("it needs one device, the default profiler and Lightning's own precision plugins")
            return
        # Ours are known by identity, not by class, since a user may pass a changed callback of one of our classes.
        others = [callback for callback in trainer.callbacks if not any(callback is own for own in self._ours)]
        may_log = any(callback is not self._progress_bar for callback in others)
        books = Bookkeeping(trainer, module, others, may_log)

        precision = trainer.precision_plugin
        autocast: Any = precision.forward_context if isinstance(precision, MixedPrecision) else nullcontext
        scaler = getattr(precision, "scaler", None)
        reason = why_no_graph(trainer, module, others) if self._wants_graph else ""
        if self._wants_graph and not reason:
            step = partial(_bare_step, trainer, module, without_cast_cache(autocast), scaler)
            graph = StepGraph(step, module, trainer.optimizers[0])
            replace_micro_batch(trainer, partial(replay_step, trainer, graph, books))
            return
        self._go_without_graph(reason)
        replace_micro_batch(trainer, partial(train_micro_batch, trainer, module, autocast, scaler, books))

    def _go_without_graph(self, reason: str) -> None:
        if self._wants_graph:
            self.why_no_graph = reason
            console.warn(f"Training without cuda_graph: {reason}.")


def _has_standard_parts(trainer: Any) -> bool:
    # The types must be exact, since a subclass may override any of the methods that our step skips.
    return (
        type(trainer.strategy) is SingleDeviceStrategy
        and type(trainer.profiler) is SimpleProfiler
        and type(trainer.precision_plugin) in (Precision, MixedPrecision)
    )
