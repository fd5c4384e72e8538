"""Sample the stack in a DataLoader's workers. A worker may be killed, so it leaves its samples in a file.

A forked worker inherits our patches. A spawned one does not, as on Windows and macOS, and on Linux from Python 3.14.
"""

from __future__ import annotations

import atexit
import json
import multiprocessing
import operator
import os
import runpy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from stocklstm.watching.inside.sampler import Line, Sampler, librarys_function, users_line

if TYPE_CHECKING:  # this module is loaded before the script imports torch
    from torch.utils.data import DataLoader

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
        """Count the samples that fall inside this block, which fetches one batch."""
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
        unfinished = self._path.with_suffix(".partial")
        with suppress(OSError):  # the watch has ended, and its folder is gone
            unfinished.write_text(json.dumps(list(self._seconds.items())), encoding="utf-8")
            unfinished.replace(self._path)


def sampled(fetch: Callable[..., Any], this_worker: Callable[[], WorkerLines | None]) -> Callable[..., Any]:
    """Wrap a fetcher's method `fetch`, so that it is sampled wherever `this_worker` gives a worker."""

    def sampled_fetch(fetcher: Any, indices: Any) -> Any:
        worker = this_worker()
        if worker is None:
            return fetch(fetcher, indices)
        with worker.fetching():
            return fetch(fetcher, indices)

    return sampled_fetch


def read_worker_lines(folder: Path) -> dict[Line, float]:
    """Return the seconds by line of all workers together, as far as they have been saved."""
    total: dict[Line, float] = defaultdict(float)
    for path in folder.glob("*.json"):
        with suppress(OSError, ValueError):
            for line, seconds in json.loads(path.read_bytes()):
                total[Line(*line)] += seconds
    return total


def spawns_workers(loader: DataLoader) -> bool:
    context = loader.multiprocessing_context or multiprocessing
    return loader.num_workers > 0 and context.get_start_method() != "fork"


@contextmanager
def sampling_spawned_workers(loader: DataLoader, folder: Path) -> Iterator[None]:
    """Make the workers that the loader spawns inside this block sample themselves, and save to `folder`.

    Such a worker is a new Python with none of our patches. They reach it in the pickle of the `worker_init_fn`.
    """
    if not spawns_workers(loader):
        yield
        return
    users_init = loader.worker_init_fn
    loader.worker_init_fn = with_our_package(partial(_begin_sampling, users_init, folder, time.time()))
    try:
        yield
    finally:
        loader.worker_init_fn = users_init


def with_our_package(value: object) -> Any:
    """Return a stand-in whose pickle first makes our package importable, and is then loaded as `value`."""
    import_package = CallWhenUnpickled(runpy.run_path, str(Path(__file__).with_name("launch.py")))
    return CallWhenUnpickled(operator.getitem, (import_package, value), 1)


class CallWhenUnpickled:
    """A stand-in whose pickle is loaded as the result of `function(*args)`."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._function = function
        self._args = args

    def __reduce__(self) -> Any:
        return self._function, self._args


def _begin_sampling(users_init: Callable[[int], None] | None, folder: Path, started: float, worker: int) -> None:
    """Set up a spawned worker. `started` is a `time.time()`, since all processes share that clock."""
    from stocklstm.common.torch_internals import loader_parts

    if users_init:
        users_init(worker)
    parts = loader_parts()
    lines = WorkerLines(folder, parts.worker_function, start_seconds=time.time() - started)
    for fetcher in parts.fetchers:
        fetcher.fetch = sampled(fetcher.fetch, lambda: lines)
