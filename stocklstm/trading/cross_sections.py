"""Group samples by date, and rank each date's stocks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd


class CrossSections:
    """Samples grouped by date. Arrays have a value for each sample, in the order given, unless they are by date."""

    def __init__(self, date: pd.Series) -> None:
        self.day, dates = pd.factorize(date, sort=True)  # the sample's place among `dates`
        self.dates = dates.rename("date")
        self.stocks = np.bincount(self.day)  # by date

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sum the values by date."""
        return np.bincount(self.day, values, len(self.dates))

    def means(self, values: np.ndarray) -> pd.Series:
        return pd.Series(self.sums(values) / self.stocks, self.dates)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Return the values less their date's mean. NaN becomes 0, so that it adds nothing to a sum."""
        is_blank = np.isnan(values)
        if not is_blank.any():
            return values - (self.sums(values) / self.stocks)[self.day]
        filled = np.where(is_blank, 0, values)
        means = self.sums(filled) / self.sums(~is_blank).clip(1)
        return np.where(is_blank, 0, filled - means[self.day])

    def rank(self, values: pd.Series | np.ndarray) -> "Ranked":
        """Rank the values within each date. They are laid out as [dates, stocks], so that one call sorts every date."""
        values = np.asarray(values, np.float64)
        is_blank = np.isnan(values)
        width = self.stocks.max()
        # With NaN in it, NumPy's fast sort is not used. So infinity stands for a blank, and for no value.
        grid = np.full(len(self.dates) * width, np.inf)
        sortable = np.minimum(values, np.finfo(np.float64).max)
        sortable[is_blank] = np.inf
        grid[self._cell] = sortable
        order = grid.reshape(-1, width).argsort()
        order += np.arange(0, len(grid), width)[:, None]
        lower, tied = _lower_and_tied(grid, order)
        counts = self.stocks - np.bincount(self.day[is_blank], minlength=len(self.dates))
        return Ranked(self, values, lower[self._cell], tied[self._cell], counts)

    @cached_property
    def by_date(self) -> np.ndarray:
        """The samples' places, date by date."""
        small_numbers = self.day.astype(np.min_scalar_type(len(self.dates)))  # which NumPy sorts far faster
        return small_numbers.argsort(kind="stable")

    @cached_property
    def _cell(self) -> np.ndarray:
        """Each sample's place in a flat [dates, stocks]."""
        is_filled = np.arange(self.stocks.max()) < self.stocks[:, None]
        cell = np.empty(len(self.day), np.intp)
        cell[self.by_date] = np.flatnonzero(is_filled)
        return cell


@dataclass(frozen=True)
class Ranked:
    """Values with their ranks within each date. `lower` and `tied` mean nothing where the value is NaN."""

    sections: CrossSections
    values: np.ndarray
    lower: np.ndarray  # how many of the date's values are lower
    tied: np.ndarray  # how many equal it, itself included
    counts: np.ndarray  # by date: the values that are not NaN

    @cached_property
    def centred(self) -> np.ndarray:
        """The rank less its date's mean rank, with ties averaged. 0 for NaN."""
        ranks = (2 * self.lower + self.tied - self.counts[self.sections.day]) / 2
        ranks[np.isnan(self.values)] = 0
        return ranks

    @property
    def percentiles(self) -> np.ndarray:
        """The ranks as shares from 0 to 1, with a mean of a half on each date."""
        shares = 0.5 + self.centred / self.counts.clip(1)[self.sections.day]
        return np.where(np.isnan(self.values), np.nan, shares)

    @property
    def tied_share(self) -> float:
        """On an average date, the share of the stocks that repeat its most common value."""
        has_twin = (self.tied > 1) & ~np.isnan(self.values)
        repeats = np.zeros(len(self.counts), self.tied.dtype)
        np.maximum.at(repeats, self.sections.day[has_twin], self.tied[has_twin] - 1)
        return float(np.mean(repeats / self.counts.clip(1)))

    def among(self, other: "Ranked") -> "Ranked":
        """Rank only the samples that `other` has a value for. A date on which it has none may be left as it is."""
        if (other.counts == self.sections.stocks).all():
            return self
        is_lacking = np.isnan(other.values) & ~np.isnan(self.values)
        lacking = np.flatnonzero(is_lacking)
        day = self.sections.day
        if not other.counts[day[lacking]].any():
            return self

        # The order stays, so it is enough to count those that leave each rank, and the ranks below it.
        left_rank = np.zeros((len(self.counts), self.sections.stocks.max()), np.int32)
        np.add.at(left_rank, (day[lacking], self.lower[lacking]), 1)
        left_up_to = left_rank.cumsum(axis=1, dtype=np.int32)
        cell = day * left_rank.shape[1] + self.lower
        equal = left_rank.take(cell)
        values = self.values.copy()
        values[lacking] = np.nan
        lower = self.lower - left_up_to.take(cell) + equal
        return Ranked(self.sections, values, lower, self.tied - equal, self.counts - left_up_to[:, -1])

    @cached_property
    def squares(self) -> np.ndarray:
        """By date, the sum of the squares of `centred`."""
        return self.sections.sums(self.centred**2)


def _lower_and_tied(grid: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count, for each cell of a flat grid, how many of its date are lower and how many equal it.

    `order` is [dates, stocks]: each date's cells, from the lowest value up.
    """
    lower = np.empty(len(grid), np.int32)
    lower[order] = np.arange(order.shape[1], dtype=np.int32)
    tied = np.ones(len(grid), np.int32)

    # Ties are rare, so only their cells are visited.
    ordered = grid[order]
    repeats = np.zeros(order.shape, bool)
    repeats[:, 1:] = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] < np.inf)
    is_repeat = repeats.ravel()
    places = np.flatnonzero(is_repeat | np.roll(is_repeat, -1))
    starts_tie = ~is_repeat[places]
    tie = np.cumsum(starts_tie) - 1
    cells = order.ravel()[places]
    lower[cells] = lower[cells[starts_tie]][tie]
    tied[cells] = np.bincount(tie)[tie]
    return lower, tied
