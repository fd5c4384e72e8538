"""A synthetic market with listings, exits, splits and a weak planted signal: a stock's own moves partly reverse.

Each stock draws from its own generator, so the order of the draws is part of what a seed means.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.common.errors import require_in_range

FIRST_PERMNO = 10_000
REVERSAL_DAYS = 20
VOLATILITY = 0.02  # the same for all stocks, or the middle class could be told without any signal
_CHUNK_ROWS = 200_000
_LAST_DATE = np.datetime64("2024-12-31")
_SHARE_LISTED_LATE = 0.3
_SHARE_LEAVING_EARLY = 0.3
_PRICE_UNIT_OF_SPLITS = 60  # a stock splits in two when it first reaches twice this, four times this, and so on


@dataclass(frozen=True)
class StockDays:
    """Rows of whole stocks, sorted by stock and day."""

    number: np.ndarray  # numbers the stocks from 0
    day: np.ndarray  # a position in the market's calendar
    ret: np.ndarray  # NaN on a stock's first day
    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray
    shares: np.ndarray
    factor: np.ndarray  # what later splits divide this day's prices by
    is_last: np.ndarray  # whether it is the stock's last row
    exit_return: np.ndarray  # NaN except on the day when the stock is delisted
    quirk: np.ndarray  # uniform from 0 to 1; it decides which rows get a layout's oddities

    @classmethod
    def joined(cls, parts: list["StockDays"]) -> "StockDays":
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    def take(self, rows: np.ndarray) -> "StockDays":
        return StockDays(**{name: values[rows] for name, values in self.as_columns().items()})

    def as_columns(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.day)


@dataclass(frozen=True)
class Market:
    """A seeded market. `signal` is about the best correlation of a forecast with a stock's own five-day return."""

    stocks: int = 200
    days: int = 1500
    seed: int = 0
    signal: float = 0.15
    lifetime: int | None = None  # mean days that a stock is listed; None for most of the span

    def __post_init__(self) -> None:
        require_in_range("stocks", self.stocks, 1)
        if self.lifetime is not None:
            require_in_range("lifetime", self.lifetime, 1)
        require_in_range("seed", self.seed, 0)
        require_in_range("days", self.days, 2, 50_000)
        require_in_range("signal", self.signal, 0, 0.45)

    @property
    def calendar(self) -> np.ndarray:
        return np.busday_offset(_LAST_DATE, np.arange(1 - self.days, 1))

    @property
    def index_returns(self) -> np.ndarray:
        return np.random.default_rng([self.seed]).normal(0.0003, 0.008, self.days)

    def chunks(self) -> Iterator[StockDays]:
        """Yield the market's rows, some whole stocks at a time."""
        index_returns = self.index_returns
        waiting: list[StockDays] = []
        waiting_rows = 0
        for number in range(self.stocks):
            stock = self._stock(number, index_returns)
            waiting.append(stock)
            waiting_rows += len(stock)
            if waiting_rows >= _CHUNK_ROWS or number == self.stocks - 1:
                yield StockDays.joined(waiting)
                waiting = []
                waiting_rows = 0

    def _stock(self, number: int, index_returns: np.ndarray) -> StockDays:
        random = np.random.default_rng([self.seed, number + 1])
        day = self._listed_days(number, random)
        rows = len(day)
        shocks = random.standard_normal(rows)
        ret = self._returns(index_returns[day], shocks)

        first_price = random.uniform(10, 80)
        price_without_splits = first_price * np.cumprod(1 + np.nan_to_num(ret))
        splits = _shares_per_first_share(price_without_splits)
        close = price_without_splits / splits

        share_of_move_after_open = random.uniform(0.4, 1, rows)
        opening = close * np.exp(-np.nan_to_num(ret) * share_of_move_after_open)
        reach_up, reach_down = np.exp(np.abs(random.normal(0, VOLATILITY / 3, (2, rows))))

        shares = np.round(random.lognormal(10, 1)) * splits
        exit_return = np.round(random.uniform(-0.6, 0.2), 6)
        turnover = random.lognormal(1.5 + 0.2 * np.abs(shocks), 0.4)
        is_last = day == day[-1]
        is_delisted = is_last & (day[-1] < self.days - 1)
        return StockDays(
            number=np.full(rows, number),
            day=day,
            ret=ret,
            open=opening,
            high=np.maximum(opening, close) * reach_up,
            low=np.minimum(opening, close) / reach_down,
            close=close,
            volume=np.round(shares * turnover),
            shares=shares,
            factor=splits[-1] / splits,
            is_last=is_last,
            exit_return=np.where(is_delisted, exit_return, np.nan),
            quirk=random.random(rows),
        )

    def _listed_days(self, number: int, random: np.random.Generator) -> np.ndarray:
        if number == 0:  # so that every date has a row
            return np.arange(self.days)
        if self.lifetime:
            length = round(self.lifetime * random.uniform(0.2, 1.8))
            length = min(self.days, max(2, length))
            first = int(random.integers(self.days - length + 1))
            return np.arange(first, first + length)

        first = 0
        if random.random() < _SHARE_LISTED_LATE:
            first = int(random.integers(self.days // 2))
        last = self.days - 1
        if random.random() < _SHARE_LEAVING_EARLY:
            last = int(random.integers((first + self.days) // 2, self.days))
        return np.arange(first, last + 1)

    def _returns(self, index_returns: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        """Add the day's shock to the index's return, less a little of each shock of the last `REVERSAL_DAYS`."""
        weight_by_lag = np.append(0, np.ones(REVERSAL_DAYS))  # today's shock does not count
        recent_shocks = np.convolve(shocks, weight_by_lag)[: len(shocks)]
        reversal = self.signal / 9 * recent_shocks  # 9 makes the best five-day correlation about `signal`
        returns = np.round(index_returns + VOLATILITY * (shocks - reversal), 6)
        returns[0] = np.nan
        return returns


def _shares_per_first_share(price_without_splits: np.ndarray) -> np.ndarray:
    """Return the number of shares that splits have made of one, on each day."""
    doublings = np.floor(np.log2(price_without_splits / _PRICE_UNIT_OF_SPLITS)).clip(0)
    most_doublings_so_far = np.maximum.accumulate(doublings)
    splits_today = np.diff(most_doublings_so_far, prepend=0) > 0
    return 2.0 ** np.cumsum(splits_today)


def permnos(number: np.ndarray) -> np.ndarray:
    return FIRST_PERMNO + number


def tickers(number: np.ndarray) -> pa.Array:
    digits = pa.array(number).cast(pa.string())
    return pc.binary_join_element_wise("SYNTH", digits, "")
