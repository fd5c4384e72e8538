"""Which lines of the user's code hold the time."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Optional

from stocklstm.timing.watching.inside.sampler import (
    Line,
    Sampler,
    callers,
    is_librarys,
    is_users,
    librarys_function,
    line_of,
    users_line,
)
from stocklstm.timing.watching.inside.workers import STARTING, WorkerLines, read_worker_lines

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
    """Sampled seconds by phase and line. It also tells apart what no hook can see, between the calls to torch.

    A sample can arrive between any two instructions, so a loop over samples goes over a copy.
    """

    def __init__(self, after_sample: Callable[[str], None]) -> None:
        """`after_sample` is told the phase."""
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
        self._this_worker: WorkerLines | None = None  # only in a forked copy of this object
        self._sampler = Sampler(self._record)

    def follow(self, current_phase: Callable[[], str]) -> None:
        """Sampling starts before torch is imported. Only after that can the hooks say which phase it is."""
        self._current_phase = current_phase

    def follow_this_thread(self) -> None:
        self._sampler.follow_this_thread()

    def stop(self) -> None:
        self._sampler.stop()
        self._final_worker_lines = read_worker_lines(self.worker_folder)
        shutil.rmtree(self.worker_folder, ignore_errors=True)

    def note_forward(self, frame: FrameType | None) -> None:
        """In a loop without a DataLoader, the lines above this call are those that make the batch."""
        self._forward_lines = {caller.f_code: line_of(caller) for caller in callers(frame)}

    def note_call(self, frame: FrameType) -> None:
        self._calling_lines.add(users_line(frame))

    def note_optimizer(self, frame: FrameType) -> None:
        """A line that leads to the optimizer too is a framework's loop. To name it would say nothing."""
        line = users_line(frame)
        if line in self._calling_lines and _is_inside_framework(frame):
            self._framework_line = line

    def note_read(self, frame: FrameType, method: str) -> None:
        file = frame.f_code.co_filename
        if is_users(file):
            self._held_reads.append((file, line_of(frame), method))

    def release(self, purpose: str) -> None:
        """Say what the batch in hand was for. Most batches get no read and no sample, and then this does no work."""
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

    def in_forked_worker(self, worker_function: str) -> AbstractContextManager[None]:
        """Around its fetch of one batch."""
        if self._this_worker is None:
            self._sampler.stop()  # the parent's sampler holds the signal that the worker's needs
            self._this_worker = WorkerLines(self.worker_folder, worker_function)
        return self._this_worker.fetching()

    @property
    def saw_workers(self) -> bool:
        return bool(self._worker_lines().keys() - {STARTING})

    @property
    def worker_start_seconds(self) -> float:
        """Of all workers together. Forked ones take none."""
        return self._worker_lines().get(STARTING, 0.0)

    def is_worker_start_costliest(self, epoch_share: float) -> bool:
        """Whether the workers spent longer on starting than on any one line."""
        seconds = self._worker_lines(epoch_share)
        return STARTING in seconds and seconds[STARTING] == max(seconds.values())

    def hidden_shares(self) -> dict[str, float]:
        """The shares of the phase "other" that turned out to be another."""
        by_phase: dict[str, float] = defaultdict(float)
        for (phase, _), seconds in self._settled.copy().items():
            by_phase[phase] += seconds
        total = sum(by_phase[phase] for phase in (*_HIDDEN, "other")) or 1
        return {phase: by_phase[hidden] / total for hidden, phase in _HIDDEN.items()}

    def by_line(self, epoch_share: float) -> dict[Line | None, dict[str, float]]:
        """Each line's seconds by phase. A wait for workers goes to the lines that they ran."""
        unsettled = self._held.copy() + self._unfinished
        samples = self._settled.copy() + _as_phase(unsettled, "teardown" if self._has_stepped else "setup")
        in_workers = self._worker_lines(epoch_share)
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

    def _worker_lines(self, epoch_share: float = 1.0) -> dict[Line, float]:
        """Workers start once for a whole epoch. If only a share of it was seen, that share of their start counts."""
        found = self._final_worker_lines or read_worker_lines(self.worker_folder)
        return {line: seconds * epoch_share if line == STARTING else seconds for line, seconds in found.items()}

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
        """Whether the innermost function that also leads to the forward pass has not yet got past that call."""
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
    """Whether a library other than torch stands between this frame and the user's line."""
    files = takewhile(lambda file: not is_users(file), (caller.f_code.co_filename for caller in callers(frame)))
    return any(is_librarys(file) and "torch" not in Path(file).parts for file in files)


def _is_inside_forward(frame: FrameType) -> bool:
    """No hook sees a script call `model.forward(x)` in place of `model(x)`."""
    codes = (caller.f_code for caller in callers(frame))
    return any(code.co_name == "forward" and code.co_varnames[:1] == ("self",) for code in codes)


def _is_inside_logger(files: list[str]) -> bool:
    """Whether the user's innermost line has called a logging library. `files` are the stack's, from the inside out."""
    for file in files:
        if is_users(file):
            return False
        if _is_logger(file):
            return True
    return False


@cache
def _is_logger(file: str) -> bool:
    return bool(_LOGGERS.search(file))
