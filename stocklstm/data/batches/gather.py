"""Serve batches: one gather from the panel for each, with no Python per sample and no worker processes."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from stocklstm.common.threads import prefetch
from stocklstm.data.batches.batch import Batch, Block, RowIndex
from stocklstm.data.windows import splits
from stocklstm.data.windows.panel import load_panel
from stocklstm.data.windows.plan import BatchPlan, BlockLayout
from stocklstm.data.windows.samples import Samples
from stocklstm.hardware import memory
from stocklstm.ingest.table import FEATURE_FILE, Obstacle
from stocklstm.trading.tradability import Tradability

# A row's label and its entry in the epoch's order, which go to the GPU with the panel.
_EXTRA_BYTES_PER_ROW = 12
# A day's return is clipped to this, and a longer one to this times the root of its days, or one bad print would
# decide a whole step.
_DAILY_LIMIT = 0.3


@dataclass(frozen=True)
class BatchSource:
    """The panel and its labels, on the GPU if they fit there and else on the host."""

    panel: torch.Tensor  # [rows, features]
    labels: torch.Tensor  # [rows], the label of the window that ends on each row
    padding: float  # the label of a day that is not to be scored
    row_index: RowIndex
    gains: "Gains"
    look_back: int
    device: torch.device  # where batches are wanted
    served: list[int] = field(default_factory=list)  # only the latest batch's size, for an out-of-memory message

    @classmethod
    def load(cls, samples: Samples, device: torch.device, dtype: torch.dtype) -> "BatchSource":
        panel = load_panel(samples.table, samples.fitted.scaler, dtype)
        labels = torch.from_numpy(samples.labels)
        needed_bytes = panel.nbytes + _EXTRA_BYTES_PER_ROW * len(panel)
        if device.type == "cuda" and memory.panel_fits(needed_bytes, *memory.gpu_memory(device)):
            # One assignment, so that both stay on the host if another process has just taken the memory.
            with suppress(torch.OutOfMemoryError):
                panel, labels = panel.to(device), labels.to(device)
        row_index = RowIndex(samples.table, panel.device)
        gains = Gains(samples, panel.device)
        return cls(panel, labels, samples.padding, row_index, gains, samples.options.look_back, device)

    @property
    def streams_to_gpu(self) -> bool:
        """Whether the panel is on the host while batches are wanted on a GPU."""
        return self.device.type == "cuda" and not self.panel.is_cuda

    def batches(self, epoch: BatchPlan, start: int = 0) -> Iterator[Batch]:
        """Return the epoch's micro-batches, from number `start` on."""
        gathered = self._gather(epoch, start)
        if self.streams_to_gpu:
            return _copied_ahead(gathered, self.device)
        return gathered

    def _gather(self, epoch: BatchPlan, start: int) -> Iterator[Batch]:
        # The epoch's order goes to the panel's device once, so that no step copies or waits.
        firsts = self._on_panels_device(epoch.first)
        counts = None if epoch.count is None else self._on_panels_device(epoch.count)
        masks = None if epoch.wanted is None else self._on_panels_device(epoch.wanted)
        columns = None if epoch.blocks is None else self._on_panels_device(epoch.blocks.columns)
        # An offset counts rows from the end of a sequence's first window. The days before that are not scored.
        unscored_days = self.look_back - 1
        most_labels = max(epoch.longest, default=1)
        all_offsets = torch.arange(-unscored_days, most_labels, device=firsts.device, dtype=firsts.dtype)[:, None]

        for i in range(start, len(epoch.starts)):
            # A rank with no sequences left runs one without labels, so that all ranks run as many micro-batches.
            is_filler = epoch.labels[i] == 0
            part = slice(0, 1) if is_filler else slice(epoch.starts[i], epoch.stops[i])
            first = firsts[part]
            self.served[:] = [len(first)]

            offsets = all_offsets[: unscored_days + epoch.longest[i]]
            # A short sequence repeats its last row, so that it never reads past its stock.
            own_offsets = offsets if counts is None else torch.minimum(offsets, counts[part] - 1)
            rows = first + own_offsets  # [days, sequences]
            x = self._features(rows)
            end_rows = rows[unscored_days:]
            y = self._labels(end_rows)

            wanted = None if masks is None else masks[part, : len(y)].T
            if is_filler:
                y.fill_(self.padding)
            elif wanted is not None:
                y.masked_fill_(~wanted, self.padding)
            elif counts is not None:
                y.masked_fill_(offsets[unscored_days:] >= counts[part], self.padding)
            block = None
            if epoch.blocks and counts is not None and columns is not None:
                is_padding = offsets[unscored_days:] >= (0 if is_filler else counts[part])
                block = self._block(epoch.blocks, i, end_rows, columns[part], is_padding)
            yield Batch(
                x=x,
                y=y,
                first=first,
                num_samples=epoch.labels[i],
                samples_over_ranks=epoch.labels_over_ranks[i],
                weight=epoch.weights[i],
                wanted=wanted,
                end_rows=end_rows,
                row_index=self.row_index,
                block=block,
            )

    def _block(
        self, blocks: BlockLayout, step: int, end_rows: torch.Tensor, columns: torch.Tensor, is_padding: torch.Tensor
    ) -> Block:
        dates = self.row_index.dates(end_rows) - blocks.first_days[step]
        cells = (dates * blocks.stocks + columns).masked_fill_(is_padding, blocks.dates * blocks.stocks)
        gains = self.gains
        return Block(
            cells,
            gains.of(end_rows),
            gains.fills[end_rows],
            blocks.dates,
            blocks.stocks,
            gains.span,
            gains.holdings_per_year,
            blocks.ranks,
        )

    def _on_panels_device(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self.panel.device)

    def _features(self, rows: torch.Tensor) -> torch.Tensor:
        panel = self.panel
        shape = (rows.numel(), panel.shape[1])
        x = torch.empty(shape, dtype=panel.dtype, device=panel.device, pin_memory=self.streams_to_gpu)
        torch.index_select(panel, 0, rows.view(-1), out=x)
        return x.view(*rows.shape, -1)

    def _labels(self, end_rows: torch.Tensor) -> torch.Tensor:
        """Gather the labels. Classes are kept in one byte each, but torch's losses want them in eight."""
        labels = self.labels[end_rows]
        return labels if labels.is_floating_point() else labels.long()


