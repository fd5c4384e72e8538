"""Keep the libraries' tips and notes off the terminal. Their real warnings still show, on one line each."""

import inspect
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.fabric.utilities.warnings import PossibleUserWarning

from stocklstm import console

_LIGHTNING_LOGGERS = ("lightning", "lightning.pytorch", "lightning.fabric")
_HARMLESS_WARNINGS = (
    ".*LeafSpec.*",  # Lightning calls a name that torch has deprecated
    ".*was called before the ``update`` method.*",  # the epoch's scores came from a checkpoint
    ".*GPU available but not used.*",  # we say ourselves which device is used
    r".*add the following callbacks: \['Timer'\]",  # a resume without max_time
    ".*Profiler clears events.*",  # a trace has only one cycle
    ".*Total length of `list` across ranks is zero.*",  # no validation without a split
)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    with _only_real_warnings(), _without_lightning_notes(), _without_tensorboard_tracebacks():
        yield


@contextmanager
def _only_real_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        for pattern in _HARMLESS_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        warnings.showwarning = _show_on_one_line
        yield


def _show_on_one_line(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    console.warn(str(message))


@contextmanager
def _without_lightning_notes() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in _LIGHTNING_LOGGERS]
    earlier_levels = {logger: logger.level for logger in loggers}
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for logger, level in earlier_levels.items():
            logger.setLevel(level)


@contextmanager
def _without_tensorboard_tracebacks() -> Iterator[None]:
    """On a full disk, TensorBoard's thread prints a traceback. It raises the same error in ours, which explains it."""
    earlier_hook = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        if not _is_failed_tensorboard_write(failure):
            earlier_hook(failure)

    threading.excepthook = hook
    try:
        yield
    finally:
        threading.excepthook = earlier_hook


def _is_failed_tensorboard_write(failure: threading.ExceptHookArgs) -> bool:
    # Not imported at the top, since scoring needs no TensorBoard.
    from tensorboard.summary.writer import event_file_writer

    is_writer_thread = inspect.getmodule(type(failure.thread)) is event_file_writer
    return is_writer_thread and isinstance(failure.exc_value, OSError)
