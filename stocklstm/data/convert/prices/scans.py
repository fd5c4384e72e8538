"""The two scans of a price file.

Rows come in chunks of whole stocks, but a market mean or a quantile needs all stocks of a date. So the first scan
gathers those, and the second builds the features and the labels. Each cleans the rows anew, which saves storing them.
"""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import starmap

import numpy as np

from stocklstm import console
from stocklstm.data.background import prefetch
from stocklstm.data.convert.features import compute_feature
from stocklstm.data.convert.history import History, MarketMeans
from stocklstm.data.convert.prices.cleaning import Cleaner, Prices
from stocklstm.data.convert.prices.labels import TOO_FEW_STOCKS, Labeller, LabelMaker, forward_returns
from stocklstm.data.convert.rows import Labels, Rows
from stocklstm.data.convert.staging.sorted_rows import SortedRows
from stocklstm.data.convert.traits import traits_of
from stocklstm.data.periods import market_clock


@dataclass(frozen=True)
class Survey:
    """What the first scan learns about the whole file."""

    market: MarketMeans
    labeller: Labeller
    stocks_on_day: np.ndarray
    exits: int  # stocks that end before the file does
    first_split: str | None  # the first return that looks like a split, in words


class PriceScans:
    def __init__(self, sorted_rows: SortedRows, cleaner: Cleaner, counts: Counter[str]) -> None:
        assert sorted_rows.calendar is not None
        self._sorted_rows = sorted_rows
        self._calendar = sorted_rows.calendar
        self._clock = market_clock(sorted_rows.calendar)
        self._cleaner = cleaner
        self._schema = cleaner.schema
        self._counts = counts

    def survey(self, label_maker: LabelMaker) -> Survey:
        days = len(self._calendar)
        market = MarketMeans(days)
        stocks_on_day = np.zeros(days, np.int64)
        exits = 0
        first_split = None
        with console.progress("Cleaning", len(self._sorted_rows.ids), " stocks") as bar:
            for prices, forward in prefetch(self._cleaned_chunks(self._counts)):
                market.add(prices.day, prices.columns, prices.eligible)
                label_maker.observe(prices.day, forward, prices.eligible)
                stocks_on_day += np.bincount(prices.day, minlength=days)
                last_days = prices.day[~_has_later_rows(prices.stock)]
                exits += int((last_days < days - 1).sum())
                first_split = first_split or self._describe_first_split(prices)
                bar.update(int(prices.stock[-1]) + 1 - bar.n)
        return Survey(market, label_maker.labeller(), stocks_on_day, exits, first_split)

    def rows(self, survey: Survey) -> Iterator[Rows]:
        unused_counts: Counter[str] = Counter()  # the first scan has counted what cleaning does
        return starmap(partial(self._finish, survey), self._cleaned_chunks(unused_counts))

    def _cleaned_chunks(self, counts: Counter[str]) -> Iterator[tuple[Prices, np.ndarray]]:
        """Each chunk, with its rows' forward returns."""
        clock = self._clock
        for chunk in self._sorted_rows.read(counts):
            prices = self._cleaner.clean(chunk, counts)
            ret = prices.columns["ret"]
            forward = forward_returns(prices.stock, clock[prices.day], ret, self._schema.horizon, clock[-1])
            forward[prices.suspended] = np.nan  # nobody can buy at that close
            yield prices, forward

    def _describe_first_split(self, prices: Prices) -> str | None:
        if not prices.split_like.any():
            return None
        row = prices.split_like.argmax()
        stock = self._sorted_rows.ids[prices.stock[row]]
        return f"{stock} on {self._calendar[prices.day[row]]} ({prices.columns['ret'][row]:+.0%})"

    def _finish(self, survey: Survey, prices: Prices, forward: np.ndarray) -> Rows:
        features = self._features(prices, survey.market)
        # Rows that fail a filter get a label too: whether a sample is used is decided on its window's last day.
        labels = survey.labeller(prices.day, forward)
        self._count_missing_labels(prices, forward, labels)
        extras = {"ret": prices.columns["ret"], "forward_return": forward, "eligible": prices.eligible}
        if "market_cap" in prices.columns:
            extras["market_cap"] = prices.columns["market_cap"]
        traits = traits_of(prices.stock, prices.columns)
        return Rows(prices.stock, prices.day, features, labels, extras, prices.traded, prices.eligible, traits)

    def _features(self, prices: Prices, market: MarketMeans) -> dict[str, np.ndarray]:
        history = History(prices.stock, prices.columns, market.on(prices.day))
        built_in = [name for name in self._schema.features if name not in prices.own_features]
        with ThreadPoolExecutor(2) as pool:  # pandas' rolling statistics release the GIL
            coming = {name: pool.submit(compute_feature, name, history) for name in built_in}
        features = {name: future.result() for name, future in coming.items()} | prices.own_features
        return {name: features[name] for name in self._schema.features}

    def _count_missing_labels(self, prices: Prices, forward: np.ndarray, labels: Labels) -> None:
        no_return = np.isnan(forward)
        self._counts[TOO_FEW_STOCKS] += int((labels.missing & ~no_return).sum())
        ends_within_file = self._clock[prices.day] + self._schema.horizon <= self._clock[-1]
        halted = no_return & prices.traded & _has_later_rows(prices.stock) & ends_within_file
        self._counts["no label: halted for the whole horizon"] += int(halted.sum())


def _has_later_rows(stock: np.ndarray) -> np.ndarray:
    return np.append(stock[1:] == stock[:-1], False)
