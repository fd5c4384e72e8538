"""Every use of torch's private names. tests/test_torch_internals.py tells when a newer torch has changed one.

Each name is looked up inside its function. Where torch lacks it, the answer leads the caller to a public path.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

_HOOK_LISTS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def fused_adamw_step(optimizer: Any, weights: list[torch.Tensor], gradients: list[torch.Tensor]) -> bool:
    """Make the step of `torch.optim.AdamW(fused=True)`, without its checks and its grouping by device and type.

    The optimizer must have one group of weights and no `amsgrad`, and must have made a step already. Returns False,
    with nothing changed, if this torch has no such kernel.
    """
    try:
        kernel = torch._fused_adamw_
        add = torch._foreach_add_
        subtract = torch._foreach_sub_
    except AttributeError:
        return False
    group = optimizer.param_groups[0]
    beta1, beta2 = group["betas"]
    states = [optimizer.state[weight] for weight in weights]
    steps = [state["step"] for state in states]
    # During its `step`, a GradScaler leaves these two tensors on the optimizer.
    overflowed = getattr(optimizer, "found_inf", None)
    loss_scale = getattr(optimizer, "grad_scale", None)
    with torch.no_grad():
        if steps[0].is_cpu:  # there, torch would make a tensor of the 1 for each weight
            add(steps, torch.ones((), device="cpu"), alpha=1)
        else:
            add(steps, 1)
        try:
            kernel(
                weights,
                gradients,
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],  # the maxima that amsgrad would keep
                steps,
                lr=group["lr"],
                beta1=beta1,
                beta2=beta2,
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=group["maximize"],
                grad_scale=loss_scale,
                found_inf=overflowed,
            )
        except TypeError:  # it takes other arguments now
            subtract(steps, 1)
            return False
        if overflowed is not None:
            # After an overflow the kernel changes nothing, so the step must not count.
            subtract(steps, [overflowed] * len(steps))
    return True


def step_without_hooks(optimizer_class: type[torch.optim.Optimizer]) -> Callable[..., Any]:
    """Return the class's `step` without the wrapper that calls the step hooks, which torch adds on its first use."""
    step: Any = optimizer_class.step
    return step.__wrapped__ if hasattr(step, "hooked") else step


def shows_hooks_and_transforms(module: nn.Module) -> bool:
    """Return whether this torch has the names that `has_hooks` and `is_inside_torch_func` read."""
    has_hook_lists = all(hasattr(module, name) for name in _HOOK_LISTS)
    return has_hook_lists and hasattr(torch._C, "_are_functorch_transforms_active")


def has_hooks(module: nn.Module) -> bool:
    """Return whether a forward or backward hook, or a pre-hook of either, is registered on this module itself."""
    return any(getattr(module, name, None) for name in _HOOK_LISTS)


def is_inside_torch_func() -> bool:
    """Return whether the caller runs under a transform such as `torch.func.grad` or `torch.func.vmap`."""
    return _answer_of(torch._C, "_are_functorch_transforms_active")


def cpu_capabilities() -> Mapping[str, Any]:
    """Return `torch.cpu.get_capabilities()`, or from an older torch the part of it that we read."""
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities()
    return {
        "avx512_f": _answer_of(torch.cpu, "_is_avx512_supported"),
        "avx512_bf16": _answer_of(torch.cpu, "_is_avx512_bf16_supported"),
        "amx_bf16": _answer_of(torch.cpu, "_is_amx_tile_supported"),
    }


def _answer_of(owner: object, function: str) -> bool:
    """Call a function of `owner` by its name, or return False if it is missing."""
    return hasattr(owner, function) and getattr(owner, function)()


def spin_gpu(cycles: int) -> None:
    """Queue a kernel on the current GPU that does nothing for this many cycles of its clock.

    Without that kernel this does nothing. The timer sees that the GPU was not held, and gives no kernel time.
    """
    if hasattr(torch.cuda, "_sleep"):
        torch.cuda._sleep(cycles)


def native_library_path() -> str | None:
    """Return the path of torch's compiled library, through which its OpenMP runtime's functions can be looked up."""
    return getattr(torch._C, "__file__", None)


@dataclass(frozen=True)
class LoaderParts:
    """The private classes and functions behind a DataLoader. Without the last three, no worker is sampled."""

    iterator: type  # the base class of every `iter(loader)`; its `__next__` returns a batch
    worker_iterator: type | tuple[()] = ()  # the iterator of a loader that has worker processes
    fetchers: tuple[Any, ...] = ()  # classes whose `fetch(indices)` makes a batch, in a worker if there is one
    worker_function: str = ""  # the name of the function in which a worker spends its life


def loader_parts() -> LoaderParts:
    data = torch.utils.data
    try:
        return LoaderParts(
            iterator=data.dataloader._BaseDataLoaderIter,
            worker_iterator=data.dataloader._MultiProcessingDataLoaderIter,
            fetchers=(data._utils.fetch._MapDatasetFetcher, data._utils.fetch._IterableDatasetFetcher),
            worker_function=data._utils.worker._worker_loop.__name__,
        )
    except AttributeError:
        return LoaderParts(iterator=_class_that_gives_batches())


def _class_that_gives_batches() -> type:
    no_samples: Any = []
    iterator = iter(DataLoader(no_samples, generator=torch.Generator()))  # its own, or it would draw from the script's
    return next(base for base in type(iterator).__mro__ if "__next__" in vars(base))


def is_profiling() -> bool:
    """Tell whether torch's profiler is recording this thread's operations."""
    return getattr(torch.autograd, "_profiler_enabled", bool)()
