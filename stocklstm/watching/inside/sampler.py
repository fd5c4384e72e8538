"""Look at the training thread's stack many times a second, and find the user's own line in it."""

from __future__ import annotations

import glob
import linecache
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
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from stocklstm.timing.patching import patch

# A sample can cost 0.2 ms, so they get rarer as they add up. Round intervals might fall into step with the loop.
INTERVAL_SECONDS = (0.0047, 0.0093, 0.0191, 0.0379, 0.0971)
_SAMPLES_PER_INTERVAL = 100
PACKAGE = str(Path(__file__).parents[2]) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LIBRARIES = (
    _STANDARD_LIBRARY,
    *(sysconfig.get_path(name) for name in ("purelib", "platlib")),
    *site.getsitepackages(),
    PACKAGE,
)
_TYPED_BY_USER = ("<ipython", "<stdin", "<python-input")  # the "files" of a notebook's cells and of Python's prompt


class Line(NamedTuple):
    """A place in the code that time can be charged to."""

    file: str
    number: int
    function: str


class Sampler:
    """A sampler of the thread that made it. It calls `record(frame, seconds since the last call)`.

    It samples on SIGALRM, which interrupts every line alike. A sampling thread sees mostly the calls that release the
    GIL, so one is used only where that signal is missing, or where the script wants the signal for itself.
    """

    def __init__(self, record: Callable[[FrameType, float], None]) -> None:
        self._record = record
        self._thread = threading.get_ident()
        self._undo = ExitStack()
        self._sampled_at = time.perf_counter()
        self._samples = 0
        self._is_sampling = False
        self._interval = INTERVAL_SECONDS[0]
        self._set_timer: Callable[..., object] | None = None  # while the signal is ours
        if _is_alarm_free():
            self._use_signal()
        else:
            self._use_thread()

    def stop(self) -> None:
        self._set_timer = None  # first, so that a last sample cannot start the timer again
        self._undo.close()

    def follow_this_thread(self) -> None:
        """Sample the calling thread from now on. Only the main thread hears signals, so a thread does the sampling."""
        self._thread = threading.get_ident()
        if self._set_timer:
            self._set_timer(signal.ITIMER_REAL, 0)
            self._set_timer = None
            self._use_thread()

    def speed_up(self) -> None:
        """Go back to the shortest interval."""
        self._samples = 0
        self._use_interval(INTERVAL_SECONDS[0])

    def _use_interval(self, seconds: float) -> None:
        if seconds == self._interval:
            return
        self._interval = seconds
        if self._set_timer:
            self._set_timer(signal.ITIMER_REAL, seconds, seconds)

    def _sample(self, frame: FrameType | None) -> None:
        if frame is None or self._is_sampling:  # a signal can interrupt its own handler
            return
        self._is_sampling = True
        try:
            before = self._sampled_at
            self._sampled_at = time.perf_counter()
            self._record(frame, self._sampled_at - before)
            self._samples += 1
            stage = min(self._samples // _SAMPLES_PER_INTERVAL, len(INTERVAL_SECONDS) - 1)
            self._use_interval(INTERVAL_SECONDS[stage])
        finally:
            self._is_sampling = False

    def _on_alarm(self, number: int, frame: FrameType | None) -> None:
        self._sample(frame)

    def _use_signal(self) -> None:
        self._undo.callback(_give_back_alarm)
        self._undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self._on_alarm)
        signal.siginterrupt(signal.SIGALRM, False)  # the script's system calls go on after a sample
        self._set_timer = signal.setitimer  # the real one, before it is patched below
        self._set_timer(signal.ITIMER_REAL, self._interval, self._interval)

        def replaces_our_handler(number: int, handler: object) -> bool:
            # Lightning saves every handler, ours too, and sets them again at its end.
            return number == signal.SIGALRM and handler != self._on_alarm

        self._give_way_in("signal", replaces_our_handler)
        self._give_way_in("setitimer", lambda which, *_: which == signal.ITIMER_REAL)
        self._give_way_in("alarm", lambda _: True)

    def _give_way_in(self, name: str, clashes: Callable[..., bool]) -> None:
        """Change to a thread when the script calls this function of `signal` with arguments that clash with ours."""
        original = getattr(signal, name)

        def giving_way(*args: Any) -> Any:
            is_installed = getattr(signal, name) is giving_way  # the script may have kept it from earlier
            if is_installed and clashes(*args):
                self.stop()
                self._use_thread()
            return original(*args)

        patch(self._undo, signal, name, giving_way)

    def _use_thread(self) -> None:
        stopped = threading.Event()

        def sample_until_stopped() -> None:
            while not stopped.wait(self._interval):
                self._sample(sys._current_frames().get(self._thread))

        thread = threading.Thread(target=sample_until_stopped, daemon=True, name="stocklstm-sampler")
        self._undo.callback(sys.setswitchinterval, sys.getswitchinterval())
        self._undo.callback(thread.join)
        self._undo.callback(stopped.set)
        sys.setswitchinterval(5e-5)  # or the thread would never see a short stretch of plain Python
        thread.start()


