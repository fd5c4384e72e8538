"""How much of the CPU time that this process asks for it gets. Other programs take the rest."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

_THREADS = Path("/proc/self/task")  # only Linux has it


class CpuShare:
    """The scheduler counts how long each thread ran, and how long it was ready to but had no core.

    So a thread that sleeps, or waits for a disk or a GPU, does not lower the share.
    """

    def __init__(self) -> None:
        self._at_start = _scheduler_times()

    def so_far(self) -> float | None:
        ran = waited = 0
        for thread, (thread_ran, thread_waited) in _scheduler_times().items():
            ran_before, waited_before = self._at_start.get(thread, (0, 0))
            ran += thread_ran - ran_before
            waited += thread_waited - waited_before
        return ran / (ran + waited) if ran else None


def _scheduler_times() -> dict[str, tuple[int, int]]:
    times = {}
    with suppress(OSError):
        for thread in _THREADS.iterdir():
            with suppress(OSError):  # it has just ended
                ran, waited, _ = (thread / "schedstat").read_text().split()
                times[thread.name] = (int(ran), int(waited))
    return times
