"""`stocklstm.watch`, the context manager that times a training loop in this process."""

import math
from typing import Any, ClassVar

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.watching.inside.recording import Limit, Record, Recording

_NOTHING_WATCHED = "Nothing has been watched yet. Write `with stocklstm.watch() as timer:` around your loop."


class Watcher:
    """The context manager that `stocklstm.watch` returns."""

    _is_one_running: ClassVar[bool] = False  # the patches of two watchers would wrap each other

    def __init__(self, limit: Limit, report: bool) -> None:
        self._limit = limit
        self._report = report
        self._recording = Recording(limit)

    def __enter__(self) -> "Watcher":
        if Watcher._is_one_running:
            raise UserError("stocklstm.watch is already running. Use one at a time.")
        Watcher._is_one_running = True
        self._recording = Recording(self._limit).__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, *_: object) -> bool:
        Watcher._is_one_running = False
        is_our_stop = self._recording.__exit__(kind, error)
        if self._report:
            console.say(self.text())
        return is_our_stop

    def summary(self) -> dict[str, Any]:
        """Return `StepTimer`'s keys, with `hot_lines`, `modules`, `projection`, `notes`, and what `compare` reads."""
        record = self._record()
        from stocklstm.watching.watch_summary import summarise  # only now, since it imports torch

        return summarise(record)

    def text(self) -> str:
        """Return the table and the verdict, as they are printed at the end."""
        from stocklstm.watching.watch_summary import watch_text  # only now, since it imports torch

        return watch_text(self.summary(), self._record())

    def _record(self) -> Record:
        record = self._recording.record()
        if record is None:
            raise UserError(_NOTHING_WATCHED)
        return record


def watch(steps: int | None = None, report: bool = True, seconds: float | None = None) -> Watcher:
    """Time the PyTorch training inside `with stocklstm.watch() as timer:`, and name the lines that hold the time.

    Args:
        steps: Leave the block after this many optimizer steps.
        report: Print the table and the verdict at the end. `timer.summary()` has them either way.
        seconds: Leave the block this long after its first batch was asked for.
    """
    return Watcher(checked_limit(steps, seconds), report)


def checked_limit(steps: int | None, seconds: float | None) -> Limit:
    if steps is not None and steps < 1:
        raise UserError(f"--steps is {steps}. Give a number of at least 1.")
    if seconds is not None and not 0 < seconds < math.inf:
        raise UserError(f"--seconds is {seconds}. Give a number above 0.")
    return Limit(steps, seconds)
