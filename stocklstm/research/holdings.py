"""When a sample's position is held, and what it earns on the way."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.data.table import FEATURE_FILE, Table


@dataclass(frozen=True)
class Holding:
    """A signal on a window's last day is traded `lag` periods later, and held for the label's span."""

    table: Table
    lag: int

    @property
    def periods(self) -> int:
        """Also the number of portfolios that are open at a time."""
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
        """Places in the table's calendar."""
        return np.searchsorted(self.table.calendar, dates.to_numpy("datetime64[D]"))

    def dates(self, signals: pd.Index) -> pd.DataFrame:
        """For each signal's date, the closes at which the position is bought and sold."""
        start = self.days(signals) + self.lag
        held_from = self.date_of(start)
        if self.table.span.is_integer():
            held_to = self.date_of(start + self.periods)
        else:
            market_days = round(self.table.span * self.table.period.market_days)
            held_to = np.busday_offset(held_from, market_days, roll="backward")
        return pd.DataFrame({"held_from": held_from, "held_to": held_to}, signals)

    def date_of(self, days: np.ndarray) -> np.ndarray:
        """A feature file's last labels reach past its last date, where the calendar is continued."""
        calendar, period = self.table.calendar, self.table.period
        beyond = np.maximum(days - len(calendar) + 1, 0)
        dates = calendar[days - beyond]
        if period.name == "day":
            return np.where(beyond, np.busday_offset(dates, beyond, roll="backward"), dates)
        if period.name in ("month", "quarter", "year") and pd.Timestamp(calendar[-1]).day > 24:
            months = dates.astype("datetime64[M]") + beyond * round(12 / period.per_year) + 1
            return np.where(beyond, months.astype("datetime64[D]") - 1, dates)
        return dates + np.round(beyond * 365.25 / period.per_year).astype(int)

    def forward_returns(self, end_rows: np.ndarray) -> np.ndarray:
        rows = end_rows + self.lag
        same_stock = self.table.stock_of(rows) == self.table.stock_of(end_rows)
        return np.where(same_stock, self.table.column("forward_return")[np.where(same_stock, rows, 0)], np.nan)

    def gains_by_day(self, end_rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What positions of these sizes, bought and then left alone, gain on each day of the calendar."""
        table, bought = self.table, end_rows + self.lag
        day, value, gains = table.index["day"], weights.astype(np.float64), np.zeros(len(table.calendar))
        stock_ends, last = table.stock_starts[table.stock_of(bought) + 1], table.clock[day[bought]] + self.periods
        for ahead in range(1, self.periods + 1):
            rows = np.minimum(bought + ahead, stock_ends - 1)
            is_held = (bought + ahead < stock_ends) & (table.clock[day[rows]] <= last)
            gain = value * np.nan_to_num(self._returns[rows]) * is_held
            gains += np.bincount(day[rows], gain, len(gains))
            value += gain
        return gains

    @cached_property
    def _returns(self) -> np.ndarray:
        return self.table.column("ret")
