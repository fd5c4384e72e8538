"""Forward returns, and the labels that are made of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.rows import Labels
from stocklstm.data.external_sort import ExternalSort, groups
from stocklstm.data.table import NO_LABEL, ClassValue
from stocklstm.objectives import target_named

TOO_FEW_STOCKS = "no label: too few stocks on the date"
Labeller = Callable[[np.ndarray, np.ndarray], Labels]  # from each row's day and forward return


def forward_returns(stock: np.ndarray, clock: np.ndarray, ret: np.ndarray, horizon: int, end: int) -> np.ndarray:
    """The return from each row's close over the next `horizon` market days.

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


class LabelMaker(ABC):
    """It observes all forward returns in the first scan, and then gives the function that labels rows in the second."""

    classes: list[ClassValue]  # none if the label is a number

    def observe(self, day: np.ndarray, forward: np.ndarray, eligible: np.ndarray) -> None:  # noqa: B027
        """Only a label that depends on the other stocks needs this."""

    @abstractmethod
    def labeller(self) -> Labeller: ...


def choose_label_maker(options: ReadingOptions, days: int, scratch: Path) -> LabelMaker:
    if not target_named(options.target).has_classes:
        return ReturnLabels()
    if options.thresholds:
        return ThresholdLabels(options.thresholds, days)
    return QuantileLabels(options.quantiles, days, scratch)


class ReturnLabels(LabelMaker):
    """The forward return itself. For the target `rank`, it is ranked later, when the windows are made."""

    def __init__(self) -> None:
        self.classes = []

    def labeller(self) -> Labeller:
        return lambda day, forward: Labels.of_numbers(forward)


class ThresholdLabels(LabelMaker):
    """Classes whose borders are the same on every date."""

    def __init__(self, thresholds: list[float], days: int) -> None:
        self.classes = list(range(len(thresholds) + 1))
        self._borders = np.tile(thresholds, (days, 1))

    def labeller(self) -> Labeller:
        return partial(_classify, self._borders)


class QuantileLabels(LabelMaker):
    """Classes of equal size among each date's eligible stocks."""

    def __init__(self, quantiles: int, days: int, scratch: Path) -> None:
        self.classes = list(range(quantiles))
        self._days = days
        self._by_day = ExternalSort(scratch / "returns.tmp", "day", lambda: np.arange(days, dtype=np.int32))

    def observe(self, day: np.ndarray, forward: np.ndarray, eligible: np.ndarray) -> None:
        counted = eligible & ~np.isnan(forward)
        records = np.empty(int(counted.sum()), [("day", "i4"), ("forward", "f8")])
        records["day"] = day[counted]
        records["forward"] = forward[counted]
        self._by_day.add(records)

    def labeller(self) -> Labeller:
        quantiles = len(self.classes)
        borders = np.full((self._days, quantiles - 1), np.nan)
        for chunk in self._by_day.chunks():
            for stocks in groups(chunk, "day"):
                if len(stocks) >= quantiles:  # with fewer stocks than classes, a date gets no labels
                    places = (len(stocks) - 1) * np.arange(1, quantiles) // quantiles
                    borders[stocks["day"][0]] = np.sort(stocks["forward"])[places]
        return partial(_classify, borders)


def _classify(borders_by_day: np.ndarray, day: np.ndarray, forward: np.ndarray) -> Labels:
    """`borders_by_day` is [days, classes - 1]. A return on a border belongs to the class below it."""
    borders = borders_by_day[day]
    known = ~np.isnan(forward) & ~np.isnan(borders[:, 0])
    borders_passed = (forward[:, None] > borders).sum(axis=1)
    return Labels(np.where(known, borders_passed, NO_LABEL).astype(np.int8))
