"""Watch a whole program, plainly or as a trial. In a process of its own, the record is left in a file."""

from __future__ import annotations

import json
import multiprocessing
import os
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from stocklstm.timing.watching.inside.after_import import AfterImport
from stocklstm.timing.watching.inside.changes import apply_change
from stocklstm.timing.watching.inside.live_line import live_line
from stocklstm.timing.watching.inside.recording import Limit, Record, Recording
from stocklstm.timing.watching.inside.save_guard import SaveGuard
from stocklstm.timing.watching.inside.script import Program, run_program


def main(request: Mapping[str, Any]) -> int:
    program = Program(**request["program"])
    limit = Limit(**request["limit"])
    result = Path(request["result"])
    if request["trial"]:
        return _Trial(limit, result, request["trial"]).run(program)
    status, record = watch_here(program, limit)
    result.write_text(json.dumps(record), encoding="utf-8")
    return status


def watch_here(program: Program, limit: Limit) -> tuple[int, Record | None]:
    """The program's exit status, and the record."""
    recording = Recording(limit)
    with live_line(recording):
        status = run_program(program, recording)
    recording.probe_dataset()
    return status, recording.record()


class _Trial:
    """It ends the process on the spot, since an exception would run the script's `finally`, which may save."""

    def __init__(self, limit: Limit, result: Path, terms: Mapping[str, Any]) -> None:
        self._result = result
        self._terms = terms
        self._process = os.getpid()
        self._recording = Recording(limit, at_limit=self._end)
        self._is_ending = False

    def run(self, program: Program) -> int:
        AfterImport("torch", partial(apply_change, self._terms["change"], self._terms["loader_line"])).install()
        SaveGuard(self._terms["since"], self._before_save, self._has_trained).install()
        status = run_program(program, self._recording)
        self._is_ending = True
        self._leave(status, None)

    def _has_trained(self) -> bool:
        return bool(self._recording.loop and self._recording.loop.has_trained)

    def _before_save(self, file: str) -> None:
        if os.getpid() != self._process:  # a loader's worker
            raise PermissionError(f"a trial does not write to {file}")
        self._end(file)

    def _end(self, unsaved: str | None = None) -> None:
        if self._is_ending:  # the dataset is being timed, and has tried to write
            raise PermissionError(f"a trial does not write to {unsaved}")
        self._is_ending = True
        self._recording.finish(is_cut_short=True)
        if not self._terms["change"] and not self._terms["loader_line"]:  # the first run, which gives the verdict
            self._recording.probe_dataset()
        self._leave(0, unsaved)

    def _leave(self, status: int, unsaved: str | None) -> NoReturn:
        record = {**(self._recording.record() or {}), "stopped_before_saving": unsaved}
        self._result.write_text(json.dumps(record), encoding="utf-8")
        for worker in multiprocessing.active_children():
            worker.terminate()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
