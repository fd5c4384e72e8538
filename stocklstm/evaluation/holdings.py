"""When a sample's position is held, and what it earns on the way."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.data.periods import period_ends
from stocklstm.data.table import FEATURE_FILE, Table
from stocklstm.errors import UserError
from stocklstm.evaluation.price_paths import PricePaths

_EARLIEST_MONTH_END = 25  # a row that is dated on this day of the month, or later, marks the month's end


@dataclass(frozen=True)
class Holding:
    """A signal on a window's last day is traded `lag` periods later, and held for `span` periods."""

    paths: PricePaths
    lag: int
    hold: int | None = None  # in place of the label's span

    @classmethod
    def of(cls, table: Table, lag: int, end_rows: np.ndarray | None = None) -> "Holding":
        """If the signals' rows are given, no earlier prices are loaded."""
        first_day = 0 if end_rows is None else int(table.index["day"][end_rows].min())
        return cls(PricePaths(table, first_day), lag)

    @property
    def table(self) -> Table:
        return self.paths.table

    @property
    def span(self) -> float:
        return float(self.hold or self.table.span)

    @property
    def periods(self) -> int:
        """The whole periods for which a portfolio is held."""
        return math.ceil(self.span)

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
        if self.span.is_integer():
            held_to = self.date_of(bought + self.periods)
        else:  # the label ends between two rows, as one of five days does in a monthly file
            market_days = round(self.span * self.table.period.market_days)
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
            months_beyond = periods_beyond * round(12 / period.per_year)
            continued = period_ends(known.astype("datetime64[M]") + months_beyond.astype("timedelta64[M]"))
        else:
            continued = known + np.round(periods_beyond * 365.25 / period.per_year).astype("timedelta64[D]")
        return np.where(periods_beyond > 0, continued, known)

    def forward_returns(self, end_rows: np.ndarray) -> np.ndarray:
        """What each window's position earns. NaN if the stock has left before it is bought, or the data ends first."""
        return self.returns_at(self.paths.places(end_rows))

    def returns_at(self, signals: np.ndarray) -> np.ndarray:
        """As `forward_returns`, for places in the price paths."""
        paths = self.paths
        last_of_stock = paths.last_of_stock[signals]
        is_listed = signals + self.lag <= last_of_stock
        bought = np.minimum(signals + self.lag, last_of_stock)
        if self.span == self.table.span:
            return np.where(is_listed, paths.forward_returns[bought], np.nan)
        if not self.has_returns_by_period:
            return np.where(is_listed, self._chained_labels(bought), np.nan)
        growth = paths.growth(bought, paths.last_within(bought, self.periods))
        ends_in_file = paths.clock[bought] + self.periods <= self.table.clock[-1]
        return np.where((bought < last_of_stock) & ends_in_file, growth - 1, np.nan)

    def _chained_labels(self, bought: np.ndarray) -> np.ndarray:
        """A feature file's forward returns, one after another. A stock that lacks a later one earns nothing then."""
        paths = self.paths
        step = int(self.table.span)
        growth = 1 + paths.forward_returns[bought].astype(np.float64)
        for ahead in range(step, self.periods, step):
            later = paths.last_within(bought, ahead)
            is_on_time = paths.clock[later] == paths.clock[bought] + ahead
            growth *= 1 + is_on_time * np.nan_to_num(paths.forward_returns[later])
        last_known = paths.clock[~np.isnan(paths.forward_returns)].max(initial=0)
        return np.where(paths.clock[bought] + self.periods - step <= last_known, growth - 1, np.nan)


def can_hold_for(table: Table, periods: float) -> bool:
    is_whole_labels = table.span.is_integer() and periods % table.span == 0
    return table.kind != FEATURE_FILE or periods == table.span or is_whole_labels


def require_possible_hold(table: Table, hold: int | None) -> None:
    if hold and not can_hold_for(table, hold):
        raise UserError(
            f"--hold is {hold}, but a feature file has only returns over {table.period.count(table.span)}. "
            "Give a multiple of that, or train on prices."
        )
