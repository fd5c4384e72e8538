"""From a date's scores to its portfolio. The backtest and `predict --positions` both use this."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np
import pandas as pd

from stocklstm.config.commands import PositionOptions
from stocklstm.data.convert.keys import stock_day_keys
from stocklstm.errors import UserError
from stocklstm.evaluation.cross_sections import CrossSections, Ranked
from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.schedule import NONE, Schedule

EQUAL = "equal"
BY_VALUE = "value"
BY_SCORE = "score"
_STOCKS_PER_GROUP = 5


@dataclass(frozen=True)
class Sort:
    """How each date's stocks are divided by score."""

    groups: int
    top: int | None = None  # hold this many stocks on each side, in place of the highest and the lowest group
    buffer: float = 0.0  # a stock that is held stays while it is within this share of the stocks beyond its side

    @classmethod
    def of(cls, options: PositionOptions, stocks_by_date: np.ndarray) -> "Sort":
        return cls(options.groups or group_count(float(np.median(stocks_by_date))), options.top, options.buffer)

    @property
    def least_stocks(self) -> int:
        return max(self.groups, 2 * (self.top or 0))

    def stocks_on_side(self, stocks: np.ndarray) -> np.ndarray:
        return np.full_like(stocks, self.top) if self.top else stocks // self.groups

    def stocks_in_band(self, stocks: np.ndarray) -> np.ndarray:
        wider = self.stocks_on_side(stocks) + np.round(self.buffer * stocks).astype(int)
        return np.minimum(wider, stocks // 2)

    def ranks_of_group(self, group: int, stocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its first rank, and the one after its last, from 0. Groups are cut from both ends alike."""

        def from_below(border: int) -> np.ndarray:
            return border * stocks // self.groups

        def from_above(border: int) -> np.ndarray:
            return stocks - from_below(self.groups - border)

        first = from_below(group) if 2 * group < self.groups else from_above(group)
        stop = from_below(group + 1) if 2 * (group + 1) <= self.groups else from_above(group + 1)
        return first, stop


def group_count(stocks_per_date: float) -> int:
    """As many groups as leave a handful of stocks in each."""
    for groups in (10, 5, 3):
        if stocks_per_date >= groups * _STOCKS_PER_GROUP:
            return groups
    return 2


def checked_sort(options: PositionOptions, stocks_by_date: np.ndarray) -> Sort:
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
        cls, frame: pd.DataFrame, sections: CrossSections, holding: Holding, sort: Sort, weighting: str
    ) -> "Candidates | None":
        """`frame` has date and end_row. It may have forward_return and market_cap. None if no date has enough."""
        is_usable = np.ones(len(frame), bool)
        if "forward_return" in frame:
            is_usable &= frame["forward_return"].notna().to_numpy()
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
        """For each, the same stock on the date of the portfolio that is replaced, or NONE."""
        stock = self.holding.table.stock_of(self.end_rows)
        keys = stock_day_keys(stock, self.sections.day)
        order = keys.argsort(kind="stable")
        wanted = stock_day_keys(stock, self.schedule.replaced[self.sections.day])
        found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
        return np.where(keys[found] == wanted, found, NONE)

    def ranked(self, score: Ranked) -> Ranked:
        """`score` is of all samples."""
        if score.sections is self.sections:
            return score
        has_whole_dates = (score.counts[score.sections.dates.isin(self.sections.dates)] == self.sections.stocks).all()
        if has_whole_dates:  # so the ranks stay the same
            rows = self.rows
            return Ranked(self.sections, score.values[rows], score.lower[rows], score.tied[rows], self.sections.stocks)
        return self.sections.rank(score.values[self.rows])

    def sides(self, score: Ranked) -> tuple[Side, Side]:
        """The long and the short one. `score` is of all samples."""
        if self.weighting == BY_SCORE:
            return self._by_score(score.values[self.rows])
        score = self.ranked(score)
        higher = self.sections.stocks[self.sections.day] - score.lower - score.tied
        return self._sorted_side(higher, score.tied), self._sorted_side(score.lower, score.tied)

    def _sorted_side(self, ahead: np.ndarray, tied: np.ndarray) -> Side:
        """`ahead` counts the stocks that are nearer to this side's end of the order.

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
        """Date by date, since a stock stays only if the portfolio that is replaced has it."""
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
        """Every stock is held, in proportion to its score less its date's mean."""
        centred = self.sections.centred(score)
        # With equal scores, rounding may leave them all a little above or below their mean. Such a date holds nothing.
        has_both_sides = (self.sections.sums(centred > 0) > 0) & (self.sections.sums(centred < 0) > 0)
        centred *= has_both_sides[self.sections.day]
        long = np.flatnonzero(centred > 0)
        short = np.flatnonzero(centred < 0)
        return self._side(long, centred[long]), self._side(short, -centred[short])

    def _side(self, held: np.ndarray, amounts: np.ndarray) -> Side:
        day = self.sections.day[held]
        return Side(held, amounts / np.bincount(day, amounts)[day])


class WithinSectors:
    """Ranks scores among the stocks of their date and their sector. `sector` has a number for each sample."""

    def __init__(self, sections: CrossSections, sector: np.ndarray) -> None:
        self._sections = sections
        rows_of_sectors = pd.Series(sector).groupby(sector).indices.values()
        self._sectors = [(rows, CrossSections(pd.Series(sections.day[rows]))) for rows in rows_of_sectors]

    def rank(self, values: pd.Series | np.ndarray) -> Ranked:
        """The percentiles within the sectors, as one ranking of all stocks."""
        values = np.asarray(values)
        percentiles = np.empty(len(values))
        for rows, sector in self._sectors:
            percentiles[rows] = sector.rank(values[rows]).percentiles
        return self._sections.rank(percentiles)


def main_weighting(options: PositionOptions, is_for_portfolio: bool) -> str:
    """A model that was trained for a portfolio is judged by that one, unless the options describe a sort."""
    asks_for_sort = options.groups or options.top or options.buffer
    return options.weighting or (BY_SCORE if is_for_portfolio and not asks_for_sort else EQUAL)
