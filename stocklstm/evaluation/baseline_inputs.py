"""What the baselines read, as plain arrays: the model's windows and labels, and each stock's past returns."""

import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from stocklstm.ingest.periods import MARKET_DAYS_A_YEAR, Period
from stocklstm.ingest.table import FEATURE_FILE, Table

# For the linear models, which gain nothing from more.
TRAINING_SAMPLES = 120_000
VALIDATION_SAMPLES = 40_000
_MOST_INPUTS = 256  # days times features: a larger window is averaged over blocks of days
_TRAINING_SHARE = 0.85  # of the samples, when the run had no validation period
_WINDOWS_AT_A_TIME = 10_000

# In market days.
REVERSAL_DAYS = 5
MOMENTUM_DAYS = 250
MOMENTUM_SKIP = 21
_WORST_RETURN = -0.9999  # a total loss has no logarithm


@dataclass(frozen=True)
class TrainingData:
    """The samples that the model learnt from. A window is known by the table row on which it ends."""

    table: Table
    panel: np.ndarray  # [rows, features], scaled as the model saw them
    labels: np.ndarray  # for each row, that of the window that ends on it
    train_rows: np.ndarray
    val_rows: np.ndarray
    label_lag: int

    def learning_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the end rows for fitting, and those for validation.

        They are the run's own periods. If it had no validation, its last training dates serve, after a purge.
        """
        if len(self.val_rows) or not len(self.train_rows):
            return self.train_rows, self.val_rows
        day = self.table.index["day"][self.train_rows]
        validation_start = np.quantile(day, _TRAINING_SHARE)
        purge = self.label_lag + self.table.horizon
        return self.train_rows[day < validation_start - purge], self.train_rows[day >= validation_start]


@dataclass(frozen=True)
class History:
    """The examples that a linear model is fitted on, and those that choose its penalty."""

    x: np.ndarray  # [samples, blocks, features]
    y: np.ndarray
    x_val: np.ndarray
    y_val: np.ndarray


@dataclass(frozen=True)
class BaselineInputs:
    """All that the baselines share. Each part is computed once, when the first baseline asks for it."""

    table: Table
    end_rows: np.ndarray  # the windows of `table` that are to be scored
    look_back: int
    # Both are None if the model's training data is not at hand, since no baseline reads a window then.
    panel: np.ndarray | None = None  # [rows, features] of `table`, scaled as the model saw them
    training: TrainingData | None = None
    threads: int = 1

    @property
    def num_features(self) -> int:
        assert self.panel is not None
        return self.panel.shape[1]

    @cached_property
    def edges(self) -> np.ndarray:
        """The days at which a window is cut into blocks: each day if that gives few enough inputs, else ever fewer."""
        days = self.look_back
        if days * self.num_features <= _MOST_INPUTS:
            return np.arange(days + 1)
        blocks = max(3, _MOST_INPUTS // 2 // self.num_features)
        block_ends = np.geomspace(1, days, blocks).round().astype(int)
        return np.unique([0, *block_ends])

    @cached_property
    def learning_rows(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The end rows for fitting, and those for validation. None if there is nothing to learn from."""
        if self.training is None:
            return None
        training_rows, validation_rows = self.training.learning_rows()
        return (training_rows, validation_rows) if len(training_rows) else None

    def history(self) -> History | None:
        """Return a linear model's examples. They are not kept, so that their memory is free for the trees."""
        if self.training is None or self.learning_rows is None:
            return None
        training_rows = evenly_spaced(self.learning_rows[0], TRAINING_SAMPLES)
        validation_rows = evenly_spaced(self.learning_rows[1], VALIDATION_SAMPLES)
        panel = self.training.panel
        return History(
            x=np.concatenate(list(block_means(panel, training_rows, self.edges))),
            y=self.training.labels[training_rows],
            x_val=np.concatenate(list(block_means(panel, validation_rows, self.edges))),
            y_val=self.training.labels[validation_rows],
        )

    def test_inputs(self) -> Iterator[np.ndarray]:
        """Yield the windows to score, some at a time, in the shape of `History.x`."""
        assert self.panel is not None
        return block_means(self.panel, self.end_rows, self.edges)

    @cached_property
    def class_shares(self) -> np.ndarray:
        """Each class's share of the training labels, with one more sample of each, so that none is impossible."""
        counts = np.ones(len(self.table.classes))
        if self.training is not None:
            counts += np.bincount(self.training.labels[self.training.train_rows], minlength=len(counts))
        return counts / counts.sum()

    @cached_property
    def past_returns(self) -> dict[str, np.ndarray]:
        return past_returns(self.table, self.end_rows)


