"""Patch torch so that a `Loop` hears of loaders, copies, passes, optimizers and saves. No patch changes a result."""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, wraps
from importlib import import_module
from threading import current_thread, get_ident
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from stocklstm.common.torch_internals import loader_parts
from stocklstm.timing.patching import patch
from stocklstm.watching.inside.epoch import Epoch
from stocklstm.watching.inside.lines import READ_STEPS, WAITING, Lines
from stocklstm.watching.inside.loop import Loop
from stocklstm.watching.inside.sampler import Line, users_line
from stocklstm.watching.inside.savers import MODEL_SAVERS, when_imported
from stocklstm.watching.inside.workers import sampled, sampling_spawned_workers, spawns_workers

_READS = ("item", "cpu", "tolist", "__float__")  # each makes the host wait for a GPU
# The phases in which a hook acts. A call inside another phase belongs to that, as a transform's forward pass does to
# the input. Only copies, reads and layers are also looked for inside a forward pass.
_BETWEEN_PHASES = ("other",)
_ALSO_IN_FORWARD = ("other", "forward")
_STEPS_TO_FIND_FORWARD = 3  # by then it is known whether the loop uses a loader

StepHook = Callable[[Any, Any, Any], Any]  # it takes the optimizer, and the positional and keyword arguments of `step`

# An older torch lacks the first, and has the second in another place.
is_dynamo_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", bool)
GradScaler: Any = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler


class _Watched:
    """The hooks that are in force, and the thread that they time."""

    hooks: Hooks | None = None  # not in a process that is forked from the watched one
    thread = 0  # the one that is timed


_watched = _Watched()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(setattr, _watched, "hooks", None))


