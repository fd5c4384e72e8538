"""Convert a price file: read it, clean it, and build its features and labels.

Rows come in chunks of whole stocks, but a market mean or a quantile needs all stocks of a date. So a first scan
gathers those, and a second makes the labels and the formulas' inputs. Each cleans the rows anew, to save storing them.
If the first finds a missing day or several currencies, it runs again with that knowledge.

For a tail, the first scan still cleans every row, since some rules judge a stock or the file by all its years. It
stores the few rows that are kept, and only those get features and labels.
"""

import pickle
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from stocklstm.common import console
from stocklstm.common.threads import prefetch
from stocklstm.ingest.column_names import simple_name
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.features import built_in_node
from stocklstm.ingest.history import VWAP, History, MarketMeans, traits_of, with_levels
from stocklstm.ingest.layouts.returns import ADJUSTED, RAW
from stocklstm.ingest.own_formulas import FROM_FILE
from stocklstm.ingest.periods import market_clock
from stocklstm.ingest.prices.cleaning import Cleaner, Prices
from stocklstm.ingest.prices.delisting_returns import delisting_doubts
from stocklstm.ingest.prices.false_returns import are_tickers
from stocklstm.ingest.prices.obstacles import extreme_moves, has_true_price
from stocklstm.ingest.prices.price_labels import TOO_FEW_STOCKS, LabelMaker, forward_returns, past_halts
from stocklstm.ingest.prices.price_schema import (
    PriceSchema,
    column_warnings,
    for_period,
    make_price_schema,
    name_clash_warnings,
    require_possible_horizon,
    require_same_returns,
)
from stocklstm.ingest.prices.trading_returns import better_return_warnings
from stocklstm.ingest.prices.whole_file import Sightings, price_doubts
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.rows import Converted, Rows
from stocklstm.ingest.side_files.actions import read_actions
from stocklstm.ingest.side_files.delistings import read_delistings
from stocklstm.ingest.side_files.universe import Universe
from stocklstm.ingest.staging.records import Staged
from stocklstm.ingest.staging.sorted_rows import SortedRows
from stocklstm.ingest.table import Obstacle
from stocklstm.ingest.tail import Cut


def convert_prices(job: Job) -> Converted:
    """Read a price file and run its first scan. The second runs as the rows are asked for."""
    options = job.options
    schema = make_price_schema(job)
    require_same_returns(job, schema)
    job.warnings.extend(name_clash_warnings(schema, job.header))
    job.check_features(schema.features, schema.label)
    require_possible_horizon(job, schema.horizon, periods=None)

    sorted_rows = SortedRows(Staged(job, schema.wanted_columns), job)
    calendar = sorted_rows.calendar
    assert calendar is not None  # a price file is not recognised without dates
    require_possible_horizon(job, schema.horizon, len(calendar))
    schema = for_period(job, schema, sorted_rows.period)
    universe = Universe.read(options, sorted_rows.ids, calendar, job.warnings, job.doubts) if options.universe else None

    scans = _PriceScans(job, schema, sorted_rows, universe)
    is_only_the_close = scans.facts.repeats_the_close and schema.return_source is not ADJUSTED
    job.doubts.extend(price_doubts(scans.seen, scans.facts, schema, sorted_rows))
    job.doubts.extend(delisting_doubts(schema, options, job.counts, scans.exits))
    job.warnings.extend(better_return_warnings(schema, is_only_the_close))
    job.warnings.extend(schema.layout.caveats(schema.roles, schema.features, calendar[0]))
    if options.common_stocks and simple_name(schema.roles.get("exchange_code", "")) == "hexcd":
        job.warnings.append("HEXCD is today's exchange, so common stocks go by SHRCD alone. Export EXCHCD too.")
    if len(sorted_rows.ids) == 1:
        job.warnings.append("the file has one stock, so features against the market, such as excess_1, are zero.")
    job.counts["weekend dates of a few stocks, market days for all"] += _count_thin_weekends(
        calendar, scans.stocks_on_day
    )

    return Converted(
        sorted_rows=sorted_rows,
        rows=scans.rows(),
        kind=schema.layout.kind,
        returns=_describe_returns(schema, job.header, is_only_the_close),
        features=schema.features,
        own_features=schema.own_features,
        label=schema.label,
        classes=scans.label_maker.classes,
        horizon=schema.horizon,
        span=schema.horizon,
        left_out=schema.left_out,
        built_in=scans.built_in,
        universe=universe,
        column_warnings=column_warnings(schema, options),
    )


