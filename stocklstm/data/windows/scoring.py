"""Plan the scoring of samples: each on its own exact window, or neighbours in one shared sequence.

Shared sequences are cut at fixed calendar dates, and wherever a stock has no window. Neither depends on later rows,
on other stocks, on the dates asked for or on the file's first date, so a sample always gets the same history.
"""

from dataclasses import dataclass

import numpy as np

from stocklstm.data.table import Table
from stocklstm.data.windows import splits
from stocklstm.data.windows.plan import BatchPlan


@dataclass(frozen=True)
class Sharing:
    """How many windows shared a sequence in training. It is saved, so that scoring never uses longer sequences."""

    labels: int  # the most in one sequence
    weeks: int  # whole weeks between the rows of a stock; 0 for daily data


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
    blocks, firsts, masks = _calendar_blocks(table, sharing), [], []
    for stocks in splits.stock_groups(table):
        starts = table.stock_starts[stocks.start : stocks.stop + 1]
        here = end_rows[slice(*np.searchsorted(end_rows, starts[[0, -1]]))]
        if len(here):
            first, last = np.searchsorted(starts, here[[0, -1]], "right")
            starts = starts[first - 1 : last + 1]
            rows = slice(starts[0], starts[-1])
            cuts = _cuts(blocks[table.index["day"][rows]], status[rows] != splits.NO_WINDOW, starts[:-1] - starts[0])
            # A calendar with weekends or extra dates can put too many rows in a block.
            place = (here - starts[0] - cuts[np.searchsorted(cuts, here - starts[0], "right") - 1]) % sharing.labels
            is_new = np.diff(here - place, prepend=-1) > 0
            wanted = np.zeros((int(is_new.sum()), sharing.labels), bool)
            wanted[np.cumsum(is_new) - 1, place] = True
            firsts.append((here - place)[is_new])
            masks.append(wanted)
    return _in_order(np.concatenate(firsts), np.concatenate(masks), micro_batch_size, rank, ranks)


def _calendar_blocks(table: Table, sharing: Sharing) -> np.ndarray:
    """For each day, a number that changes every `labels` weekdays, weeks or months, counted from 1970."""
    if table.dates and not sharing.weeks:
        return np.busday_count(np.datetime64("1970-01-01"), table.calendar) // sharing.labels
    return table.calendar.astype(np.int64) // (sharing.labels * (7 * sharing.weeks if table.dates else 1))


def _cuts(block: np.ndarray, has_window: np.ndarray, stock_starts: np.ndarray) -> np.ndarray:
    """The rows that must begin a new sequence: a new calendar block, a new stock, or after a row with no window."""
    is_cut = np.append(True, (block[1:] != block[:-1]) | ~has_window[:-1])
    is_cut[stock_starts] = True
    return np.flatnonzero(is_cut)


def _in_order(first: np.ndarray, wanted: np.ndarray | None, size: int, rank: int, ranks: int) -> BatchPlan:
    """All ranks get the same number of batches."""
    batches = -(-len(first) // (size * ranks))
    edges = np.minimum(np.arange(batches * ranks + 1) * size, len(first))
    starts, stops = edges[:-1][rank::ranks].tolist(), edges[1:][rank::ranks].tolist()
    if wanted is None:
        count, labels, longest = None, np.diff(edges), [1] * batches
    else:
        count = wanted.shape[1] - wanted[:, ::-1].argmax(axis=1)
        labels = np.diff(np.append(0, np.cumsum(wanted.sum(axis=1)))[edges])
        longest = [int(count[start:stop].max(initial=1)) for start, stop in zip(starts, stops, strict=True)]
    by_rank = labels.reshape(batches, ranks)
    own, over_ranks = by_rank[:, rank].tolist(), by_rank.sum(axis=1).tolist()
    return BatchPlan(first, count, starts, stops, own, over_ranks, longest, [1.0] * batches, wanted)
