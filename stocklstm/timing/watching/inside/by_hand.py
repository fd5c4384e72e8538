"""Notice the updates of a script that has no optimizer, by a change in one of its weights."""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import torch
from torch import nn


class UpdatesByHand:
    def __init__(self) -> None:
        self._weight: weakref.ref[torch.Tensor] | None = None
        self._values = torch.empty(0)  # that it had at the latest backward pass

    def before_backward(self, losses: Any) -> None:
        loss = losses[0] if isinstance(losses, (list, tuple)) and losses else losses
        weight = _nearest_weight(getattr(loss, "grad_fn", None))
        # A comparison would spoil the capture of a CUDA graph.
        if weight is None or weight.is_meta or (weight.is_cuda and torch.cuda.is_current_stream_capturing()):
            return
        self._weight = weakref.ref(weight)
        self._values = weight.detach().clone()

    def has_updated(self) -> bool:
        """True once for each update. The script may change the weight, or make a new one in its place."""
        if self._weight is None:
            return False
        weight = self._weight()
        if weight is not None and weight.device == self._values.device and torch.equal(weight, self._values):
            return False
        self._weight = None
        return True


def _nearest_weight(node: Any) -> torch.Tensor | None:
    """The parameter that is nearest to the loss, often a bias. Failing that, any tensor that gets a gradient."""
    plain_tensor = None
    waiting = deque([node] if node else [])
    seen = set(waiting)
    while waiting:
        node = waiting.popleft()
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, nn.Parameter):
            return leaf
        if plain_tensor is None:
            plain_tensor = leaf
        for earlier, _ in node.next_functions:
            if earlier and earlier not in seen:
                seen.add(earlier)
                waiting.append(earlier)
    return plain_tensor
