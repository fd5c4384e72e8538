"""Overlap two stages of work. NumPy, pyarrow and torch release the GIL while they compute."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(items: Iterator[Item], depth: int = 1) -> Generator[Item, None, None]:
    """The same items, made by another thread up to `depth` ahead of their use."""
    with ThreadPoolExecutor(1, "stocklstm-ahead") as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
