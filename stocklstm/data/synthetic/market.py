"""A synthetic market with listings, exits, splits and a weak planted signal: a stock's own moves partly reverse."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stocklstm.errors import require_in_range

REVERSAL_DAYS = 20
VOLATILITY = 0.02  # the same for all stocks, or the middle class could be told without any signal
_CHUNK_ROWS = 200_000


@dataclass(frozen=True)
class Market:
    """`signal` is about the best possible correlation between a forecast and a stock's own five-day return."""

    stocks: int = 200
    days: int = 1500
    seed: int = 0
    signal: float = 0.15
    lifetime: int | None = None  # mean days that a stock is listed; None for most of the span

    def __post_init__(self) -> None:
        ranges = {"stocks": (1,), "lifetime": (1,), "seed": (0,), "days": (2, 50_000), "signal": (0, 0.45)}
        for name, limits in ranges.items():
            if getattr(self, name) is not None:
                require_in_range(name, getattr(self, name), *limits)

    @property
    def calendar(self) -> np.ndarray:
        return np.busday_offset(np.datetime64("2024-12-31"), np.arange(1 - self.days, 1))

    @property
    def index_returns(self) -> np.ndarray:
        return np.random.default_rng([self.seed]).normal(0.0003, 0.008, self.days)

    def chunks(self) -> Iterator[dict[str, np.ndarray]]:
        """Columns of whole stocks, sorted by stock and day."""
        index = self.index_returns
        waiting: list[dict[str, np.ndarray]] = []
        rows = 0
        for number in range(self.stocks):
            waiting.append(self._stock(number, index))
            rows += len(waiting[-1]["day"])
            if rows >= _CHUNK_ROWS or number == self.stocks - 1:
                yield {name: np.concatenate([stock[name] for stock in waiting]) for name in waiting[0]}
                waiting, rows = [], 0

    def _listed_days(self, number: int, random: np.random.Generator) -> np.ndarray:
        if number == 0:  # so that every date has a row
            return np.arange(self.days)
        if self.lifetime:
            length = min(self.days, max(2, round(self.lifetime * random.uniform(0.2, 1.8))))
            first = int(random.integers(self.days - length + 1))
            return np.arange(first, first + length)
        first = int(random.integers(self.days // 2)) if random.random() < 0.3 else 0
        last = int(random.integers((first + self.days) // 2, self.days)) if random.random() < 0.3 else self.days - 1
        return np.arange(first, last + 1)

    def _stock(self, number: int, index: np.ndarray) -> dict[str, np.ndarray]:
        random = np.random.default_rng([self.seed, number + 1])
        day = self._listed_days(number, random)
        rows, last = len(day), np.arange(len(day)) == len(day) - 1
        shocks = random.standard_normal(rows)
        recent = np.convolve(shocks, np.append(0, np.ones(REVERSAL_DAYS)))[:rows]
        ret = np.round(index[day] + VOLATILITY * (shocks - self.signal / 9 * recent), 6)
        ret[0] = np.nan
        level = random.uniform(10, 80) * np.cumprod(1 + np.nan_to_num(ret))
        splits = 2.0 ** np.cumsum(np.diff(np.maximum.accumulate(np.floor(np.log2(level / 60)).clip(0)), prepend=0) > 0)
        close = level / splits
        opening = close * np.exp(-np.nan_to_num(ret) * random.uniform(0.4, 1, rows))
        reach = np.exp(np.abs(random.normal(0, VOLATILITY / 3, (2, rows))))
        shares = np.round(random.lognormal(10, 1)) * splits
        leaves = last & (day[-1] < self.days - 1)
        exit_return = np.round(random.uniform(-0.6, 0.2), 6)
        return {
            "number": np.full(rows, number),
            "day": day,
            "ret": ret,
            "open": opening,
            "high": np.maximum(opening, close) * reach[0],
            "low": np.minimum(opening, close) / reach[1],
            "close": close,
            "volume": np.round(shares * random.lognormal(1.5 + 0.2 * np.abs(shocks), 0.4)),
            "shares": shares,
            "factor": splits[-1] / splits,
            "last": last,
            "exit_return": np.where(leaves, exit_return, np.nan),
            "quirk": random.random(rows),  # decides which rows get a layout's oddities
        }
