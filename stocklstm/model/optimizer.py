"""Fused AdamW with less Python overhead in each step, and the schedules of its learning rate."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from stocklstm.common import console
from stocklstm.common.torch_internals import fused_adamw_step, step_without_hooks

_WARM_UP_SHARE = 0.05


class AdamW(torch.optim.AdamW):
    """AdamW in which one kernel updates all weights, and the loss scaler skips a bad step without asking the host.

    torch checks and regroups every tensor at each step. After the first step has done that once, this goes straight to
    the kernel, which lowers the host's cost of a step.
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


def scheduled_rate(schedule: str, peak: float, step: int, total_steps: float) -> float:
    """Return the learning rate at this step. It keeps no state, so a resumed run follows its current options."""
    if schedule == "constant":
        return peak
    warm_up_steps = math.ceil(_WARM_UP_SHARE * total_steps)
    if step < warm_up_steps:
        return peak * (step + 1) / warm_up_steps
    # A resumed run may pass its end, if its file is now read into fewer samples.
    share_done = min(1, (step - warm_up_steps) / max(1, total_steps - warm_up_steps))
    if schedule == "linear":
        return peak * (1 - share_done)
    return peak * ((1 + math.cos(math.pi * share_done)) / 2)
