"""Fused AdamW with less Python overhead in each step."""

from collections.abc import Callable
from typing import Any

import torch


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
        gradients = [each.grad for each in weights]
        is_plain = len(self.param_groups) == 1 and len(self.state) == len(weights) and not group["amsgrad"]
        if closure or not is_plain or any(each is None for each in gradients):
            # Without torch's wrapper, which has called the step's hooks already.
            plain_step: Any = torch.optim.AdamW.step
            return (plain_step.__wrapped__ if hasattr(plain_step, "hooked") else plain_step)(self, closure)
        states, overflowed = [self.state[each] for each in weights], getattr(self, "found_inf", None)
        steps, means, squares = ([state[key] for state in states] for key in ("step", "exp_avg", "exp_avg_sq"))
        settings = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        settings |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "found_inf": overflowed}
        with torch.no_grad():
            torch._foreach_add_(steps, 1)
            settings["grad_scale"] = getattr(self, "grad_scale", None)
            torch._fused_adamw_(weights, gradients, means, squares, [], steps, **settings)
            if overflowed is not None:
                torch._foreach_sub_(steps, [overflowed] * len(steps))
        return None
