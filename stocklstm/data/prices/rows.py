"""Turn a price file's pieces into table rows. A first pass gathers what each date needs from all stocks."""

from collections import Counter
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path

import numpy as np

from stocklstm import console
from stocklstm.data.background import ahead
from stocklstm.data.classes import NO_LABEL
from stocklstm.data.market_clock import market_clock
from stocklstm.data.options import ReadingOptions
from stocklstm.data.pieces import Pieces
from stocklstm.data.prices.cleaning import Prices, clean
from stocklstm.data.prices.features import compute_feature
from stocklstm.data.prices.history import History, MarketMeans
from stocklstm.data.prices.labels import DailyQuantiles, classify, forward_returns
from stocklstm.data.schema import Schema
from stocklstm.data.table_writer import Rows


def price_rows(
    pieces: Pieces, schema: Schema, options: ReadingOptions, folder: Path, counts: Counter[str]
) -> Iterator[Rows]:
    assert pieces.calendar is not None
    clock = market_clock(pieces.calendar)

    def cleaned(tally: Counter[str]) -> Iterator[tuple[Prices, np.ndarray]]:
        for piece in pieces.read(tally):
            prices = clean(piece, schema, options, tally)
            yield (
                prices,
                forward_returns(prices.stock, clock[prices.day], prices.columns["ret"], schema.horizon, clock[-1]),
            )

    market = MarketMeans(len(clock))
    quantiles = DailyQuantiles(folder, len(clock), options.quantiles)
    stocks_on = np.zeros(len(clock), np.int64)
    with console.progress("Cleaning", len(pieces.ids), " stocks") as bar:
        for prices, forward in ahead(cleaned(counts)):
            market.add(prices.day, prices.columns, prices.eligible)
            stocks_on += np.bincount(prices.day, minlength=len(clock))
            if options.thresholds is None:
                quantiles.add(prices.day[prices.eligible], forward[prices.eligible])
            bar.update(int(prices.stock[-1]) + 1 - bar.n)
    thin = ~np.is_busday(pieces.calendar) & (2 * stocks_on < np.maximum(np.roll(stocks_on, 1), np.roll(stocks_on, 2)))
    counts["weekend dates of a few stocks, market days for all"] += int(thin.sum())
    borders = quantiles.borders() if options.thresholds is None else np.tile(options.thresholds, (len(clock), 1))

    def finished(prices: Prices, forward: np.ndarray) -> Rows:
        history = History(prices.stock, prices.columns, market.on(prices.day))
        features = {
            name: prices.own[name] if name in prices.own else compute_feature(name, history) for name in schema.features
        }
        # Rows that fail a filter get a label too: whether a sample is used is decided on its window's last day.
        label = classify(forward, borders[prices.day])
        counts["no label: too few stocks on the date"] += int(((label == NO_LABEL) & ~np.isnan(forward)).sum())
        has_later_rows = np.append(prices.stock[1:] == prices.stock[:-1], False)
        halted = np.isnan(forward) & prices.traded & has_later_rows & (clock[prices.day] + schema.horizon <= clock[-1])
        counts["no label: halted for the whole horizon"] += int(halted.sum())
        extras = {"ret": prices.columns["ret"], "forward_return": forward, "eligible": prices.eligible}
        if "market_cap" in prices.columns:
            extras["market_cap"] = prices.columns["market_cap"]
        return Rows(prices.stock, prices.day, features, label, extras, prices.traded, prices.eligible)

    return starmap(finished, cleaned(Counter()))