class Gains:
    """The gains of the position that follows each training window, for a loss on portfolios.

    They are computed on first use.
    """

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
        """Return what 1 gains in each period if it is bought `label_lag` later and left alone. Periods come last."""
        age = torch.arange(self._periods, device=self._device)
        first_row = end_rows + self._samples.options.label_lag + (0 if self._is_whole else 1)
        rows = (first_row[..., None] + age).clamp(max=len(self._returns) - 1)
        returns = self._returns[rows] * (age < self._rows_held[end_rows][..., None])
        value_after = (1 + returns).cumprod(dim=-1)
        late_value = self._late_values[end_rows]
        value_after[..., -1] = torch.where(late_value.isnan(), value_after[..., -1], late_value)
        return value_after.diff(dim=-1, prepend=torch.ones_like(value_after[..., :1]))

    @cached_property
    def fills(self) -> torch.Tensor:
        """[rows, 2]: whether a purchase, and a sale, fills `label_lag` after the window that ends on each row."""
        table = self._samples.table
        lag = self._samples.options.label_lag
        tradability = Tradability.of(table, self._samples.options.price_limits)
        is_free = np.column_stack([tradability.to_buy == Obstacle.NONE, tradability.to_sell == Obstacle.NONE])
        day = table.index["day"]
        has_row = np.roll(day, -lag) == day + lag
        return torch.from_numpy(np.roll(is_free, -lag, axis=0) & has_row[:, None]).to(self._device)

    @cached_property
    def _late_values(self) -> torch.Tensor:
        """What 1 is worth when a halt lets a training window's position be sold only later. NaN for all others."""
        table = self._samples.table
        lag = self._samples.options.label_lag
        is_late = (np.roll(table.index["overrun"], -lag) > 0) & (self._samples.status == splits.TRAIN)
        limit = _DAILY_LIMIT * math.sqrt(table.period.market_days * table.span)
        returns = np.roll(table.column("forward_return"), -lag).clip(-limit, limit)
        return torch.from_numpy(np.where(is_late, 1 + returns, np.nan).astype(np.float32)).to(self._device)

    @cached_property
    def _returns(self) -> torch.Tensor:
        """Each row's return, clipped, and 0 where it is not known."""
        table = self._samples.table
        market_days = table.period.market_days * (table.span if self._is_whole else 1)
        limit = _DAILY_LIMIT * math.sqrt(market_days)
        returns = table.column("forward_return" if self._is_whole else "ret").astype(np.float32)
        return torch.from_numpy(np.nan_to_num(returns).clip(-limit, limit)).to(self._device)

    @cached_property
    def _rows_held(self) -> torch.Tensor:
        """The number of rows whose returns each window earns. One that is purged or has no label earns none."""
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


def _copied_ahead(pinned: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """Copy batches to the GPU in a thread and on a side stream, so that the host never waits."""
    side_stream = torch.cuda.Stream(device)

    def copies() -> Iterator[tuple[Batch, torch.cuda.Event]]:
        torch.cuda.set_device(device)
        for batch in pinned:
            with torch.cuda.stream(side_stream):
                on_gpu = replace(batch, y=batch.y.pin_memory()).to(device, non_blocking=True)
            yield on_gpu, side_stream.record_event()

    for batch, copied in prefetch(copies(), depth=2):
        stream = torch.cuda.current_stream(device)
        stream.wait_event(copied)
        # Without this, the allocator could give their memory to the next copy while the step still reads it.
        batch.x.record_stream(stream)
        batch.y.record_stream(stream)
        if batch.block:
            batch.block.cells.record_stream(stream)
            batch.block.gains.record_stream(stream)
            batch.block.fills.record_stream(stream)
        yield batch
