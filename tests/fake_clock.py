"""A stand-in for `time.perf_counter` and `time.sleep`, so that no measured time depends on the machine's load.

Time passes only in `time.sleep`, which returns at once, and by one tick at each reading. A watch's real sampler sees
each sleep at the line that called it. Nothing here imports torch, so that a watched script can use it too.
"""

import itertools
import signal
import threading
import time
from contextlib import contextmanager

real_sleep = time.sleep
_real_perf_counter = time.perf_counter


def hidden(function):
    """Make the sampler look past this function, as it does past Python's own, to the code that called it."""
    function.__code__ = function.__code__.replace(co_filename="<fake clock>")
    return function


class Clock:
    def __init__(self, tick):
        self.slept = 0.0
        self._start = _real_perf_counter()
        self._tick = tick
        self._counter = itertools.count(1)
        self.readings = 0

    @hidden
    def perf_counter(self):
        self.readings = next(self._counter)
        return self._start + self.slept + self._tick * self.readings

    @hidden
    def sleep(self, seconds):
        if threading.current_thread().daemon:  # such as the one that redraws a progress bar
            real_sleep(seconds)
            return
        self.slept += seconds
        if _is_alarm_sampling():
            signal.raise_signal(signal.SIGALRM)
        # A sampling thread reads the clock once for each sample, so a second reading shows that one is complete.
        awaited = self.readings + 2
        while self.readings < awaited and _is_thread_sampling():
            real_sleep(0.001)


@hidden
def _is_alarm_sampling():
    return hasattr(signal, "getitimer") and signal.getitimer(signal.ITIMER_REAL)[1] > 0


@hidden
def _is_thread_sampling():
    return "stocklstm-sampler" in [thread.name for thread in threading.enumerate()]


def install(tick=1e-6):
    """Use a fake clock from now on, and return it."""
    clock = Clock(tick)
    time.perf_counter = clock.perf_counter
    time.sleep = clock.sleep
    return clock


@contextmanager
def installed(tick=1e-6):
    """Use a fake clock inside this block. One that is in use already stays."""
    if time.sleep is not real_sleep:
        yield time.sleep.__self__
        return
    try:
        yield install(tick)
    finally:
        time.perf_counter = _real_perf_counter
        time.sleep = real_sleep


def pause(seconds):
    """Return a hook that takes any arguments, and whose time is charged to the code that calls it."""
    return hidden(lambda *_: time.sleep(seconds))
