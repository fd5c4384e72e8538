"""The index that a long-only fund is judged against: its weights at each close, and its level."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.ingest.periods import as_the_month_is_dated
from stocklstm.ingest.side_files.index_file import IndexFile
from stocklstm.ingest.table import Table
from stocklstm.trading.market import Market

_PERIODS_TO_TRACK = 120
_LEAST_PERIODS_TO_TRACK = 20
_RIDGE = 0.05  # towards equal weights, as a share of a usual stock's sum of squares
_LONGEST_HOLIDAY = 4  # days by which a level may be older than the date that it stands for


@dataclass(frozen=True, eq=False)
class Benchmark:
    """An index in a market. It is held at no cost, and all its orders fill."""

    name: str  # in words
    market: Market
    days: np.ndarray  # of the market, on which `sizes` are set
    sizes: np.ndarray  # [those days, stocks]: what the weights are in proportion to
    levels: pd.Series | None = None  # by date, if a file gives them. The sizes then only mark the stocks to fit.

    @classmethod
    def of(cls, given: str | IndexFile, frame: pd.DataFrame, market: Market) -> "Benchmark":
        """Return `equal` or `value` weights of the frame's samples, or a file's index."""
        day, stock = market.cells(frame["end_row"].to_numpy())
        if isinstance(given, IndexFile) and given.weights is not None:
            return cls._of_weights(given.path, given.weights, market, int(day.min()))
        if given == "value" and "market_cap" not in frame:
            raise UserError("--benchmark=value needs a market cap, and the data has none. Choose equal, or a file.")
        days, place = np.unique(day, return_inverse=True)
        sizes = np.zeros((len(days), len(market.stocks)))
        sizes[place, stock] = frame["market_cap"].fillna(0).clip(lower=0) if given == "value" else 1
        if isinstance(given, str):
            return cls(f"{given} weights", market, days, sizes)
        assert given.levels is not None
        if (
            given.levels.index[0]
            > market.table.calendar[max(0, market.first_day + days[0] - 2 * _LEAST_PERIODS_TO_TRACK)]
        ):
            given.notes.append(
                f"{given.path} begins on {given.levels.index[0]:%F}. Until it has {_LEAST_PERIODS_TO_TRACK} returns to "
                "fit weights to, equal weights stand in for the index's."
            )
        return cls(given.path, market, days, sizes, _dated_as(market.table, given.levels))

    @classmethod
    def _of_weights(cls, path: str, rows: pd.DataFrame, market: Market, first_day: int) -> "Benchmark":
        rows = weights_from(rows, market.table, market.first_day + first_day, path)
        rows = rows[rows["stock"].isin(market.stocks)]
        days, place = np.unique(rows["day"] - market.first_day, return_inverse=True)
        sizes = np.zeros((len(days), len(market.stocks)))
        sizes[place, np.searchsorted(market.stocks, rows["stock"])] = rows["weight"]
        return cls(path, market, days, sizes)

    @cached_property
    def weights(self) -> np.ndarray:
        """The weights at each close, as [days, stocks]. They drift with the prices until they are set anew."""
        market = self.market
        days, sizes = (self.days, self.sizes) if self.levels is None else self._tracking_weights(self.levels)
        latest = (np.searchsorted(days, np.arange(market.days), side="right") - 1).clip(min=0)
        values = (sizes / market.level[days.clip(min=0)])[latest] * market.level
        if market.labels is None:
            values *= market.is_listed
        return values / values.sum(axis=1, keepdims=True).clip(min=1e-300)

    def level_in(self, market: Market) -> np.ndarray:
        """Return what 1 has grown to at each close of a price file's market."""
        if self.levels is not None:
            return self.level_on(market.table.calendar[market.first_day :])
        returns = np.einsum("ds,ds->d", self.weights[:-1], market.level[1:] / market.level[:-1] - 1)
        return np.append(1, np.cumprod(1 + returns))

    def level_on(self, dates: np.ndarray) -> np.ndarray:
        """Return a file's levels on these dates, and NaN where it has none."""
        assert self.levels is not None
        slack = pd.Timedelta(days=_LONGEST_HOLIDAY)
        levels = self.levels.reindex(pd.DatetimeIndex(dates), method="ffill", tolerance=slack).to_numpy()
        return np.where(dates <= self.levels.index[-1], levels, np.nan)

    def require_levels(self, levels: np.ndarray, dates: np.ndarray) -> None:
        """Refuse a file that lacks any of these levels. `dates` begin with theirs."""
        if self.levels is not None and np.isnan(levels).any():
            span = f"It runs from {self.levels.index[0]:%F} to {self.levels.index[-1]:%F}"
            fix = "Give a value for each of the data's dates, or judge fewer with --start and --end."
            raise UserError(
                f"{self.name}: the index has no value for {dates[np.isnan(levels).argmax()]}. {span}. {fix}"
            )

    def _tracking_weights(self, levels: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Fit weights to the index's past returns, on each day on which the risk model is fitted."""
        market = self.market
        table = market.table
        own_levels = self.level_on(table.calendar)
        span = 1 if market.labels is None else table.horizon  # as the stocks' returns are known
        returns = (own_levels / pd.Series(own_levels).shift(span).to_numpy() - 1) / np.sqrt(span)
        renewals = np.unique([market.risk.renewed_on(market.first_day + day) for day in self.days])
        needed = renewals[table.calendar[renewals] >= levels.index[0]]
        self.require_levels(own_levels[needed], table.calendar[needed])
        sizes = np.zeros((len(renewals), len(market.stocks)))
        for number, day in enumerate(renewals):
            stocks = market.risk.eligible_on(day)
            theirs = market.risk.returns_until(day, _PERIODS_TO_TRACK)[:, stocks]
            sizes[number, stocks] = _track(returns[day + 1 - len(theirs) : day + 1], theirs)
        return renewals - market.first_day, sizes


def weights_from(rows: pd.DataFrame, table: Table, first_day: int, path: str) -> pd.DataFrame:
    """Return a file's weights with the `day` from which each holds, from the last that is known by `first_day`."""
    dates = rows["date"].to_numpy("datetime64[D]")
    if table.period.name == "month":
        dates = as_the_month_is_dated(dates, table.calendar)
    rows = rows.assign(day=np.searchsorted(table.calendar, dates))
    rows = rows[(rows["day"] < len(table.calendar)) & (rows["date"] == rows.groupby("day")["date"].transform("max"))]
    if not (rows["day"] <= first_day).any():
        cause = f"its weights begin on {dates.min()}, and are needed from {table.calendar[first_day]}"
        raise UserError(f"{path}: {cause}. Give earlier weights, or a later --start.")
    return rows[rows["day"] >= rows["day"][rows["day"] <= first_day].max()]


def _dated_as(table: Table, levels: pd.Series | None) -> pd.Series | None:
    """Date each month's last level as the data dates that month, if its rows are months."""
    if levels is None or table.period.name != "month":
        return levels
    last = levels.groupby(levels.index.to_period("M")).tail(1)
    return last.set_axis(pd.DatetimeIndex(as_the_month_is_dated(last.index.to_numpy("datetime64[D]"), table.calendar)))


def _track(index: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Return the weights, none negative and adding up to 1, whose returns [periods, stocks] best match an index's."""
    # Imported here, so that training on a GPU never loads Numba.
    from stocklstm.trading.solver import Problem, solve

    stocks = returns.shape[1]
    equal = np.full(stocks, 1 / max(stocks, 1))
    is_known = ~np.isnan(index) & ~np.isnan(returns).all(axis=1)
    if is_known.sum() < _LEAST_PERIODS_TO_TRACK:
        return equal
    returns = returns[is_known].astype(np.float64)
    returns = np.where(np.isnan(returns), np.nanmean(returns, axis=1, keepdims=True), returns)
    unit = np.sqrt(_RIDGE * np.median(np.square(returns).sum(axis=0))) or 1.0
    zeros, ones = np.zeros(stocks), np.ones(stocks)
    problem = Problem(
        gain=equal,
        variance=ones,
        loadings=returns.T / unit,
        exposures=index[is_known] / unit,
        group=np.zeros(stocks, np.int64),
        totals=np.ones(1),
        lowest=zeros,
        highest=ones,
        held=equal,
        impact=zeros,
    )
    return solve(problem)
