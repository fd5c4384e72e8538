"""A ledger for a loop in which only later events show what a stretch of time was for."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from stocklstm.timing.ledger import STEP_PHASES, Ledger, StepOnGpu

# What a batch can turn out to be for. Of the time before the "first batch" is used, only the wait for it is training.
PURPOSES = ("setup", "first batch", "train", "validation")


class HeldLedger(Ledger):
    """Holds time back until it is known to be training. A batch that gets no backward pass was validation.

    Time is first "held", for the batch in hand. If `release` finds that the batch was trained on, it is "unfinished"
    until the step ends, and only then does the plain ledger get it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[str, float] = defaultdict(float)  # seconds by phase
        self._unfinished: dict[str, float] = defaultdict(float)

    def add(self, phase: str, seconds: float) -> None:
        if phase not in STEP_PHASES:
            super().add(phase, seconds)
            return
        self._held[phase] += seconds

    def release(self, purpose: str) -> None:
        """Say what the batch in hand was for."""
        if purpose == "first batch":
            self._unfinished["input"] += self._held.pop("input", 0.0)
            purpose = "setup"
        if purpose == "train":
            for phase, seconds in self._held.items():
                self._unfinished[phase] += seconds
        else:
            super().add(purpose, sum(self._held.values()))
        self._held.clear()

    def end_step(self, samples: int, flops: float, on_gpu: StepOnGpu | None = None) -> None:
        self.cut_step()
        super().end_step(samples, flops, on_gpu)

    def cut_step(self) -> None:
        """Count all that is held as the step's, whether or not that ends."""
        self.release("train")
        for phase, seconds in self._unfinished.items():
            super().add(phase, seconds)
        self._unfinished.clear()

    def figures(self) -> dict[str, Any]:
        """What came after the last step counts as the teardown. With no step at all, it is the set-up."""
        figures = super().figures()
        wall = figures["wall_seconds"]
        rest = sum(self._held.values()) + sum(self._unfinished.values())
        part = "teardown" if figures["steps"] else "setup"
        with_rest = wall | {part: wall[part] + rest, "total": wall["total"] + rest}
        return figures | {"wall_seconds": with_rest}
