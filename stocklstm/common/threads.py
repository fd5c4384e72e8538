"""Run work in threads. NumPy, pyarrow and torch release the GIL while they compute."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 2  # no more, since in a report each holds several arrays as long as the test period


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function` of each item, in order, computed in two threads."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest


def in_background(function: Callable[[], Result]) -> Future[Result]:
    """Start `function` in another thread. That pays for long NumPy calls, beside a loop that holds the GIL."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function)
    pool.shutdown(wait=False)
    return future


def prefetch(items: Iterator[Item], depth: int = 1) -> Generator[Item, None, None]:
    """Yield the same items, made by another thread up to `depth` ahead of their use. No item may be None."""
    with ThreadPoolExecutor(max_workers=1, thread_name_prefix="stocklstm-ahead") as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while True:
            item = coming.popleft().result()
            if item is None:
                return
            coming.append(thread.submit(next, items, None))
            yield item
