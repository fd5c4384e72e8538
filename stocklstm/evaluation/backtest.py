"""Overlapping long-short portfolios, as in Jegadeesh and Titman (1993).

On each date, stocks are sorted by score into groups. That date's portfolio is held for h periods, and takes the
place of the one formed h periods before. With a score in every period, each has 1/h of the strategy's money.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.evaluation.cross_sections import Ranked
from stocklstm.evaluation.performance import Backtest, Leg
from stocklstm.evaluation.schedule import NONE
from stocklstm.evaluation.weights import Candidates, Side

_ROUNDING = 1e-12  # what may be left of a position that has been sold


@dataclass(frozen=True)
class Backtester:
    """Prices the portfolios that any score forms from these candidates, which must have a `forward_return`."""

    candidates: Candidates

    def run(self, score: Ranked) -> Backtest:
        schedule = self.candidates.schedule
        long_side, short_side = self.candidates.sides(score)
        long = Leg(1, self.earned(long_side), self._traded(long_side))
        short = Leg(-1, -self.earned(short_side), self._traded(short_side))
        if schedule.holding.has_returns_by_period:
            returns, steady = self._returns_by_period(self._values(long_side, short_side))
        else:
            returns = self._returns_when_sold(long.earned + short.earned)
            steady = returns
        return Backtest(long, short, self._market, returns, steady, schedule)

    def earned(self, side: Side, returns: np.ndarray | None = None) -> pd.Series:
        """By each date's portfolio, over the whole time that it is held. `returns` replace the candidates' own."""
        returns = self._returns if returns is None else returns
        return pd.Series(self._sums(side, side.weights * returns[side.held]), self.candidates.schedule.dates)

    def group_returns(self, score: Ranked) -> pd.DataFrame:
        """A row for each date, and a column for each group, from the lowest score up."""
        candidates = self.candidates
        score = candidates.ranked(score)
        gains = _totals_by_rank(score, candidates.sizes * self._returns)
        sizes = _totals_by_rank(score, candidates.sizes)
        day = np.arange(len(gains))
        returns = {}
        for group in range(candidates.sort.groups):
            first, stop = candidates.sort.ranks_of_group(group, candidates.sections.stocks)
            returns[group] = (gains[day, stop] - gains[day, first]) / (sizes[day, stop] - sizes[day, first])
        return pd.DataFrame(returns, candidates.schedule.dates)

    def holdings(self, score: Ranked) -> pd.DataFrame:
        """The whole strategy's `weight` in each `stock` after the trades at the close of each `day`."""
        candidates = self.candidates
        long, short = candidates.sides(score)
        if not candidates.holding.has_returns_by_period:
            return self._holdings_as_bought(long, short)
        paths = candidates.holding.paths
        values = self._values(long, short)
        places = np.flatnonzero(np.abs(values[:-1]) > _ROUNDING)
        places = places[paths.last_of_stock[places] > places]
        # A stock is still held on the days for which it has no row.
        days_held = paths.day[places + 1] - paths.day[places]
        places = np.repeat(places, days_held)
        days_since_row = np.arange(len(places)) - np.repeat(np.cumsum(days_held) - days_held, days_held)
        columns = {"day": paths.day[places] + days_since_row, "stock": paths.stock[places], "weight": values[places]}
        return pd.DataFrame(columns)

    def _holdings_as_bought(self, long: Side, short: Side) -> pd.DataFrame:
        """Without returns by period, weights cannot drift."""
        candidates = self.candidates
        holding = candidates.holding
        held, weights = self._signed(long, short)
        bought = candidates.schedule.days[candidates.sections.day[held]] + holding.lag
        positions = pd.DataFrame({"stock": holding.table.stock_of(candidates.end_rows[held]), "weight": weights})
        by_age = [positions.assign(day=bought + age) for age in range(holding.periods)]
        return pd.concat(by_age).groupby(["day", "stock"], as_index=False)["weight"].sum()

    @cached_property
    def _returns(self) -> np.ndarray:
        return self.candidates.frame["forward_return"].to_numpy(np.float64)

    @cached_property
    def _market(self) -> pd.Series:
        sections = self.candidates.sections
        sizes = self.candidates.sizes
        return pd.Series(sections.sums(sizes * self._returns) / sections.sums(sizes), sections.dates)

    @cached_property
    def _bought(self) -> np.ndarray:
        """As places in the price paths."""
        holding = self.candidates.holding
        return holding.paths.places(self.candidates.end_rows + holding.lag)

    @cached_property
    def _sold(self) -> np.ndarray:
        holding = self.candidates.holding
        return holding.paths.last_within(self._bought, holding.periods)

    def _sums(self, side: Side, values: np.ndarray) -> np.ndarray:
        """By date. `values` are those of the side's positions."""
        sections = self.candidates.sections
        return np.bincount(sections.day[side.held], values, len(sections.dates))

    def _traded(self, side: Side) -> pd.Series:
        """Bought plus sold on each date, against the weights to which the portfolio that is replaced has drifted."""
        candidates = self.candidates
        schedule = candidates.schedule
        grown = side.weights * (1 + self._returns[side.held])
        total = self._sums(side, grown)
        drifted = np.zeros(len(self._returns) + 1)  # the weights by the time of the sale. NONE picks the last.
        drifted[side.held] = grown / np.where(total > 0, total, 1)[candidates.sections.day[side.held]]
        kept = np.minimum(side.weights, drifted[candidates.previous[side.held]])

        is_worth_selling = total > 0
        sold_for_it = is_worth_selling[schedule.replaced] & (schedule.replaced != NONE)
        # A portfolio that goes to cash pays for its own sale.
        sold_alone = is_worth_selling & schedule.is_sold_alone
        traded = self._sums(side, side.weights - 2 * kept) + sold_for_it + sold_alone
        return pd.Series(traded, schedule.dates)

    def _signed(self, long: Side, short: Side) -> tuple[np.ndarray, np.ndarray]:
        """The positions of both sides, with their weights in the whole strategy."""
        weights = self.candidates.schedule.share * np.append(long.weights, -short.weights)
        return np.append(long.held, short.held), weights

    def _values(self, long: Side, short: Side) -> np.ndarray:
        held, weights = self._signed(long, short)
        return self.candidates.holding.paths.values(self._bought[held], self._sold[held], weights)

    def _returns_by_period(self, values: np.ndarray) -> tuple[pd.Series, pd.Series]:
        """The strategy's return in each period, and that series less its ends, where few portfolios are open."""
        schedule = self.candidates.schedule
        holding = schedule.holding
        gains = holding.paths.gains_by_day(values)
        gains[np.abs(gains) < _ROUNDING] = 0

        # The days on which the first and the last portfolio begin to earn.
        first, last = schedule.days[[0, -1]] + holding.lag + 1
        last_gain = np.flatnonzero(gains).max(initial=0)
        stop = min(len(gains), max(last + holding.periods, last_gain + 1))
        days = np.arange(first, stop)
        returns = pd.Series(gains[days], pd.DatetimeIndex(holding.date_of(days), name="date"))
        periods_to_fill = round(holding.periods * (1 - schedule.share))
        is_steady = (days >= first + periods_to_fill) & (days < last + holding.periods - periods_to_fill)
        return returns, returns[is_steady]

    def _returns_when_sold(self, long_short: pd.Series) -> pd.Series:
        """Without returns by period, a portfolio's money earns its whole return on the day that it is sold."""
        schedule = self.candidates.schedule
        sold = pd.DatetimeIndex(schedule.holding.dates(long_short.index)["held_to"], name="date")
        return long_short.set_axis(sold) * schedule.share


def _totals_by_rank(score: Ranked, values: np.ndarray) -> np.ndarray:
    """[dates, ranks + 1]: the sum of the values below each rank. Tied stocks share theirs evenly among their ranks."""
    sections = score.sections
    width = sections.stocks.max() + 2
    cells = len(sections.dates) * width
    first_cell = sections.day * width + score.lower + 1
    shares = values / score.tied
    changes = np.bincount(first_cell, shares, cells) - np.bincount(first_cell + score.tied, shares, cells)
    at_rank = changes.reshape(-1, width).cumsum(axis=1)
    return at_rank.cumsum(axis=1)
