"""Record one watched stretch of code, and stop it at its limit."""

from __future__ import annotations

import _thread
import importlib
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stocklstm.timing.ledger import WARM_UP_STEPS
from stocklstm.timing.patching import AfterImport
from stocklstm.watching.inside.growth import probe, rising_waits
from stocklstm.watching.inside.lines import WAITING, Lines
from stocklstm.watching.inside.sampler import line_record
from stocklstm.watching.inside.save_guard import EndingGuard, RefusedChange
from stocklstm.watching.inside.workers import STARTING

if TYPE_CHECKING:
    from stocklstm.watching.inside.hooks import Hooks
    from stocklstm.watching.inside.loop import Loop

Record = dict[str, Any]  # plain types only, since it may come from another process


class StopByWatch(BaseException):
    """The exception that ends the watched code. It is a BaseException, so that `except Exception` lets it through."""


@dataclass(frozen=True)
class Limit:
    """The steps or the seconds after which a watch ends, whichever come first."""

    steps: int | None = None
    seconds: float | None = None  # from the first batch on
    least_steps: int = 0  # before the seconds can end it


class Recording:
    """A context manager that samples the stack from the start, and patches torch as soon as that is imported.

    A script may set OMP_NUM_THREADS or CUDA_VISIBLE_DEVICES first, so torch must not be imported before it does so.
    """

    def __init__(self, limit: Limit, at_limit: Callable[[], None] | None = None, is_program: bool = False) -> None:
        """Prepare a recording. `at_limit`, if given, ends the watched code in place of an exception.

        A whole program that a limit stops is guarded until Python exits, for its `atexit` handlers and `__del__`.
        """
        self._limit = limit
        self._at_limit = at_limit or self._interrupt
        self.loop: Loop | None = None
        self._hooks: Hooks | None = None
        self._has_reached_limit = False
        self._is_program = is_program
        self.guard = EndingGuard()
        self._needs_guard = bool(limit.steps or limit.seconds) and not at_limit
        self._final_record: Record | None = None
        self._after_import = AfterImport("torch", self._attach)

    def __enter__(self) -> Recording:
        self._since = time.perf_counter()
        if self._needs_guard:
            self.guard.install()
        self._thread = threading.current_thread()
        self._lines = Lines(self._after_sample)
        if "torch" in sys.modules:
            self._attach()
        else:
            self._after_import.install()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, *_: object) -> bool:
        # Before Python 3.13, a Ctrl-C can break the `join` of a thread that is just ending.
        is_ctrl_c = kind is KeyboardInterrupt or (
            isinstance(error, RuntimeError) and isinstance(error.__context__, KeyboardInterrupt)
        )
        is_our_stop = kind is StopByWatch or (is_ctrl_c and self._has_reached_limit)
        self.finish(is_cut_short=self._has_reached_limit or kind is KeyboardInterrupt)
        return is_our_stop

    def finish(self, is_cut_short: bool) -> None:
        """Take off all patches, and make the final record."""
        ended = time.perf_counter()
        self._limit = Limit()
        self.guard.error = RefusedChange  # nothing is left to catch our stop
        self._lines.stop()
        self._after_import.remove()
        if self.loop is None:  # the script never imported torch, but the record needs it
            importlib.import_module("torch")
            self._since += time.perf_counter() - ended  # that import is not the script's time
            self._attach()
        loop = self.loop
        assert loop and self._hooks
        self._hooks.remove()
        if not (self._is_program and self.guard.is_armed):
            self.guard.remove()
        loop.end_step_by_hand()
        loop.end_validation()
        if is_cut_short and loop.is_in_step and loop.timer.steps <= WARM_UP_STEPS:
            loop.cut_step()
        self._final_record = self._record(loop, is_cut_short)
        loop.timer.end_training()
        loop.timer.stop()

    def probe_dataset(self) -> None:
        """Time items that a limit kept the script from reaching. The script must have ended."""
        epoch = self.loop.first_epoch if self.loop else None
        if not self._has_reached_limit or not self._final_record or not epoch or epoch.dataset is None:
            return
        if epoch.fetched < (epoch.length or 0):
            size = epoch.settings["batch_size"]
            full_batches = (epoch.length or 0) - 1  # the last may be short
            self._final_record["epoch"]["probe"] = probe(epoch.dataset, full_batches * size + 1, epoch.fetched * size)

    def record(self) -> Record | None:
        """Return the record of what has been seen, or None until torch has been imported."""
        if self._final_record or not self.loop:
            return self._final_record
        return self._record(self.loop, is_cut_short=False)

    def _after_step(self, steps: int) -> None:
        limit = self._limit
        if (limit.steps and steps >= limit.steps) or (limit.seconds and self._is_overdue()):
            self._stop()

    def _after_sample(self, phase: str) -> None:
        """Stop during a wait for a batch, if the time is up.

        One batch may take minutes, and that wait is the one place inside a step where it is safe to stop.
        """
        is_in_script = threading.current_thread() is self._thread  # and not in a sampler's own thread
        if phase in ("input", WAITING) and is_in_script and not self._limit.least_steps and self._is_overdue():
            self._stop()

    def _is_overdue(self) -> bool:
        loop = self.loop
        if not self._limit.seconds or not loop or not loop.began_at or loop.timer.steps < self._limit.least_steps:
            return False
        return time.perf_counter() - loop.began_at >= self._limit.seconds

    def _stop(self) -> None:
        self._has_reached_limit = True
        self._lines.is_unwinding = True
        self._at_limit()

    def _interrupt(self) -> None:
        """Stop the watched code.

        If it trains in a thread of its own, that ends quietly and the main one gets a Ctrl-C.
        """
        self.guard.error = StopByWatch
        self.guard.arm()  # a `finally` may save the barely trained model over a good one
        if threading.current_thread() is self._thread:
            raise StopByWatch
        if self._thread is threading.main_thread():
            _interrupt_main_thread()
        raise SystemExit

    def _attach(self) -> None:
        from stocklstm.watching.inside.hooks import Hooks
        from stocklstm.watching.inside.loop import Loop

        self.loop = Loop(self._since, self._lines, self._after_step)
        self._hooks = Hooks(self.loop, self._lines)
        self._lines.follow(self._hooks.phase)

    def _record(self, loop: Loop, is_cut_short: bool) -> Record:
        from stocklstm.timing.torch_facts import device_facts

        lines = self._lines
        in_workers = lines.worker_seconds()
        start_seconds = in_workers.get(STARTING, 0.0)
        if start_seconds and loop.first_epoch:
            # Workers start once for a whole epoch. If only a share of it was seen, that share of their start counts.
            in_workers[STARTING] *= loop.first_epoch.share_seen
        by_line = lines.by_line(in_workers)
        return {
            "timing": loop.timer.summary(),
            "device": device_facts(loop.device),
            "precision": loop.precision,
            "settings": loop.settings,
            "is_cut_short": is_cut_short,
            "is_count_sure": loop.is_count_sure,
            "backward_passes": loop.backward_passes,
            "epoch": _epoch_record(loop),
            "modules": loop.modules.rows(),
            "has_hugging_face_trainer": "transformers.trainer" in sys.modules,
            "switches": loop.switches.left_on(),
            "lines": [line_record(line) | {"seconds": phases} for line, phases in by_line.items()],
            "hidden_shares": lines.hidden_shares(),
            "import_seconds": lines.import_seconds,
            "saw_workers": bool(in_workers.keys() - {STARTING}),
            "worker_start_seconds": start_seconds,
            "is_worker_start_costliest": STARTING in in_workers and in_workers[STARTING] == max(in_workers.values()),
            "reads": [[*read, calls] for read, calls in lines.reads.items()],
        }


def _interrupt_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):  # unlike the other way, this also ends a wait for a lock
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()


def _epoch_record(loop: Loop) -> Record | None:
    epoch = loop.first_epoch
    if epoch is None:
        return None
    return {
        "batches": epoch.length,
        "trained_batches": loop.trained_batches,
        "is_ordered": epoch.is_ordered,
        "rising_waits": rising_waits(epoch.waits) if epoch.is_ordered else None,
        "made_at": line_record(epoch.made_at),
        "probe": None,
    }
