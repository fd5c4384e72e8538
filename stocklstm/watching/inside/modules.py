"""Time each module of a model, forward and backward. Only a few steps are measured, since it is not free."""

import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

_CLAIMED = "stocklstm"  # in the metadata of a node of the autograd graph
MEASURED_STEPS = frozenset({1, 16, 128, 1024})  # counted from 0, so the first of them is still warm-up


@dataclass
class _Cost:
    """The calls and the time of one module."""

    name: str
    kind: str  # the module's class
    has_weights: bool = False  # of its own
    is_plain: bool = False  # it is a layer that `stocklstm fit` has too
    calls: int = 0
    forward: float = 0.0  # seconds, without those of the modules that it calls
    backward: float = 0.0


class ModuleTimes:
    """A timer of a model's modules.

    Each node of the autograd graph is claimed by the module that made it, and tells that module when it has run.
    """

    def __init__(self) -> None:
        self.is_on = False
        self._costs: weakref.WeakKeyDictionary[nn.Module, _Cost] = weakref.WeakKeyDictionary()
        self._outside = _Cost("code outside any module", "")
        self._all_costs = [self._outside]
        self._running = self._outside
        self._backward_passes = 0
        self._since = 0.0
        self._wait_for_device: Callable[[], None] = lambda: None

    def begin_step(self, number: int, device: torch.device) -> None:
        self.is_on = number in MEASURED_STEPS
        if self.is_on and device.type == "cuda":
            self._wait_for_device = partial(torch.cuda.synchronize, device)

    def forward(self, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call a module, which is the first of `args`, and time it."""
        if not torch.is_grad_enabled() or _is_capturing():
            return call(*args, **kwargs)
        caller = self._running
        cost = self._cost_of(args[0])
        cost.calls += 1
        self._leave(caller, (args[1:], kwargs))
        self._running = cost
        try:
            outputs = call(*args, **kwargs)
            self._leave(cost, outputs)
            return outputs
        finally:
            self._running = caller

    def before_backward(self, losses: object) -> None:
        if _is_capturing():
            return
        self._backward_passes += 1
        self._leave(self._outside, losses)

    def rows(self) -> list[dict[str, Any]]:
        """Return a row for each module that was used, with its calls for one backward pass."""
        passes = max(1, self._backward_passes)
        used = [cost for cost in self._all_costs if cost.calls or cost.backward]
        return [asdict(cost) | {"calls": cost.calls / passes} for cost in used]

    def _leave(self, cost: _Cost, results: object) -> None:
        """Charge the time up to now, and claim the nodes that led to `results`."""
        seconds = self._lap()
        if cost is not self._outside:  # which has had other phases meanwhile
            cost.forward += seconds
        nodes: list[Any] = [tensor.grad_fn for tensor in _tensors(results)]
        while nodes:
            node = nodes.pop()
            is_weight = hasattr(node, "variable")  # its node may outlive the step, and so would a hook
            if node is None or is_weight or _CLAIMED in node.metadata:
                continue
            node.metadata[_CLAIMED] = True
            node.register_hook(partial(self._after_node, cost))
            nodes.extend(earlier for earlier, _ in node.next_functions)
        self._since = time.perf_counter()

    def _after_node(self, cost: _Cost, *_: object) -> None:
        if self.is_on:
            cost.backward += self._lap()

    def _lap(self) -> float:
        self._wait_for_device()
        before = self._since
        self._since = time.perf_counter()
        return self._since - before

    def _cost_of(self, module: nn.Module) -> _Cost:
        if module not in self._costs:
            for name, part in module.named_modules():
                if part not in self._costs:
                    self._costs[part] = _new_cost(name, part)
                    self._all_costs.append(self._costs[part])
        return self._costs[module]


def _new_cost(name: str, module: nn.Module) -> _Cost:
    kind = type(module).__name__
    has_weights = any(True for _ in module.parameters(recurse=False))
    is_plain_lstm = type(module) is nn.LSTM and not module.bidirectional and not module.proj_size
    return _Cost(name or kind, kind, has_weights, is_plain_lstm or type(module) is nn.Linear)


def _tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, Mapping)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(part)


def _is_capturing() -> bool:
    """Tell whether a CUDA graph is being captured, which a wait for the GPU would spoil."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
