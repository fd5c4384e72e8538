"""The risk of a table's stocks as it was known on each day."""

import threading
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from stocklstm.ingest.periods import Period
from stocklstm.ingest.risk_model import Risk, fit_risk, periods_of_history, renewal_days
from stocklstm.ingest.table import FEATURE_FILE, Table

_USUAL_DAILY_VARIANCE = 0.02**2  # until the file has any return


def days_of_history(period: Period) -> int:
    """Return the calendar days of returns that any day's model needs, with room for holidays and its last renewal."""
    return round(1.15 * 365 * periods_of_history(period) / period.per_year + period.calendar_days) + 31


class RiskModel:
    """The risk of some stocks from some day on, as it was known at each close. It is fitted anew each month."""

    def __init__(self, table: Table, stocks: np.ndarray, first_day: int) -> None:
        self._table = table
        self._stocks = stocks
        self._renewals = renewal_days(table.calendar)
        self._periods = periods_of_history(table.period)
        self._first_day = max(0, self._renewals[first_day] + 1 - self._periods)
        self._fitted: dict[int, Risk] = {}
        self._lock = threading.Lock()
        self._libraries = ThreadpoolController()

    def renewed_on(self, day: int) -> int:
        """Return the day of the calendar on which this day's model was fitted."""
        return int(self._renewals[day])

    def on(self, day: int) -> Risk:
        renewed = self.renewed_on(day)
        with self._lock:
            if renewed not in self._fitted:
                with self._libraries.limit(limits=1, user_api="blas"):  # on a busy machine, more are many times slower
                    self._fitted[renewed] = self._fit(renewed)
        return self._fitted[renewed]

    def returns_until(self, day: int, periods: int) -> np.ndarray:
        """Return the stocks' latest returns up to a day of renewal, as [periods, stocks]."""
        return self._window(day, periods)[:, self._stocks]

    def eligible_on(self, day: int) -> np.ndarray:
        """Mark the stocks that pass the filters on a day of renewal."""
        return self._is_eligible[day - self._first_day, self._stocks]

    def _fit(self, day: int) -> Risk:
        is_member = self._is_eligible[day - self._first_day]
        used = np.union1d(self._stocks, np.flatnonzero(is_member))
        usual_variance = _USUAL_DAILY_VARIANCE * self._table.period.market_days
        risk = fit_risk(self._window(day, self._periods)[:, used], is_member[used], usual_variance)
        return risk.of(np.searchsorted(used, self._stocks))

    def _window(self, day: int, periods: int) -> np.ndarray:
        stop = day + 1 - self._first_day
        return self._returns[max(0, stop - periods) : stop]

    @cached_property
    def _returns(self) -> np.ndarray:
        return known_returns(self._table, self._first_day)

    @cached_property
    def _is_eligible(self) -> np.ndarray:
        return by_day_and_stock(self._table, self._table.index["eligible"], self._first_day, False)


def known_returns(table: Table, first_day: int) -> np.ndarray:
    """Return each period's return of every stock, from this day on, with NaN for blanks.

    A feature file has only forward returns. Each counts when it has ended, and is scaled to one period.
    """
    if table.kind != FEATURE_FILE:
        return by_day_and_stock(table, table.column("ret"), first_day, np.nan)
    forward = table.column("forward_return") if "forward_return" in table.columns else np.full(table.rows, np.nan)
    days = len(table.calendar) - first_day
    return by_day_and_stock(table, forward / np.sqrt(table.span), first_day - table.horizon, np.nan)[:days]


def by_day_and_stock(table: Table, values: np.ndarray, first_day: int, elsewhere: float) -> np.ndarray:
    """Lay out a value of each row as [days, all stocks], from this day on."""
    day = table.index["day"]
    rows = np.flatnonzero(day >= first_day)
    grid = np.full((len(table.calendar) - first_day, len(table.ids)), elsewhere, values.dtype)
    grid[day[rows] - first_day, table.stock_of(rows)] = values[rows]
    return grid
