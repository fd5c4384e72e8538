"""Each stock's value and tradability on each day, as the simulator reads them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.ingest.table import FEATURE_FILE, Obstacle, Table
from stocklstm.trading.liquidity import Liquidity
from stocklstm.trading.risk import RiskModel
from stocklstm.trading.tradability import PriceLimits, Tradability

LOSS_OF_A_LEAVER = -0.3  # Shumway's (1997) mean for a delisting whose return is missing
_LEFT_OF_A_TOTAL_LOSS = 1e-14  # nothing grows from zero, and a stock may have rows after such a loss
DAYS_UNTIL_GONE = 10
_MATRICES = ("level", "to_buy", "to_sell", "is_listed", "leaves", "labels", "payoff", "bad_prints")


@dataclass(frozen=True)
class Market:
    """Some stocks from some day on. Matrices are [days, stocks], and their row 0 is `first_day` of the calendar."""

    table: Table
    first_day: int
    stocks: np.ndarray  # for each column, its place in the table's ids
    level: np.ndarray  # what 1 has grown to. It stays as it is where no price is known.
    to_buy: np.ndarray  # the `Obstacle` to a purchase
    to_sell: np.ndarray
    is_listed: np.ndarray  # once a stock is not, what was held of it is cash
    price_limits: list[float]
    leaves: np.ndarray  # true on the day after a stock's last price, if the file has no delisting for it
    # Only for a feature file: its returns over one label, and what a purchase on each day grows to until it is sold.
    labels: np.ndarray | None = None
    payoff: np.ndarray | None = None
    bad_prints: np.ndarray | None = None  # the levels with their bad prints, if there are any

    @classmethod
    def of(
        cls,
        table: Table,
        end_rows: np.ndarray,
        price_limits: PriceLimits,
        others: Iterable[int] = (),
        first_day: int | None = None,
    ) -> "Market":
        """Return the market of these rows' stocks and of `others`, by default from the rows' first day on."""
        day = table.index["day"]
        first_day = int(day[end_rows].min()) if first_day is None else first_day
        stocks = np.union1d(table.stock_of(end_rows), np.fromiter(others, np.intp))
        shape = (len(table.calendar) - first_day, len(stocks))
        rows = np.flatnonzero(day >= first_day)
        rows = rows[np.isin(table.stock_of(rows), stocks)]
        cells = (day[rows] - first_day, np.searchsorted(stocks, table.stock_of(rows)))

        def matrix(values: np.ndarray, elsewhere: float) -> np.ndarray:
            grid = np.full(shape, elsewhere, values.dtype)
            grid[cells] = values[rows]
            return grid

        tradability = Tradability.of(table, price_limits)
        if table.kind == FEATURE_FILE:
            is_known = "forward_return" in table.columns
            labels = matrix(table.column("forward_return"), np.nan) if is_known else np.zeros(shape)
            # The file says nothing of the days within a holding, so each position turns into cash when it is due.
            is_listed = np.zeros(shape, bool)
            no_obstacles = np.zeros(shape, np.int8)
            return cls(
                table, first_day, stocks, np.ones(shape), no_obstacles, no_obstacles, is_listed, [], is_listed, labels
            )

        to_buy = matrix(tradability.to_buy, Obstacle.NO_ROW)
        to_sell = matrix(tradability.to_sell, Obstacle.NO_ROW)
        returns = np.nan_to_num(matrix(table.column("ret"), 0)).astype(np.float64)
        level = np.maximum(1 + returns, _LEFT_OF_A_TOTAL_LOSS).cumprod(axis=0)
        is_listed, leaves = _listings(table, to_buy, returns)
        to_buy[~is_listed] = to_sell[~is_listed] = Obstacle.DELISTED
        market = cls(table, first_day, stocks, level, to_buy, to_sell, is_listed, tradability.price_limits, leaves)
        is_bad = to_buy == Obstacle.BAD_PRINT
        if not is_bad.any():
            return market
        # A position keeps its last true value through a bad print.
        true_level = pd.DataFrame(np.where(is_bad, np.nan, level)).ffill().bfill().to_numpy()
        return replace(market, level=np.ascontiguousarray(true_level), bad_prints=level)

    @property
    def days(self) -> int:
        return len(self.level)

    @cached_property
    def risk(self) -> RiskModel:
        return RiskModel(self.table, self.stocks, self.first_day)

    @cached_property
    def liquidity(self) -> Liquidity | None:
        return Liquidity.of(self.table, self.stocks, self.first_day)

    @cached_property
    def level_at_next_price(self) -> np.ndarray:
        """`level`, but in a halt that at which the stock next trades or is delisted, if it does."""
        has_price = np.isin(self.to_buy, (Obstacle.NONE, Obstacle.UPPER_LIMIT, Obstacle.DELISTED))
        has_price[-1] = True
        return pd.DataFrame(np.where(has_price, self.level, np.nan)).bfill().to_numpy()

    def cells(self, end_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the column of each of these table rows, which must be of the market's stocks."""
        day = self.table.index["day"][end_rows] - self.first_day
        return day, np.searchsorted(self.table.stock_starts[self.stocks], end_rows, side="right") - 1

    def before(self, day: int) -> "Market":
        """Return the market up to this day of the calendar."""
        matrices = {name: getattr(self, name) for name in _MATRICES if getattr(self, name) is not None}
        return replace(self, **{name: matrix[: day - self.first_day].copy() for name, matrix in matrices.items()})

    def held_for(self, periods: int) -> "Market":
        """Return the market for positions of this length. Only a feature file's depends on that."""
        if self.labels is None:
            return self
        step = max(1, int(self.table.span))
        payoff = 1 + self.labels.astype(np.float64)
        # Longer holdings chain whole labels. A stock that lacks a later one earns nothing then.
        for ahead in range(step, periods if self.table.span.is_integer() else 0, step):
            payoff[:-ahead] *= 1 + np.nan_to_num(self.labels[ahead:])
        obstacles = np.where(np.isnan(payoff), Obstacle.NO_PRICE, Obstacle.NONE).astype(np.int8)
        return replace(self, to_buy=obstacles, to_sell=obstacles, payoff=np.nan_to_num(payoff))

    def on_paper(self) -> "Market":
        """Return a market in which every order for a listed stock fills, at its last price."""
        is_open = self.is_listed | (self.labels is not None)
        obstacles = np.where(is_open, Obstacle.NONE, Obstacle.DELISTED).astype(np.int8)
        level = self.level if self.bad_prints is None else self.bad_prints
        return replace(self, level=level, to_buy=obstacles, to_sell=obstacles)

    @property
    def leavers(self) -> int:
        """The number of stocks that leave with no delisting return."""
        return int(np.count_nonzero(self.leaves))

    def with_losses_of_leavers(self) -> "Market":
        """Return a market in which each stock that leaves loses `LOSS_OF_A_LEAVER` after its last price."""
        return replace(self, level=self.level * (1 + LOSS_OF_A_LEAVER) ** self.leaves.cumsum(axis=0, dtype=np.int8))


def _listings(table: Table, obstacles: np.ndarray, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `is_listed` and `leaves`. A stock that just ends counts as halted for two weeks, until more is known."""
    days = len(obstacles)
    wait = int(DAYS_UNTIL_GONE // table.period.market_days)
    is_listed = ~np.logical_or.accumulate(obstacles == Obstacle.DELISTED)
    shows_life = np.isin(obstacles, (Obstacle.NONE, Obstacle.UPPER_LIMIT)) | (returns != 0)
    leaves = np.zeros(obstacles.shape, bool)

    def leave(stock: int, stop: int) -> None:
        after_last = np.flatnonzero(shows_life[:stop, stock]).max(initial=-1) + 1
        if after_last + wait < stop:
            leaves[after_last, stock] = after_last > 0
            is_listed[after_last + wait : stop, stock] = False

    for stock in np.flatnonzero(is_listed[-1] & ~shows_life[-1]).tolist():
        leave(stock, days)
    for day, stock in np.argwhere(obstacles == Obstacle.NEW_FIRM):  # the ticker's last owner had left
        leave(stock, day + 1)
    return is_listed, leaves
