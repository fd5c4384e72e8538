"""Every use of torch's private names. tests/test_torch_internals.py tells when a newer torch has changed one.

Each name is looked up inside its function, so that such a change breaks only the feature that needs the name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn


def fused_adamw_step(optimizer: Any, weights: list[torch.Tensor], gradients: list[torch.Tensor]) -> None:
    """The step of `torch.optim.AdamW(fused=True)`, without its checks and its grouping by device and type.

    The optimizer must have one group of weights and no `amsgrad`, and must have made a step already.
    """
    group = optimizer.param_groups[0]
    beta1, beta2 = group["betas"]
    states = [optimizer.state[weight] for weight in weights]
    steps = [state["step"] for state in states]
    # During its `step`, a GradScaler leaves these two tensors on the optimizer.
    overflowed = getattr(optimizer, "found_inf", None)
    loss_scale = getattr(optimizer, "grad_scale", None)
    with torch.no_grad():
        torch._foreach_add_(steps, 1)
        torch._fused_adamw_(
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
        if overflowed is not None:
            # After an overflow the kernel changes nothing, so the step must not count.
            torch._foreach_sub_(steps, [overflowed] * len(steps))


def step_without_hooks(optimizer_class: type[torch.optim.Optimizer]) -> Callable[..., Any]:
    """The class's `step`, without the wrapper that calls the step hooks. torch adds it on the class's first use."""
    step: Any = optimizer_class.step
    return step.__wrapped__ if hasattr(step, "hooked") else step


def has_hooks(module: nn.Module) -> bool:
    """Whether a forward hook, a forward pre-hook or a backward hook is registered on this module itself."""
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def is_inside_torch_func() -> bool:
    """Whether the caller runs under a transform such as `torch.func.grad` or `torch.func.vmap`."""
    return torch._C._are_functorch_transforms_active()


def spin_gpu(cycles: int) -> None:
    """Queue a kernel on the current GPU that does nothing for this many cycles of its clock."""
    torch.cuda._sleep(cycles)


def native_library_path() -> str:
    """torch's compiled library. The functions of the OpenMP runtime that torch uses can be looked up through it."""
    return torch._C.__file__


@dataclass(frozen=True)
class LoaderParts:
    """What a DataLoader works with behind its public interface."""

    iterator: type  # the base class of every `iter(loader)`; its `__next__` returns a batch
    worker_iterator: type  # the iterator of a loader that has worker processes
    fetchers: tuple[Any, ...]  # classes whose `fetch(indices)` makes a batch, in a worker if there is one
    worker_function: str  # the name of the function in which a worker spends its life


def loader_parts() -> LoaderParts:
    data = torch.utils.data
    return LoaderParts(
        iterator=data.dataloader._BaseDataLoaderIter,
        worker_iterator=data.dataloader._MultiProcessingDataLoaderIter,
        fetchers=(data._utils.fetch._MapDatasetFetcher, data._utils.fetch._IterableDatasetFetcher),
        worker_function=data._utils.worker._worker_loop.__name__,
    )
