"""Record a few steps with torch.profiler, with the timer's phases named."""

import os
from contextlib import ExitStack
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from stocklstm import console


class Trace:
    def __init__(self, path: Path, on_cuda: bool) -> None:
        self.path = path
        self._on_cuda = on_cuda
        self._open_range = ExitStack()
        activities = [ProfilerActivity.CPU]
        if on_cuda:
            activities.append(ProfilerActivity.CUDA)
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces each start and stop on the terminal
        self._profile = profile(activities=activities)
        self._profile.start()

    def switch(self, phase: str) -> None:
        self._open_range.close()
        self._open_range.enter_context(record_function(phase))
        if self._on_cuda:
            self._open_range.enter_context(torch.cuda.nvtx.range(phase))

    def finish(self) -> None:
        self._open_range.close()
        self._profile.stop()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._profile.export_chrome_trace(str(self.path))
        console.item("Trace", f"{self.path}. Open it at https://ui.perfetto.dev")
