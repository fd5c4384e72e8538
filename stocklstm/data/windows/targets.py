"""What a target can make its labels from."""

from dataclasses import dataclass

import numpy as np

from stocklstm.data.table import Table
from stocklstm.data.windows.scaling import ranks_within_date

_BLOCK_ROWS = 1 << 22


@dataclass(frozen=True)
class Outcomes:
    """The table's label column in several forms. Every array has a value for each row of the table."""

    table: Table

    def classes(self) -> np.ndarray:
        """Each row's place in the table's classes."""
        return self.table.index["label"]

    def returns(self) -> np.ndarray:
        """NaN where the return is not known. A file that is only to be scored may have no label column."""
        if not self.table.label:
            return np.full(self.table.rows, np.nan, np.float32)
        return self.table.column(self.table.label)

    def ranked(self, values: np.ndarray) -> np.ndarray:
        """Each value's rank among its date's eligible rows, with mean 0 and variance about 1. NaN stays NaN."""
        table = self.table
        day = table.index["day"]
        eligible = table.index["eligible"]
        ranks = np.full(table.rows, np.nan, np.float32)
        # A block of dates at a time, so that the sort needs little memory.
        days_in_block = max(1, len(table.calendar) * _BLOCK_ROWS // table.rows)
        for first_day in range(0, len(table.calendar), days_in_block):
            rows = np.flatnonzero((day >= first_day) & (day < first_day + days_in_block) & ~np.isnan(values))
            rows = rows[np.argsort(day[rows], kind="stable")]
            day_starts = np.flatnonzero(np.diff(day[rows])) + 1
            for same_day in np.split(rows, day_starts):
                ranks[same_day] = ranks_within_date(values[same_day, None], eligible[same_day])[:, 0]
        return ranks

    def typical_size(self, values: np.ndarray, stop_day: int) -> float:
        """The root mean square before that day. It ignores `train_start`, so that a sweep's losses stay comparable."""
        index = self.table.index
        known = values[(index["day"] < stop_day) & index["eligible"] & ~np.isnan(values)]
        mean_square = np.square(known, dtype=np.float64).sum() / max(1, len(known))
        return float(np.sqrt(mean_square)) or 1.0
