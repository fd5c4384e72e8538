"""Lightning's SimpleProfiler, in constant memory."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lightning.pytorch.profilers import SimpleProfiler


class _Total:
    """Stands in for a list of durations, of which the report takes only the length and the sum."""

    def __init__(self) -> None:
        self._seconds, self._calls = 0.0, 0

    def append(self, seconds: float) -> None:
        self._seconds += seconds
        self._calls += 1

    def __len__(self) -> int:
        return self._calls

    def __iter__(self) -> Iterator[float]:
        yield self._seconds


def simple_profiler(folder: Path | None) -> SimpleProfiler:
    """As shipped it keeps some fifty floats for each batch, which is gigabytes on a long run."""
    profiler = SimpleProfiler(folder, "profile")
    profiler.recorded_durations = defaultdict(_Total)
    return profiler
