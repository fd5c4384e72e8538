"""What money in each stock grows to, so that a position of any length is priced without a loop over its days."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.data.table import Table


@dataclass(frozen=True)
class PricePaths:
    """The table's rows from `first_day` on. A place is a position among them, and each array has a value for each."""

    table: Table
    first_day: int = 0

    def places(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.rows, rows)

    def last_within(self, places: np.ndarray, periods: np.ndarray | int) -> np.ndarray:
        """The stock's last place at most so many market periods later. A stock with gaps is held no longer for them."""
        limit = self.clock[places] + periods
        last = np.minimum(places + periods, self.last_of_stock[places])
        too_late = np.flatnonzero(self.clock[last] > limit)
        while len(too_late):
            last[too_late] -= 1
            too_late = too_late[self.clock[last[too_late]] > limit[too_late]]
        return last

    def growth(self, bought: np.ndarray, sold: np.ndarray) -> np.ndarray:
        """What 1 grows to between the closes at two places of one stock."""
        has_survived = self._life[sold] == self._life[bought]
        return has_survived * self._level[sold] / self._level[bought]

    def values(self, bought: np.ndarray, sold: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """What these positions, bought and then left alone, are together worth after each close's trades."""
        shares = amounts / self._level[bought]
        has_survived = self._life[sold] == self._life[bought]
        places = len(self.rows)
        changes = np.bincount(bought, shares, places) - np.bincount(sold, shares * has_survived, places)
        return pd.Series(changes).groupby(self._lives, observed=False).cumsum().to_numpy() * self._level

    def gains_by_day(self, values: np.ndarray) -> np.ndarray:
        """On each day of the calendar. Nothing is held past a stock's last row, so no return is another stock's."""
        return np.bincount(self.day[1:], values[:-1] * self._returns[1:], len(self.table.calendar))

    @cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.table.index["day"] >= self.first_day)

    @cached_property
    def day(self) -> np.ndarray:
        return self.table.index["day"][self.rows].astype(np.intp)

    @cached_property
    def clock(self) -> np.ndarray:
        return self.table.clock[self.day]

    @cached_property
    def stock(self) -> np.ndarray:
        return self.table.stock_of(self.rows)

    @cached_property
    def last_of_stock(self) -> np.ndarray:
        return (np.cumsum(np.bincount(self.stock)) - 1)[self.stock]

    @cached_property
    def forward_returns(self) -> np.ndarray:
        """Over the label's span."""
        return self._column("forward_return")

    @cached_property
    def _returns(self) -> np.ndarray:
        return np.nan_to_num(self._column("ret"))

    @cached_property
    def _starts_life(self) -> np.ndarray:
        """A total loss ends a stock's life. What is bought after it starts a new one, since nothing grows from zero."""
        return (np.diff(self.stock, prepend=-1) > 0) | (self._returns <= -1)

    @cached_property
    def _life(self) -> np.ndarray:
        return np.cumsum(self._starts_life) - 1

    @cached_property
    def _lives(self) -> pd.Categorical:
        """In this form, pandas need not find the groups anew each time."""
        return pd.Categorical.from_codes(self._life, np.arange(self._life[-1] + 1))

    @cached_property
    def _level(self) -> np.ndarray:
        """What 1 has grown to since the life began."""
        steps = np.where(self._starts_life, 1, 1 + self._returns)
        return pd.Series(steps).groupby(self._lives, observed=False).cumprod().to_numpy()

    def _column(self, name: str) -> np.ndarray:
        return self.table.column(name)[self.rows]
