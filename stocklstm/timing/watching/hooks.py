"""Patch torch so that a `Loop` hears of loaders, copies, passes, optimizers and saves. No patch changes a result."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import DataLoader

from stocklstm.timing.facts import loader_settings
from stocklstm.timing.patching import patch
from stocklstm.timing.watching.lines import READ_STEPS, WAITING, Lines
from stocklstm.timing.watching.loop import Loop
from stocklstm.torch_internals import loader_parts

_READS = ("item", "cpu", "tolist", "__float__")  # each makes the host wait for a GPU
# The phases in which a hook acts. A call inside another phase belongs to that, as a transform's forward pass does to
# the input. Only copies and reads are also looked for inside a forward pass.
_BETWEEN_PHASES = ("other",)
_ALSO_IN_FORWARD = ("other", "forward")
_STEPS_TO_FIND_FORWARD = 3  # by then it is known whether the loop uses a loader


class _Watched(threading.local):
    hooks: "Hooks | None" = None  # in the one thread that is timed, and not in a process forked from it


_watched = _Watched()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(setattr, _watched, "hooks", None))


class Hooks:
    """A hook takes the function that it stands in for, and that function's positional and keyword arguments.

    Hooks run in every step, so they share no helpers. In one, `sys._getframe(2)` is the frame that called torch.
    """

    def __init__(self, loop: Loop, lines: Lines) -> None:
        self._loop = loop
        self._lines = lines
        self._timer = loop.timer
        self._process = os.getpid()
        self._loader_parts = loader_parts()
        self._loader_settings: dict[int, dict[str, Any]] = {}  # by the id of an iterator
        self._waits_for_workers = False
        self._undo = ExitStack()
        self._undo_reads = self._undo.enter_context(ExitStack())  # these patches come off early
        _watched.hooks = self
        self._patch_torch()

    def remove(self) -> None:
        _watched.hooks = None  # the script may have kept a patched function, as `from torch import save` does
        self._undo.close()

    def phase(self) -> str:
        """The phase to charge a sample of the stack to."""
        phase = self._timer.current
        if phase == "input" and self._waits_for_workers:
            return WAITING
        return phase

    def _patch_torch(self) -> None:
        def timed_as(phase: str) -> Callable[..., Any]:
            return partial(self._timer.call, phase)

        self._wrap(DataLoader, "__iter__", self._start_loader)
        self._wrap(self._loader_parts.iterator, "__next__", self._fetch)
        for fetcher in self._loader_parts.fetchers:
            patch(self._undo, fetcher, "fetch", self._sampled_in_workers(fetcher.fetch))

        self._wrap(torch.Tensor, "to", self._copy, _ALSO_IN_FORWARD)
        self._wrap(torch.Tensor, "cuda", timed_as("transfer"), _ALSO_IN_FORWARD)
        for name in _READS:
            self._wrap(torch.Tensor, name, self._read, _ALSO_IN_FORWARD, self._undo_reads)

        self._wrap(nn.Module, "__call__", self._forward)
        self._wrap(torch.autograd, "backward", self._backward)
        self._wrap(torch.autograd, "grad", timed_as("backward"))

        self._wrap(torch.optim.Optimizer, "zero_grad", timed_as("optimizer"))
        self._wrap(torch.amp.GradScaler, "unscale_", timed_as("optimizer"))
        self._wrap(torch.amp.GradScaler, "update", timed_as("optimizer"))
        self._undo.enter_context(register_optimizer_step_pre_hook(self._before_optimizer))
        self._undo.enter_context(register_optimizer_step_post_hook(self._after_optimizer))

        self._wrap(torch, "save", self._save)

    def _wrap(
        self,
        owner: Any,
        name: str,
        hook: Callable[..., Any],
        in_phases: tuple[str, ...] = _BETWEEN_PHASES,
        undo: ExitStack | None = None,
    ) -> None:
        original = getattr(owner, name)
        timer = self._timer

        @wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not is_dynamo_compiling() and timer.current in in_phases and _watched.hooks is self:
                return hook(original, args, kwargs)
            return original(*args, **kwargs)

        patch(undo or self._undo, owner, name, watched)

    def _start_loader(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._loop.before_fetch()
        self._waits_for_workers = False
        iterator = self._timer.call("input", call, args, kwargs)
        self._loader_settings[id(iterator)] = loader_settings(args[0])
        return iterator

    def _fetch(self, call: Any, args: Any, kwargs: Any) -> Any:
        iterator = args[0]
        self._loop.before_fetch()
        self._waits_for_workers = isinstance(iterator, self._loader_parts.worker_iterator)
        try:
            batch = self._timer.call("input", call, args, kwargs)
        except StopIteration:
            self._loop.after_last_fetch()
            raise
        self._loop.after_fetch(batch, self._loader_settings.get(id(iterator)))
        return batch

    def _forward(self, call: Any, args: Any, kwargs: Any) -> Any:
        begins_batch = self._loop.before_forward(args[0], (args[1:], kwargs))
        if begins_batch and self._timer.steps < _STEPS_TO_FIND_FORWARD:
            self._lines.note_forward(None if self._loop.uses_loader else sys._getframe(2))
        return self._timer.call("forward", call, args, kwargs)

    def _backward(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._loop.before_backward()
        return self._timer.call("backward", call, args, kwargs)

    def _save(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._loop.end_validation()
        return self._timer.call("checkpoint", call, args, kwargs)

    def _copy(self, call: Any, args: Any, kwargs: Any) -> Any:
        """`Tensor.to` is a transfer only from the CPU to another device. It also takes a type, or another tensor."""
        target = kwargs.get("device", args[1] if len(args) > 1 else None)
        device = getattr(target, "device", target)
        if isinstance(device, (str, int, torch.device)) and args[0].is_cpu and not str(device).startswith("cpu"):
            return self._timer.call("transfer", call, args, kwargs)
        return call(*args, **kwargs)

    def _read(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._lines.note_read(sys._getframe(2), call.__name__)
        return call(*args, **kwargs)

    def _before_optimizer(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        """Returns the arguments for the optimizer's step, or None to leave them as they are."""
        if is_dynamo_compiling() or _watched.hooks is not self:
            return None
        self._loop.before_optimizer()
        if len(args) == 1 and not kwargs:  # only the optimizer itself, and no closure
            return None
        positional = (args[0], *map(self._outside_optimizer, args[1:]))
        keywords = {key: self._outside_optimizer(value) for key, value in kwargs.items()}
        return positional, keywords

    def _outside_optimizer(self, argument: Any) -> Any:
        """Lightning and L-BFGS run the passes in a closure, inside the optimizer's step. That is not its time."""
        if not callable(argument):
            return argument
        return lambda: self._timer.call("other", argument, (), {})

    def _after_optimizer(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_dynamo_compiling() or _watched.hooks is not self:
            return
        self._timer.leave("optimizer")
        if self._timer.current == "optimizer":  # another optimizer wraps this one
            return
        self._loop.after_optimizer(optimizer)
        if self._timer.steps == READ_STEPS:
            self._undo_reads.close()

    def _sampled_in_workers(self, original: Any) -> Any:
        def fetch_batch(fetcher: Any, indices: Any) -> Any:
            if self._process == os.getpid():
                return original(fetcher, indices)
            with self._lines.in_worker(self._loader_parts.worker_function):
                return original(fetcher, indices)

        return fetch_batch
