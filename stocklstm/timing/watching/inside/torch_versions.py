"""What today's torch offers, for older ones too."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from importlib import import_module
from typing import Any

import torch
from torch.optim import Optimizer

from stocklstm.timing.patching import patch

StepHook = Callable[[Any, Any, Any], Any]  # it takes the optimizer, and the positional and keyword arguments of `step`

is_dynamo_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", bool)
GradScaler: Any = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler


def autocast_dtype(device_type: str) -> torch.dtype | None:
    """None unless autocast is on right now."""
    if hasattr(torch.amp, "is_autocast_available"):
        is_on = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
        return torch.get_autocast_dtype(device_type) if is_on else None
    if device_type == "cuda" and torch.is_autocast_enabled():
        return torch.get_autocast_gpu_dtype()
    if device_type == "cpu" and torch.is_autocast_cpu_enabled():
        return torch.get_autocast_cpu_dtype()
    return None


def hook_optimizers(undo: ExitStack, before: StepHook, after: StepHook) -> None:
    """`before` may return other arguments for the step. Before torch 2, only optimizers made from now on are hooked."""
    optimizers = import_module("torch.optim.optimizer")
    if hasattr(optimizers, "register_optimizer_step_pre_hook"):
        undo.enter_context(optimizers.register_optimizer_step_pre_hook(before))
        undo.enter_context(optimizers.register_optimizer_step_post_hook(after))
    else:
        _hook_new_optimizers(undo, before, after)


def _hook_new_optimizers(undo: ExitStack, before: StepHook, after: StepHook) -> None:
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