class Hooks:
    """The patches on torch.

    A hook takes the function that it stands in for, and that function's positional and keyword arguments. Hooks run in
    every step, so they share no helpers. In one, `sys._getframe(2)` is the frame that called torch.
    """

    def __init__(self, loop: Loop, lines: Lines) -> None:
        self._loop = loop
        self._lines = lines
        self._timer = loop.timer
        self._loader_parts = loader_parts()
        self._epochs: weakref.WeakKeyDictionary[Any, Epoch] = weakref.WeakKeyDictionary()  # by iterator
        self._made_at: weakref.WeakKeyDictionary[DataLoader, Line | None] = weakref.WeakKeyDictionary()
        self._thread = current_thread()
        self._waits_for_workers = False
        self._module_phases = list(_ALSO_IN_FORWARD)  # a model's layers are hooked only in the steps that need it
        self._undo = ExitStack()
        self._undo_reads = self._undo.enter_context(ExitStack())  # these patches come off early
        _watched.hooks = self
        _watched.thread = get_ident()
        self._patch_torch()

    def remove(self) -> None:
        _watched.hooks = None  # the script may have kept a patched function, as `from torch import save` does
        self._undo.close()

    def phase(self) -> str:
        """Return the phase to charge a sample of the stack to."""
        phase = self._timer.current
        if phase == "input" and self._waits_for_workers:
            return WAITING
        return phase

    def _patch_torch(self) -> None:
        def timed_as(phase: str) -> Callable[..., Any]:
            return partial(self._timer.call, phase)

        self._note_loaders()
        self._wrap(DataLoader, "__iter__", self._start_loader)
        self._wrap(self._loader_parts.iterator, "__next__", self._fetch)
        forked_worker = partial(self._lines.forked_worker, self._loader_parts.worker_function)
        for fetcher in self._loader_parts.fetchers:
            patch(self._undo, fetcher, "fetch", sampled(fetcher.fetch, forked_worker))

        self._wrap(torch.Tensor, "to", self._copy, _ALSO_IN_FORWARD)
        self._wrap(torch.Tensor, "cuda", timed_as("transfer"), _ALSO_IN_FORWARD)
        for name in _READS:
            self._wrap(torch.Tensor, name, self._read, _ALSO_IN_FORWARD, self._undo_reads)

        self._wrap(nn.Module, "__call__", self._forward, self._module_phases, shows_training=_trains_model)
        self._wrap(torch.autograd, "backward", self._backward, shows_training=lambda _: True)
        self._wrap(torch.autograd, "grad", self._gradients)

        self._wrap(torch.optim.Optimizer, "zero_grad", timed_as("optimizer"))
        self._wrap(GradScaler, "unscale_", timed_as("optimizer"))
        self._wrap(GradScaler, "update", timed_as("optimizer"))
        _hook_optimizers(self._undo, self._before_optimizer, self._after_optimizer)

        when_imported(self._undo, MODEL_SAVERS, lambda _, owner, name: self._wrap(owner, name, self._save))

    def _wrap(
        self,
        owner: Any,
        name: str,
        hook: Callable[..., Any],
        in_phases: Sequence[str] = _BETWEEN_PHASES,
        undo: ExitStack | None = None,
        shows_training: Callable[[Any], bool] = lambda _: False,
    ) -> None:
        """Send the calls of `owner.name` through `hook`, in the given phases and in the thread that is timed.

        `shows_training` takes the arguments of a call in another thread, and says whether to time that thread instead.
        """
        original = getattr(owner, name)
        timer = self._timer

        @wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not is_dynamo_compiling() and timer.current in in_phases and _watched.hooks is self:
                if _watched.thread == get_ident():
                    return hook(original, args, kwargs)
                if self._may_change_thread() and shows_training(args):
                    self._time_this_thread()
                    return hook(original, args, kwargs)
            return original(*args, **kwargs)

        patch(undo or self._undo, owner, name, watched)

    def _may_change_thread(self) -> bool:
        """Tell whether another thread may become the timed one. W&B's agent trains each run in a thread of its own."""
        is_training = self._loop.has_trained and self._thread.is_alive()
        return self._timer.current == "other" and not is_training

    def _time_this_thread(self) -> None:
        self._thread = current_thread()
        _watched.thread = get_ident()
        self._lines.follow_this_thread()

    def _note_loaders(self) -> None:
        """Note where each DataLoader is made and when it is started.

        This holds in every thread, since the one that trains draws its first batch before it is known.
        """
        initialise = DataLoader.__init__
        start = DataLoader.__iter__

        @wraps(initialise)
        def initialise_and_note(loader: DataLoader, *args: Any, **kwargs: Any) -> None:
            initialise(loader, *args, **kwargs)
            self._made_at[loader] = users_line(sys._getframe())

        @wraps(start)
        def start_and_note(loader: DataLoader) -> Any:
            with sampling_spawned_workers(loader, self._lines.worker_folder):
                iterator = start(loader)
            self._epochs[iterator] = Epoch.of(loader, self._made_at.get(loader))
            return iterator

        patch(self._undo, DataLoader, "__init__", initialise_and_note)
        patch(self._undo, DataLoader, "__iter__", start_and_note)

    def _start_loader(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._loop.before_fetch(None)
        self._waits_for_workers = spawns_workers(args[0])  # their start is then weighed against their work
        return self._timer.call("input", call, args, kwargs)

    def _fetch(self, call: Any, args: Any, kwargs: Any) -> Any:
        iterator = args[0]
        epoch = self._epochs.get(iterator)
        if epoch is None:  # it was started before the watch
            epoch = self._epochs[iterator] = Epoch()
        self._loop.before_fetch(epoch)
        self._waits_for_workers = isinstance(iterator, self._loader_parts.worker_iterator)
        started = time.perf_counter()
        try:
            batch = self._timer.call("input", call, args, kwargs)
        except StopIteration:
            epoch.dataset = None
            self._loop.after_last_fetch()
            raise
        self._loop.after_fetch(batch, epoch, time.perf_counter() - started)
        if not self._timer.steps:
            self._lines.note_call(sys._getframe())
        return batch

    def _forward(self, call: Any, args: Any, kwargs: Any) -> Any:
        loop = self._loop
        is_outermost = self._timer.current != "forward"
        begins_batch = is_outermost and loop.before_forward(args[0], (args[1:], kwargs))
        if begins_batch:
            loop.switches.look(self._timer.steps)
        is_early = self._timer.steps < _STEPS_TO_FIND_FORWARD
        self._module_phases[:] = _ALSO_IN_FORWARD if is_early or loop.modules.is_on else _BETWEEN_PHASES
        if is_early:
            loop.before_layer(args[0], args[1:])
            if begins_batch:
                self._lines.note_forward(None if loop.uses_loader else sys._getframe(2))
        if loop.modules.is_on:
            call, args, kwargs = loop.modules.forward, (call, args, kwargs), {}
        if is_outermost:
            return self._timer.call("forward", call, args, kwargs)
        return call(*args, **kwargs)

    def _backward(self, call: Any, args: Any, kwargs: Any) -> Any:
        if not self._timer.steps:
            self._lines.note_call(sys._getframe())
        self._loop.before_backward(args[0] if args else kwargs.get("tensors"))
        self._loop.switches.look(self._timer.steps)
        if self._timer.steps == READ_STEPS:
            self._undo_reads.close()
        return self._timer.call("backward", call, args, kwargs)

    def _gradients(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._loop.before_gradients(args[0] if args else kwargs.get("outputs"))
        return self._timer.call("backward", call, args, kwargs)

    def _save(self, call: Any, args: Any, kwargs: Any) -> Any:
        if self._lines.is_unwinding:  # the run would make this save only once, at its end, so it is not timed
            return call(*args, **kwargs)
        self._loop.end_validation()
        return self._timer.call("checkpoint", call, args, kwargs)

    def _copy(self, call: Any, args: Any, kwargs: Any) -> Any:
        """Time `Tensor.to` as a transfer, if it goes from the CPU to another device.

        It also takes a type or a tensor.
        """
        target = kwargs.get("device", args[1] if len(args) > 1 else None)
        device = getattr(target, "device", target)
        if isinstance(device, (str, int, torch.device)) and args[0].is_cpu and not str(device).startswith("cpu"):
            return self._timer.call("transfer", call, args, kwargs)
        return call(*args, **kwargs)

    def _read(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._lines.note_read(sys._getframe(2), call.__name__)
        return call(*args, **kwargs)

    def _before_optimizer(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        """Enter the optimizer's phase. Return other arguments for its step, or None to leave them as they are."""
        if is_dynamo_compiling() or _watched.hooks is not self or _watched.thread != get_ident():
            return None
        self._loop.before_optimizer()
        if len(args) == 1 and not kwargs:  # only the optimizer itself, and no closure
            return None
        positional = (args[0], *map(self._outside_optimizer, args[1:]))
        keywords = {key: self._outside_optimizer(value) for key, value in kwargs.items()}
        return positional, keywords

    def _outside_optimizer(self, argument: Any) -> Any:
        """Keep a closure's time out of the optimizer's. Lightning and L-BFGS run the passes in one, inside `step`."""
        if not callable(argument):
            return argument
        return lambda: self._timer.call("other", argument, (), {})

    def _after_optimizer(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_dynamo_compiling() or _watched.hooks is not self or _watched.thread != get_ident():
            return
        self._timer.leave("optimizer")
        if self._timer.current == "optimizer":  # another optimizer wraps this one
            return
        if not self._timer.steps:
            self._lines.note_optimizer(sys._getframe())
        self._loop.after_optimizer(optimizer)


def _trains_model(args: Any) -> bool:
    """Tell whether this call of a module trains.

    A transform, which may run in a loader's thread, has no weights to train.
    """
    return torch.is_grad_enabled() and any(weight.requires_grad for weight in args[0].parameters())


def _hook_optimizers(undo: ExitStack, before: StepHook, after: StepHook) -> None:
    """Call `before` and `after` around each optimizer's step. `before` may return other arguments for it."""
    optimizers = import_module("torch.optim.optimizer")
    if hasattr(optimizers, "register_optimizer_step_pre_hook"):
        undo.enter_context(optimizers.register_optimizer_step_pre_hook(before))
        undo.enter_context(optimizers.register_optimizer_step_post_hook(after))
    else:
        _hook_new_optimizers(undo, before, after)


def _hook_new_optimizers(undo: ExitStack, before: StepHook, after: StepHook) -> None:
    """Hook the optimizers that are made from now on, since before torch 2 there is no hook for all."""
    initialise = Optimizer.__init__
    hooked: set[type] = set()

    def with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(step)
        def hooked_step(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = before(args[0], args, kwargs) or (args, kwargs)
            result = step(*args, **kwargs)
            after(args[0], args, kwargs)
            return result

        return hooked_step

    @wraps(initialise)
    def initialise_and_hook(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        initialise(optimizer, *args, **kwargs)
        kind = type(optimizer)
        if kind not in hooked:
            hooked.add(kind)
            patch(undo, kind, "step", with_hooks(kind.step))

    patch(undo, Optimizer, "__init__", initialise_and_hook)
