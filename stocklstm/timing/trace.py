"""Record a few steps with torch.profiler, with the timer's phases named."""

import os
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function


class Trace:
    def __init__(self, path: Path, on_cuda: bool) -> None:
        self.path, self._on_cuda = path, on_cuda
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces each start and stop on the terminal
        self._profile = profile(activities=[ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_cuda else [])])
        self._profile.start()
        self._range: Any = None

    def switch(self, phase: str | None) -> None:
        if self._range is not None:
            self._range.__exit__(None, None, None)
            if self._on_cuda:
                torch.cuda.nvtx.range_pop()
        self._range = record_function(phase).__enter__() if phase else None
        if phase and self._on_cuda:
            torch.cuda.nvtx.range_push(phase)

    def finish(self) -> None:
        self.switch(None)
        self._profile.stop()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._profile.export_chrome_trace(str(self.path))
