"""Numeric targets: a label's return, or its rank within the date."""

import numpy as np

from stocklstm.data.table import Table
from stocklstm.data.windows.scaling import ranks_within_date

_BLOCK_ROWS = 1 << 22


def ranked(table: Table, values: np.ndarray) -> np.ndarray:
    """Each row's rank among its date's eligible rows, with mean 0 and variance about 1. NaN stays NaN."""
    ranks, day = np.full(table.rows, np.nan, np.float32), table.index["day"]
    step = max(1, len(table.calendar) * _BLOCK_ROWS // table.rows)
    for first in range(0, len(table.calendar), step):  # some dates at a time, to keep the sort small
        rows = np.flatnonzero((day >= first) & (day < first + step) & ~np.isnan(values))
        rows = rows[np.argsort(day[rows], kind="stable")]
        for same_day in np.split(rows, np.flatnonzero(np.diff(day[rows])) + 1):
            ranks[same_day] = ranks_within_date(values[same_day, None], table.index["eligible"][same_day])[:, 0]
    return ranks


def typical_size(table: Table, values: np.ndarray, stop_day: int) -> float:
    """The root mean square before that day. It ignores `train_start`, so that a sweep's losses stay comparable."""
    known = values[(table.index["day"] < stop_day) & table.index["eligible"] & ~np.isnan(values)]
    return float(np.sqrt(np.square(known, dtype=np.float64).sum() / max(1, len(known)))) or 1.0