class _PriceScans:
    """The two scans of a price file. Making it runs the first, and `rows` is the second."""

    def __init__(self, job: Job, schema: PriceSchema, sorted_rows: SortedRows, universe: Universe | None) -> None:
        assert sorted_rows.calendar is not None
        self._job = job
        self._schema = schema
        self._sorted_rows = sorted_rows
        self._calendar = sorted_rows.calendar
        names = [name for name in schema.features if name not in schema.own_features]
        self.built_in = {name: built_in_node(job.formulas.graph, name) for name in names}
        self._clock = market_clock(self._calendar)
        # A closure of the whole market ends no listing. With one stock, the file's dates cannot tell.
        periods = self._clock if len(sorted_rows.ids) == 1 else np.arange(len(self._calendar))
        self._cleaner = Cleaner(
            schema=schema,
            options=job.options,
            market_days=periods * sorted_rows.period.market_days,
            are_tickers=are_tickers(sorted_rows.ids),
            delistings=read_delistings(job, sorted_rows, schema.layout) if job.options.delistings else None,
            actions=read_actions(job, sorted_rows) if job.options.actions else None,
            universe=universe,
        )
        counts = self._survey()
        self.facts = self.seen.facts(self._calendar, schema.is_daily)
        if self.facts.change_the_reading(self.seen):
            self._cleaner = replace(self._cleaner, facts=self.facts)
            counts = self._survey()
        job.counts.update(counts)
        self._labeller = self.label_maker.labeller()

    def rows(self) -> Iterator[Rows]:
        chunks: Iterator[Prices] = (pickle.loads(file.read_bytes()) for file in self._files_of_tail)
        if not self._sorted_rows.cut:  # the first scan has counted what cleaning does
            chunks = self._cleaned_chunks(Sightings(len(self._calendar)), Counter())
        return (self._finish(prices, *self._forward_returns(prices, Counter())) for prices in chunks)

    def _survey(self) -> Counter[str]:
        """Gather what needs all stocks of a date, and return the rows that each rule touched."""
        days = len(self._calendar)
        counts: Counter[str] = Counter()
        self.seen = Sightings(days)
        self.label_maker = LabelMaker(self._job.options, days, self._job.folder)
        self.stocks_on_day = np.zeros(days, np.int64)
        self.exits = 0  # stocks that end before the file does
        self._market = MarketMeans(days)
        self._files_of_tail: list[Path] = []
        with console.progress("Cleaning", len(self._sorted_rows.ids), " stocks") as bar:
            for prices, kept, forward in prefetch(self._surveyed_chunks(counts)):
                self._market.add(prices.day, prices.columns, prices.eligible)
                self.label_maker.observe(kept.day, forward, kept.eligible)
                self.stocks_on_day += np.bincount(prices.day, minlength=days)
                last_days = prices.day[~_has_later_rows(prices.stock)]
                self.exits += int((last_days < days - 1).sum())
                bar.update(int(prices.stock[-1]) + 1 - bar.n)
        return counts

    def _surveyed_chunks(self, counts: Counter[str]) -> Iterator[tuple[Prices, Prices, np.ndarray]]:
        """Yield each chunk, those of its rows that the table gets, and their forward returns."""
        cut = self._sorted_rows.cut
        for prices in self._cleaned_chunks(self.seen, counts):
            kept = self._tail_of(prices, cut) if cut else prices
            if cut:
                self._files_of_tail.append(self._job.folder / f"tail-{len(self._files_of_tail)}.tmp")
                self._files_of_tail[-1].write_bytes(pickle.dumps(kept))
            yield prices, kept, self._forward_returns(kept, counts)[0]

    def _cleaned_chunks(self, seen: Sightings, counts: Counter[str]) -> Iterator[Prices]:
        for chunk in self._sorted_rows.read(counts):
            yield self._cleaner.clean(chunk, seen, counts)

    def _forward_returns(self, prices: Prices, counts: Counter[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' forward returns, and the days by which each overruns the horizon."""
        horizon = self._schema.horizon
        ret = prices.columns["ret"]
        clock = self._clock[prices.day]
        forward = forward_returns(prices.firm, clock, ret, horizon, self._clock[-1])

        has_price = has_true_price(prices.obstacles, ret)
        is_unbought = ~has_price & ~np.isnan(forward) & (prices.obstacles != Obstacle.SUSPENDED)
        counts["no label: no true price to buy at"] += int(is_unbought.sum())
        forward[~has_price] = np.nan

        first, last, returns = past_halts(prices.firm, clock, ret, has_price, horizon, self._clock[-1])
        counts["labels that run past a halt, to the next price"] += len(first)
        forward[first] = returns
        overrun = np.zeros(len(ret), np.int32)
        overrun[first] = np.maximum(prices.day[last] - prices.day[first] - horizon, 0)
        return forward, overrun

    def _finish(self, prices: Prices, forward: np.ndarray, overrun: np.ndarray) -> Rows:
        # Rows that fail a filter get a label too: whether a sample is used is decided on its window's last day.
        labels = self._labeller(prices.day, forward)
        self._job.counts[TOO_FEW_STOCKS] += int((labels.missing & ~np.isnan(forward)).sum())
        extras = {"ret": prices.columns["ret"], "forward_return": forward, "eligible": prices.eligible}
        if "market_cap" in prices.columns:
            extras["market_cap"] = prices.columns["market_cap"]
        traits = traits_of(prices.firm, prices.columns) | {"obstacle": prices.obstacles}
        if self._sorted_rows.period.name == "day":
            traits["extreme_move"] = extreme_moves(prices.columns)
            if {"high", "low"} <= prices.columns.keys():
                traits["has_one_price"] = prices.columns["high"] == prices.columns["low"]
        # HEXCD is a stock's latest exchange, so it would look ahead.
        exchange = prices.columns.get("delisting_exchange", prices.columns.get("exchange_code"))
        if exchange is not None and simple_name(self._schema.roles.get("exchange_code", "")) != "hexcd":
            traits["exchange"] = exchange
        return Rows(
            stock=prices.stock,
            day=prices.day,
            features=prices.own_features,
            labels=labels,
            extras=extras,
            traded=prices.traded,
            eligible=prices.eligible,
            overrun=overrun,
            traits=traits,
            inputs=self._inputs(prices),
            firm=prices.firm,
        )

    def _inputs(self, prices: Prices) -> dict[str, np.ndarray]:
        """Return what the formulas read of these rows."""
        columns = prices.columns if "log_level" in prices.columns else self._with_levels(prices)
        vwap = [values for name, values in prices.inputs.items() if name.casefold() == FROM_FILE + VWAP]
        history = History(columns | dict(zip([VWAP], vwap, strict=False)), self._market.on(prices.day))
        nodes = [*self.built_in.values(), *self._job.formulas.nodes.values()]
        return prices.inputs | history.inputs({name for node in nodes for name in node.columns})

    def _with_levels(self, prices: Prices) -> dict[str, np.ndarray]:
        source = self._schema.return_source
        is_as_traded = source not in (RAW, ADJUSTED)
        return with_levels(prices.firm, prices.columns, is_as_traded)

    def _tail_of(self, prices: Prices, cut: Cut) -> Prices:
        """Return the rows that a cut keeps. Their levels are still compounded from each stock's first row."""
        rows = cut.kept_rows(prices.stock, prices.day)

        def of_each(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name: values[rows] for name, values in columns.items()}

        return Prices(
            stock=prices.stock[rows],
            firm=prices.firm[rows],
            day=prices.day[rows],
            columns=of_each(self._with_levels(prices)),
            own_features=of_each(prices.own_features),
            inputs=of_each(prices.inputs),
            traded=prices.traded[rows],
            eligible=prices.eligible[rows],
            obstacles=prices.obstacles[rows],
        )


def _has_later_rows(stock: np.ndarray) -> np.ndarray:
    return np.append(stock[1:] == stock[:-1], False)


def _count_thin_weekends(calendar: np.ndarray, stocks_on_day: np.ndarray) -> int:
    """Count the weekend dates that have under half the stocks of one of the two dates before.

    They are in the calendar, so every stock without a row on them seems to have missed a market day.
    """
    stocks_before = np.maximum(np.roll(stocks_on_day, 1), np.roll(stocks_on_day, 2))
    is_thin = 2 * stocks_on_day < stocks_before
    return int((is_thin & ~np.is_busday(calendar)).sum())


def _describe_returns(schema: PriceSchema, header: Header, is_only_the_close: bool) -> str:
    if is_only_the_close:
        formula = schema.return_source.formula.format_map(schema.roles)
        return f"from {formula}, which only repeats the change in {schema.roles['close']}: {RAW.dividends}"
    # A table with one column for each stock has no column named `close` or `ret` that the user would know.
    has_one_column_a_stock = header.wide is not None and len(header.cells) == 3  # the stock, the date and one field
    if not has_one_column_a_stock:
        return schema.layout.describe_returns(schema.return_source, schema.roles)
    meanings = {role: "return" if role == "ret" else name for role, name in schema.roles.items()}
    described = {role: f"each stock's column, read as its {meaning}" for role, meaning in meanings.items()}
    return schema.layout.describe_returns(schema.return_source, described)
