"""Forward returns, and the labels that are made of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.external_sort import ExternalSort, groups
from stocklstm.ingest.rows import Labels
from stocklstm.ingest.table import NO_LABEL, ClassValue, stock_day_keys

TOO_FEW_STOCKS = "no label: too few stocks on the date"


def forward_returns(stock: np.ndarray, clock: np.ndarray, ret: np.ndarray, horizon: int, end: int) -> np.ndarray:
    """Compute the return from each row's close over the next `horizon` market days.

    `clock` is each row's date as a count of market days: see `market_clock`.
    A stock that leaves early is judged on the days that it has, since dropping it would favour survivors.
    NaN when it has no return in that time, or when the horizon passes `end`, the clock on the file's last day.
    """
    growth = np.ones(len(ret))
    has_return = np.zeros(len(ret), bool)
    has_any_end = len(ret) and clock.min() + horizon <= end
    longest_stock = np.bincount(stock - stock[0]).max() if has_any_end else 0
    for ahead in range(1, min(horizon, longest_stock - 1) + 1):
        same_stock = stock[ahead:] == stock[:-ahead]
        within_horizon = clock[ahead:] - clock[:-ahead] <= horizon
        counted = same_stock & within_horizon & ~np.isnan(ret[ahead:])
        growth[:-ahead] *= np.where(counted, 1 + ret[ahead:], 1)
        has_return[:-ahead] |= counted
    return np.where(has_return & (clock + horizon <= end), growth - 1, np.nan)


def past_halts(
    stock: np.ndarray, clock: np.ndarray, ret: np.ndarray, has_price: np.ndarray, horizon: int, end: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the labels whose horizon ends in a halt or a closure, and run them on to the stock's next price.

    Return their rows, the rows on which they now end, and their returns. A delisting counts as a price. Ending at the
    last price before the halt would hide the loss that often follows it.
    """
    rows = np.arange(len(ret))
    keys = stock_day_keys(stock, clock)
    due = np.searchsorted(keys, keys + horizon)
    next_price = np.minimum.accumulate(np.where(has_price, rows, len(rows))[::-1])[::-1]
    last = np.append(next_price, len(rows))[due]
    is_own = np.append(stock, -1)[last] == stock
    first = rows[is_own & has_price & (clock + horizon <= end)]
    first = first[clock[last[first]] > clock[first] + horizon]
    last = last[first]

    # Each product is over the rows after `first`, up to and with `last`.
    growth = np.append(1 + np.nan_to_num(ret), 1)
    bounds = np.column_stack([first, last]).ravel() + 1
    returns = np.multiply.reduceat(growth, bounds)[::2] - 1 if len(first) else np.empty(0)
    return first, last, returns


class LabelMaker:
    """Labels of forward returns: the return itself, or its class by fixed thresholds or by its date's quantiles.

    It observes all forward returns in the first scan, and then gives the function that labels rows in the second.
    For the target `rank`, returns are ranked later, when the windows are made.
    """

    def __init__(self, options: ReadingOptions, days: int, scratch: Path) -> None:
        class_count = len(options.thresholds) + 1 if options.thresholds else options.quantiles
        self.classes: list[ClassValue] = list(range(class_count)) if options.has_classes else []
        self._thresholds = options.thresholds
        self._days = days
        self._by_day = ExternalSort(scratch / "returns.tmp", "day", lambda: np.arange(days, dtype=np.int32))

    def observe(self, day: np.ndarray, forward: np.ndarray, eligible: np.ndarray) -> None:
        """Keep the eligible stocks' returns, if the label needs their quantiles."""
        if not self.classes or self._thresholds:
            return
        counted = eligible & ~np.isnan(forward)
        records = np.empty(int(counted.sum()), [("day", "i4"), ("forward", "f8")])
        records["day"] = day[counted]
        records["forward"] = forward[counted]
        self._by_day.add(records)

    def labeller(self) -> Callable[[np.ndarray, np.ndarray], Labels]:
        """Return the function that gives labels from each row's day and forward return."""
        if not self.classes:
            return lambda day, forward: Labels.of_numbers(forward)
        if self._thresholds:
            return partial(_classify, np.tile(self._thresholds, (self._days, 1)))
        return partial(_classify, self._quantile_borders())

    def _quantile_borders(self) -> np.ndarray:
        """Return, for each day, the borders that part its eligible stocks into classes of equal size."""
        quantiles = len(self.classes)
        borders = np.full((self._days, quantiles - 1), np.nan)
        for chunk in self._by_day.chunks():
            for stocks in groups(chunk, "day"):
                if len(stocks) >= quantiles:  # with fewer stocks than classes, a date gets no labels
                    places = (len(stocks) - 1) * np.arange(1, quantiles) // quantiles
                    borders[stocks["day"][0]] = np.sort(stocks["forward"])[places]
        return borders


def _classify(borders_by_day: np.ndarray, day: np.ndarray, forward: np.ndarray) -> Labels:
    """Return each row's class. `borders_by_day` is [days, classes - 1], and a return on a border goes below it."""
    borders = borders_by_day[day]
    known = ~np.isnan(forward) & ~np.isnan(borders[:, 0])
    borders_passed = (forward[:, None] > borders).sum(axis=1)
    return Labels(np.where(known, borders_passed, NO_LABEL).astype(np.int8))
