"""Charge each moment of a training loop to a phase. The caller says when phases and steps begin and end."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from stocklstm.timing.ledger import WARM_UP_STEPS, Ledger
from stocklstm.timing.resources import CpuShare, GpuBusy, peak_host_bytes
from stocklstm.timing.timeline import DeviceTimeline, HostTimeline, is_capturing
from stocklstm.timing.verdict import verdict


class PhaseTimer:
    """A timer of nested phases, which charges time to the innermost one.

    `enter`, `leave`, `call` and `then` run many times a step, so they repeat a line or two rather than share a helper.
    """

    def __init__(self, since: float | None = None, ledger: Ledger | None = None) -> None:
        """Start timing the set-up. `since`, a `time.perf_counter()`, backdates the start."""
        self._ledger = ledger or Ledger()
        if since:
            self._ledger.add("setup", time.perf_counter() - since)
        self._timeline: HostTimeline | DeviceTimeline | None = HostTimeline(self._ledger.add)  # None once stopped
        self.steps = 0  # in this process
        self.current = "setup"  # the phase being charged
        self._outer: list[str] = []  # the phases that are open around it
        self._training_since = math.inf  # when the current stretch of steady training began; infinite outside one
        self._earlier_peaks = {"host": 0, "gpu": 0}  # of memory, before a resume
        self._device = torch.device("cpu")
        self._gpu_busy: GpuBusy | None = None
        self._cpu_share: CpuShare | None = None  # from the first step on
        self._final_cpu_share: float | None = None
        self._trace: _Trace | None = None

    @property
    def is_running(self) -> bool:
        return self._timeline is not None

    @property
    def is_warm(self) -> bool:
        """Whether the next step will run as all later ones do."""
        if isinstance(self._timeline, DeviceTimeline) and self._timeline.is_measuring_kernels:
            return False
        return self.steps >= WARM_UP_STEPS

    def summary(self, advice: Mapping[str, str] | None = None) -> dict[str, Any]:
        """Return the figures and the verdict, up to now."""
        self._charge_all()
        figures = {
            **self._ledger.figures(),
            "peak_memory_bytes": self._peak_memory(),
            "gpu_busy": self._gpu_busy.share if self._gpu_busy else None,
            "cpu_share": self._cpu_share_so_far(),
        }
        return figures | {"verdict": verdict(figures, advice)}

    def state(self) -> dict[str, Any]:
        if self._timeline:
            self._timeline.drain(wait=True)
        return {"ledger": self._ledger.state(), "peaks": self._peak_memory()}

    def restore(self, state: dict[str, Any]) -> None:
        self._ledger.absorb(state["ledger"])
        self._earlier_peaks = dict(state["peaks"])

    def begin_training(self, device: torch.device) -> None:
        self.switch("other")
        self.use_device(device)

    def use_device(self, device: torch.device) -> None:
        """Change to the GPU's clock, if the device is a GPU."""
        self._device = device
        # If the first step is captured in a CUDA graph, no event may be recorded, so the host's clock stays.
        if device.type == "cuda" and not is_capturing():
            self._charge_all()
            self._timeline = DeviceTimeline(self._ledger.add, device)
            self._gpu_busy = GpuBusy(device, lambda: self._training_since)

    def end_step(self, samples: int, flops: float) -> None:
        if not self._timeline:
            return
        kernel_seconds, is_disturbed = self._timeline.end_step(self.current, samples)
        self._timeline.then(partial(self._ledger.end_step, samples, flops, kernel_seconds, is_disturbed))
        self._timeline.drain(wait=False)
        self.steps += 1
        if self.steps == 1:
            self._cpu_share = CpuShare()
        if self._gpu_busy and self.is_warm:
            self._training_since = min(self._training_since, time.perf_counter())

    def end_training(self) -> None:
        self.switch("teardown")
        if self._gpu_busy:
            self._gpu_busy.stop()

    def stop(self) -> None:
        self._charge_all()
        self._final_cpu_share = self._cpu_share_so_far()
        self._timeline = None

    def enter(self, phase: str) -> None:
        """Open a phase inside the current one."""
        if phase in ("validation", "checkpoint"):
            self._training_since = math.inf
        # Loading and copying inside a validation or a save belong to that, not to a training step.
        open_phases = (*self._outer, self.current)
        is_outside_steps = "validation" in open_phases or "checkpoint" in open_phases
        if self._timeline and (not is_outside_steps or phase == "checkpoint"):
            self._outer.append(self.current)
            self._move_to(phase)

    def leave(self, phase: str) -> None:
        """Close a phase. Nothing happens if `enter` ignored it, or if `switch` has closed it."""
        if self._outer and self.current == phase:
            self._move_to(self._outer.pop())

    def switch(self, phase: str) -> None:
        """Close all open phases, and charge this one from now on."""
        self._outer.clear()
        self._move_to(phase)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.enter(name)
        try:
            yield
        finally:
            self.leave(name)

    def call(self, phase: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Charge one call to `phase`. It is cheaper than a `with`, but knows nothing of traces or of validations."""
        outer = self.current
        self.current = phase
        if self._timeline:
            self._timeline.mark(outer)
        try:
            return function(*args, **kwargs)
        finally:
            self.current = outer
            if self._timeline:
                self._timeline.mark(phase)

    def then(self, action: Callable[[], None]) -> None:
        """Run `action` once the ledger has all the time up to now, which may be later."""
        if self._timeline:
            self._timeline.mark(self.current)
            self._timeline.then(action)
            self._timeline.drain(wait=False)

    def start_trace(self, path: Path) -> None:
        """Record with torch.profiler until `finish_trace`, which writes to `path`."""
        with self.phase("setup"):
            self._trace = _Trace(path, on_cuda=self._device.type == "cuda")

    def finish_trace(self) -> Path | None:
        """Write the trace that is being recorded, if any, and return its path."""
        trace = self._trace
        if trace is None:
            return None
        self._trace = None
        with self.phase("teardown"):
            trace.finish()
        return trace.path

    def _move_to(self, phase: str) -> None:
        if self._timeline:
            self._timeline.mark(self.current)
        self.current = phase
        if self._trace:
            self._trace.switch(phase)

    def _charge_all(self) -> None:
        if self._timeline:
            self._timeline.mark(self.current)
            self._timeline.drain(wait=True)

    def _cpu_share_so_far(self) -> float | None:
        if self._cpu_share and self._timeline:
            return self._cpu_share.so_far()
        return self._final_cpu_share

    def _peak_memory(self) -> dict[str, int]:
        on_gpu = torch.cuda.max_memory_allocated(self._device) if self._device.type == "cuda" else 0
        return {
            "host": max(self._earlier_peaks["host"], peak_host_bytes()),
            "gpu": max(self._earlier_peaks["gpu"], on_gpu),
        }


class _Trace:
    """A recording by torch.profiler, in which the timer's phases are named."""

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
