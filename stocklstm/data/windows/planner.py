"""The ways in which an epoch can be drawn into batches: as single sequences, or in blocks of dates."""

import math
from dataclasses import dataclass

import numpy as np

from stocklstm.common.errors import UserError
from stocklstm.data.windows import splits
from stocklstm.data.windows.plan import (
    BatchPlan,
    BlockLayout,
    TrainingPlan,
    divide_up,
    plan_for_rank,
    runs_of,
    sums_between,
)
from stocklstm.data.windows.samples import Samples

FEWEST_STOCKS = 16  # in a step, if the market has them, however small the batch
_SHARPE_OPTION = "--model.loss=sharpe"


@dataclass(frozen=True)
class Planner:
    """A factory of epoch plans, from which the model's objective picks one.

    It gets this, since the model does not import the data.
    """

    samples: Samples
    is_end_row: np.ndarray  # marks the rows on which a training window ends
    labels_per_sequence: int
    batch_size: int
    micro_batch_size: int
    ranks: int = 1

    def single_sequences(self) -> TrainingPlan:
        """Plan to draw each sequence on its own, so that a batch mixes stocks and dates."""
        return TrainingPlan(
            self.is_end_row,
            self.labels_per_sequence,
            self.batch_size,
            self.micro_batch_size,
            self.ranks,
            self.samples.options.sequence_multiple,
            fewest_steps=self.samples.options.min_steps_per_epoch,
            is_blank=self.samples.status == splits.UNLABELLED,
        )

    def blocks_of_dates(self) -> "BlockPlan":
        """Plan batches that hold many stocks over the same dates, so that a loss can form portfolios."""
        labels = int(np.count_nonzero(self.is_end_row))
        return BlockPlan(self.samples, labels, self.batch_size, self.ranks, self.samples.options.sequence_multiple)


