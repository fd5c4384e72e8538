"""Turn what can go wrong inside the Trainer into a message."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException

from stocklstm.data.module import StockDataModule
from stocklstm.errors import OutOfMemory, UserError
from stocklstm.hardware import slurm

_WHOLE_STEP_ADVICE = "This loss needs a whole step at once: lower --data.batch_size or --model.ensemble."
# On a CPU and in cuDNN, torch raises a plain RuntimeError, so only its text tells that memory ran out.
_OUT_OF_MEMORY_TEXTS = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")


@contextmanager
def explained_failures(data: StockDataModule) -> Iterator[None]:
    """It also undoes Lightning's handling of Ctrl-C, which exits with 1 and ignores any later Ctrl-C."""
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
            advice = memory_advice(data.last_micro_batch_size) if data.can_split_steps else _WHOLE_STEP_ADVICE
            raise OutOfMemory(f"Out of memory. {advice}") from error
        if _was_raised_by_lightning(error):
            raise UserError(f"Lightning refuses the trainer options: {error}") from error
        raise


def memory_advice(sequences: int | None) -> str:
    """`sequences` is the size of the micro-batch that failed; None if none had begun."""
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
