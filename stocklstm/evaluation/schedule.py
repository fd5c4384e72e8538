"""When portfolios are formed, and so how many are open at a time and how much money each one has."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.statistics import Estimate, newey_west, overlap_lags

NONE = -1  # in place of a portfolio's number


@dataclass(frozen=True)
class Schedule:
    """A portfolio on each date. The dates may be every period, sparser, or uneven."""

    dates: pd.Index
    holding: Holding

    @cached_property
    def share(self) -> float:
        """Of the money, in each portfolio: on average, all money is in use whenever any portfolio is open."""
        return float(self._periods_in_use.mean() / self._span)

    @property
    def idle_share(self) -> float:
        """Of the time, in which no portfolio is open."""
        return float(1 - np.minimum(self._periods_in_use, self._gaps).sum() / self._gaps.sum())

    @property
    def most_in_use(self) -> float:
        """Of the money, at the time when the most portfolios are open."""
        still_open = np.searchsorted(self.days, self.days - self.holding.periods, side="right")
        return float((np.arange(len(self.days)) + 1 - still_open).max() * self.share)

    @property
    def portfolios_per_year(self) -> float:
        return float(self.holding.table.period.per_year / self._gaps.mean())

    @property
    def per_year(self) -> float:
        """Turns a portfolio's mean return into the strategy's annual one."""
        return self.portfolios_per_year * self.share

    @cached_property
    def usual_gap(self) -> float:
        """In periods."""
        return float(np.median(self._gaps))

    @property
    def open_at_once(self) -> int:
        return max(1, math.ceil((self.holding.periods - self.slack) / self.usual_gap))

    @property
    def lags(self) -> int:
        """For a Newey-West test of a series that has a value for each date."""
        return overlap_lags(self.open_at_once, len(self.dates))

    def annual_mean(self, by_portfolio: pd.Series) -> Estimate:
        """What the whole strategy earns in a year, with a t that allows for the portfolios' overlap."""
        return newey_west(by_portfolio, self.lags).times(self.per_year)

    @cached_property
    def slack(self) -> int:
        """Months differ in length. On such dates, a sale and a purchase this many periods apart count as one trade."""
        is_even = self._gaps.min() == self._gaps.max()
        return 0 if is_even else int(self.usual_gap // 5)

    @cached_property
    def replaced(self) -> np.ndarray:
        """For each portfolio, the number of the one that is sold as it is bought, or NONE."""
        if self.holding.span < 1:  # each is sold before the next row
            return np.full(len(self.days), NONE)
        sold = self.days + self.holding.periods
        nearest = pd.Index(sold).get_indexer(self.days, method="nearest", tolerance=self.slack)
        is_earlier = nearest < np.arange(len(nearest))
        is_first_claim = ~pd.Index(nearest).duplicated()
        return np.where(is_earlier & is_first_claim, nearest, NONE)

    @cached_property
    def is_sold_alone(self) -> np.ndarray:
        """For each portfolio, whether it goes to cash. Those that are open at the last purchase are not counted."""
        if self.holding.span < 1:
            return np.ones(len(self.days), bool)
        is_replaced = np.isin(np.arange(len(self.days)), self.replaced)
        return ~is_replaced & (self.days + self.holding.periods <= self.days[-1])

    @cached_property
    def days(self) -> np.ndarray:
        return self.holding.days(self.dates)

    @property
    def _span(self) -> float:
        return max(1.0, self.holding.span)

    @cached_property
    def _gaps(self) -> np.ndarray:
        if len(self.days) < 2:
            return np.array([self._span])
        return np.diff(self.days)

    @property
    def _periods_in_use(self) -> np.ndarray:
        """Of each gap, the part in which the portfolio before it is still open."""
        return np.where(self._gaps >= self._span - self.slack, self._span, self._gaps)
