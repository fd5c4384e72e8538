"""Which lines of the user's code hold the time."""

import json
import os
import re
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType

from stocklstm.timing.watching.sampler import Line, Sampler, callers, is_users, line_of, users_line

_LOGGERS = re.compile(r"[\\/](logging|loggers|tensorboardX?|tqdm|wandb|mlflow|comet_ml|matplotlib|rich)[\\/]")
_SAVE_SECONDS = 0.05
_HIDDEN = {"hidden input": "input", "hidden logging": "logging"}  # inside what the hooks call "other"
Samples = Counter[tuple[str, Line | None]]
# `.item()` and its like are counted for this many steps. Optimizers call it for every weight, so counting is costly.
READ_STEPS = 100
WAITING = "waiting"  # for input from worker processes


class Lines:
    """Sampled seconds by phase and line. It also tells apart what no hook can see, between the calls to torch."""

    def __init__(self) -> None:
        self.phase: Callable[[], str] = lambda: "other"
        self.reads: Counter[tuple[str, int, str]] = Counter()  # of a tensor in training, by file, line and method
        self._seconds: Samples = Counter()
        # As in `HeldLedger`: the samples of the batch in hand, and those since the last step's end.
        self._held: Samples = Counter()
        self._unfinished: Samples = Counter()
        self._held_reads: list[tuple[str, int, str]] = []
        self._has_stepped = False
        self.import_seconds = 0.0
        self._forward_lines: dict[CodeType, int] = {}
        self._workers = Path(tempfile.mkdtemp(prefix="stocklstm-"))
        self._in_workers: Counter[Line] = Counter()
        self._worker: _WorkerLines | None = None
        self._sampler = Sampler(self._record)

    def stop(self) -> None:
        self._sampler.stop()
        self._in_workers = self._worker_lines()
        shutil.rmtree(self._workers, ignore_errors=True)

    def note_forward(self, frame: FrameType | None) -> None:
        """In a loop without a DataLoader, the lines above this call are those that make the batch."""
        self._forward_lines = {each.f_code: line_of(each) for each in callers(frame)}

    def note_read(self, frame: FrameType, method: str) -> None:
        if is_users(frame.f_code.co_filename):
            self._held_reads.append((frame.f_code.co_filename, line_of(frame), method))

    def release(self, purpose: str) -> None:
        if self._held_reads:
            if purpose == "train":
                for read in self._held_reads:
                    self.reads[read] += 1
            self._held_reads.clear()
        if self._held:  # most batches get no sample
            held, self._held = self._held, Counter()
            if purpose == "train":
                self._unfinished.update(held)
            else:
                self._seconds.update(_as_phase(held, purpose))

    def end_step(self) -> None:
        self.release("train")
        if self._unfinished:
            self._seconds.update(self._unfinished)
            self._unfinished = Counter()
        if not self._has_stepped:
            self._has_stepped = True
            self._sampler.speed_up()  # a short training may follow a long set-up

    def between_calls(self) -> dict[str, float]:
        """The shares of the phase "other" that turned out to be input or logging."""
        sums = {
            kind: sum(part for (phase, _), part in self._seconds.copy().items() if phase == kind)
            for kind in (*_HIDDEN, "other")
        }
        return {phase: sums[kind] / (sum(sums.values()) or 1) for kind, phase in _HIDDEN.items()}

    @property
    def saw_workers(self) -> bool:
        return bool(self._in_workers or self._worker_lines())

    def by_line(self) -> dict[Line | None, Counter[str]]:
        """Each line's seconds by phase. A wait for workers goes to the lines that they ran."""
        rest = _as_phase(self._held.copy() + self._unfinished, "teardown" if self._has_stepped else "setup")
        in_workers, found = self._in_workers or self._worker_lines(), defaultdict[Line | None, Counter[str]](Counter)
        for (phase, line), part in (self._seconds.copy() + rest).items():
            if phase == WAITING and in_workers:
                for own, each in in_workers.items():
                    found[own].update({"input": part * each / in_workers.total()})
            else:
                found[line].update({"input" if phase == WAITING else _HIDDEN.get(phase, phase): part})
        return found

    def _record(self, frame: FrameType, seconds: float) -> None:
        phase, files = self.phase(), [each.f_code.co_filename for each in callers(frame)]
        if "<frozen importlib._bootstrap>" in files and not self._has_stepped:
            self.import_seconds += seconds
            return
        if phase == "other" and any(map(_is_logger, takewhile(lambda file: not is_users(file), files))):
            phase = "hidden logging"
        elif phase == "other" and self._makes_batch(frame):
            phase = "hidden input"
        (self._seconds if phase == "checkpoint" else self._held).update({(phase, users_line(frame)): seconds})

    def _makes_batch(self, frame: FrameType) -> bool:
        shared = next((each for each in callers(frame) if each.f_code in self._forward_lines), None)
        return shared is not None and line_of(shared) <= self._forward_lines[shared.f_code]

    @contextmanager
    def in_worker(self, worker_function: str) -> Iterator[None]:
        """Around a forked worker's fetch of one batch. It leaves its samples in a file, since it may be killed."""
        if self._worker is None:
            self._sampler.stop()
            self._worker = _WorkerLines(self._workers / f"{os.getpid()}.json", worker_function)
        self._worker.is_fetching = True
        try:
            yield
        finally:
            self._worker.finish_batch()

    def _worker_lines(self) -> Counter[Line]:
        found: Counter[Line] = Counter()
        for path in self._workers.glob("*.json"):
            with suppress(OSError, ValueError):
                found.update({(file, line, name): part for file, line, name, part in json.loads(path.read_bytes())})
        return found


class _WorkerLines:
    def __init__(self, path: Path, worker_function: str) -> None:
        self._worker_function = worker_function  # the frames beyond it are the parent's, from before the fork
        self.is_fetching, self._path, self._saved = False, path, 0.0
        self._seconds: Counter[Line] = Counter()
        Sampler(self._record)

    def _record(self, frame: FrameType, seconds: float) -> None:
        if self.is_fetching and (line := users_line(frame, self._worker_function)):
            self._seconds[line] += seconds  # type: ignore[assignment]

    def finish_batch(self) -> None:
        self.is_fetching = False
        if self._seconds and time.perf_counter() > self._saved + _SAVE_SECONDS:
            self._saved, partial = time.perf_counter(), self._path.with_suffix(".partial")
            with suppress(OSError):  # the watch has ended
                partial.write_text(
                    json.dumps([[*line, part] for line, part in self._seconds.items()]), encoding="utf-8"
                )
                partial.replace(self._path)


def _as_phase(samples: Samples, phase: str) -> Samples:
    renamed: Samples = Counter()
    for (_, line), part in samples.copy().items():
        renamed[phase, line] += part
    return renamed


@cache
def _is_logger(file: str) -> bool:
    return bool(_LOGGERS.search(file))
