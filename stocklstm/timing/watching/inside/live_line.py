"""Show how far a watch has got, without touching what the script writes."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stocklstm.timing.watching.inside.recording import Recording

_STANDARD_ERROR = 2  # the script may replace `sys.stderr`
_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 10.0
_SAVE_CURSOR = "\x1b7"
_RESTORE_CURSOR = "\x1b8"


@contextmanager
def live_line(recording: Recording) -> Iterator[None]:
    """A terminal keeps its last row for it, and scrolls the rest. A log gets a whole line now and then."""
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
    """None if standard error is no terminal that takes cursor codes."""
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
