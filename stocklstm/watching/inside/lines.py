"""Find the lines of the user's code that hold the time."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Optional

from stocklstm.watching.inside.sampler import (
    Line,
    Sampler,
    callers,
    is_librarys,
    is_users,
    librarys_function,
    line_of,
    users_line,
)
from stocklstm.watching.inside.workers import STARTING, WorkerLines, read_worker_lines

# `.item()` and its like are counted for this many steps. Optimizers call it for every weight, so counting is costly.
READ_STEPS = 100
WAITING = "waiting"  # the phase of a sample taken while worker processes make the input
# Phases that only the stack shows, inside what the hooks call "other", and what each of them counts as.
_HIDDEN = {"hidden input": "input", "hidden forward": "forward", "hidden logging": "logging"}
_LOGGERS = re.compile(r"[\\/](logging|loggers|tensorboardX?|tqdm|wandb|mlflow|comet_ml|matplotlib|rich)[\\/]")
_IMPORT_MACHINERY = "<frozen importlib._bootstrap>"

Samples = Counter[tuple[str, Optional[Line]]]  # seconds, by phase and by the user's line, if one was on the stack
Read = tuple[str, int, str]  # the file and line that read a tensor's value, and the method that they called


class Lines:
    """The sampled seconds, by phase and line. The stack also shows phases that no hook sees, between calls to torch.

    A sample can arrive between any two instructions, so a loop over samples goes over a copy.
    """

    def __init__(self, after_sample: Callable[[str], None]) -> None:
        """Start sampling. `after_sample` is told the phase of each sample."""
        self._after_sample = after_sample
        self.import_seconds = 0.0  # before the first step
        self.is_unwinding = False  # after a limit; the wait for workers to end is then no line's cost
        self.reads: Counter[Read] = Counter()  # in training
        self._current_phase: Callable[[], str] = lambda: "other"
        self._has_stepped = False
        self._forward_lines: dict[CodeType, int] = {}  # the line of each function that leads to the forward pass
        self._calling_lines: set[Line | None] = set()  # the user's lines that lead to a fetch or a backward pass
        self._framework_line: Line | None = None  # such as `model.fit(X, y)`, which holds the whole loop

        # As in `HeldLedger`, a sample is held for the batch in hand, then unfinished until its step ends, then settled.
        self._held: Samples = Counter()
        self._unfinished: Samples = Counter()
        self._settled: Samples = Counter()
        self._held_reads: list[Read] = []

        self.worker_folder = Path(tempfile.mkdtemp(prefix="stocklstm-"))
        self._final_worker_lines: dict[Line, float] = {}
        self._process = os.getpid()
        self._this_worker: WorkerLines | None = None  # only in a forked copy of this object
        self._sampler = Sampler(self._record)

    def follow(self, current_phase: Callable[[], str]) -> None:
        """Take each sample's phase from `current_phase`. Sampling starts earlier, before torch can be hooked."""
        self._current_phase = current_phase

    def follow_this_thread(self) -> None:
        self._sampler.follow_this_thread()

    def stop(self) -> None:
        self._sampler.stop()
        self._final_worker_lines = read_worker_lines(self.worker_folder)
        shutil.rmtree(self.worker_folder, ignore_errors=True)

    def note_forward(self, frame: FrameType | None) -> None:
        """Note the stack of a forward pass. In a loop without a DataLoader, the lines above it make the batch."""
        self._forward_lines = {caller.f_code: line_of(caller) for caller in callers(frame)}

    def note_call(self, frame: FrameType) -> None:
        """Note the user's line that leads to a fetch or a backward pass."""
        self._calling_lines.add(users_line(frame))

    def note_optimizer(self, frame: FrameType) -> None:
        """Record the user's line if it calls a framework's whole loop, such as `model.fit`.

        It is a framework's loop, and to name it would say nothing.
        """
        line = users_line(frame)
        if line in self._calling_lines and _is_inside_framework(frame):
            self._framework_line = line

    def note_read(self, frame: FrameType, method: str) -> None:
        """Note a call such as `.item()`, if the user's own code made it."""
        file = frame.f_code.co_filename
        if is_users(file):
            self._held_reads.append((file, line_of(frame), method))

    def release(self, purpose: str) -> None:
        """Charge the held samples to what the batch in hand was for. Most batches have none, and then this is free."""
        if self._held_reads:
            if purpose == "train":
                for read in self._held_reads:
                    self.reads[read] += 1
            self._held_reads.clear()
        if self._held:
            held = self._held
            self._held = Counter()
            if purpose == "train":
                self._unfinished.update(held)
            elif purpose == "first batch":
                waits = Counter({key: seconds for key, seconds in held.items() if key[0] in ("input", WAITING)})
                self._unfinished.update(waits)
                self._settled.update(_as_phase(held - waits, "setup"))
            else:
                self._settled.update(_as_phase(held, purpose))

    def settle(self) -> None:
        """Count all that is held as training."""
        self.release("train")
        if self._unfinished:
            self._settled.update(self._unfinished)
            self._unfinished = Counter()

    def end_step(self) -> None:
        self.settle()
        if not self._has_stepped:
            self._has_stepped = True
            self._sampler.speed_up()  # a short training may follow a long set-up

    def forked_worker(self, worker_function: str) -> WorkerLines | None:
        """Return the samples of this process if it is a worker that was forked from the watched one."""
        if self._this_worker is None and os.getpid() != self._process:
            self._sampler.stop()  # the parent's sampler holds the signal that the worker's needs
            self._this_worker = WorkerLines(self.worker_folder, worker_function)
        return self._this_worker

    def worker_seconds(self) -> dict[Line, float]:
        """Return the seconds by line of all workers together. Forked ones have none for `STARTING`."""
        return dict(self._final_worker_lines or read_worker_lines(self.worker_folder))

    def hidden_shares(self) -> dict[str, float]:
        """Return the shares of the phase "other" that turned out to be another phase."""
        by_phase: dict[str, float] = defaultdict(float)
        for (phase, _), seconds in self._settled.copy().items():
            by_phase[phase] += seconds
        total = sum(by_phase[phase] for phase in (*_HIDDEN, "other")) or 1
        return {phase: by_phase[hidden] / total for hidden, phase in _HIDDEN.items()}

    def by_line(self, in_workers: Mapping[Line, float]) -> dict[Line | None, dict[str, float]]:
        """Return each line's seconds by phase. A wait for workers is shared out over their lines, `in_workers`."""
        unsettled = self._held.copy() + self._unfinished
        samples = self._settled.copy() + _as_phase(unsettled, "teardown" if self._has_stepped else "setup")
        worker_seconds = sum(in_workers.values())

        found: dict[Line | None, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for (phase, line), seconds in samples.items():
            if phase != WAITING:
                found[line][_HIDDEN.get(phase, phase)] += seconds
            elif in_workers:
                for worker_line, part in in_workers.items():
                    blamed = line if worker_line == STARTING else worker_line
                    found[blamed]["input"] += seconds * part / worker_seconds
            else:
                found[line]["input"] += seconds
        return {line: dict(phases) for line, phases in found.items()}

    def _record(self, frame: FrameType, seconds: float) -> None:
        phase = self._current_phase()
        files = [caller.f_code.co_filename for caller in callers(frame)]
        if not self._has_stepped and _IMPORT_MACHINERY in files:
            self.import_seconds += seconds
            return
        if phase == "other" and _is_inside_logger(files):
            phase = "hidden logging"
        elif phase == "other" and _is_inside_forward(frame):
            phase = "hidden forward"
        elif phase == "other" and self._makes_batch(frame):
            phase = "hidden input"
        samples = self._settled if phase == "checkpoint" else self._held  # a save is a save, whatever its batch is for
        line = users_line(frame)
        if line and line == self._framework_line:
            line = librarys_function(frame) or line
        if not self.is_unwinding:
            samples.update({(phase, line): seconds})
        self._after_sample(phase)

    def _makes_batch(self, frame: FrameType) -> bool:
        """Tell whether the innermost function that also leads to the forward pass has not yet got past that call."""
        for caller in callers(frame):
            if caller.f_code in self._forward_lines:
                return line_of(caller) <= self._forward_lines[caller.f_code]
        return False


def _as_phase(samples: Samples, phase: str) -> Samples:
    renamed: Samples = Counter()
    for (_, line), seconds in samples.copy().items():
        renamed[phase, line] += seconds
    return renamed


def _is_inside_framework(frame: FrameType) -> bool:
    """Tell whether a library other than torch stands between this frame and the user's line."""
    files = takewhile(lambda file: not is_users(file), (caller.f_code.co_filename for caller in callers(frame)))
    return any(is_librarys(file) and "torch" not in Path(file).parts for file in files)


def _is_inside_forward(frame: FrameType) -> bool:
    """Tell whether a `forward` method is on the stack. No hook sees `model.forward(x)` in place of `model(x)`."""
    codes = (caller.f_code for caller in callers(frame))
    return any(code.co_name == "forward" and code.co_varnames[:1] == ("self",) for code in codes)


def _is_inside_logger(files: list[str]) -> bool:
    """Tell whether the user's innermost line has called a logging library. `files` go from the inside out."""
    for file in files:
        if is_users(file):
            return False
        if _is_logger(file):
            return True
    return False


@cache
def _is_logger(file: str) -> bool:
    return bool(_LOGGERS.search(file))
