"""Give each date's portfolio its share of the money and its day of sale, from the dates so far alone."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.trading.holding import Holding

NONE = -1  # in place of a portfolio's number
_SLACK = 1 / 5  # of the usual gap
_GAPS_THAT_SHOW_EVENNESS = 3
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Schedule:
    """The dates on which portfolios are formed, with their holding. They may be every period, sparser, or uneven."""

    dates: pd.Index
    holding: Holding

    @cached_property
    def days(self) -> np.ndarray:
        return self.holding.days(self.dates)

    @property
    def shares(self) -> np.ndarray:
        """Each portfolio's share of the money. Those that are open at once never have more than all of it."""
        return self._plan[0]

    @property
    def sold(self) -> np.ndarray:
        """The day on which each portfolio's sale is ordered."""
        return self._plan[1]

    @property
    def replaced(self) -> np.ndarray:
        """For each portfolio, the number of the one that is sold as it is bought, or NONE."""
        return self._plan[2]

    @cached_property
    def gaps_so_far(self) -> np.ndarray:
        """For each date, the median number of periods from one date to the next until then."""
        return pd.Series(self.days).diff().expanding().median().fillna(1).to_numpy()

    # The rest sums up all dates, for statistics and notes. No order depends on it.

    @cached_property
    def share(self) -> float:
        """The usual share of the money."""
        return float(np.median(self.shares[self.shares > 0]))

    @property
    def idle_share(self) -> float:
        """The share of the time in which no portfolio is open."""
        covered_until = np.maximum.accumulate(self.sold)[:-1]
        return float((self.days[1:] - covered_until).clip(min=0).sum() / self._gaps.sum())

    @property
    def portfolios_per_year(self) -> float:
        return float(self.holding.table.period.per_year / self._gaps.mean())

    @property
    def per_year(self) -> float:
        """The factor that turns the mean return of a portfolio with the usual share into the strategy's annual one."""
        return self.portfolios_per_year * self.share

    @cached_property
    def usual_gap(self) -> float:
        """The median number of periods from one date to the next."""
        return float(np.median(self._gaps))

    @property
    def slack(self) -> int:
        """The periods by which a sale may move to meet a purchase, where dates are uneven as months are."""
        return 0 if self._gaps.min() == self._gaps.max() else int(self.usual_gap * _SLACK)

    @property
    def open_at_once(self) -> int:
        return max(1, math.ceil((self.holding.periods - self.slack) / self.usual_gap))

    @property
    def lags(self) -> int:
        """The Newey-West lags for a series that has a value for each date."""
        return overlap_lags(self.open_at_once, len(self.dates))

    @cached_property
    def _gaps(self) -> np.ndarray:
        if len(self.days) < 2:
            return np.array([self.holding.periods])
        return np.diff(self.days)

    @cached_property
    def _plan(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`shares`, `sold` and `replaced`, decided date by date.

        The money is split evenly over as many portfolios as the median gap so far keeps open. A new one gets that
        share, or what is free if that is less.
        """
        periods = self.holding.periods
        if self.holding.is_rebalanced:
            count = len(self.days)
            return np.ones(count), np.append(self.days[1:], self.days[-1] + periods), np.arange(count) - 1
        days = self.days.tolist()
        gaps = pd.Series(days).diff().expanding()
        usual_gaps = self.gaps_so_far.tolist()
        are_uneven = (gaps.min() < gaps.max()).tolist()
        shares: list[float] = []
        sold: list[int] = []
        replaced = np.full(len(days), NONE)
        still_open: list[int] = []
        for number, (day, gap, is_uneven) in enumerate(zip(days, usual_gaps, are_uneven, strict=True)):
            slack = int(gap * _SLACK) if is_uneven or number < _GAPS_THAT_SHOW_EVENNESS else 0
            at_once = max(1, math.ceil((periods - slack) / gap))
            still_open = [each for each in still_open if sold[each] >= day]
            free = 1 - sum(shares[each] for each in still_open)
            for oldest in list(still_open):
                age = day - days[oldest]
                if age < (periods - slack if free < 1 / at_once - _ROUNDING else periods):
                    break
                still_open.remove(oldest)
                free += shares[oldest]
                sold[oldest] = day
                replaced[number] = oldest
            shares.append(1 / at_once if free > 1 / at_once - _ROUNDING else max(0.0, round(free, 9)))
            # If a later date is likely to come at about its end, a portfolio waits a little for that.
            is_worth_waiting = is_uneven and abs(at_once * gap - periods) <= slack
            sold.append(day + periods + (slack if is_worth_waiting else 0))
            still_open.append(number)
        if self.holding.span < 1:  # each is sold before the next row
            replaced[:] = NONE
        return np.array(shares), np.array(sold), replaced


def overlap_lags(open_at_once: int, dates: int) -> int:
    """Return the Newey-West lags for portfolios that overlap. Bartlett's weights taper, so the overlap is doubled."""
    rule_of_thumb = int(4 * (dates / 100) ** (2 / 9))
    return max(2 * (open_at_once - 1), rule_of_thumb)
