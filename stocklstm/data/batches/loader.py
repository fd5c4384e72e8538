"""What Lightning iterates over, in place of a DataLoader."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from lightning.pytorch import Trainer

from stocklstm.data.batches.batch import Batch
from stocklstm.data.batches.gather import BatchSource
from stocklstm.data.windows.plan import BatchPlan
from stocklstm.data.windows.planner import EpochPlan
from stocklstm.lightning_internals import batches_begun


class Loader:
    """`position` gives the epoch's plan and the micro-batch to start from.

    It is not called until the first batch is wanted, since only then does a resumed trainer know where it is.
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
    """It serves the same batches each time."""
    return Loader(source, len(plan.starts), lambda: (plan, 0))


def training_loader(source: BatchSource, plan: EpochPlan, seed: int | None, trainer: Trainer | None) -> Loader:
    """It draws each epoch from the seed and the epoch's number. Without a seed, it keeps the table's order."""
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
