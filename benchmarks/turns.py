"""Let training loops in separate processes take turns, a fraction of a second each.

A shared machine's speed drifts by tens of per cent within a minute. Short turns make each round a fair comparison.
Only the standard library, since the peers import this in their own environment.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parent.parent
_MARK = "turn "
WARM_UP_STEPS = 3


class Turn:
    """The worker's side. Call `step` after each optimizer step; it blocks while others have their turns."""

    def __init__(self, synchronize: Callable[[], None] = lambda: None) -> None:
        self._synchronize = synchronize
        self._untimed, self._samples = WARM_UP_STEPS, 0.0
        self._seconds = self._started = 0.0

    def step(self, samples: float) -> None:
        if self._untimed:
            self._untimed -= 1
            self._synchronize()
            self._started, self._samples = time.perf_counter(), 0
            return
        self._samples += samples
        if time.perf_counter() - self._started >= self._seconds:
            self._synchronize()
            print(f"\n{_MARK}{self._samples / (time.perf_counter() - self._started)}", file=sys.__stdout__, flush=True)
            if not (line := sys.stdin.readline()):
                os._exit(0)
            self._seconds, self._untimed = float(line), 1  # one step to fill the caches again


def take_turns(
    commands: dict[str, list[str]], rounds: int, seconds: float, folder: Path, sources: dict[str, Path] | None = None
) -> dict[str, list[float]]:
    """Each worker's samples/s in each round. `sources` has the folder of a worker that runs another stocklstm."""
    workers: dict[str, subprocess.Popen[str]] = {}

    def answer(name: str) -> float:
        for line in workers[name].stdout or ():
            if line.startswith(_MARK):
                return float(line.removeprefix(_MARK))
        raise SystemExit(f"{name} failed; see {folder / 'workers.log'}")

    rates: dict[str, list[float]] = {name: [] for name in commands}
    with (folder / "workers.log").open("w") as log:
        try:
            for name, command in commands.items():
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                workers[name] = subprocess.Popen(
                    command, text=True, cwd=folder, env=environment((sources or {}).get(name, ROOT)), **pipes
                )
                answer(name)
            for number in range(rounds):
                print(f"  round {number + 1} of {rounds}", end="\r", flush=True)
                for name in list(commands)[:: -1 if number % 2 else 1]:
                    print(seconds, file=workers[name].stdin, flush=True)
                    rates[name].append(answer(name))
        finally:
            for worker in workers.values():
                worker.kill()
    return rates


def environment(source: Path = ROOT) -> dict[str, str]:
    """`source` is the folder whose stocklstm is to run."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (source, ROOT)))}


def ratio(ours: list[float], theirs: list[float]) -> dict[str, float]:
    """The median of the rounds' ratios, and their quartiles."""
    low, middle, high = statistics.quantiles(
        [a / b for a, b in zip(ours, theirs, strict=True)], n=4, method="inclusive"
    )
    return {"median": middle, "low": low, "high": high}
