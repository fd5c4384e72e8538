"""Fused AdamW with less Python overhead in each step."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from stocklstm import console
from stocklstm.torch_internals import fused_adamw_step, step_without_hooks


class AdamW(torch.optim.AdamW):
    """One kernel updates all weights, and the loss scaler skips a bad step without asking the host.

    torch checks and regroups every tensor at each step. After the first step has done that once, this goes straight
    to the kernel.
    """

    def __init__(self, weights: Any, learning_rate: float, weight_decay: float) -> None:
        super().__init__(weights, learning_rate, weight_decay=weight_decay, fused=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        group = self.param_groups[0]
        weights = group["params"]
        gradients = [gradient for weight in weights if (gradient := weight.grad) is not None]
        is_plain = closure is None and len(self.param_groups) == 1 and not group["amsgrad"]
        every_weight_is_ready = len(gradients) == len(self.state) == len(weights)
        if is_plain and every_weight_is_ready:
            if fused_adamw_step(self, weights, gradients):
                return None
            _warn_of_usual_step()
        # torch has wrapped this method, and so has called the step's hooks already.
        return step_without_hooks(torch.optim.AdamW)(self, closure)


@cache  # so that it warns once
def _warn_of_usual_step() -> None:
    console.warn(f"torch {torch.__version__} lacks a kernel that shortens the optimizer's step. Results are the same.")
