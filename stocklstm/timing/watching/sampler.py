"""Look at the training thread's stack many times a second. It imports nothing heavy."""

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

# A sample can cost 0.2 ms, so they get rarer as they add up. Round intervals might fall into step with the loop.
INTERVAL_SECONDS = (0.0047, 0.0093, 0.0191, 0.0379, 0.0971)
_SAMPLES_PER_INTERVAL = 100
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
        self._taken, self._interval = 0, INTERVAL_SECONDS[0]
        self._set_timer: Callable[[], object] = lambda: None
        is_main = threading.current_thread() is threading.main_thread()
        if hasattr(signal, "setitimer") and is_main and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
            self._use_signal()
        else:
            self._use_thread()

    def stop(self) -> None:
        self._undo.close()

    def speed_up(self) -> None:
        """Go back to the shortest interval."""
        self._taken = 0
        self._use_interval(INTERVAL_SECONDS[0])

    def _use_interval(self, seconds: float) -> None:
        if seconds != self._interval:
            self._interval = seconds
            self._set_timer()

    def _sample(self, frame: FrameType | None) -> None:
        if frame and not self._is_busy:
            self._is_busy, before, self._last = True, self._last, time.perf_counter()
            try:
                self._record(frame, self._last - before)
                self._taken += 1
                stage = min(self._taken // _SAMPLES_PER_INTERVAL, len(INTERVAL_SECONDS) - 1)
                self._use_interval(INTERVAL_SECONDS[stage])
            finally:
                self._is_busy = False

    def _use_signal(self) -> None:
        self._undo.callback(signal.signal, signal.SIGALRM, signal.SIG_DFL)
        self._undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler := lambda _, frame: self._sample(frame))
        signal.siginterrupt(signal.SIGALRM, False)
        set_timer = signal.setitimer
        # Undone before the timer is stopped, so that a last sample cannot start it again.
        self._undo.callback(setattr, self, "_set_timer", self._set_timer)
        self._set_timer = lambda: set_timer(signal.ITIMER_REAL, self._interval, self._interval)
        self._set_timer()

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
            while not stopped.wait(self._interval):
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
