"""Plan the scoring of samples: each on its own exact window, or neighbours in one shared sequence.

Shared sequences are cut at fixed calendar dates, and wherever a stock has no window. Neither depends on later rows,
on other stocks, on the dates asked for or on the file's first date, so a sample always gets the same history.
"""

import numpy as np

from stocklstm.data.table import Table
from stocklstm.data.windows import splits
from stocklstm.data.windows.plan import BatchPlan, divide_up, plan_for_rank, sums_between
from stocklstm.data.windows.sharing import Sharing


def exact_windows(end_rows: np.ndarray, micro_batch_size: int, rank: int = 0, ranks: int = 1) -> BatchPlan:
    """Give each window a sequence of its own. `end_rows` must be sorted."""
    return _in_order(end_rows, None, micro_batch_size, rank, ranks)


def shared_windows(
    table: Table,
    status: np.ndarray,
    end_rows: np.ndarray,
    sharing: Sharing,
    micro_batch_size: int,
    rank: int = 0,
    ranks: int = 1,
) -> BatchPlan:
    """The samples of `exact_windows` in the same order, with up to `sharing.labels` of them in a sequence."""
    block_of_day = _calendar_blocks(table, sharing)
    firsts = []
    masks = []
    for stocks in splits.stock_groups(table):
        begin, end = np.searchsorted(end_rows, table.stock_starts[[stocks.start, stocks.stop]])
        if begin == end:
            continue
        in_group = end_rows[begin:end]
        # A calendar with weekends or extra dates can put too many rows in a block. The rest start another sequence.
        place_in_sequence = _rows_since_cut(table, status, block_of_day, in_group) % sharing.labels
        first_of_sample = in_group - place_in_sequence
        starts_sequence = np.diff(first_of_sample, prepend=-1) > 0
        wanted = np.zeros((np.count_nonzero(starts_sequence), sharing.labels), bool)
        wanted[np.cumsum(starts_sequence) - 1, place_in_sequence] = True
        firsts.append(first_of_sample[starts_sequence])
        masks.append(wanted)
    return _in_order(np.concatenate(firsts), np.concatenate(masks), micro_batch_size, rank, ranks)


def _calendar_blocks(table: Table, sharing: Sharing) -> np.ndarray:
    """For each day, a number that changes every `labels` weekdays, weeks or months, counted from 1970."""
    if not table.dates:
        return table.calendar // sharing.labels  # the calendar counts each stock's rows
    if not sharing.weeks:
        return np.busday_count(np.datetime64("1970-01-01"), table.calendar) // sharing.labels
    return table.calendar.astype(np.int64) // (7 * sharing.weeks * sharing.labels)


def _rows_since_cut(table: Table, status: np.ndarray, block_of_day: np.ndarray, end_rows: np.ndarray) -> np.ndarray:
    """For each end row, how far back the latest cut lies: at a new block, at a new stock, or after a missing window."""
    first_stock, last_stock = table.stock_of(end_rows[[0, -1]])
    rows = slice(table.stock_starts[first_stock], table.stock_starts[last_stock + 1])

    block = block_of_day[table.index["day"][rows]]
    lacks_window = status[rows] == splits.NO_WINDOW
    is_cut = np.append(True, (block[1:] != block[:-1]) | lacks_window[:-1])
    is_cut[table.stock_starts[first_stock : last_stock + 1] - rows.start] = True

    cuts = rows.start + np.flatnonzero(is_cut)
    return end_rows - cuts[np.searchsorted(cuts, end_rows, "right") - 1]


def _in_order(first: np.ndarray, wanted: np.ndarray | None, micro_batch_size: int, rank: int, ranks: int) -> BatchPlan:
    """All ranks get the same number of micro-batches, so the last of them may be empty."""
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
