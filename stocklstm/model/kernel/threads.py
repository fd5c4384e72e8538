"""Share the kernel's work out, and run it on torch's own threads where possible."""

import ctypes
import itertools
import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import numpy as np

from stocklstm.common.torch_internals import native_library_path
from stocklstm.model.kernel.processor import VECTORS, WIDTH

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@lru_cache(maxsize=256)
def share_out(batch: int, threads: int, members: int = 1) -> list[np.ndarray]:
    """Cut a member's batch into shares of tiles, as (first sequence, lanes) rows.

    A share has sums of its own, so gradients repeat exactly whichever thread takes it. There are just enough for each
    thread to get the same number of all members' shares, which leaves the tiles as wide as they can be.
    """
    # Split the batch evenly in whole vectors, then each share evenly into as few tiles as hold it.
    vectors = -(-batch // WIDTH)
    parts = max(1, min(threads // math.gcd(threads, members), vectors))
    shares = []
    for part in range(parts):
        first_vector = vectors * part // parts
        own_vectors = vectors * (part + 1) // parts - first_vector
        tiles = -(-own_vectors // VECTORS)
        edges = first_vector + own_vectors * np.arange(tiles + 1, dtype=np.int64) // max(1, tiles)
        shares.append(WIDTH * np.stack([edges[:-1], np.diff(edges)], axis=1))
    return shares


@lru_cache(maxsize=256)
def tiles_widest_first(batch: int, threads: int, members: int) -> np.ndarray:
    """Return all shares' tiles for threads that may take any. With the widest first, they finish together."""
    tiles = np.concatenate(share_out(batch, threads, members))
    return tiles[np.argsort(-tiles[:, 1])]


def in_parallel(work: Callable[[int, int], None], parts: int, threads: int) -> None:
    """Call `work(part, thread)` for each part, on up to so many threads. Each takes the next part when it is free."""
    waiting = iter(range(parts))
    numbers = itertools.count()
    errors: list[Any] = []

    def take_parts(_: Any = None) -> None:
        try:
            thread = next(numbers)
            for part in waiting:
                work(part, thread)
        except BaseException as error:  # an exception cannot cross OpenMP, so it is raised afterwards
            errors.append(error)

    start_team = _openmp()
    if min(parts, threads) == 1:
        take_parts()
    elif start_team:
        # Ctrl-C can strike a task before its `try`, where ctypes would print it and go on.
        usual_hook = sys.unraisablehook
        sys.unraisablehook = lambda lost: errors.append(lost.exc_value)
        try:
            start_team(_Task(take_parts), None, threads, 0)
        finally:
            sys.unraisablehook = usual_hook
    else:
        others = [_pool(threads - 1).submit(take_parts) for _ in range(threads - 1)]
        take_parts()
        for other in others:
            other.result()
    if errors:
        raise errors[0]


@cache
def _openmp() -> Any:
    """Return the function that runs a task on torch's OpenMP threads, or None.

    Those threads spin after each operation, and would compete with threads of our own.
    """
    library = native_library_path()
    if sys.platform != "linux" or library is None:
        return None
    return getattr(ctypes.CDLL(library), "GOMP_parallel", None)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "stocklstm-kernel")
