"""Find out whether the batches of an unshuffled loader cost more as the epoch goes on."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean, median
from types import FrameType
from typing import Any

from stocklstm.watching.inside.sampler import Line, Sampler, line_record, users_line

_PLACES = 6  # in the dataset, at which items are timed
_PROBE_SECONDS = 0.6
_LEAST_ROUNDS = 3
_MOST_ROUNDS = 2000
RISE = 1.3  # a smaller ratio may be noise


def rising_waits(waits: Sequence[float]) -> tuple[float, float] | None:
    """Return the median wait in the first and in the last third, if it has clearly grown."""
    steady = waits[1:]  # the first batch may have started the workers
    third = len(steady) // 3
    if third < 3:
        return None
    early, middle, late = (median(part) for part in (steady[:third], steady[third:-third], steady[-third:]))
    return (early, late) if early < middle < late and late > RISE * early else None


def probe(dataset: Any, length: int, seen_items: int) -> dict[str, Any] | None:
    """Time items from all over the dataset. They may draw random numbers, so the script must have ended."""
    lines: dict[Line, float] = defaultdict(float)

    def record(frame: FrameType, seconds: float) -> None:
        line = users_line(frame, outermost=_time_items.__name__)
        if line:
            lines[line] += seconds

    sampler = Sampler(record)
    try:
        places = [(2 * number + 1) * length // (2 * _PLACES) for number in range(_PLACES)]
        seen, *everywhere = _time_items(dataset, length, [seen_items // 2, *places])
    except Exception:  # the script has closed its files, or its items can be read only in a worker
        return None
    finally:
        sampler.stop()
    return {
        "seen_seconds": seen,  # for an item of the part that was watched
        "mean_seconds": mean(everywhere),  # for an item of the whole epoch
        "lines": [line_record(line) | {"seconds": {"input": seconds}} for line, seconds in lines.items()],
    }


def _time_items(dataset: Any, length: int, indices: list[int]) -> list[float]:
    """Return the median seconds of an item near each index.

    The indices take turns, and each round takes the next items, which no cache holds.
    """
    seconds: list[list[float]] = [[] for _ in indices]
    began = time.perf_counter()
    for offset in range(min(_MOST_ROUNDS, max(_LEAST_ROUNDS, length // (4 * _PLACES)))):
        for times, index in zip(seconds, indices):
            started = time.perf_counter()
            dataset[min(index + offset, length - 1)]
            times.append(time.perf_counter() - started)
        if offset + 1 >= _LEAST_ROUNDS and time.perf_counter() - began > _PROBE_SECONDS:
            break
    return [median(times) for times in seconds]
