"""Find the debugging switches that are on while a script trains."""

from __future__ import annotations

import os
import sys
import tracemalloc
from collections import defaultdict

import torch

from stocklstm.common.torch_internals import is_profiling

_CHECK_EVERY = 7  # steps. A round number might fall into step with a profiler's schedule.


class Switches:
    """The steps in which each switch was on. A context manager may cover only one pass, so both are looked at."""

    def __init__(self) -> None:
        self._checked: set[int] = set()
        self._on_in: dict[str, set[int]] = defaultdict(set)

    def look(self, step: int) -> None:
        if step % _CHECK_EVERY != 1 and step:
            return
        self._checked.add(step)
        for name, is_on in _states().items():
            if is_on:
                self._on_in[name].add(step)

    def left_on(self) -> list[str]:
        """Return those that were on in most steps. One that served only the first few does no harm."""
        return [name for name, steps in self._on_in.items() if len(steps) > len(self._checked) / 2]


def _states() -> dict[str, bool]:
    monitoring = getattr(sys, "monitoring", None)  # from Python 3.12, tools may use it in place of `settrace`
    tools = [monitoring.get_tool(number) for number in range(3)] if monitoring else [None] * 3
    debugger, coverage, profiler = tools
    return {
        "detect_anomaly": torch.is_anomaly_enabled(),
        "torch_profiler": is_profiling(),
        "tracer": bool(sys.gettrace() or debugger or coverage),
        "python_profiler": bool(sys.getprofile() or profiler),
        "tracemalloc": tracemalloc.is_tracing(),
        "cuda_launch_blocking": os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
        "no_cuda_memory_caching": os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") not in ("", "0"),
        "cudnn_off": not torch.backends.cudnn.enabled,
        "deterministic": torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.deterministic,
    }
