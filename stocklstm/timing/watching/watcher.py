"""`stocklstm.watch`, on which `stocklstm watch` is built."""

import importlib
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any, ClassVar

from stocklstm import console
from stocklstm.errors import UserError
from stocklstm.timing.watching.findings import add_findings, findings_text
from stocklstm.timing.watching.lines import Lines

if TYPE_CHECKING:
    from stocklstm.timing.watching.hooks import Hooks
    from stocklstm.timing.watching.loop import Loop


class EnoughSteps(BaseException):
    """Ends the watched code. It is no Exception, so that the code's own handlers let it through."""


class Watcher:
    _running: ClassVar[bool] = False

    def __init__(self, steps: int | None, report: bool) -> None:
        self._steps, self._report, self._is_cut_short = steps, report, False
        self._final: dict[str, Any] | None = None
        self._attached: tuple[Loop, Hooks] | None = None
        self._lines: Lines | None = None

    def __enter__(self) -> "Watcher":
        if Watcher._running:
            raise UserError("stocklstm.watch is already running. Use one at a time.")
        Watcher._running, self._since, self._final, self._attached = True, time.perf_counter(), None, None
        self._lines, self._finder = Lines(), _AfterImport("torch", self._attach)
        if "torch" in sys.modules:
            self._attach()
        else:  # a script may set OMP_NUM_THREADS or CUDA_VISIBLE_DEVICES first, so we must not import it earlier
            sys.meta_path.insert(0, self._finder)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        assert self._lines
        ended = time.perf_counter()
        Watcher._running, self._is_cut_short = False, kind in (EnoughSteps, KeyboardInterrupt)
        self._lines.stop()
        with suppress(ValueError):
            sys.meta_path.remove(self._finder)
        if not self._attached:
            importlib.import_module("torch")
            self._since += time.perf_counter() - ended
        loop, hooks = self._attached or self._attach()
        hooks.remove()
        loop.before_save()
        self._final = self.summary()
        loop.timer.end_training()
        loop.timer.stop()
        if self._report:
            console.say(self.text())
        return kind is EnoughSteps

    def summary(self) -> dict[str, Any]:
        """`StepTimer`'s keys, with `hot_lines`, `notes`, and the machine and settings that `compare` reads."""
        if self._final is not None:
            return self._final
        if not self._attached or not self._lines:
            raise UserError("Nothing has been watched yet. Write `with stocklstm.watch() as timer:` around your loop.")
        from stocklstm.timing.facts import timing_facts

        loop = self._attached[0]
        summary = loop.timer.summary() | timing_facts(**loop.facts)
        add_findings(summary, self._lines, self._is_cut_short)
        return summary

    def text(self) -> str:
        return findings_text(self.summary(), self._attached[0].backward_passes if self._attached else 0)

    def _attach(self) -> "tuple[Loop, Hooks]":
        from stocklstm.timing.watching.hooks import Hooks
        from stocklstm.timing.watching.loop import Loop

        assert self._lines
        loop = Loop(self._since, self._lines, self._after_step)
        self._attached = loop, Hooks(loop, self._lines)
        self._lines.phase = self._attached[1].phase
        return self._attached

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


class _AfterImport:
    """An import hook that calls `action` once a module has been imported."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        others = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        loader: Any = spec and spec.loader

        def exec_module(module: Any) -> None:
            del loader.exec_module
            sys.meta_path.remove(self)
            loader.exec_module(module)
            self._action()

        if loader:
            loader.exec_module = exec_module
        return spec
