"""Measure how many features rank the same samples.

The rank ICs are those of `ranking.py`. Here each feature and outcome is sorted only once, however their blanks differ.
"""

from dataclasses import dataclass

import numpy as np

from stocklstm.evaluation.ranking import MIN_STOCKS_FOR_IC
from stocklstm.ingest.table import Table, stock_day_keys

MOST_COMPARED_DATES = 250
_CELLS_IN_BLOCK = 1 << 16  # so that a block of dates stays in the processor's cache


@dataclass(frozen=True)
class Order:
    """Values on a grid of [dates, stocks], sorted within each date."""

    is_known: np.ndarray
    place: np.ndarray  # how many different values of the date are lower
    ranks: np.ndarray  # less the date's mean rank, with ties averaged. 0 for a blank.

    @classmethod
    def of(cls, grid: np.ndarray) -> "Order":
        is_known = np.isfinite(grid)
        place = np.zeros(grid.shape, np.int32)
        ranks = np.empty(grid.shape, np.float32)
        for dates in _blocks(grid):
            values = np.where(is_known[dates], grid[dates], np.inf)  # with NaN, NumPy's fast sort is not used
            cells = values.argsort() + _first_cells(values)
            ordered = values.take(cells)
            place[dates].put(cells[:, 1:], (ordered[:, 1:] != ordered[:, :-1]).cumsum(axis=1, dtype=np.int32))
            ranks[dates] = _centred_ranks(place[dates], is_known[dates])
        return cls(is_known, place, ranks)

    def among(self, dates: slice, is_known: np.ndarray) -> np.ndarray:
        """Return these dates' ranks among the stocks that are known here and in `is_known`."""
        ranks = self.ranks[dates]
        lost = np.flatnonzero(self.is_known[dates] & ~is_known)
        if not len(lost):
            return ranks
        # Each lost stock lowers the centred ranks above its own by a half, and raises those below it by as much.
        place = self.place[dates]
        steps = np.zeros((len(ranks), ranks.shape[1] + 1), np.float32)
        date = lost // ranks.shape[1]
        for column in (place.take(lost), place.take(lost) + 1):
            np.add.at(steps.ravel(), date * steps.shape[1] + column, np.float32(0.5))
        steps[:, 0] -= np.bincount(date, minlength=len(ranks)) / 2
        shifts = steps.cumsum(axis=1).take(place + _first_cells(steps))
        return (ranks - shifts) * (self.is_known[dates] & is_known)


class Grid:
    """A layout of some table rows as [dates, stocks]. Each date's stocks stand to the left, so no room is wasted."""

    def __init__(self, table: Table, rows: np.ndarray) -> None:
        day = table.index["day"][rows]
        stocks = np.bincount(day)
        self.days = np.flatnonzero(stocks)
        self.is_filled = np.arange(stocks.max()) < stocks[self.days, None]
        self._by_date = day.argsort(kind="stable")
        self._earlier_cells, self._earlier_dates = self._a_label_earlier(table, rows, day)

    def order(self, values: np.ndarray) -> Order:
        """Sort the rows' values within their dates."""
        grid = np.full(self.is_filled.shape, np.nan, np.result_type(values, np.float32))
        grid[self.is_filled] = values[self._by_date]
        return Order.of(grid)

    def turnover(self, feature: Order) -> float:
        """Return the share of a portfolio, weighted by the ranks, that the one of a label's span later replaces."""
        size = np.abs(feature.ranks).sum(axis=1)
        weights = feature.ranks / np.where(size > 0, size, 1)[:, None]
        earlier = np.append(weights, np.float32(0)).take(self._earlier_cells)
        kept = (np.minimum(np.abs(weights), np.abs(earlier)) * (weights * earlier > 0)).sum(axis=1)
        has_both = (size > 0) & (self._earlier_dates >= 0) & (size[self._earlier_dates] > 0)
        return max(0.0, float(1 - kept[has_both].mean())) if has_both.any() else np.nan

    def compared_ranks(self, feature: Order) -> np.ndarray:
        """Return the ranks on evenly spaced dates, with NaN for blanks."""
        dates = slice(None, None, -(-len(self.days) // MOST_COMPARED_DATES))
        return np.where(feature.is_known[dates], feature.ranks[dates], np.float32(np.nan))

    def _a_label_earlier(self, table: Table, rows: np.ndarray, day: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's own stock a label earlier, and each date's date then. Both are -1 if there is none."""
        cells = np.empty(len(rows), np.intp)
        cells[self._by_date] = np.flatnonzero(self.is_filled)
        keys = stock_day_keys(table.stock_of(rows), day)
        earlier = _places(keys, keys - table.horizon)
        earlier_cells = np.full(self.is_filled.shape, -1)
        earlier_cells.put(cells, np.where(earlier >= 0, cells[earlier], -1))
        return earlier_cells, _places(self.days, self.days - table.horizon)


def rank_ics_by_date(feature: Order, outcome: Order) -> np.ndarray:
    """Return each date's rank IC. It is NaN with too few stocks, or if all values or all outcomes are equal."""
    ics = np.empty(len(feature.ranks))
    for dates in _blocks(feature.ranks):
        x = feature.among(dates, outcome.is_known[dates])
        y = outcome.among(dates, feature.is_known[dates])
        with np.errstate(invalid="ignore"):
            ics[dates] = _dot(x, y) / np.sqrt(_dot(x, x) * _dot(y, y))
    stocks = np.count_nonzero(feature.is_known & outcome.is_known, axis=1)
    return np.where(stocks >= MIN_STOCKS_FOR_IC, ics, np.nan)


def rank_correlations(compared_ranks: list[np.ndarray]) -> np.ndarray:
    """Return [features, features]: the mean over dates of two features' correlation, on the stocks that have both."""
    total = np.zeros((len(compared_ranks),) * 2)
    dates = np.zeros_like(total)
    for of_date in zip(*compared_ranks, strict=True):
        ranks = np.array(of_date, np.float64)
        is_known = (~np.isnan(ranks)).astype(np.float64)
        ranks = np.nan_to_num(ranks)
        stocks = is_known @ is_known.T
        sums = ranks @ is_known.T
        spreads = stocks * (ranks**2 @ is_known.T) - sums**2
        is_defined = (stocks >= MIN_STOCKS_FOR_IC) & (spreads > 0) & (spreads.T > 0)
        together = stocks * (ranks @ ranks.T) - sums * sums.T
        total[is_defined] += together[is_defined] / np.sqrt((spreads * spreads.T)[is_defined])
        dates += is_defined
    return total / np.where(dates > 0, dates, np.nan)


def _centred_ranks(place: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Rank the counted cells of each date, by counting how many hold each place."""
    cells = place + _first_cells(place)
    tied = np.bincount(cells.ravel(), is_counted.ravel(), place.size).reshape(place.shape)
    up_to = tied.cumsum(axis=1)
    return (up_to - (tied + up_to[:, -1:]) / 2).take(cells) * is_counted


def _blocks(grid: np.ndarray) -> list[slice]:
    dates = max(1, _CELLS_IN_BLOCK // grid.shape[1])
    return [slice(first, first + dates) for first in range(0, len(grid), dates)]


def _first_cells(grid: np.ndarray) -> np.ndarray:
    return np.arange(0, grid.size, grid.shape[1])[:, None]


def _dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", x, y).astype(np.float64)


def _places(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return each wanted value's place in a sorted array, or -1."""
    places = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    return np.where(ordered[places] == wanted, places, -1)
