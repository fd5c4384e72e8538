"""Let training loops in separate processes take turns, a fraction of a second each.

A shared machine's speed drifts by tens of per cent within a minute. Short turns make each round a fair comparison.
The parent writes a turn's seconds to a worker's standard input, and the worker answers with its rate on one line.
This uses only the standard library, since the peers import it in their own environment.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).parent.parent
WARM_UP_STEPS = 3
_RATE_PREFIX = "turn "

T = TypeVar("T")


class Turn:
    """The worker's side. Call `step` after each optimizer step; it blocks while others have their turns."""

    def __init__(self, synchronize: Callable[[], None] = lambda: None) -> None:
        self._synchronize = synchronize
        self._untimed_steps = WARM_UP_STEPS
        self._seconds = 0.0  # the first turn ends at once: it only tells the parent that the worker is ready
        self._started = 0.0
        self._samples = 0.0

    def step(self, samples: float) -> None:
        if self._untimed_steps:
            self._untimed_steps -= 1
            self._start_clock()
            return
        self._samples += samples
        if time.perf_counter() - self._started >= self._seconds:
            self._report_rate()
            self._wait_for_turn()

    def _start_clock(self) -> None:
        self._synchronize()
        self._started = time.perf_counter()
        self._samples = 0.0

    def _report_rate(self) -> None:
        self._synchronize()
        rate = self._samples / (time.perf_counter() - self._started)
        print(f"\n{_RATE_PREFIX}{rate}", file=sys.__stdout__, flush=True)

    def _wait_for_turn(self) -> None:
        line = sys.stdin.readline()
        if not line:  # the parent has ended
            os._exit(0)
        self._seconds = float(line)
        self._untimed_steps = 1  # to fill the processor's caches again


def take_turns(
    commands: dict[str, list[str]], rounds: int, seconds: float, folder: Path, sources: dict[str, Path] | None = None
) -> dict[str, list[float]]:
    """Each worker's samples/s in each round. `sources` has the folder of a worker that runs another stocklstm."""
    sources = sources or {}
    log_path = folder / "workers.log"
    workers: dict[str, subprocess.Popen[str]] = {}

    def next_rate(name: str) -> float:
        for line in workers[name].stdout:
            if line.startswith(_RATE_PREFIX):
                return float(line.removeprefix(_RATE_PREFIX))
        raise SystemExit(f"{name} failed; see {log_path}")

    rates: dict[str, list[float]] = {name: [] for name in commands}
    with log_path.open("w") as log:
        try:
            for name, command in commands.items():
                env = environment(sources.get(name, ROOT))
                workers[name] = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, cwd=folder, env=env
                )
                next_rate(name)  # wait until it has warmed up
            for number in range(rounds):
                print(f"  round {number + 1} of {rounds}", end="\r", flush=True)
                for name in order_in_round(commands, number):
                    print(seconds, file=workers[name].stdin, flush=True)
                    rates[name].append(next_rate(name))
        finally:
            for worker in workers.values():
                worker.kill()
    return rates


def order_in_round(contenders: Iterable[T], number: int) -> list[T]:
    """Every other round goes backwards, so that a steady drift in the machine's speed favours nobody."""
    order = list(contenders)
    return order[::-1] if number % 2 else order


def environment(source: Path = ROOT) -> dict[str, str]:
    """`source` is the folder whose stocklstm is to run."""
    return os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{ROOT}"}


@dataclass(frozen=True)
class Ratio:
    """The median of the rounds' ratios, and their quartiles."""

    median: float
    low: float
    high: float


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    ratios = [above / below for above, below in zip(numerators, denominators, strict=True)]
    low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return Ratio(median, low, high)
