"""Sum timed intervals into the figures of a summary, in memory that does not grow with the run."""

import math
from collections import Counter, defaultdict
from typing import Any

STEP_PHASES = ("input", "transfer", "forward", "backward", "optimizer", "logging", "other")
WARM_UP_STEPS = 2  # they choose kernels and grow the allocator, in every new process
_BINS_PER_E = 100  # step times are kept to 1%


class Ledger:
    def __init__(self) -> None:
        self.wall: dict[str, float] = dict.fromkeys(("setup", "train", "validation", "checkpoint", "teardown"), 0.0)
        # Seconds by phase, with the steps, samples and FLOPs done in that time.
        self._tallies: dict[str, Counter[str]] = {"warm_up": Counter(), "steady": Counter()}
        self._histogram: Counter[int] = Counter()
        self._step: dict[str, Any] = dict.fromkeys(STEP_PHASES, 0.0)
        self._on_gpu: dict[str, float] = defaultdict(float)
        self._steps_here = 0

    def add(self, phase: str, seconds: float, gpu_waiting: float | None = None) -> None:
        """On a GPU, `gpu_waiting` is how many of the seconds it waited for the host."""
        if phase in self._step:
            self._step[phase] += seconds
            if gpu_waiting is not None:
                self._on_gpu["gpu_seconds"] += seconds
                self._on_gpu["gpu_waiting"] += gpu_waiting
            phase = "train"
        self.wall[phase] += seconds

    def end_step(self, samples: int, flops: float) -> None:
        self._steps_here += 1
        steady = self._steps_here > WARM_UP_STEPS
        if steady:
            self._histogram[round(math.log(max(sum(self._step.values()), 1e-9)) * _BINS_PER_E)] += 1
        work = {"steps": 1, "samples": samples, "flops": flops}
        self._tallies["steady" if steady else "warm_up"].update(self._step | self._on_gpu | work)
        self._step = dict.fromkeys(STEP_PHASES, 0.0)
        self._on_gpu.clear()

    def figures(self) -> dict[str, Any]:
        tally = self._tallies["steady"] or self._tallies["warm_up"]
        phases = {phase: tally[phase] + self._step[phase] for phase in STEP_PHASES}
        seconds = sum(phases.values())
        mean = seconds / tally["steps"] if tally["steps"] else 0.0
        percentiles = {f"p{percent}": self._percentile(percent / 100) or mean for percent in (50, 90, 99)}
        return {
            "steps": sum(each["steps"] for each in self._tallies.values()),
            "samples": sum(each["samples"] for each in self._tallies.values()),
            "samples_per_second": tally["samples"] / seconds if seconds else 0.0,
            "flops_per_second": tally["flops"] / seconds if tally["flops"] else None,
            "gpu_waiting": tally["gpu_waiting"] / tally["gpu_seconds"] if tally["gpu_seconds"] else None,
            "step_seconds": {"mean": mean, **percentiles},
            "step_share": {
                phase: part / seconds if seconds else float(phase == "other") for phase, part in phases.items()
            },
            "wall_seconds": {"total": sum(self.wall.values()), **self.wall},
        }

    def state(self) -> dict[str, Any]:
        tallies = {name: dict(tally) for name, tally in self._tallies.items()}
        return {"wall": dict(self.wall), "tallies": tallies, "histogram": dict(self._histogram)}

    def absorb(self, earlier: dict[str, Any]) -> None:
        """Add what the run measured before it was stopped."""
        self.wall = {phase: seconds + earlier["wall"][phase] for phase, seconds in self.wall.items()}
        self._histogram.update(earlier["histogram"])
        for name, tally in self._tallies.items():
            tally.update(earlier["tallies"][name])

    def _percentile(self, share: float) -> float | None:
        remaining = share * self._histogram.total()
        for size, steps in sorted(self._histogram.items()):
            remaining -= steps
            if remaining <= 0:
                return math.exp(size / _BINS_PER_E)
        return None
