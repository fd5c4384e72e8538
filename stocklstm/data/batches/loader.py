"""The loaders that Lightning iterates over in place of a DataLoader, and its gradient accumulation.

What Lightning calls a batch is our micro-batch, whose size follows the hardware.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from lightning.pytorch import Trainer

from stocklstm.common.errors import UserError
from stocklstm.common.lightning_internals import batches_begun
from stocklstm.data.batches.batch import Batch
from stocklstm.data.batches.gather import BatchSource
from stocklstm.data.windows.plan import BatchPlan
from stocklstm.data.windows.planner import EpochPlan


class Loader:
    """An iterable over an epoch's micro-batches.

    `position` gives the epoch's plan and the micro-batch to start from. It is not called until the first batch is
    wanted, since only then does a resumed trainer know where it is.
    """

    def __init__(self, source: BatchSource, length: int, position: Callable[[], tuple[BatchPlan, int]]) -> None:
        self._source = source
        self._length = length
        self._position = position

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        epoch, start = self._position()
        yield from self._source.batches(epoch, start)


def scoring_loader(source: BatchSource, plan: BatchPlan) -> Loader:
    """Return a loader that serves the same batches each time."""
    return Loader(source, len(plan.starts), lambda: (plan, 0))


def training_loader(source: BatchSource, plan: EpochPlan, seed: int | None, trainer: Trainer | None) -> Loader:
    """Return a loader that draws each epoch from the seed and its number, or keeps the table's order without one."""
    own_epochs = itertools.count()

    def draw(epoch: int, rank: int) -> BatchPlan:
        random = None if seed is None else np.random.default_rng([seed, epoch])
        return plan.epoch(random, rank)

    def position() -> tuple[BatchPlan, int]:
        if trainer is None:
            return draw(next(own_epochs), rank=0), 0
        # The trainer's own counters, so that a resumed run continues in the same order at the same place.
        return draw(trainer.current_epoch, trainer.global_rank), batches_begun(trainer)

    return Loader(source, plan.steps * plan.micro_batches, position)


def set_accumulation(trainer: Trainer, micro_batches: int, steps: int) -> None:
    """Make each of an epoch's `steps` take this many micro-batches.

    Our users give `limit_train_batches` and `val_check_interval` in steps, so those are converted to micro-batches.
    """
    limit = trainer.limit_train_batches
    if _is_set(limit):
        steps = min(steps, _in_steps(trainer, limit, steps))
        trainer.limit_train_batches = steps * micro_batches

    interval = trainer.val_check_interval
    if isinstance(interval, int | float) and _is_set(interval):
        interval_steps = _in_steps(trainer, interval, steps)
        counts_within_epoch = trainer.check_val_every_n_epoch is not None
        if interval_steps > steps and counts_within_epoch and trainer.limit_val_batches:
            cause = f"--trainer.val_check_interval is {interval_steps}, and an epoch has {steps} steps"
            raise UserError(f"{cause}. Lower it, or set --trainer.check_val_every_n_epoch=null.")
        trainer.val_check_interval = interval_steps * micro_batches

    trainer.accumulate_grad_batches = micro_batches


def _is_set(value: float) -> bool:
    """Tell whether a limit is not the default. The float 1.0 is the whole epoch, and the integer 1 is one step."""
    return isinstance(value, int) or value != 1


def _in_steps(trainer: Trainer, value: float, epoch_steps: int) -> int:
    """Convert a limit to steps.

    A float is a share of the epoch. An integer is a count, which an earlier call may have made one of micro-batches.
    """
    if isinstance(value, int):
        return value // trainer.accumulate_grad_batches
    return max(1, int(value * epoch_steps))
