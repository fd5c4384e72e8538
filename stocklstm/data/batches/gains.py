"""What the position that follows each training window earns, period by period, for a loss on portfolios."""

import math
from functools import cached_property

import numpy as np
import torch

from stocklstm.data.table import FEATURE_FILE
from stocklstm.data.windows import splits
from stocklstm.data.windows.samples import Samples

# A day's return is clipped to this, and a longer one to this times the root of its days, or one bad print would
# decide a whole step.
DAILY_LIMIT = 0.3


class Gains:
    """It takes no memory until a loss first asks for it."""

    def __init__(self, samples: Samples, device: torch.device) -> None:
        self._samples = samples
        self._device = device
        table = samples.table
        self.span = table.span
        self.holdings_per_year = table.period.per_year / max(1.0, table.span)
        # A feature file has only the return over the whole holding, on the row on which the stock is bought.
        self._is_whole = table.kind == FEATURE_FILE
        self._periods = 1 if self._is_whole else math.ceil(table.span)

    def of(self, end_rows: torch.Tensor) -> torch.Tensor:
        """With one more axis, for the periods: what 1 gains that is bought `label_lag` later and then left alone."""
        age = torch.arange(self._periods, device=self._device)
        first_row = end_rows + self._samples.options.label_lag + (0 if self._is_whole else 1)
        rows = (first_row[..., None] + age).clamp(max=len(self._returns) - 1)
        returns = self._returns[rows] * (age < self._rows_held[end_rows][..., None])
        value_after = (1 + returns).cumprod(dim=-1)
        return value_after.diff(dim=-1, prepend=torch.ones_like(value_after[..., :1]))

    @cached_property
    def _returns(self) -> torch.Tensor:
        table = self._samples.table
        market_days = table.period.market_days * (table.span if self._is_whole else 1)
        limit = DAILY_LIMIT * math.sqrt(market_days)
        returns = table.column("forward_return" if self._is_whole else "ret").astype(np.float32)
        return torch.from_numpy(np.nan_to_num(returns).clip(-limit, limit)).to(self._device)

    @cached_property
    def _rows_held(self) -> torch.Tensor:
        """For each window, the rows whose returns it earns. One that is purged or has no label earns none."""
        samples = self._samples
        table = samples.table
        rows_held = (samples.status == splits.TRAIN).astype(np.int16)
        if self._is_whole:
            return torch.from_numpy(rows_held).to(self._device)
        for first, stop in zip(table.stock_starts, table.stock_starts[1:], strict=False):
            # Counted in the market's periods and not in rows, so that a stock with gaps is not held longer.
            clock = table.clock[table.index["day"][first:stop]]
            later_rows = np.searchsorted(clock, clock + self._periods, "right") - 1 - np.arange(len(clock))
            rows_held[first:stop] *= np.roll(later_rows, -samples.options.label_lag).astype(np.int16)
        return torch.from_numpy(rows_held).to(self._device)
