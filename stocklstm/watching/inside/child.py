"""Watch a whole program, plainly with a line that shows its progress, or as a trial with one change."""

from __future__ import annotations

import inspect
import json
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, NoReturn

from stocklstm.timing.patching import AfterImport
from stocklstm.watching.inside.recording import Limit, Record, Recording
from stocklstm.watching.inside.sampler import users_line
from stocklstm.watching.inside.save_guard import TrialGuard
from stocklstm.watching.inside.script import Program, run_program

_STANDARD_ERROR = 2  # the script may replace `sys.stderr`
_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 10.0
_SAVE_CURSOR = "\x1b7"
_RESTORE_CURSOR = "\x1b8"


def main(request: Mapping[str, Any]) -> int:
    """Carry out the request of another process, leave the record in a file, and return the exit status."""
    program = Program(**request["program"])
    limit = Limit(**request["limit"])
    result = Path(request["result"])
    if request["trial"]:
        return _Trial(limit, result, request["trial"]).run(program)
    status, record = watch_here(program, limit, result)
    result.write_text(json.dumps(record), encoding="utf-8")
    return status


def watch_here(program: Program, limit: Limit, result: Path) -> tuple[int, Record | None]:
    """Watch a program in this process, and return its exit status and the record.

    After a limit, the user's files stay guarded until Python exits. The caller can still write the file `result`.
    """
    recording = Recording(limit, is_program=True)
    recording.guard.allow(result)
    with _live_line(recording):
        status = run_program(program, recording)
    recording.probe_dataset()
    return status, recording.record()


class _Trial:
    """One brief run of `watch --try`.

    It ends the process on the spot, since an exception would run the script's `finally`, which may save.
    """

    def __init__(self, limit: Limit, result: Path, terms: Mapping[str, Any]) -> None:
        self._result = result
        self._terms = terms
        self._process = os.getpid()
        self._recording = Recording(limit, at_limit=self._end)
        self._is_ending = False

    def run(self, program: Program) -> int:
        AfterImport("torch", partial(_apply_change, self._terms["change"], self._terms["loader_line"])).install()
        TrialGuard(self._terms["journal"], self._end, self._has_trained).install()
        status = run_program(program, self._recording)
        self._is_ending = True
        self._leave(status, None)

    def _has_trained(self) -> bool:
        return bool(self._recording.loop and self._recording.loop.has_trained)

    def _end(self, refused: str | None = None) -> None:
        if self._is_ending:  # the dataset is being timed, and has tried to write. The guard then refuses that.
            return
        self._is_ending = True
        self._recording.finish(is_cut_short=True)
        if not self._terms["change"] and not self._terms["loader_line"]:  # the first run, which gives the verdict
            self._recording.probe_dataset()
        self._leave(0, refused)

    def _leave(self, status: int, refused: str | None) -> NoReturn:
        record = {**(self._recording.record() or {}), "stopped_before": refused}
        self._result.write_text(json.dumps(record), encoding="utf-8")
        for worker in multiprocessing.active_children():
            worker.terminate()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _apply_change(change: Mapping[str, Any], loader_line: Mapping[str, Any] | None) -> None:
    """Make a trial's one change, without editing the script.

    `change` holds `threads`, or arguments for the DataLoaders that are made at `loader_line`.
    """
    if "threads" in change:
        _fix_threads(change["threads"])
    elif change and loader_line:
        _change_loaders(change, loader_line)


def _fix_threads(threads: int) -> None:
    import torch

    torch.set_num_threads(threads)
    torch.set_num_threads = lambda _: None  # type: ignore[assignment]


def _change_loaders(change: Mapping[str, Any], loader_line: Mapping[str, Any]) -> None:
    from torch.utils.data import BatchSampler, DataLoader

    initialise = DataLoader.__init__
    signature = inspect.signature(initialise)

    @wraps(initialise)
    def initialise_changed(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        line = users_line(sys._getframe())
        if line and (line.file, line.number) == (loader_line["file"], loader_line.get("line")):
            call.arguments.update(change)
            if "batch_size" in change and type(call.arguments.get("batch_sampler")) is BatchSampler:
                call.arguments["batch_sampler"].batch_size = change["batch_size"]
            _drop_what_cannot_apply(call.arguments)
        initialise(*call.args, **call.kwargs)

    DataLoader.__init__ = initialise_changed  # type: ignore[method-assign]


def _drop_what_cannot_apply(arguments: dict[str, Any]) -> None:
    if arguments.get("batch_sampler") is not None:
        arguments.pop("batch_size", None)
    if not arguments.get("num_workers"):
        for name in ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout"):
            arguments.pop(name, None)


@contextmanager
def _live_line(recording: Recording) -> Iterator[None]:
    """Show how far the watch has got, without touching what the script writes.

    A terminal keeps its last row for that, and scrolls the rest. A log gets a whole line now and then.
    """
    stopped = threading.Event()
    began = time.perf_counter()
    has_row = _terminal_size() is not None

    def show_until_stopped() -> None:
        reserved_for = None
        while not stopped.wait(_TERMINAL_SECONDS if has_row else _LOG_SECONDS):
            status = _status(recording, time.perf_counter() - began)
            size = _terminal_size()
            if size is None:
                _write(f"{status}\n")
                continue
            if size != reserved_for:  # also after the window has been resized
                _write(_reserve_last_row(size))
                reserved_for = size
            _write(_in_last_row(status, size))
        if reserved_for:
            _write(f"{_in_last_row('', reserved_for)}{_SAVE_CURSOR}\x1b[r{_RESTORE_CURSOR}")

    thread = threading.Thread(target=show_until_stopped, daemon=True, name="stocklstm-live-line")
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _status(recording: Recording, seconds: float) -> str:
    loop = recording.loop
    if loop is None or loop.began_at is None:
        return f"watch: {seconds:.0f} s, setting up"
    return f"watch: {seconds:.0f} s, {loop.timer.steps:,} steps, now in {loop.timer.current}"


def _terminal_size() -> os.terminal_size | None:
    """Return the size of standard error, or None if that is no terminal that takes cursor codes."""
    is_old_windows_console = os.name == "nt" and "WT_SESSION" not in os.environ
    if not os.isatty(_STANDARD_ERROR) or is_old_windows_console or os.environ.get("TERM") == "dumb":
        return None
    size = os.get_terminal_size(_STANDARD_ERROR)
    return size if size.lines > 2 else None


def _reserve_last_row(size: os.terminal_size) -> str:
    make_room = "\x1bD\x1b[A"  # down a row, which scrolls if the cursor is in the last, and up again
    return f"{make_room}{_SAVE_CURSOR}\x1b[1;{size.lines - 1}r{_RESTORE_CURSOR}"


def _in_last_row(text: str, size: os.terminal_size) -> str:
    return f"{_SAVE_CURSOR}\x1b[{size.lines};1H\x1b[2K{text[: size.columns - 1]}{_RESTORE_CURSOR}"


def _write(text: str) -> None:
    with suppress(OSError):  # the script has closed it
        os.write(_STANDARD_ERROR, text.encode())
