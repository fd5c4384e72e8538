"""Overlap two stages of work. NumPy, pyarrow and torch release the GIL while they compute."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(items: Iterator[Item], depth: int = 1) -> Generator[Item, None, None]:
    """The same items, made by another thread up to `depth` ahead of their use. No item may be None."""
    with ThreadPoolExecutor(max_workers=1, thread_name_prefix="stocklstm-ahead") as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while True:
            item = coming.popleft().result()
            if item is None:
                return
            coming.append(thread.submit(next, items, None))
            yield item
