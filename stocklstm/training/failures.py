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
from stocklstm.errors import UserError
from stocklstm.hardware import slurm


@contextmanager
def explained_failures(data: StockDataModule) -> Iterator[None]:
    """It also undoes Lightning's handling of Ctrl-C, which exits with 1 and ignores any later Ctrl-C."""
    numbers = (signal.SIGINT, signal.SIGTERM, slurm.TIME_LIMIT)
    handlers = {number: signal.getsignal(number) for number in numbers if number}
    try:
        yield
    except SystemExit as error:
        raise error.__context__ if isinstance(error.__context__, KeyboardInterrupt) else error from None
    except (MisconfigurationException, ValueError, RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
            if raised_in.is_relative_to(Path(lightning.__file__).parent):
                raise UserError(f"Lightning refuses the trainer options: {error}") from error
            raise
        raise UserError(f"Out of memory. {memory_advice(data.last_micro_batch_size)}") from error
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


def memory_advice(sequences: int | None) -> str:
    """`sequences` is the size of the micro-batch that failed; None if none had begun."""
    if sequences and sequences > 1:
        fix = f"Set --data.micro_batch_size={sequences // 2}; it changes only speed."
        return f"A micro-batch had {sequences:,} sequences. {fix}"
    smaller = "--model.hidden_size, --model.num_layers"
    smaller += ", --data.look_back or --data.labels_per_sequence" if sequences else ""
    return f"No smaller micro-batch would help. Free the memory that other programs hold, or lower {smaller}."


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(word in str(error) for word in words)
