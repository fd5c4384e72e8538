"""A micro-batch of sequences, as the loaders serve it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from stocklstm.ingest.table import Table


@dataclass
class Batch:
    """Sequences of days, of which the last are scored. A short sequence is filled up by repeating its last row."""

    x: torch.Tensor  # [days, sequences, features], contiguous
    y: torch.Tensor  # [scored days, sequences], with the target's padding where there is nothing to score
    first: torch.Tensor  # [sequences]: the table row on which each one's first window ends
    num_samples: int  # the labels that are not padding, known without asking the device
    samples_over_ranks: int  # `num_samples`, summed over the micro-batches that all ranks run at this time
    weight: float  # multiplies the summed loss, so that a step's micro-batches add up to its mean loss
    wanted: torch.Tensor | None  # [scored days, sequences], in shared scoring: the days to score, labelled or not
    end_rows: torch.Tensor  # [scored days, sequences]: the table row on which each label's window ends
    row_index: RowIndex
    block: Block | None = None  # for a loss on portfolios

    def is_labelled(self) -> torch.Tensor:
        """Tell which of `y` are labels, and not padding, which is NaN among numbers and negative among classes."""
        return ~self.y.isnan() if self.y.is_floating_point() else self.y >= 0

    def dates(self) -> torch.Tensor:
        """Return the last day of each label's window, as its place in the table's calendar, shaped like `y`."""
        return self.row_index.dates(self.end_rows).to(self.y.device, non_blocking=True)

    def stocks(self) -> torch.Tensor:
        """Return each label's stock, as its place in the table's ids, shaped like `y`."""
        return self.row_index.stocks(self.end_rows).to(self.y.device, non_blocking=True)

    def to(self, device: torch.device, non_blocking: bool = False) -> Batch:
        """Move the tensors that every step reads. The rest stay on the panel's device."""
        if self.x.device == device:
            return self
        x = self.x.to(device, non_blocking=non_blocking)
        y = self.y.to(device, non_blocking=non_blocking)
        block = self.block.to(device, non_blocking) if self.block else None
        return replace(self, x=x, y=y, block=block)


@dataclass(frozen=True)
class Block:
    """The places of a micro-batch's windows in a grid of dates and stocks, and what their positions earn."""

    cells: torch.Tensor  # [scored days, sequences]: date * stocks + stock. Padding goes to one cell past the last.
    gains: torch.Tensor  # [scored days, sequences, periods]: what 1 that is bought gains in each period it is held
    fills: torch.Tensor  # [scored days, sequences, 2]: 1 where a purchase would have filled, and where a sale would
    dates: int
    stocks: int
    span: float  # the periods for which a portfolio is held
    holdings_per_year: float
    ranks: int  # the processes that each hold some of the block's sequences

    def to(self, device: torch.device, non_blocking: bool) -> Block:
        moved = {
            name: getattr(self, name).to(device, non_blocking=non_blocking) for name in ("cells", "gains", "fills")
        }
        return replace(self, **moved)


class RowIndex:
    """A lookup of each table row's date and stock. It is built on first use, since most losses need neither."""

    def __init__(self, table: Table, device: torch.device) -> None:
        self._table = table
        self._device = device

    def dates(self, rows: torch.Tensor) -> torch.Tensor:
        return self._day_of_row[rows].long()

    def stocks(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.searchsorted(self._stock_starts, rows, right=True) - 1

    @cached_property
    def _day_of_row(self) -> torch.Tensor:
        return torch.from_numpy(self._table.index["day"].copy()).to(self._device)

    @cached_property
    def _stock_starts(self) -> torch.Tensor:
        return torch.from_numpy(self._table.stock_starts).to(self._device)
