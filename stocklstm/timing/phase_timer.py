"""Charge each moment of a training loop to a phase. The caller says when phases and steps begin and end."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from stocklstm import console
from stocklstm.timing.ledger import WARM_UP_STEPS, Ledger
from stocklstm.timing.resources import GpuBusy, peak_host_bytes
from stocklstm.timing.timeline import DeviceTimeline, HostTimeline
from stocklstm.timing.trace import Trace
from stocklstm.timing.verdict import verdict


class PhaseTimer:
    def __init__(self, since: float | None = None, ledger: Ledger | None = None) -> None:
        """`since` is a `time.perf_counter()` at which the set-up began, if that was before now."""
        self.ledger, self.steps = ledger or Ledger(), 0  # steps in this process
        self.ledger.add("setup", time.perf_counter() - since if since else 0.0)
        self._timeline: HostTimeline | DeviceTimeline | None = HostTimeline(self.ledger.add)
        self.current = "setup"  # the phase being charged
        self._outer: list[str] = []  # the phases that are open around it
        self._training_since = math.inf
        self._peaks = {"host": 0, "gpu": 0}
        self._device = torch.device("cpu")
        self._busy: GpuBusy | None = None
        self._trace: Trace | None = None

    @property
    def is_running(self) -> bool:
        return self._timeline is not None

    def then(self, action: Callable[[], None]) -> None:
        """Run `action` once the ledger has all the time up to now, which may be later."""
        if self._timeline:
            self._timeline.mark(self.current)
            self._timeline.then(action)
            self._timeline.drain(wait=False)

    def summary(self, advice: Mapping[str, str] | None = None) -> dict[str, Any]:
        self._charge_all()
        figures = self.ledger.figures()
        figures |= {"peak_memory_bytes": self._peak_memory(), "gpu_busy": self._busy.share if self._busy else None}
        return figures | {"verdict": verdict(figures, advice)}

    def state(self) -> dict[str, Any]:
        if self._timeline:
            self._timeline.drain(wait=True)
        return {"ledger": self.ledger.state(), "peaks": self._peak_memory()}

    def restore(self, state: dict[str, Any]) -> None:
        self.ledger.absorb(state["ledger"])
        self._peaks = dict(state["peaks"])

    def begin_training(self, device: torch.device) -> None:
        self.switch("other")
        self.use_device(device)

    def use_device(self, device: torch.device) -> None:
        self._device = device
        if device.type == "cuda":
            self._charge_all()
            self._timeline = DeviceTimeline(self.ledger.add)
            self._busy = GpuBusy(device, lambda: self._training_since)

    def end_step(self, samples: int, flops: float) -> None:
        if self._timeline:
            self.then(partial(self.ledger.end_step, samples, flops))
            self.steps += 1
            if self.steps >= WARM_UP_STEPS:
                self._training_since = min(self._training_since, time.perf_counter())

    def end_training(self) -> None:
        self.finish_trace()
        self.switch("teardown")
        if self._busy:
            self._busy.stop()

    def stop(self) -> None:
        self._charge_all()
        self._timeline = None

    def enter(self, phase: str) -> None:
        if phase in ("validation", "checkpoint"):
            self._training_since = math.inf
        # Loading and copying inside a validation or a save belong to that, not to a training step.
        open_phases = *self._outer, self.current
        is_outside_steps = "validation" in open_phases or "checkpoint" in open_phases
        if self._timeline and (not is_outside_steps or phase == "checkpoint"):
            self._outer.append(self.current)
            self._move_to(phase)

    def leave(self, phase: str) -> None:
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
        """A cheaper `phase`, for a timer with no trace and outside a validation or a save."""
        outer, self.current = self.current, phase
        if self._timeline:
            self._timeline.mark(outer)
        try:
            return function(*args, **kwargs)
        finally:
            self.current = outer
            if self._timeline:
                self._timeline.mark(phase)

    def start_trace(self, path: Path) -> None:
        with self.phase("setup"):
            self._trace = Trace(path, self._device.type == "cuda")

    def finish_trace(self) -> None:
        trace, self._trace = self._trace, None
        if trace:
            with self.phase("teardown"):
                trace.finish()
            console.item("Trace", f"{trace.path}. Open it at https://ui.perfetto.dev")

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

    def _peak_memory(self) -> dict[str, int]:
        gpu = torch.cuda.max_memory_allocated(self._device) if self._device.type == "cuda" else 0
        return {"host": max(self._peaks["host"], peak_host_bytes()), "gpu": max(self._peaks["gpu"], gpu)}


def count_samples(batch: Any, depth: int = 5) -> int:
    """`num_samples`, or the first tensor's length. `depth` stops the search in self-referring objects, like enums."""
    if isinstance(samples := getattr(batch, "num_samples", None), int):
        return samples
    if isinstance(batch, PackedSequence):
        return int(batch.batch_sizes[0])
    if isinstance(shape := getattr(batch, "shape", None), tuple):
        return shape[0] if shape else 0
    if not isinstance(batch, Mapping | list | tuple):
        batch = getattr(batch, "__dict__", {})
    parts = () if depth == 0 else batch.values() if isinstance(batch, Mapping) else batch
    return next(filter(None, (count_samples(part, depth - 1) for part in parts)), 0)
