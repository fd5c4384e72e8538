"""Keep the libraries' tips and notes off the terminal. Their real warnings still show, on one line each."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.fabric.utilities.warnings import PossibleUserWarning

from stocklstm import console

_LOGGERS = ("lightning", "lightning.pytorch", "lightning.fabric")
_HARMLESS = (
    ".*LeafSpec.*",  # Lightning calls a name that torch has deprecated
    ".*was called before the ``update`` method.*",  # the epoch's scores came from a checkpoint
    ".*GPU available but not used.*",
    r".*add the following callbacks: \['Timer'\]",  # a resume without max_time
    ".*Profiler clears events.*",
    ".*Total length of `list` across ranks is zero.*",  # no validation without a split
)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    levels = {name: logging.getLogger(name).level for name in _LOGGERS}
    thread_hook = threading.excepthook
    # TensorBoard's writer thread prints a traceback on a full disk, and then raises the same error in ours.
    threading.excepthook = lambda args: None if _is_writer_failure(args) else thread_hook(args)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        for message in _HARMLESS:
            warnings.filterwarnings("ignore", message)
        warnings.showwarning = _show
        for name in _LOGGERS:
            logging.getLogger(name).setLevel(logging.WARNING)
        try:
            yield
        finally:
            threading.excepthook = thread_hook
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)


def _is_writer_failure(args: threading.ExceptHookArgs) -> bool:
    return isinstance(args.exc_value, OSError) and type(args.thread).__module__.startswith("tensorboard")


def _show(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    console.warn(str(message))