def line_record(line: Line | None) -> dict[str, Any]:
    """Return a line with its code, in plain types. Time that no line can be blamed for has no file."""
    if line is None:
        return {"file": None}
    code = linecache.getline(line.file, line.number).strip()
    return {"file": line.file, "line": line.number, "function": line.function, "code": code}


def _give_back_alarm() -> None:
    if threading.current_thread() is threading.main_thread():  # no other may; a trial can end in any
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _is_alarm_free() -> bool:
    """Tell whether SIGALRM can be used. Windows has no interval timer, and only the main thread handles signals."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        return False
    return signal.getsignal(signal.SIGALRM) == signal.SIG_DFL


@cache
def is_users(file: str) -> bool:
    """Tell whether this file is the user's own code, rather than Python's, a library's or ours."""
    if file.startswith(_LIBRARIES) or _is_installed(file):
        return False
    if file.startswith("<"):  # code that has no file
        return file.startswith(_TYPED_BY_USER)
    return True


def _is_installed(file: str) -> bool:
    """Tell whether pip installed this file. After `pip install --target`, only the package's metadata shows that."""
    if "site-packages" in file or "dist-packages" in file:
        return True
    return Path(file).is_absolute() and any(_has_metadata(folder) for folder in Path(file).parents)


@cache
def _has_metadata(package: Path) -> bool:
    if not (package / "__init__.py").is_file():
        return False
    return any(package.parent.glob(f"{glob.escape(package.name)}-*.dist-info"))


@cache
def is_librarys(file: str) -> bool:
    """Tell whether this file is an installed library's. Python's own is not: the library that called it says more."""
    return _is_installed(file) and not file.startswith(PACKAGE)


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield this frame and those that called it, from the inside out."""
    while frame:
        yield frame
        frame = frame.f_back


def users_line(frame: FrameType, outermost: str = "") -> Line | None:
    """Return the innermost line of the user's own code. The search ends at the function named `outermost`."""
    for caller in callers(frame):
        code = caller.f_code
        if code.co_name == outermost:
            break
        if is_users(code.co_filename):
            return Line(code.co_filename, line_of(caller), code.co_name)
    return None


def librarys_function(frame: FrameType, outermost: str = "") -> Line | None:
    """Return the first line of the innermost function of a library. The search ends at the user's own code."""
    for caller in callers(frame):
        code = caller.f_code
        if code.co_name == outermost or is_users(code.co_filename):
            break
        if is_librarys(code.co_filename):
            return Line(code.co_filename, code.co_firstlineno, code.co_name)
    return None


def line_of(frame: FrameType) -> int:
    """Return the line that a frame is at.

    The jump at a loop's end, where signals are handled, may have no line. Then it is the one before.
    """
    if frame.f_lineno is not None:
        return frame.f_lineno
    earlier = [line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti]
    return earlier[-1] if earlier else frame.f_code.co_firstlineno
