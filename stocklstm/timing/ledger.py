"""Sum timed intervals into the figures of a summary, in memory that does not grow with the run."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

# The parts of the whole run, and the phases into which each step of the part "train" is split.
RUN_PARTS = ("setup", "train", "validation", "checkpoint", "teardown")
STEP_PHASES = ("input", "transfer", "forward", "backward", "optimizer", "logging", "other")
WARM_UP_STEPS = 2  # they choose kernels and grow the allocator, in every new process
_BINS_PER_E = 100  # the histogram has this many bins for each factor of e, and so keeps step times to 1%

# What a batch can turn out to be for. Of the time before the "first batch" is used, only the wait for it is training.
PURPOSES = ("setup", "first batch", "train", "validation")


class Ledger:
    """The running totals of a run's time, by phase, with its steps, samples and FLOPs."""

    def __init__(self) -> None:
        self._wall: dict[str, float] = dict.fromkeys(RUN_PARTS, 0.0)
        # A tally holds seconds by phase, with the steps, samples and FLOPs done in that time.
        self._tallies: dict[str, Counter[str]] = {"warm_up": Counter(), "steady": Counter()}
        self._histogram: Counter[int] = Counter()  # steady steps, by the bin of their duration
        self._steps_in_process = 0
        # The step in progress.
        self._step: dict[str, Any] = dict.fromkeys(STEP_PHASES, 0.0)

    def add(self, phase: str, seconds: float) -> None:
        """Charge seconds to a step's phase, or to a part of the run."""
        if phase not in self._step:
            self._wall[phase] += seconds
            return
        self._wall["train"] += seconds
        self._step[phase] += seconds

    def end_step(
        self, samples: int, flops: float, kernel_seconds: float | None = None, is_disturbed: bool = False
    ) -> None:
        """Close the step in progress.

        `kernel_seconds` is how long a GPU was busy in it. A step that was slowed down to be measured, or was only
        captured in a CUDA graph, `is_disturbed`, and counts as warm-up.
        """
        self._steps_in_process += 1
        is_steady = self._steps_in_process > WARM_UP_STEPS and not is_disturbed
        seconds = max(sum(self._step.values()), 1e-9)
        if is_steady:
            self._histogram[round(math.log(seconds) * _BINS_PER_E)] += 1
        tally = self._tallies["steady" if is_steady else "warm_up"]
        work = {"steps": 1, "samples": samples, "flops": flops}
        if kernel_seconds is not None:
            work |= {"kernel_seconds": kernel_seconds, "seconds_on_gpu": seconds}
        tally.update(self._step | work)
        self._step = dict.fromkeys(STEP_PHASES, 0.0)

    def figures(self) -> dict[str, Any]:
        """Return the summary's figures. Speeds and shares leave out the warm-up, unless there has been nothing else."""
        tally = self._tallies["steady"] or self._tallies["warm_up"]
        by_phase = {phase: tally[phase] + self._step[phase] for phase in STEP_PHASES}
        seconds = sum(by_phase.values())
        mean = seconds / tally["steps"] if tally["steps"] else 0.0
        percentiles = {f"p{percent}": self._percentile(percent / 100) or mean for percent in (50, 90, 99)}
        return {
            "steps": sum(each["steps"] for each in self._tallies.values()),
            "samples": sum(each["samples"] for each in self._tallies.values()),
            "samples_per_second": tally["samples"] / seconds if seconds else 0.0,
            "flops_per_second": tally["flops"] / seconds if tally["flops"] else None,
            "gpu_waiting": _gpu_waiting(tally),
            "step_seconds": {"mean": mean, **percentiles},
            "step_share": _shares(by_phase),
            "wall_seconds": {"total": sum(self._wall.values()), **self._wall},
        }

    def state(self) -> dict[str, Any]:
        """Return the totals in plain types, for a checkpoint."""
        tallies = {name: dict(tally) for name, tally in self._tallies.items()}
        return {"wall": dict(self._wall), "tallies": tallies, "histogram": dict(self._histogram)}

    def absorb(self, earlier: dict[str, Any]) -> None:
        """Add the `state` that the run had when it was stopped."""
        for part in RUN_PARTS:
            self._wall[part] += earlier["wall"][part]
        self._histogram.update(earlier["histogram"])
        for name, tally in self._tallies.items():
            tally.update(earlier["tallies"][name])

    def _percentile(self, share: float) -> float | None:
        remaining = share * sum(self._histogram.values())
        for bin_number, steps in sorted(self._histogram.items()):
            remaining -= steps
            if remaining <= 0:
                return math.exp(bin_number / _BINS_PER_E)
        return None


class HeldLedger(Ledger):
    """A ledger for a watched loop, in which only later events show what a stretch of time was for.

    A batch that gets no backward pass was validation, so time is first "held" for the batch in hand. If `release` finds
    that the batch was trained on, its time is "unfinished" until the step ends, and only then does the plain ledger get
    it.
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
        """Charge the held time to what the batch in hand was for, which is one of `PURPOSES`."""
        if purpose == "first batch":
            self._unfinished["input"] += self._held.pop("input", 0.0)
            purpose = "setup"
        if purpose == "train":
            for phase, seconds in self._held.items():
                self._unfinished[phase] += seconds
        else:
            super().add(purpose, sum(self._held.values()))
        self._held.clear()

    def end_step(
        self, samples: int, flops: float, kernel_seconds: float | None = None, is_disturbed: bool = False
    ) -> None:
        self.cut_step()
        super().end_step(samples, flops, kernel_seconds, is_disturbed)

    def cut_step(self) -> None:
        """Charge all held time to the step in progress, even if that never ends."""
        self.release("train")
        for phase, seconds in self._unfinished.items():
            super().add(phase, seconds)
        self._unfinished.clear()

    def figures(self) -> dict[str, Any]:
        """Return the figures, with the time after the last step as teardown. Without a step, that time is set-up."""
        figures = super().figures()
        wall = figures["wall_seconds"]
        rest = sum(self._held.values()) + sum(self._unfinished.values())
        part = "teardown" if figures["steps"] else "setup"
        with_rest = wall | {part: wall[part] + rest, "total": wall["total"] + rest}
        return figures | {"wall_seconds": with_rest}


def _gpu_waiting(tally: Counter[str]) -> float | None:
    """Return the share of the steps' time in which the GPU ran no kernel."""
    if not tally["seconds_on_gpu"]:
        return None
    return max(0.0, 1 - tally["kernel_seconds"] / tally["seconds_on_gpu"])


def _shares(by_phase: dict[str, float]) -> dict[str, float]:
    """Return each phase's share. They add up to 1, even before any time has passed."""
    seconds = sum(by_phase.values())
    if not seconds:
        return dict.fromkeys(by_phase, 0.0) | {"other": 1.0}
    return {phase: part / seconds for phase, part in by_phase.items()}
