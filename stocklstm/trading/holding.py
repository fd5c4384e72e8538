"""When a signal's position is bought and sold, and the return over that time."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.ingest.periods import period_ends
from stocklstm.ingest.table import FEATURE_FILE, Obstacle, Table
from stocklstm.trading.benchmark import Benchmark
from stocklstm.trading.market import Market

_EARLIEST_MONTH_END = 25  # a row that is dated on this day of the month, or later, marks the month's end


@dataclass(frozen=True)
class Fund:
    """Whose money is traded. By default it is a small long-short fund, which borrows for free."""

    benchmark: Benchmark | None = None  # with one, it is long only
    max_weight: float | None = None
    capital: float | None = None  # in the currency of the prices
    borrow_bps: float = 0.0  # a year

    @property
    def kind_of_return(self) -> str:
        return "excess return" if self.benchmark else "long-short return"


@dataclass(frozen=True)
class Holding:
    """The timing of a position: a window's signal is traded `lag` periods later, and held for `span` periods."""

    prices: Market
    lag: int
    hold: int | None = None  # in place of the label's span
    fund: Fund = Fund()
    # All the money is in one portfolio until the next date's, and orders are fixed in shares at the signal's close.
    is_rebalanced: bool = False

    @property
    def borrow_rate(self) -> float:
        """What a short position costs in a period."""
        return self.fund.borrow_bps / 1e4 / self.table.period.per_year

    @property
    def table(self) -> Table:
        return self.prices.table

    @cached_property
    def market(self) -> Market:
        """The market in which positions of this length are traded."""
        return self.prices.held_for(self.periods)

    @property
    def span(self) -> float:
        return float(self.hold or self.table.span)

    @property
    def periods(self) -> int:
        """The whole periods for which a portfolio is held."""
        return math.ceil(self.span)

    @property
    def has_returns_by_period(self) -> bool:
        """Whether each period's return is known. A feature file has only that of the whole holding."""
        return self.table.kind != FEATURE_FILE

    def days(self, dates: pd.Index) -> np.ndarray:
        """Return the dates' places in the table's calendar."""
        return np.searchsorted(self.table.calendar, dates.to_numpy("datetime64[D]"))

    def dates(self, signals: pd.Index) -> pd.DataFrame:
        """Return, for each signal's date, the closes at which the position is bought and sold."""
        bought = self.days(signals) + self.lag
        held_from = self.date_of(bought)
        if self.span.is_integer():
            held_to = self.date_of(bought + self.periods)
        else:  # the label ends between two rows, as one of five days does in a monthly file
            market_days = round(self.span * self.table.period.market_days)
            held_to = np.busday_offset(held_from, market_days, roll="backward")
        return pd.DataFrame({"held_from": held_from, "held_to": held_to}, signals)

    def date_of(self, days: np.ndarray) -> np.ndarray:
        """Return the dates at these places in the calendar.

        It is continued past its end, where a file's last labels end.
        """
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

    def ends_in_data(self, days: np.ndarray) -> np.ndarray:
        """Mark the signals' days whose portfolios are sold by the end of the data."""
        prices = self.prices
        bought = days + self.lag - prices.first_day
        if prices.labels is None:
            return bought + self.periods < prices.days
        last_label = np.flatnonzero(~np.isnan(prices.labels).all(axis=1)).max(initial=-1)
        return bought + self.periods - math.ceil(self.table.span) <= last_label

    def forward_returns(self, end_rows: np.ndarray) -> np.ndarray:
        """Return each window's return over this holding, on paper: as its label would be, were that so long.

        It is NaN if the stock has no price to buy at, or if the data ends first.
        """
        market = self.market
        day, stock = market.cells(end_rows)
        bought = np.minimum(day + self.lag, market.days - 1)
        has_price = np.isin(market.to_buy[bought, stock], (Obstacle.NONE, Obstacle.UPPER_LIMIT))
        if market.payoff is None:
            has_price &= ~market.leaves[np.minimum(bought + 1, market.days - 1), stock]  # it has no later return
            sold = np.minimum(bought + self.periods, market.days - 1)
            growth = market.level_at_next_price[sold, stock] / market.level[bought, stock]
        else:
            growth = market.payoff[bought, stock]
        returns = (growth - 1).round(12)  # or rounding in the levels would rank equal returns
        return np.where(has_price & self.ends_in_data(day + market.first_day), returns, np.nan)


def can_hold_for(table: Table, periods: float) -> bool:
    """Tell whether the table has returns over so many periods. A feature file has only whole labels."""
    is_whole_labels = table.span.is_integer() and periods % table.span == 0
    return table.kind != FEATURE_FILE or periods == table.span or is_whole_labels


def require_possible_hold(table: Table, hold: int | None) -> None:
    if hold and not can_hold_for(table, hold):
        raise UserError(
            f"--hold is {hold}, but a feature file has only returns over {table.period.count(table.span)}. "
            "Give a multiple of that, or train on prices."
        )
