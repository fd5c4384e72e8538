"""Sample a DataLoader's workers that are not forked, as on Windows and macOS, and on Linux from Python 3.14.

Such a worker is a new Python with none of our patches. They reach it through the loader's `worker_init_fn`.
"""

from __future__ import annotations

import multiprocessing
import operator
import runpy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from stocklstm.timing.watching.inside import import_package
from stocklstm.timing.watching.inside.workers import WorkerLines
from stocklstm.torch_internals import loader_parts

WorkerInit = Callable[[int], None]


def spawns_workers(loader: DataLoader) -> bool:
    context = loader.multiprocessing_context or multiprocessing
    return loader.num_workers > 0 and context.get_start_method() != "fork"


@contextmanager
def sampling_spawned_workers(loader: DataLoader, folder: Path) -> Iterator[None]:
    """Around the start of a loader's workers. They leave their samples in `folder`."""
    users_init = loader.worker_init_fn
    loader.worker_init_fn = _SamplingInit(users_init, folder, time.time())
    try:
        yield
    finally:
        loader.worker_init_fn = users_init


@dataclass(frozen=True)
class _SamplingInit:
    users_init: WorkerInit | None
    folder: Path
    started: float  # by the clock that all processes share

    def __call__(self, worker: int) -> None:
        """Only a forked worker gets this very object, and it has our patches already."""
        if self.users_init:
            self.users_init(worker)

    def __reduce__(self) -> Any:
        """Any other gets a pickle, which first makes our package importable, and then gives the function to call."""
        sampling_init = partial(_begin_sampling, self.users_init, self.folder, self.started)
        return operator.getitem, ((_ImportOfOurPackage(), sampling_init), 1)


class _ImportOfOurPackage:
    def __reduce__(self) -> Any:
        return runpy.run_path, (import_package.__file__,)


def _begin_sampling(users_init: WorkerInit | None, folder: Path, started: float, worker: int) -> None:
    if users_init:
        users_init(worker)
    parts = loader_parts()
    lines = WorkerLines(folder, parts.worker_function, start_seconds=time.time() - started)
    for fetcher in parts.fetchers:
        fetcher.fetch = _sampled(fetcher.fetch, lines)


def _sampled(fetch: Callable[..., Any], lines: WorkerLines) -> Callable[..., Any]:
    def sampled_fetch(fetcher: Any, indices: Any) -> Any:
        with lines.fetching():
            return fetch(fetcher, indices)

    return sampled_fetch
