"""A batch as the model sees it, and as its loss does."""

from typing import Protocol

import torch

from stocklstm.errors import UserError
from stocklstm.portfolio_loss import Block


class Batch(Protocol):
    """What the model needs of a batch. It is restated here, since the model does not import the data."""

    x: torch.Tensor  # [days, sequences, features]
    y: torch.Tensor  # [scored days, sequences]: the labels of the last days, or the target's padding
    weight: float
    wanted: torch.Tensor | None  # [scored days, sequences]: the days to predict; None for each sequence's last

    def dates(self) -> torch.Tensor: ...

    def stocks(self) -> torch.Tensor: ...


class ScoredBatch:
    """The head's outputs for a micro-batch, with their labels. It is all that a loss sees."""

    def __init__(self, outputs: torch.Tensor, batch: Batch) -> None:
        self._batch = batch
        self.outputs = outputs  # [scored days, sequences, width], in float32
        self.labels = batch.y  # [scored days, sequences]
        # The same with a row for each label. The metrics read these too, so they are made only once.
        self.flat_outputs = outputs.flatten(0, 1)
        self.flat_labels = batch.y.view(-1)

    @property
    def block(self) -> Block | None:
        """Only a training batch of `Planner.blocks_of_dates` has one."""
        return getattr(self._batch, "block", None)

    def dates(self) -> torch.Tensor:
        """Shaped like the labels: the last day of each one's window, as its place in the table's calendar."""
        return self._batch.dates()

    def stocks(self) -> torch.Tensor:
        """Shaped like the labels: each one's stock, as its place in the table's ids."""
        return self._batch.stocks()


def require_time_major(batch: Batch) -> None:
    """Refuse what a plain DataLoader gives, which is a list of batch-first tensors."""
    if isinstance(batch, list | tuple) or batch.y.shape[1:] != batch.x.shape[1:2]:
        wanted = "an object with x as [days, batch, features], y as [scored days, batch], and a weight"
        raise UserError(f"StockLSTM is time-major: a batch is {wanted}. StockDataModule serves those.")
