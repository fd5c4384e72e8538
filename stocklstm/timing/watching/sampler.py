"""Look at the training thread's stack a few hundred times a second. It imports nothing heavy."""

import os
import signal
import site
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any

from stocklstm.timing.patching import patch

INTERVAL_SECONDS = 0.0047  # no round number, so that it does not fall into step with the loop
PACKAGE = str(Path(__file__).parents[2]) + os.sep
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    PACKAGE,
)
Line = tuple[str, int, str]  # file, line and function


class Sampler:
    """Calls `record(frame, seconds since the last call)`.

    A timer's signal sees every line alike. A thread sees mostly the calls that release the GIL, so it serves only
    where there is no such signal, or where the script wants it for itself.
    """

    def __init__(self, record: Callable[[FrameType, float], None]) -> None:
        self._record, self._last, self._undo = record, time.perf_counter(), ExitStack()
        self._thread, self._is_busy = threading.get_ident(), False
        is_main = threading.current_thread() is threading.main_thread()
        if hasattr(signal, "setitimer") and is_main and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
            self._use_signal()
        else:
            self._use_thread()

    def stop(self) -> None:
        self._undo.close()

    def _sample(self, frame: FrameType | None) -> None:
        if frame and not self._is_busy:
            self._is_busy, before, self._last = True, self._last, time.perf_counter()
            try:
                self._record(frame, self._last - before)
            finally:
                self._is_busy = False

    def _use_signal(self) -> None:
        self._undo.callback(signal.signal, signal.SIGALRM, signal.SIG_DFL)
        self._undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler := lambda _, frame: self._sample(frame))
        signal.siginterrupt(signal.SIGALRM, False)
        signal.setitimer(signal.ITIMER_REAL, INTERVAL_SECONDS, INTERVAL_SECONDS)

        def give_way(name: str, clashes: Callable[[Any], bool]) -> None:
            def call(first: Any, *args: Any) -> Any:
                # Lightning saves every handler, ours too, and sets them again at its end.
                if clashes(first) and args[:1] != (handler,) and vars(signal)[name] is call:
                    self.stop()
                    self._use_thread()
                return original(first, *args)

            original = getattr(signal, name)
            patch(self._undo, signal, name, call)

        give_way("signal", lambda number: number == signal.SIGALRM)
        give_way("setitimer", lambda which: which == signal.ITIMER_REAL)
        give_way("alarm", lambda _: True)

    def _use_thread(self) -> None:
        def watch() -> None:
            while not stopped.wait(INTERVAL_SECONDS):
                self._sample(sys._current_frames().get(self._thread))

        stopped, thread = threading.Event(), threading.Thread(target=watch, daemon=True, name="stocklstm-sampler")
        self._undo.callback(sys.setswitchinterval, sys.getswitchinterval())
        self._undo.callback(thread.join)
        self._undo.callback(stopped.set)
        sys.setswitchinterval(5e-5)  # or the thread would never see a short stretch of plain Python
        thread.start()


@cache
def is_users(file: str) -> bool:
    is_library = file.startswith(_LIBRARIES) or "site-packages" in file or "dist-packages" in file
    return not is_library and (not file.startswith("<") or file.startswith(("<ipython", "<stdin", "<python-input")))


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def users_line(frame: FrameType, outermost: str = "") -> Line | None:
    """The innermost line of the user's own code, inside the function named `outermost`."""
    for each in takewhile(lambda each: each.f_code.co_name != outermost, callers(frame)):
        if is_users(each.f_code.co_filename):
            return each.f_code.co_filename, line_of(each), each.f_code.co_name
    return None


def line_of(frame: FrameType) -> int:
    """The jump at a loop's end, where signals are handled, may have no line. Then it is the one before."""
    if frame.f_lineno is not None:
        return frame.f_lineno
    earlier = [line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti]
    return earlier[-1] if earlier else frame.f_code.co_firstlineno
