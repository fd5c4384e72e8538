"""Which lines of the user's code hold the time."""

import json
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

from stocklstm.timing.watching.sampler import Line, Sampler, callers, is_users, line_of, users_line

_LOGGERS = re.compile(r"[\\/](logging|loggers|tensorboardX?|tqdm|wandb|mlflow|comet_ml|matplotlib|rich)[\\/]")
_SAVE_SECONDS = 0.05
_WORKER_ENTRY = "_worker_loop"  # the frames beyond it are the parent's, from before the fork
WAITING = "waiting"  # for input from worker processes


class Lines:
    """Sampled seconds by phase and line. It also tells apart what no hook can see, between the calls to torch."""

    def __init__(self) -> None:
        self.phase: Callable[[], str] = lambda: "setup"
        self.seconds: Counter[tuple[str, Line | None]] = Counter()
        self.between_calls: Counter[str] = Counter()  # the phase "other", by what its lines turned out to be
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

    def hottest(self, phases: set[str] | None = None) -> list[tuple[Line, str, float]]:
        """Each line with its main phase and its seconds. A wait for workers goes to the lines that they ran."""
        seconds: Counter[tuple[str, Line | None]] = Counter()
        in_workers = self._in_workers or self._worker_lines()
        for (phase, line), part in self.seconds.copy().items():
            if phase == WAITING and in_workers:
                seconds.update({("input", own): part * each / in_workers.total() for own, each in in_workers.items()})
            else:
                seconds["input" if phase == WAITING else phase, line] += part
        by_line: dict[Line, Counter[str]] = {}
        for (phase, line), part in seconds.items():
            if line and part and (phases is None or phase in phases):
                by_line.setdefault(line, Counter())[phase] += part
        rows = [(line, parts.most_common(1)[0][0], parts.total()) for line, parts in by_line.items()]
        return sorted(rows, key=lambda row: -row[2])

    def _record(self, frame: FrameType, seconds: float) -> None:
        phase, files = self.phase(), {each.f_code.co_filename for each in callers(frame)}
        if "<frozen importlib._bootstrap>" in files and phase == "setup":
            self.import_seconds += seconds
            return
        if phase == "other":
            phase = "logging" if any(map(_is_logger, files)) else "input" if self._makes_batch(frame) else "other"
            self.between_calls[phase] += seconds  # type: ignore[assignment]
        self.seconds[phase, users_line(frame)] += seconds  # type: ignore[assignment]

    def _makes_batch(self, frame: FrameType) -> bool:
        shared = next((each for each in callers(frame) if each.f_code in self._forward_lines), None)
        return shared is not None and line_of(shared) <= self._forward_lines[shared.f_code]

    @contextmanager
    def in_worker(self) -> Iterator[None]:
        """Around a forked worker's fetch of one batch. It leaves its samples in a file, since it may be killed."""
        if self._worker is None:
            self._sampler.stop()
            self._worker = _WorkerLines(self._workers / f"{os.getpid()}.json")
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
    def __init__(self, path: Path) -> None:
        self.is_fetching, self._path, self._saved = False, path, 0.0
        self._seconds: Counter[Line] = Counter()
        Sampler(self._record)

    def _record(self, frame: FrameType, seconds: float) -> None:
        if self.is_fetching and (line := users_line(frame, _WORKER_ENTRY)):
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


@cache
def _is_logger(file: str) -> bool:
    return bool(_LOGGERS.search(file)) and not is_users(file)
