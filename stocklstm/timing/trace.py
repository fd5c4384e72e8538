"""Record a few steps with torch.profiler, with the timer's phases named."""

import os
from contextlib import ExitStack
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function


class Trace:
    def __init__(self, path: Path, on_cuda: bool) -> None:
        self.path, self._on_cuda = path, on_cuda
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces each start and stop on the terminal
        self._profile = profile(activities=[ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_cuda else [])])
        self._profile.start()
        self._range = ExitStack()

    def switch(self, phase: str | None) -> None:
        self._range.close()
        if phase:
            self._range.enter_context(record_function(phase))
        if phase and self._on_cuda:
            self._range.enter_context(torch.cuda.nvtx.range(phase))

    def finish(self) -> None:
        self.switch(None)
        self._profile.stop()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._profile.export_chrome_trace(str(self.path))
