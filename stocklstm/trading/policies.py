"""The policies that turn each date's scores into target weights: a sort, or weights in proportion to the score."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.config.commands import PositionOptions
from stocklstm.ingest.table import stock_day_keys
from stocklstm.trading.cross_sections import CrossSections, Ranked
from stocklstm.trading.holding import Holding
from stocklstm.trading.schedule import NONE, Schedule

# From a portfolio's number, and the strategy's weights at its signal's close, to the weights [portfolios, stocks] of
# that portfolio and of as many later ones as do not depend on the holdings. Each side adds up to 1 at most.
Policy = Callable[[int, np.ndarray], np.ndarray]

EQUAL = "equal"
BY_VALUE = "value"
BY_SCORE = "score"
OPTIMAL = "optimal"  # its policy is in optimiser.py
_STOCKS_PER_GROUP = 5
_NOTABLE_CASH = 0.02


@dataclass(frozen=True)
class Sort:
    """How each date's stocks are divided by score."""

    groups: int  # unless `is_fixed`, this is only the usual number, and each date has as many as suit its own stocks
    top: int | None = None  # hold this many stocks on each side, in place of the highest and the lowest group
    buffer: float = 0.0  # a stock that is held stays while it is within this share of the stocks beyond its side
    is_fixed: bool = True
    sides: int = 2  # 1 for a fund that is long only

    @classmethod
    def of(cls, options: PositionOptions, stocks_by_date: np.ndarray) -> "Sort":
        usual = int(group_count(np.median(stocks_by_date)))
        sides = 1 if options.is_long_only else 2
        return cls(options.groups or usual, options.top, options.buffer, bool(options.groups), sides)

    @property
    def least_stocks(self) -> int:
        return max(self.groups if self.is_fixed else 2, self.sides * (self.top or 0))

    def stocks_on_side(self, stocks: np.ndarray) -> np.ndarray:
        if self.top:
            return np.full_like(stocks, self.top)
        return stocks // (self.groups if self.is_fixed else group_count(stocks))

    def stocks_in_band(self, stocks: np.ndarray) -> np.ndarray:
        """Return how many stocks are on a side, or within the buffer beyond it."""
        wider = self.stocks_on_side(stocks) + np.round(self.buffer * stocks).astype(int)
        return np.minimum(wider, stocks // self.sides)

    def ranks_of_group(self, group: int, stocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a group's first rank, and the one after its last, from 0. Groups are cut from both ends alike."""

        def from_below(border: int) -> np.ndarray:
            return border * stocks // self.groups

        def from_above(border: int) -> np.ndarray:
            return stocks - from_below(self.groups - border)

        first = from_below(group) if 2 * group < self.groups else from_above(group)
        stop = from_below(group + 1) if 2 * (group + 1) <= self.groups else from_above(group + 1)
        return first, stop


def group_count(stocks: np.ndarray) -> np.ndarray:
    """Return, for each number of stocks, as many groups as leave a handful in each."""
    return np.select([stocks >= groups * _STOCKS_PER_GROUP for groups in (10, 5, 3)], [10, 5, 3], 2)


def checked_sort(options: PositionOptions, stocks_by_date: np.ndarray) -> Sort:
    """Return the options' sort, and refuse one for which no date has enough stocks."""
    sort = Sort.of(options, stocks_by_date)
    most_stocks = stocks_by_date.max()
    if (options.groups or options.top) and most_stocks < sort.least_stocks:
        raise UserError(
            f"--groups and --top need {sort.least_stocks} stocks, and no date has over {most_stocks}. Lower them."
        )
    return sort


@dataclass(frozen=True)
class Side:
    """The long or the short side of every date's portfolio."""

    held: np.ndarray  # places among the candidates, in order
    weights: np.ndarray  # one for each of those. They add up to 1 on each date.


@dataclass(frozen=True)
class Candidates:
    """The samples that portfolios are formed from. They do not depend on any score."""

    rows: np.ndarray  # their places among all samples
    frame: pd.DataFrame
    sections: CrossSections
    holding: Holding
    sort: Sort
    weighting: str

    @classmethod
    def among(
        cls,
        frame: pd.DataFrame,
        sections: CrossSections,
        holding: Holding,
        sort: Sort,
        weighting: str,
        is_traded: np.ndarray | None = None,
    ) -> "Candidates | None":
        """Choose the samples that can be held, or return None if no date has enough.

        `frame` has date and end_row. It may have market_cap. What became of a stock later has no part in this.
        `is_traded` marks the dates that may have a portfolio; by default all do.
        """
        is_usable = np.ones(len(frame), bool) if is_traded is None else is_traded[sections.day]
        if weighting == BY_VALUE:
            is_usable &= frame["market_cap"].to_numpy() > 0
        is_usable &= (sections.sums(is_usable) >= sort.least_stocks)[sections.day]
        if not is_usable.any():
            return None
        if not is_usable.all():
            frame = frame[is_usable]
            sections = CrossSections(frame["date"])
        return cls(np.flatnonzero(is_usable), frame, sections, holding, sort, weighting)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.sections.dates, self.holding)

    @cached_property
    def end_rows(self) -> np.ndarray:
        return self.frame["end_row"].to_numpy()

    @cached_property
    def sizes(self) -> np.ndarray:
        """What a stock's weight within its group is in proportion to."""
        if self.weighting == BY_VALUE:
            return self.frame["market_cap"].to_numpy(np.float64)
        return np.ones(len(self.frame))

    @cached_property
    def previous(self) -> np.ndarray:
        """For each candidate, the same stock's place on the date of the portfolio that is replaced, or NONE."""
        stock = self.holding.table.stock_of(self.end_rows)
        keys = stock_day_keys(stock, self.sections.day)
        order = keys.argsort(kind="stable")
        wanted = stock_day_keys(stock, self.schedule.replaced[self.sections.day])
        found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
        return np.where(keys[found] == wanted, found, NONE)

    def ranked(self, score: Ranked) -> Ranked:
        """Rank the candidates among themselves, by a score of all samples."""
        if score.sections is self.sections:
            return score
        has_whole_dates = (score.counts[score.sections.dates.isin(self.sections.dates)] == self.sections.stocks).all()
        if has_whole_dates:  # so the ranks stay the same
            rows = self.rows
            return Ranked(self.sections, score.values[rows], score.lower[rows], score.tied[rows], self.sections.stocks)
        return self.sections.rank(score.values[self.rows])

    def policy(self, score: Ranked) -> Policy:
        """Return the policy that holds the long and the short side that a score of all samples forms."""
        long, short = self.sides(score)
        targets = np.zeros((len(self.sections.dates), len(self.holding.prices.stocks)))
        targets.ravel()[self._cells[long.held]] = long.weights
        if not self.holding.fund.benchmark:
            targets.ravel()[self._cells[short.held]] -= short.weights  # tied stocks may be on both sides
        return lambda portfolio, held: targets[portfolio:]

    def note_on_cash(self, score: Ranked) -> str | None:
        """Say how much money a side leaves idle, if it has too few stocks for the largest weight."""
        largest = self.holding.fund.max_weight
        if not largest or self.weighting == OPTIMAL:
            return None
        sides = self.sides(score)[: self.sort.sides]
        invested = min(side.weights.sum() / max(len(np.unique(self.sections.day[side.held])), 1) for side in sides)
        if not 0 < invested < 1 - _NOTABLE_CASH:
            return None
        return (
            f"With --max_weight={largest:g}, {self.weighting} weights invest only {invested:.0%} of the money, and the "
            "rest earns nothing. Raise it, or hold more stocks with --top."
        )

    def by_date_and_stock(self, values: np.ndarray, elsewhere: float) -> np.ndarray:
        """Lay out a value of each candidate as [portfolios, the market's stocks]."""
        grid = np.full((len(self.sections.dates), len(self.holding.prices.stocks)), elsewhere, values.dtype)
        grid.ravel()[self._cells] = values
        return grid

    @cached_property
    def _cells(self) -> np.ndarray:
        """Each candidate's place in a flat matrix of [portfolios, the market's stocks]."""
        _, stock = self.holding.prices.cells(self.end_rows)
        return self.sections.day.astype(np.int64) * len(self.holding.prices.stocks) + stock

    def sides(self, score: Ranked) -> tuple[Side, Side]:
        """Return the long and the short side that a score of all samples forms."""
        if self.weighting == BY_SCORE:
            return self._by_score(score.values[self.rows])
        score = self.ranked(score)
        higher = self.sections.stocks[self.sections.day] - score.lower - score.tied
        return self._sorted_side(higher, score.tied), self._sorted_side(score.lower, score.tied)

    def _sorted_side(self, ahead: np.ndarray, tied: np.ndarray) -> Side:
        """Return one side of a sort. `ahead` counts the stocks that are nearer to this side's end of the order.

        Stocks with equal scores share their ranks, so each is held in part. Otherwise their ids would pick among them.
        """
        day = self.sections.day
        on_side = self.sort.stocks_on_side(self.sections.stocks)
        in_band = self.sort.stocks_in_band(self.sections.stocks)
        near = np.flatnonzero(ahead < in_band[day])

        def part_within(ranks: np.ndarray) -> np.ndarray:
            return np.clip((ranks[day[near]] - ahead[near]) / tied[near], 0, 1)

        parts = part_within(on_side)
        if self.sort.buffer:
            parts = self._with_those_that_stay(near, parts, part_within(in_band))
        held = near[parts > 0]
        return self._side(held, parts[parts > 0] * self.sizes[held])

    def _with_those_that_stay(self, near: np.ndarray, entering: np.ndarray, in_band: np.ndarray) -> np.ndarray:
        """Add the stocks that the buffer keeps.

        It goes date by date, since a stock stays only if the portfolio that is replaced has it.
        """
        parts = np.zeros(len(self.frame))
        parts[near] = entering
        undecided = np.flatnonzero((entering < in_band) & (self.previous[near] != NONE))
        undecided = undecided[self.sections.day[near[undecided]].argsort(kind="stable")]
        rows = near[undecided]
        previous = self.previous[rows]
        least = entering[undecided]
        most = in_band[undecided]
        date_starts = np.flatnonzero(np.diff(self.sections.day[rows], prepend=-1))
        for today in starmap(slice, pairwise([*date_starts, len(rows)])):
            parts[rows[today]] = np.maximum(least[today], np.minimum(parts[previous[today]], most[today]))
        return parts[near]

    def _by_score(self, score: np.ndarray) -> tuple[Side, Side]:
        """Return sides that hold every stock, in proportion to its score less its date's mean."""
        centred = self.sections.centred(score)
        # With equal scores, rounding may leave them all a little above or below their mean. Such a date holds nothing.
        has_both_sides = (self.sections.sums(centred > 0) > 0) & (self.sections.sums(centred < 0) > 0)
        centred *= has_both_sides[self.sections.day]
        long = np.flatnonzero(centred > 0)
        short = np.flatnonzero(centred < 0)
        return self._side(long, centred[long]), self._side(short, -centred[short])

    def _side(self, held: np.ndarray, amounts: np.ndarray) -> Side:
        """Scale each date's amounts to 1. What exceeds the largest weight goes to the other stocks, if it can."""
        day = self.sections.day[held]
        weights = amounts / np.bincount(day, amounts)[day]
        largest = self.holding.fund.max_weight or np.inf
        while (weights > largest).any():
            is_free = weights < largest
            left = 1 - largest * np.bincount(day, ~is_free)
            free_amounts = np.where(is_free, np.bincount(day, amounts * is_free)[day], 1)
            weights = np.where(is_free, amounts * left[day] / free_amounts, largest)
        return Side(held, weights)


class WithinSectors:
    """Ranks scores among the stocks of their date and their sector. `sector` has a number for each sample."""

    def __init__(self, sections: CrossSections, sector: np.ndarray) -> None:
        self._sections = sections
        rows_of_sectors = pd.Series(sector).groupby(sector).indices.values()
        self._sectors = [(rows, CrossSections(pd.Series(sections.day[rows]))) for rows in rows_of_sectors]

    def rank(self, values: pd.Series | np.ndarray) -> Ranked:
        """Rank all stocks by their percentiles within their sectors."""
        values = np.asarray(values)
        percentiles = np.empty(len(values))
        for rows, sector in self._sectors:
            percentiles[rows] = sector.rank(values[rows]).percentiles
        return self._sections.rank(percentiles)


def main_weighting(options: PositionOptions, own: str) -> str:
    """Return the main strategy's weighting. A model is judged by its `own`, unless the options describe another."""
    asks_for_sort = options.groups or options.top or options.buffer or (options.hold and own == OPTIMAL)
    return options.weighting or (EQUAL if asks_for_sort else own)


def note_on_weighting(options: PositionOptions, own: str) -> str | None:
    """Say so if options that only a sort has take the optimiser from a model."""
    if options.weighting or own != OPTIMAL or main_weighting(options, own) == OPTIMAL:
        return None
    given = " and ".join(f"--{name}" for name in ("groups", "top", "buffer", "hold") if getattr(options, name))
    return f"With {given}, the main strategy is a sort with equal weights, and not the run's optimiser."
