"""Forward returns, and their classes."""

from pathlib import Path

import numpy as np

from stocklstm.data.external_sort import ExternalSort, groups
from stocklstm.data.table import NO_LABEL


def forward_returns(stock: np.ndarray, clock: np.ndarray, ret: np.ndarray, horizon: int, end: int) -> np.ndarray:
    """The return from each row's close over the next `horizon` market days.

    A stock that leaves early is judged on the days that it has, since dropping it would favour survivors.
    NaN when it has no return in that time, or when the horizon passes `end`, the file's last day.
    """
    growth, seen = np.ones(len(ret)), np.zeros(len(ret), bool)
    for ahead in range(1, min(horizon, len(ret) - 1) + 1):
        inside = (stock[ahead:] == stock[:-ahead]) & (clock[ahead:] - clock[:-ahead] <= horizon)
        inside &= ~np.isnan(ret[ahead:])
        growth[:-ahead] *= np.where(inside, 1 + ret[ahead:], 1)
        seen[:-ahead] |= inside
    return np.where(seen & (clock + horizon <= end), growth - 1, np.nan)


class DailyQuantiles:
    """Collects forward returns chunk by chunk, then finds each date's borders between the classes."""

    def __init__(self, folder: Path, days: int, classes: int) -> None:
        self._days, self._classes = days, classes
        self._sort = ExternalSort(folder / "returns.tmp", "day", lambda: np.arange(days, dtype=np.int32))

    def add(self, day: np.ndarray, forward: np.ndarray) -> None:
        known = ~np.isnan(forward)
        records = np.empty(int(known.sum()), [("day", "i4"), ("forward", "f8")])
        records["day"], records["forward"] = day[known], forward[known]
        self._sort.add(records)

    def borders(self) -> np.ndarray:
        """[days, classes - 1]; NaN on dates with fewer stocks than classes."""
        borders = np.full((self._days, self._classes - 1), np.nan)
        for chunk in self._sort.chunks():
            for records in groups(chunk, "day"):
                if len(records) >= self._classes:
                    places = (len(records) - 1) * np.arange(1, self._classes) // self._classes
                    borders[records["day"][0]] = np.sort(records["forward"])[places]
        return borders


def classify(forward: np.ndarray, borders: np.ndarray) -> np.ndarray:
    """`borders` is [rows, classes - 1]. A return on a border belongs to the class below it."""
    known = ~np.isnan(forward) & ~np.isnan(borders[:, 0])
    return np.where(known, (forward[:, None] > borders).sum(axis=1), NO_LABEL).astype(np.int8)
