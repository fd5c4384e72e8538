"""Samples of the stack in a DataLoader's workers. A worker may be killed, so it leaves them in a file."""

import atexit
import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from stocklstm.timing.watching.inside.sampler import Line, Sampler, librarys_function, users_line

_SAVE_SECONDS = 0.05  # the least time between two writes of a worker's file
STARTING = Line("", 0, "starting")  # stands for the time that a worker took to start, if it was not forked


class WorkerLines:
    """The seconds that this worker has spent on each line, while it was fetching batches."""

    def __init__(self, folder: Path, worker_function: str, start_seconds: float = 0.0) -> None:
        self._path = folder / f"{os.getpid()}.json"
        self._worker_function = worker_function  # the frames beyond it are the parent's, from before the fork
        self._seconds: dict[Line, float] = defaultdict(float)
        if start_seconds:
            self._seconds[STARTING] = start_seconds
        self._is_fetching = False
        self._saved_at = 0.0
        self._sampler = Sampler(self._record)
        atexit.register(self._sampler.stop)  # as Python shuts down, it lets the sampler's signal kill the process

    @contextmanager
    def fetching(self) -> Iterator[None]:
        self._is_fetching = True
        try:
            yield
        finally:
            self._is_fetching = False
            if self._seconds and time.perf_counter() > self._saved_at + _SAVE_SECONDS:
                self._save()

    def _record(self, frame: FrameType, seconds: float) -> None:
        if not self._is_fetching:
            return
        # Collating has no line of the user's.
        line = users_line(frame, self._worker_function) or librarys_function(frame, self._worker_function)
        if line:
            self._seconds[line] += seconds

    def _save(self) -> None:
        self._saved_at = time.perf_counter()
        partial = self._path.with_suffix(".partial")
        with suppress(OSError):  # the watch has ended, and its folder is gone
            partial.write_text(json.dumps(list(self._seconds.items())), encoding="utf-8")
            partial.replace(self._path)


def read_worker_lines(folder: Path) -> dict[Line, float]:
    """The seconds by line of all workers together, as far as they have been saved."""
    total: dict[Line, float] = defaultdict(float)
    for path in folder.glob("*.json"):
        with suppress(OSError, ValueError):
            for line, seconds in json.loads(path.read_bytes()):
                total[Line(*line)] += seconds
    return total
