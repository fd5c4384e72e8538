"""When a sample's position is held, and what it earns on the way."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.data.table import FEATURE_FILE, Table

_EARLIEST_MONTH_END = 25  # a row that is dated on this day of the month, or later, marks the month's end


@dataclass(frozen=True)
class Holding:
    """A signal on a window's last day is traded `lag` periods later, and held for the label's span."""

    table: Table
    lag: int

    @property
    def periods(self) -> int:
        """The periods for which a portfolio is held, and so the number of portfolios that are open at a time."""
        return math.ceil(self.table.span)

    @property
    def per_year(self) -> float:
        """Holdings that fit into a year, one after another."""
        return self.table.period.per_year / max(1.0, self.table.span)

    @property
    def has_returns_by_period(self) -> bool:
        """A feature file has only the return over the whole holding."""
        return self.table.kind != FEATURE_FILE

    def days(self, dates: pd.Index) -> np.ndarray:
        """The dates' places in the table's calendar."""
        return np.searchsorted(self.table.calendar, dates.to_numpy("datetime64[D]"))

    def dates(self, signals: pd.Index) -> pd.DataFrame:
        """For each signal's date, the closes at which the position is bought and sold."""
        bought = self.days(signals) + self.lag
        held_from = self.date_of(bought)
        if self.table.span.is_integer():
            held_to = self.date_of(bought + self.periods)
        else:  # the label ends between two rows, as one of five days does in a monthly file
            market_days = round(self.table.span * self.table.period.market_days)
            held_to = np.busday_offset(held_from, market_days, roll="backward")
        return pd.DataFrame({"held_from": held_from, "held_to": held_to}, signals)

    def date_of(self, days: np.ndarray) -> np.ndarray:
        """The dates at these places in the calendar. It is continued past its end, where a file's last labels end."""
        calendar = self.table.calendar
        period = self.table.period
        periods_beyond = np.maximum(days - len(calendar) + 1, 0)
        known = calendar[days - periods_beyond]  # the date itself, or the calendar's last
        is_dated_at_month_ends = pd.Timestamp(calendar[-1]).day >= _EARLIEST_MONTH_END
        if period.name == "day":
            continued = np.busday_offset(known, periods_beyond, roll="backward")
        elif period.name in ("month", "quarter", "year") and is_dated_at_month_ends:
            months = known.astype("datetime64[M]") + periods_beyond * round(12 / period.per_year)
            continued = (months + 1).astype("datetime64[D]") - 1  # the last day of those months
        else:
            continued = known + np.round(periods_beyond * 365.25 / period.per_year).astype(int)
        return np.where(periods_beyond > 0, continued, known)

    def forward_returns(self, end_rows: np.ndarray) -> np.ndarray:
        """What each window's position earns. NaN if the stock has left by the time that it would be bought."""
        bought = end_rows + self.lag
        is_listed = self.table.stock_of(bought) == self.table.stock_of(end_rows)
        returns = self.table.column("forward_return")[np.where(is_listed, bought, 0)]
        return np.where(is_listed, returns, np.nan)

    def gains_by_day(self, end_rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What positions of these sizes, bought and then left alone, gain on each day of the calendar."""
        table = self.table
        day_of_row = table.index["day"]
        bought = end_rows + self.lag
        next_stock_start = table.stock_starts[table.stock_of(bought) + 1]
        # Counted in the market's periods and not in rows, so that a stock with gaps is not held longer than others.
        sold_at = table.clock[day_of_row[bought]] + self.periods

        value = weights.astype(np.float64)
        gains = np.zeros(len(table.calendar))
        for ahead in range(1, self.periods + 1):
            rows = np.minimum(bought + ahead, next_stock_start - 1)
            is_listed = bought + ahead < next_stock_start
            is_held = is_listed & (table.clock[day_of_row[rows]] <= sold_at)
            gain = value * np.nan_to_num(self._returns[rows]) * is_held
            gains += np.bincount(day_of_row[rows], gain, len(gains))
            value += gain
        return gains

    @cached_property
    def _returns(self) -> np.ndarray:
        return self.table.column("ret")
