"""Plan the scoring of samples: each on its own exact window, or neighbours in one shared sequence.

Shared sequences are cut at fixed calendar dates, and wherever a stock has no window. Neither depends on later rows,
on other stocks, on the dates asked for or on the file's first date, so a sample always gets the same history.
"""

import numpy as np

from stocklstm.data.windows import splits
from stocklstm.data.windows.plan import BatchPlan, divide_up, plan_for_rank, sums_between
from stocklstm.data.windows.samples import Samples
from stocklstm.ingest.table import Table


def exact_windows(end_rows: np.ndarray, micro_batch_size: int, rank: int = 0, ranks: int = 1) -> BatchPlan:
    """Give each window a sequence of its own. `end_rows` must be sorted."""
    return _in_order(end_rows, None, micro_batch_size, rank, ranks)


def shared_windows(
    samples: Samples,
    end_rows: np.ndarray,
    most_labels: int,
    weeks: int,
    micro_batch_size: int,
    rank: int = 0,
    ranks: int = 1,
) -> BatchPlan:
    """Plan the samples of `exact_windows` in the same order, with up to `most_labels` of them in a sequence.

    `weeks` is the whole weeks between a stock's rows in training, and 0 for daily data.
    """
    table = samples.table
    block_of_day = _calendar_blocks(table, most_labels, weeks)
    firsts = []
    masks = []
    for stocks in splits.stock_groups(table):
        begin, end = np.searchsorted(end_rows, table.stock_starts[[stocks.start, stocks.stop]])
        if begin == end:
            continue
        in_group = end_rows[begin:end]
        # A calendar with weekends or extra dates can put too many rows in a block. The rest start another sequence.
        place_in_sequence = _rows_since_cut(table, samples.scored_status, block_of_day, in_group) % most_labels
        first_of_sample = in_group - place_in_sequence
        starts_sequence = np.diff(first_of_sample, prepend=-1) > 0
        wanted = np.zeros((np.count_nonzero(starts_sequence), most_labels), bool)
        wanted[np.cumsum(starts_sequence) - 1, place_in_sequence] = True
        firsts.append(first_of_sample[starts_sequence])
        masks.append(wanted)
    return _in_order(np.concatenate(firsts), np.concatenate(masks), micro_batch_size, rank, ranks)


def _calendar_blocks(table: Table, most_labels: int, weeks: int) -> np.ndarray:
    """Give each day a number that changes every `most_labels` weekdays, weeks or months, counted from 1970."""
    if not table.dates:
        return table.calendar // most_labels  # the calendar counts each stock's rows
    if not weeks:
        return np.busday_count(np.datetime64("1970-01-01"), table.calendar) // most_labels
    return table.calendar.astype(np.int64) // (7 * weeks * most_labels)


def _rows_since_cut(table: Table, status: np.ndarray, block_of_day: np.ndarray, end_rows: np.ndarray) -> np.ndarray:
    """Count the rows since each end row's latest cut: at a new block, at a new stock, or after a missing window."""
    first_stock, last_stock = table.stock_of(end_rows[[0, -1]])
    rows = slice(table.stock_starts[first_stock], table.stock_starts[last_stock + 1])

    block = block_of_day[table.index["day"][rows]]
    lacks_window = status[rows] == splits.NO_WINDOW
    is_cut = np.append(True, (block[1:] != block[:-1]) | lacks_window[:-1])
    is_cut[table.stock_starts[first_stock : last_stock + 1] - rows.start] = True

    cuts = rows.start + np.flatnonzero(is_cut)
    return end_rows - cuts[np.searchsorted(cuts, end_rows, "right") - 1]


def _in_order(first: np.ndarray, wanted: np.ndarray | None, micro_batch_size: int, rank: int, ranks: int) -> BatchPlan:
    """Deal the sequences into micro-batches in order. All ranks get equally many, so the last may be empty."""
    batches = divide_up(len(first), micro_batch_size * ranks)
    edges = np.minimum(np.arange(batches * ranks + 1) * micro_batch_size, len(first))
    if wanted is None:
        count = None
        labels = np.diff(edges)
    else:
        # A sequence ends with its last wanted window.
        unwanted_at_end = wanted[:, ::-1].argmax(axis=1)
        count = wanted.shape[1] - unwanted_at_end
        labels = sums_between(wanted.sum(axis=1), edges)
    return plan_for_rank(first, count, edges, labels, np.ones(batches), rank, ranks, wanted)
