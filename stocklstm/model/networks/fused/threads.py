"""Run the parts of a job in parallel, on torch's own threads where possible."""

import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

from stocklstm.torch_internals import native_library_path

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def in_parallel(work: Callable[[int], None], parts: int) -> None:
    """Call `work(0)` to `work(parts - 1)` side by side. Which thread takes which part changes no result."""
    waiting = iter(range(parts))
    errors: list[Any] = []

    def take_parts(_: Any = None) -> None:
        try:
            for part in waiting:
                work(part)
        except BaseException as error:  # an exception cannot cross OpenMP, so it is raised afterwards
            errors.append(error)

    start_team = _openmp()
    if parts > 1 and start_team:
        # Ctrl-C can strike a task before its `try`, where ctypes would print it and go on.
        usual_hook = sys.unraisablehook
        sys.unraisablehook = lambda lost: errors.append(lost.exc_value)
        try:
            start_team(_Task(take_parts), None, max(parts, torch.get_num_threads()), 0)
        finally:
            sys.unraisablehook = usual_hook
    elif parts > 1:
        others = [_pool(parts - 1).submit(take_parts) for _ in range(parts - 1)]
        take_parts()
        for other in others:
            other.result()
    take_parts()  # the only part, or those that the other threads left after an error
    if errors:
        raise errors[0]


@cache
def _openmp() -> Any:
    """The function that runs a task on torch's OpenMP threads, or None.

    Those threads spin after each operation, and would compete with threads of our own.
    """
    library = native_library_path()
    if sys.platform != "linux" or library is None:
        return None
    return getattr(ctypes.CDLL(library), "GOMP_parallel", None)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "stocklstm-kernel")
