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


class _Watched(threading.local):
    hooks: "Hooks | None" = None  # in the one thread that is timed, and not in a process forked from it


_watched = _Watched()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(setattr, _watched, "hooks", None))


class Hooks:
    def __init__(self, loop: Loop, lines: Lines) -> None:
        self._loop, self._lines, self._timer, self._undo = loop, lines, loop.timer, ExitStack()
        self._process = os.getpid()
        _watched.hooks = self
        self._loaders: dict[int, dict[str, Any]] = {}  # by the id of an iterator
        self._waits_for_workers = False
        self._parts = loader_parts()
        self._wrap(DataLoader, "__iter__", self._start_loader)
        self._wrap(self._parts.iterator, "__next__", self._fetch)
        self._wrap(nn.Module, "__call__", self._forward)
        self._wrap(torch.autograd, "backward", self._backward)
        self._wrap(torch, "save", self._save)
        self._wrap(torch.Tensor, "to", self._copy)
        for owner, name, phase in (
            (torch.autograd, "grad", "backward"),
            (torch.Tensor, "cuda", "transfer"),
            (torch.optim.Optimizer, "zero_grad", "optimizer"),
            (torch.amp.GradScaler, "unscale_", "optimizer"),
            (torch.amp.GradScaler, "update", "optimizer"),
        ):
            self._wrap(owner, name, partial(self._timer.call, phase))
        self._undo_reads = self._undo.enter_context(ExitStack())
        for name in _READS:
            self._wrap(torch.Tensor, name, self._read)
        for fetcher in self._parts.fetchers:
            patch(self._undo, fetcher, "fetch", self._sampled_in_workers(fetcher.fetch))
        self._undo.callback(register_optimizer_step_pre_hook(self._before_optimizer).remove)
        self._undo.callback(register_optimizer_step_post_hook(self._after_optimizer).remove)

    def remove(self) -> None:
        _watched.hooks = None  # the script may have kept a patched function, as `from torch import save` does
        self._undo.close()

    def phase(self) -> str:
        """For the sampler."""
        phase = self._timer.current
        return WAITING if phase == "input" and self._waits_for_workers else phase

    def _wrap(self, owner: Any, name: str, hook: Callable[..., Any]) -> None:
        """Calls inside a phase belong to it, as a transform's forward does to the input. Only a copy is told apart."""
        original, timer = getattr(owner, name), self._timer
        outer_phases = ("other", "forward") if name in ("to", "cuda", *_READS) else ("other",)

        @wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not is_dynamo_compiling() and timer.current in outer_phases and _watched.hooks is self:
                return hook(original, args, kwargs)
            return original(*args, **kwargs)

        patch(self._undo_reads if name in _READS else self._undo, owner, name, watched)

    def _start_loader(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._loop.before_fetch()
        self._waits_for_workers = False
        iterator = self._timer.call("input", call, args, kwargs)
        self._loaders[id(iterator)] = loader_settings(args[0])
        return iterator

    def _fetch(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._loop.before_fetch()
        self._waits_for_workers = isinstance(args[0], self._parts.worker_iterator)
        try:
            batch = self._timer.call("input", call, args, kwargs)
        except StopIteration:
            self._loop.after_last_fetch()
            raise
        self._loop.after_fetch(batch, self._loaders.get(id(args[0])))
        return batch

    def _forward(self, call: Any, args: Any, kwargs: Any) -> Any:
        begins_batch = self._loop.before_forward(args[0], (args[1:], kwargs))
        if begins_batch and self._timer.steps < 3:
            self._lines.note_forward(None if self._loop.uses_loader else sys._getframe(2))
        return self._timer.call("forward", call, args, kwargs)

    def _backward(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._loop.before_backward()
        return self._timer.call("backward", call, args, kwargs)

    def _save(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._loop.before_save()
        return self._timer.call("checkpoint", call, args, kwargs)

    def _copy(self, call: Any, args: Any, kwargs: Any) -> Any:
        target = kwargs.get("device", args[1] if len(args) > 1 else None)
        target = getattr(target, "device", target)
        if isinstance(target, (str, int, torch.device)) and args[0].is_cpu and not str(target).startswith("cpu"):
            return self._timer.call("transfer", call, args, kwargs)
        return call(*args, **kwargs)

    def _read(self, call: Any, args: Any, kwargs: Any) -> Any:
        self._lines.note_read(sys._getframe(2), call.__name__)
        return call(*args, **kwargs)

    def _before_optimizer(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if is_dynamo_compiling() or _watched.hooks is not self:
            return None
        self._loop.before_optimizer()
        if len(args) == 1 and not kwargs:  # no closure
            return None

        def outside(closure: Any) -> Any:  # Lightning and L-BFGS run the passes inside the optimizer's step
            return (lambda: self._timer.call("other", closure, (), {})) if callable(closure) else closure

        return (args[0], *map(outside, args[1:])), {key: outside(value) for key, value in kwargs.items()}

    def _after_optimizer(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not is_dynamo_compiling() and _watched.hooks is self:
            self._timer.leave("optimizer")
            if self._timer.current != "optimizer":  # else another optimizer wraps this one
                self._loop.after_optimizer(optimizer)
                if self._timer.steps == READ_STEPS:
                    self._undo_reads.close()

    def _sampled_in_workers(self, original: Any) -> Any:
        def fetch_batch(fetcher: Any, indices: Any) -> Any:
            if self._process == os.getpid():
                return original(fetcher, indices)
            with self._lines.in_worker(self._parts.worker_function):
                return original(fetcher, indices)

        return fetch_batch