class BlockPlan:
    """A plan in which each step draws a block of dates, and some of the stocks that have windows in it.

    An epoch covers all dates evenly. A step is never split into micro-batches, since its loss is not a sum over its
    sequences.
    """

    micro_batches = 1

    def __init__(self, samples: Samples, labels: int, batch_size: int, ranks: int, sequence_multiple: int) -> None:
        """Plan epochs of about `labels` windows."""
        _require_returns(samples)
        table = samples.table
        self._day = table.index["day"]
        self._ranks = ranks
        # Windows without a label are held too. Whether one follows is not known when the stock is bought.
        is_training_date = (self._day >= samples.split.train_start) & (self._day < samples.split.train_stop)
        is_end_row = (samples.status != splits.NO_WINDOW) & is_training_date
        self._run_first, self._run_stop = _runs_within_stocks(is_end_row, table.stock_starts)
        self._run_stock = table.stock_of(self._run_first)
        self._run_first_day = self._day[self._run_first]
        self._run_last_day = self._day[self._run_stop - 1]

        self._first_day = int(self._run_first_day.min())
        self._days = int(self._run_last_day.max()) + 1 - self._first_day
        self.dates = _dates_in_block(samples, self._days)
        self.stocks = _stocks_in_step(batch_size / self.dates, sequence_multiple)
        stocks_on_a_date = np.count_nonzero(is_end_row) / self._days
        self.labels_in_step = max(1, round(self.dates * min(self.stocks, stocks_on_a_date)))
        self.steps = max(divide_up(labels, self.labels_in_step), samples.options.min_steps_per_epoch)

    def epoch(self, random: np.random.Generator | None, rank: int = 0) -> BatchPlan:
        """Draw an epoch. Without `random`, the blocks come in the order of their dates, the same each time."""
        draws = random or np.random.default_rng(0)
        places = (np.arange(self.steps) + draws.random(self.steps)) / self.steps
        first_days = self._first_day + (places * (self._days - self.dates + 1)).astype(np.int32)
        if random:
            random.shuffle(first_days)

        drawn = [self._draw_runs(first_day, draws) for first_day in first_days]
        runs = np.concatenate([runs for runs, _ in drawn])
        columns = np.concatenate([columns for _, columns in drawn])
        sequences_in_step = np.array([len(runs) for runs, _ in drawn])
        first_day = np.repeat(first_days, sequences_in_step)
        first = self._first_row_from(runs, first_day)
        count = self._first_row_from(runs, first_day + self.dates) - first
        first = np.minimum(first, self._run_stop[runs] - 1)  # a run may have a gap where the block lies

        step_starts = np.cumsum(sequences_in_step) - sequences_in_step
        starts = step_starts[:, None] + sequences_in_step[:, None] * np.arange(self._ranks) // self._ranks
        edges = np.append(starts, len(runs))
        blocks = BlockLayout(first_days.tolist(), columns, self.dates, self.stocks, self._ranks)
        labels = sums_between(count, edges)
        return plan_for_rank(first, count, edges, labels, np.ones(self.steps), rank, self._ranks, blocks=blocks)

    def _draw_runs(self, first_day: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw stocks that reach into this block, and return their runs and each run's column in the grid."""
        runs = np.flatnonzero((self._run_first_day < first_day + self.dates) & (self._run_last_day >= first_day))
        stocks, stock_of_run = np.unique(self._run_stock[runs], return_inverse=True)
        columns = random.permutation(len(stocks))[stock_of_run]
        is_drawn = columns < self.stocks
        return runs[is_drawn], columns[is_drawn]

    def _first_row_from(self, runs: np.ndarray, day: np.ndarray) -> np.ndarray:
        """Find each run's first row on or after its day, or the row after the run, by bisecting all at once."""
        low = self._run_first[runs]
        high = self._run_stop[runs]
        while (low < high).any():
            middle = low + (high - low) // 2
            is_open = low < high
            is_early = self._day[np.where(is_open, middle, 0)] < day
            low = np.where(is_open & is_early, middle + 1, low)
            high = np.where(is_open & ~is_early, middle, high)
        return low


EpochPlan = TrainingPlan | BlockPlan


def _runs_within_stocks(is_end_row: np.ndarray, stock_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each run's first row, and the row after it. With a `look_back` of 1, runs would join two stocks."""
    first, length = runs_of(is_end_row)
    borders = stock_starts[1:-1]
    joined = borders[is_end_row[borders] & is_end_row[borders - 1]].astype(np.int32)
    return np.union1d(first, joined), np.union1d(first + length, joined)


def _require_returns(samples: Samples) -> None:
    table = samples.table
    if not table.dates or len(table.ids) < 2:
        raise UserError(f"{table.source}: {_SHARPE_OPTION} needs dates, and several stocks. Choose another loss.")
    if "forward_return" not in table.columns:
        fix = "Add a column forward_return, or name one with --data.columns.forward_return."
        raise UserError(f"{table.source}: {_SHARPE_OPTION} needs returns, and the file has none. {fix}")
    if samples.options.micro_batch_size:
        fix = "Remove --data.micro_batch_size, and lower --data.batch_size."
        raise UserError(f"{_SHARPE_OPTION} cannot split a step. {fix}")


def _dates_in_block(samples: Samples, training_days: int) -> int:
    """Return a block's length, which must let it replace its first portfolios and show how their returns vary."""
    fewest = 2 * math.ceil(samples.table.span) + 2
    span = samples.table.period.count(samples.table.span)
    needs = f"{_SHARPE_OPTION} needs blocks of {fewest} dates for a label of {span}"
    if samples.options.labels_per_sequence < fewest:
        raise UserError(f"{needs}. Raise --data.labels_per_sequence to that, or better to {3 * fewest}.")
    if training_days < fewest:
        raise UserError(f"{needs}, and training has {training_days}. Give more dates, or lower --data.horizon.")
    return min(samples.options.labels_per_sequence, training_days)


def _stocks_in_step(asked: float, multiple: int) -> int:
    stocks = round(asked / multiple) * multiple if asked >= multiple else round(asked)
    return max(stocks, FEWEST_STOCKS)
