"""Fused AdamW with less Python overhead in each step."""

from collections.abc import Callable
from typing import Any

import torch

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
            fused_adamw_step(self, weights, gradients)
            return None
        # torch has wrapped this method, and so has called the step's hooks already.
        return step_without_hooks(torch.optim.AdamW)(self, closure)
