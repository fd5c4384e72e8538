"""Sum timed intervals into the figures of a summary, in memory that does not grow with the run."""

import math
from collections import Counter, defaultdict
from typing import Any

# The parts of the whole run, and the phases into which each step of the part "train" is split.
RUN_PARTS = ("setup", "train", "validation", "checkpoint", "teardown")
STEP_PHASES = ("input", "transfer", "forward", "backward", "optimizer", "logging", "other")
WARM_UP_STEPS = 2  # they choose kernels and grow the allocator, in every new process
_BINS_PER_E = 100  # the histogram has this many bins for each factor of e, and so keeps step times to 1%


class Ledger:
    def __init__(self) -> None:
        self._wall: dict[str, float] = dict.fromkeys(RUN_PARTS, 0.0)
        # A tally holds seconds by phase, with the steps, samples and FLOPs done in that time.
        self._tallies: dict[str, Counter[str]] = {"warm_up": Counter(), "steady": Counter()}
        self._histogram: Counter[int] = Counter()  # steady steps, by the bin of their duration
        self._steps_in_process = 0
        # The step in progress.
        self._step: dict[str, Any] = dict.fromkeys(STEP_PHASES, 0.0)
        self._step_on_gpu: dict[str, float] = defaultdict(float)

    def add(self, phase: str, seconds: float, gpu_waiting: float | None = None) -> None:
        """`phase` is a step's phase or a part of the run. `gpu_waiting` is how long a GPU waited for the host in it."""
        if phase not in self._step:
            self._wall[phase] += seconds
            return
        self._wall["train"] += seconds
        self._step[phase] += seconds
        if gpu_waiting is not None:
            self._step_on_gpu["gpu_seconds"] += seconds
            self._step_on_gpu["gpu_waiting"] += gpu_waiting

    def end_step(self, samples: int, flops: float) -> None:
        self._steps_in_process += 1
        is_steady = self._steps_in_process > WARM_UP_STEPS
        if is_steady:
            seconds = max(sum(self._step.values()), 1e-9)
            self._histogram[round(math.log(seconds) * _BINS_PER_E)] += 1
        tally = self._tallies["steady" if is_steady else "warm_up"]
        work = {"steps": 1, "samples": samples, "flops": flops}
        tally.update(self._step | self._step_on_gpu | work)
        self._step = dict.fromkeys(STEP_PHASES, 0.0)
        self._step_on_gpu.clear()

    def figures(self) -> dict[str, Any]:
        """Speeds and shares leave out the warm-up, unless there has been nothing else."""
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
            "gpu_waiting": tally["gpu_waiting"] / tally["gpu_seconds"] if tally["gpu_seconds"] else None,
            "step_seconds": {"mean": mean, **percentiles},
            "step_share": _shares(by_phase),
            "wall_seconds": {"total": sum(self._wall.values()), **self._wall},
        }

    def state(self) -> dict[str, Any]:
        """For a checkpoint, in plain types."""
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
        remaining = share * self._histogram.total()
        for bin_number, steps in sorted(self._histogram.items()):
            remaining -= steps
            if remaining <= 0:
                return math.exp(bin_number / _BINS_PER_E)
        return None


def _shares(by_phase: dict[str, float]) -> dict[str, float]:
    """They add up to 1, even before any time has passed."""
    seconds = sum(by_phase.values())
    if not seconds:
        return dict.fromkeys(by_phase, 0.0) | {"other": 1.0}
    return {phase: part / seconds for phase, part in by_phase.items()}
