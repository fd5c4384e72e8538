"""`stocklstm.watch`, on which `stocklstm watch` is built."""

import importlib
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from stocklstm import console
from stocklstm.errors import UserError
from stocklstm.timing.watching.after_import import AfterImport
from stocklstm.timing.watching.findings import findings_text, with_findings
from stocklstm.timing.watching.lines import Lines

if TYPE_CHECKING:
    from stocklstm.timing.watching.hooks import Hooks
    from stocklstm.timing.watching.loop import Loop

_NOTHING_WATCHED = "Nothing has been watched yet. Write `with stocklstm.watch() as timer:` around your loop."


class EnoughSteps(BaseException):
    """Ends the watched code. It derives from BaseException, so that an `except Exception` there lets it through."""


class Watcher:
    _is_one_running: ClassVar[bool] = False  # the patches of two watchers would wrap each other

    def __init__(self, steps: int | None, report: bool) -> None:
        self._steps = steps
        self._report = report
        self._recording: _Recording | None = None

    def __enter__(self) -> "Watcher":
        if Watcher._is_one_running:
            raise UserError("stocklstm.watch is already running. Use one at a time.")
        Watcher._is_one_running = True
        self._recording = _Recording(self._after_step)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        Watcher._is_one_running = False
        self._latest_recording().finish(is_cut_short=kind in (EnoughSteps, KeyboardInterrupt))
        if self._report:
            console.say(self.text())
        return kind is EnoughSteps

    def summary(self) -> dict[str, Any]:
        """`StepTimer`'s keys, with `hot_lines`, `notes`, and the machine and settings that `compare` reads."""
        return self._latest_recording().summary()

    def text(self) -> str:
        """The table and the verdict, as they are printed at the end."""
        return self._latest_recording().text()

    def _latest_recording(self) -> "_Recording":
        if self._recording is None:
            raise UserError(_NOTHING_WATCHED)
        return self._recording

    def _after_step(self, steps: int) -> None:
        if self._steps and steps >= self._steps:
            raise EnoughSteps


def watch(steps: int | None = None, report: bool = True) -> Watcher:
    """Time the PyTorch training inside `with stocklstm.watch() as timer:`, and name the lines that hold the time.

    Args:
        steps: Leave the block after this many optimizer steps.
        report: Print the table and the verdict at the end. `timer.summary()` has them either way.
    """
    if steps is not None and steps < 1:
        raise UserError(f"--steps is {steps}. Give a number of at least 1.")
    return Watcher(steps, report)


class _Recording:
    """One `with` block. It samples the stack from the start, and patches torch as soon as that is imported.

    A script may set OMP_NUM_THREADS or CUDA_VISIBLE_DEVICES first, so torch must not be imported before it does so.
    """

    def __init__(self, after_step: Callable[[int], None]) -> None:
        self._after_step = after_step
        self._since = time.perf_counter()
        self._loop: Loop | None = None
        self._hooks: Hooks | None = None
        self._final_summary: dict[str, Any] | None = None
        self._lines = Lines()
        self._after_import = AfterImport("torch", self._attach)
        if "torch" in sys.modules:
            self._attach()
        else:
            self._after_import.install()

    def finish(self, is_cut_short: bool) -> None:
        ended = time.perf_counter()
        self._lines.stop()
        self._after_import.remove()
        if self._loop is None:  # the script never imported torch, but the summary needs it
            importlib.import_module("torch")
            self._since += time.perf_counter() - ended  # that import is not the script's time
            self._attach()
        assert self._loop and self._hooks
        self._hooks.remove()
        self._loop.end_validation()
        self._final_summary = self._summarise(is_cut_short)
        self._loop.timer.end_training()
        self._loop.timer.stop()

    def summary(self) -> dict[str, Any]:
        return self._final_summary or self._summarise(is_cut_short=False)

    def text(self) -> str:
        backward_passes = self._loop.backward_passes if self._loop else 0
        return findings_text(self.summary(), backward_passes)

    def _summarise(self, is_cut_short: bool) -> dict[str, Any]:
        loop = self._loop
        if loop is None:
            raise UserError(_NOTHING_WATCHED)
        from stocklstm.timing.facts import timing_facts

        timing = loop.timer.summary() | timing_facts(loop.device, loop.precision, loop.settings)
        return with_findings(timing, self._lines, is_cut_short)

    def _attach(self) -> None:
        from stocklstm.timing.watching.hooks import Hooks
        from stocklstm.timing.watching.loop import Loop

        self._loop = Loop(self._since, self._lines, self._after_step)
        self._hooks = Hooks(self._loop, self._lines)
        self._lines.follow(self._hooks.phase)