def evenly_spaced(end_rows: np.ndarray, most: int) -> np.ndarray:
    if len(end_rows) <= most:
        return end_rows
    return end_rows[np.linspace(0, len(end_rows) - 1, most).astype(int)]


def block_means(panel: np.ndarray, end_rows: np.ndarray, edges: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each feature's mean over each block of days as [samples, blocks, features], some samples at a time.

    Block i runs from `edges[i]` days before the window's last day back to, and not including, `edges[i + 1]`.
    """
    days = int(edges[-1])
    has_a_block_for_each_day = len(edges) - 1 == days
    for start in range(0, len(end_rows), _WINDOWS_AT_A_TIME):
        rows = end_rows[start : start + _WINDOWS_AT_A_TIME]
        yield _latest_days(panel, rows, days) if has_a_block_for_each_day else _means_over_blocks(panel, rows, edges)
    if isinstance(panel.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        panel.base.madvise(mmap.MADV_DONTNEED)  # or the mapped pages would add to the peak of the fit that follows


def _latest_days(panel: np.ndarray, end_rows: np.ndarray, days: int) -> np.ndarray:
    """Return [samples, days, features], the latest day first."""
    windows = sliding_window_view(panel, days, axis=0).transpose(0, 2, 1)  # a view, so only the chosen are copied
    return np.ascontiguousarray(windows[end_rows - (days - 1), ::-1])


def _means_over_blocks(panel: np.ndarray, end_rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return [samples, blocks, features]. A sparse product sums rows as it gathers them, so no window is copied."""
    from scipy import sparse  # a later report fits nothing, and need not wait for it

    days = int(edges[-1])
    rows = (end_rows[:, None] - np.arange(days)).ravel()  # window by window, the latest day first
    block_starts = np.arange(len(end_rows))[:, None] * days + edges[:-1]  # [samples, blocks]: places in `rows`
    ones = np.ones(len(rows), panel.dtype)
    is_in_block = sparse.csr_array((ones, rows, np.append(block_starts, len(rows))), (block_starts.size, len(panel)))
    sums = (is_in_block @ panel).reshape(*block_starts.shape, -1)
    return sums / np.diff(edges).astype(panel.dtype)[:, None]


def past_returns(table: Table, end_rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return each window's `reversal` and `momentum`, or nothing if the table has no returns.

    Reversal is minus the log return of the last week, or in a feature file of the last label's span. Momentum is the
    log return from a year before to a month before. Both use only the returns known on the window's last day.
    """
    if "forward_return" not in table.columns:
        return {}
    # A feature file's `ret` could be anything, so its forward returns are used, once they have ended.
    is_feature_file = table.kind == FEATURE_FILE
    column = "forward_return" if is_feature_file else "ret"
    span = math.ceil(table.span) if is_feature_file else 1
    week, month, year = _spans_in_periods(table.period)

    reversals = []
    momentums = []
    for rows, chunk in table.chunks([column]):
        stock = table.stock_of(np.arange(rows.start, rows.stop))
        returns = chunk[column].to_pandas().astype(np.float64)
        if is_feature_file:
            returns = returns.groupby(stock).shift(span)
        log_returns: pd.Series = np.log1p(returns.fillna(0).clip(lower=_WORST_RETURN))
        # Overlapping returns count each period `span` times.
        log_price = log_returns.groupby(stock).cumsum().to_numpy() / span

        first, stop = np.searchsorted(end_rows, [rows.start, rows.stop])
        today = end_rows[first:stop] - rows.start
        # A young stock's signal reaches back only to its first row.
        oldest = table.stock_starts[stock[today]] - rows.start
        if is_feature_file:
            reversal = -log_returns.to_numpy()[today]
        else:
            reversal = log_price[np.maximum(today - week, oldest)] - log_price[today]
        momentum = log_price[np.maximum(today - month, oldest)] - log_price[np.maximum(today - year, oldest)]
        reversals.append(reversal.astype(np.float32))
        momentums.append(momentum.astype(np.float32))
    return {"reversal": np.concatenate(reversals), "momentum": np.concatenate(momentums)}


def _spans_in_periods(period: Period) -> tuple[int, int, int]:
    """Return the periods in reversal's week, in the month that momentum skips, and in momentum's year."""
    week = max(1, round(REVERSAL_DAYS / period.market_days))
    month = round(MOMENTUM_SKIP / period.market_days)
    if period.per_year == MARKET_DAYS_A_YEAR:
        return week, month, MOMENTUM_DAYS
    return week, month, max(1, round(period.per_year))
