"""Turn the libraries' errors and warnings into one-line messages, and keep their tips and notes off the terminal."""

import inspect
import logging
import signal
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning

from stocklstm.common import console
from stocklstm.common.errors import OutOfMemory, UserError
from stocklstm.data.module import StockDataModule
from stocklstm.hardware import slurm

_WHOLE_STEP_ADVICE = "This loss needs a whole step at once: lower --data.batch_size or --model.ensemble."
# On a CPU and in cuDNN, torch raises a plain RuntimeError, so only its text tells that memory ran out.
_OUT_OF_MEMORY_TEXTS = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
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
def explained_failures(data: StockDataModule) -> Iterator[None]:
    """Raise a UserError when memory runs out or Lightning refuses an option.

    It also undoes Lightning's handling of Ctrl-C, which exits with 1 and ignores any later Ctrl-C.
    """
    try:
        with _signal_handlers_restored():
            yield
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise
    except (MisconfigurationException, ValueError, RuntimeError, MemoryError) as error:
        if isinstance(error, UserError):
            raise
        if _is_out_of_memory(error):
            advice = _memory_advice(data.last_micro_batch_size) if data.can_split_steps else _WHOLE_STEP_ADVICE
            raise OutOfMemory(f"Out of memory. {advice}") from error
        if _was_raised_by_lightning(error):
            raise UserError(f"Lightning refuses the trainer options: {error}") from error
        raise


def _memory_advice(sequences: int | None) -> str:
    """Return the advice for an out-of-memory error.

    `sequences` is the size of the micro-batch that failed, or None if none had begun.
    """
    if sequences and sequences > 1:
        fix = f"Set --data.micro_batch_size={sequences // 2}; it changes only speed."
        return f"A micro-batch had {sequences:,} sequences. {fix}"
    to_lower = "--model.hidden_size, --model.num_layers"
    if sequences:
        to_lower += ", --data.look_back or --data.labels_per_sequence"
    return f"No smaller micro-batch would help. Free the memory that other programs hold, or lower {to_lower}."


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS)


def _was_raised_by_lightning(error: BaseException) -> bool:
    innermost_frame = traceback.extract_tb(error.__traceback__)[-1]
    return Path(innermost_frame.filename).is_relative_to(Path(lightning.__file__).parent)


@contextmanager
def _signal_handlers_restored() -> Iterator[None]:
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM, slurm.TIME_LIMIT) if number]
    handlers = {number: signal.getsignal(number) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide the libraries' tips and notes. Their real warnings still show, on one line each."""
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
    """Hide the traceback of TensorBoard's thread on a full disk. Our thread gets the same error, and explains it."""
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
