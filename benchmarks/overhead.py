"""What Lightning, the logging and the timer add to a step."""

import math
import statistics
from dataclasses import dataclass

from benchmarks.bench import NO_VALIDATION, WORKERS, Bench, python_module
from benchmarks.tables import measures
from benchmarks.turns import Ratio, ratio, take_turns


@dataclass(frozen=True)
class Overhead:
    bare_over_fit: Ratio  # of their samples/s
    timer_seconds: float  # for each micro-batch
    timer_share: float  # of a step of v100.yaml

    def markdown(self) -> str:
        faster = self.bare_over_fit
        slower = f"{faster.median - 1:.1%} slower (quartiles {faster.low - 1:.1%} to {faster.high - 1:.1%})"
        timer = f"{1e6 * self.timer_seconds:.0f} µs a pass, {self.timer_share:.2%} of a default step"
        return measures({"`fit`'s loop against a bare loop": slower, "`StepTimer`'s cost": timer})


def overhead(bench: Bench) -> Overhead:
    commands = {loop: python_module(WORKERS, loop, *bench.options("v100")) for loop in ("fit", "bare")}
    rates = take_turns(commands, 60, 0.3, bench.work)
    timer_seconds = _timer_seconds(bench)

    summary = bench.worker("run", *bench.options("v100", "--trainer.max_steps=10", NO_VALIDATION)).result
    settings = summary["settings"]
    labels_per_micro_batch = settings["labels_per_sequence"] * settings["micro_batch_size"]
    micro_batches = math.ceil(settings["batch_size"] / labels_per_micro_batch)
    timer_share = micro_batches * timer_seconds / summary["step_seconds"]["p50"]
    return Overhead(ratio(rates["bare"], rates["fit"]), timer_seconds, timer_share)


def _timer_seconds(bench: Bench) -> float:
    """How much longer a step of almost no work takes with the timer than without."""
    commands = {way: python_module(WORKERS, "empty_steps", bench.accelerator, way) for way in ("timed", "untimed")}
    rates = take_turns(commands, 30, 0.1, bench.work)
    rounds = zip(rates["timed"], rates["untimed"], strict=True)
    return statistics.median(1 / timed - 1 / untimed for timed, untimed in rounds)
