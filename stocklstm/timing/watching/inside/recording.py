"""One watched stretch of code, from its start to the record of what was seen."""

from __future__ import annotations

import _thread
import importlib
import linecache
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stocklstm.timing.ledger import WARM_UP_STEPS
from stocklstm.timing.watching.inside.after_import import AfterImport
from stocklstm.timing.watching.inside.growth import Probe, probe, rising_waits
from stocklstm.timing.watching.inside.lines import WAITING, Lines
from stocklstm.timing.watching.inside.sampler import Line
from stocklstm.timing.watching.inside.save_guard import SaveGuard

if TYPE_CHECKING:
    from stocklstm.timing.watching.inside.hooks import Hooks
    from stocklstm.timing.watching.inside.loop import Loop

Record = dict[str, Any]  # plain types only, since it may come from another process


class StopByWatch(BaseException):
    """Ends the watched code. It derives from BaseException, so that an `except Exception` there lets it through."""


@dataclass(frozen=True)
class Limit:
    """The watch ends at whichever comes first."""

    steps: int | None = None
    seconds: float | None = None  # from the first batch on
    least_steps: int = 0  # before the seconds can end it


class Recording:
    """It samples the stack from the start, and patches torch as soon as that is imported.

    A script may set OMP_NUM_THREADS or CUDA_VISIBLE_DEVICES first, so torch must not be imported before it does so.
    """

    def __init__(self, limit: Limit, at_limit: Callable[[], None] | None = None) -> None:
        """`at_limit` ends the watched code, if an exception is not to."""
        self._limit = limit
        self._at_limit = at_limit or self._interrupt
        self.loop: Loop | None = None
        self._hooks: Hooks | None = None
        self._has_reached_limit = False
        self._guard: SaveGuard | None = None
        self._final_record: Record | None = None
        self._after_import = AfterImport("torch", self._attach)

    def __enter__(self) -> Recording:
        self._since = time.perf_counter()
        self._began_on_clock = time.time()
        self._thread = threading.current_thread()
        self._lines = Lines(self._after_sample)
        if "torch" in sys.modules:
            self._attach()
        else:
            self._after_import.install()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        is_our_stop = kind is StopByWatch or (kind is KeyboardInterrupt and self._has_reached_limit)
        self.finish(is_cut_short=self._has_reached_limit or kind is KeyboardInterrupt)
        return is_our_stop

    def finish(self, is_cut_short: bool) -> None:
        ended = time.perf_counter()
        self._limit = Limit()
        if self._guard:
            self._guard.remove()
        self._lines.stop()
        self._after_import.remove()
        if self.loop is None:  # the script never imported torch, but the record needs it
            importlib.import_module("torch")
            self._since += time.perf_counter() - ended  # that import is not the script's time
            self._attach()
        loop = self.loop
        assert loop and self._hooks
        self._hooks.remove()
        loop.end_step_by_hand()
        loop.end_validation()
        if is_cut_short and loop.is_in_step and loop.timer.steps <= WARM_UP_STEPS:
            loop.cut_step()
        self._final_record = self._record(loop, is_cut_short)
        loop.timer.end_training()
        loop.timer.stop()

    def probe_dataset(self) -> None:
        """Time items that a limit kept the script from reaching. Only for a script that has ended."""
        epoch = self.loop.first_epoch if self.loop else None
        if not self._has_reached_limit or not self._final_record or not epoch or epoch.dataset is None:
            return
        if epoch.fetched < (epoch.length or 0):
            size = epoch.settings["batch_size"]
            full_batches = (epoch.length or 0) - 1  # the last may be short
            found = probe(epoch.dataset, full_batches * size + 1, epoch.fetched * size)
            self._final_record["epoch"]["probe"] = _probe_record(found) if found else None

    def record(self) -> Record | None:
        """None until torch has been imported."""
        if self._final_record or not self.loop:
            return self._final_record
        return self._record(self.loop, is_cut_short=False)

    def _after_step(self, steps: int) -> None:
        limit = self._limit
        if (limit.steps and steps >= limit.steps) or (limit.seconds and self._is_overdue()):
            self._stop()

    def _after_sample(self, phase: str) -> None:
        """One batch may take minutes. A wait for it is the one place inside a step where it is safe to stop."""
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
        """If the training has a thread of its own, that ends in silence, and the main one gets a Ctrl-C."""
        if self._guard is None:  # a `finally` may save the barely trained model over a good one
            self._guard = SaveGuard(self._began_on_clock, self._refuse_save, has_trained=lambda: False)
            self._guard.install_for_ending()
        if self._hooks:
            self._hooks.ending_guard = self._guard
        if threading.current_thread() is self._thread:
            raise StopByWatch
        if self._thread is threading.main_thread():
            _interrupt_main_thread()
        raise SystemExit

    def _refuse_save(self, file: str) -> None:
        print(f"warning: the watch has stopped the script, and keeps it from writing over {file}.", file=sys.stderr)
        raise StopByWatch

    def _attach(self) -> None:
        from stocklstm.timing.watching.inside.hooks import Hooks
        from stocklstm.timing.watching.inside.loop import Loop

        self.loop = Loop(self._since, self._lines, self._after_step)
        self._hooks = Hooks(self.loop, self._lines)
        self._lines.follow(self._hooks.phase)

    def _record(self, loop: Loop, is_cut_short: bool) -> Record:
        from stocklstm.timing.torch_facts import device_facts

        lines = self._lines
        epoch_share = loop.first_epoch.share_seen if loop.first_epoch else 1.0
        by_line = lines.by_line(epoch_share)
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
            "lines": [_line_record(line) | {"seconds": phases} for line, phases in by_line.items()],
            "hidden_shares": lines.hidden_shares(),
            "import_seconds": lines.import_seconds,
            "saw_workers": lines.saw_workers,
            "worker_start_seconds": lines.worker_start_seconds,
            "is_worker_start_costliest": lines.is_worker_start_costliest(epoch_share),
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
        "made_at": _line_record(epoch.made_at),
        "probe": None,
    }


def _probe_record(found: Probe) -> Record:
    lines = [_line_record(line) | {"seconds": {"input": seconds}} for line, seconds in found.lines.items()]
    return {"seen_seconds": found.seen_seconds, "mean_seconds": found.mean_seconds, "lines": lines}


def _line_record(line: Line | None) -> Record:
    """Time that no line can be blamed for has no file."""
    if line is None:
        return {"file": None}
    code = linecache.getline(line.file, line.number).strip()
    return {"file": line.file, "line": line.number, "function": line.function, "code": code}
