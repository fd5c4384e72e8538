"""Build features and labels from prices, in two scans. The first finds each date's market means and quantiles."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from pathlib import Path

import numpy as np

from stocklstm import console
from stocklstm.config.options import ReadingOptions
from stocklstm.data.background import prefetch
from stocklstm.data.convert import delistings
from stocklstm.data.convert.cleaning import SPLIT_JUMPS, Prices, Rules, clean
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.deduplicate import SortedRows
from stocklstm.data.convert.features import BUILT_IN, compute_feature, supported_features
from stocklstm.data.convert.history import History, MarketMeans
from stocklstm.data.convert.labels import DailyQuantiles, classify, forward_returns
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.schema import ROLES, Schema, find_roles, horizon_in_name, require_same_horizon, simple_name
from stocklstm.data.convert.writer import Rows, numeric_label
from stocklstm.data.periods import market_clock
from stocklstm.data.read.header import Header
from stocklstm.data.table import NO_LABEL
from stocklstm.errors import UserError

_LABEL_NAMES = {"label", "target", "y", "class"}


def make_schema(
    header: Header, options: ReadingOptions, roles: dict[str, str], layout: Layout, corrections: Corrections
) -> Schema:
    if options.classes is not None:
        fix = "Use --data.quantiles or --data.thresholds."
        raise UserError(f"{header.source}: --data.classes is for label columns. {fix}")
    flags = {roles[role]: words for role, words in layout.flags.items() if role in roles}
    if options.common_stocks:
        flags |= layout.common_stock_flags(header, roles)
    has = set(roles) | ({"market_cap"} if {"shares", "close"} <= roles.keys() else set())
    for option, role in (("min_price", "close"), ("min_market_cap", "market_cap")):
        if getattr(options, option) is not None and role not in has:
            raise header.error(f"--data.{option} needs a {role} column", f"Name it with --data.columns.{role}.")

    supported = supported_features(has)
    # A column that is added by name wins over a built-in feature of that name.
    extra = options.extra_features or ()
    added = [header.require(item, "extra_features") if isinstance(item, int) else item for item in extra]
    clashes = [name for name in added if name in BUILT_IN and name in header.names]
    if clashes and not corrections.apply(2, f"the built-in {clashes[0]!r} stands in for the column of that name"):
        clashes = []

    def chosen(items: list[int | str] | None, option: str) -> list[str]:
        for item in items or []:
            if item in BUILT_IN and item not in (*supported, *clashes) and option != "exclude":
                needs = " and ".join(role for role in BUILT_IN[str(item)].needs if role not in has)
                raise header.error(f"the feature {item!r} needs a column for {needs}", "Export it too.")
        return [str(item) if item in BUILT_IN else header.require(item, option) for item in items or []]

    features = supported if options.features is None else chosen(options.features, "features")
    features = list(dict.fromkeys(features + chosen(options.extra_features, "extra_features")))
    excluded = chosen(options.exclude, "exclude")
    features = [name for name in features if name not in excluded]
    own = [name for name in features if name not in BUILT_IN or name in clashes]
    left_out = {name: "not needed" for name in header.names if name not in {*roles.values(), *own, *flags}}
    named = horizon_in_name(options.label or "")
    require_same_horizon(str(options.label), named, options.horizon)
    horizon = named or options.horizon or 5
    warnings = [
        f"the feature {name!r} is the file's own column, in place of the built-in one."
        if name in own
        else f"the feature {name!r} is the built-in one. For the file's column, add --data.extra_features+={name}."
        for name in features
        if name in BUILT_IN and name in header.names
    ]
    return Schema(
        layout.kind, roles, f"cumret_{horizon}d_y", horizon, features, own, left_out, warnings=warnings, flags=flags
    )


def make_rows(sorted_rows: SortedRows, rules: Rules, folder: Path, counts: Counter[str]) -> Iterator[Rows]:
    assert sorted_rows.calendar is not None
    schema, options = rules.schema, rules.options
    clock = market_clock(sorted_rows.calendar)

    def cleaned(tally: Counter[str]) -> Iterator[tuple[Prices, np.ndarray]]:
        for chunk in sorted_rows.read(tally):
            prices = clean(chunk, rules, tally)
            ret = prices.columns["ret"]
            yield prices, forward_returns(prices.stock, clock[prices.day], ret, schema.horizon, clock[-1])

    market = MarketMeans(len(clock))
    quantiles = DailyQuantiles(folder, len(clock), options.quantiles)
    stocks_on, exits, splits = np.zeros(len(clock), np.int64), 0, []
    with console.progress("Cleaning", len(sorted_rows.ids), " stocks") as bar:
        for prices, forward in prefetch(cleaned(counts)):
            market.add(prices.day, prices.columns, prices.eligible)
            stocks_on += np.bincount(prices.day, minlength=len(clock))
            exits += int((prices.day[np.append(np.diff(prices.stock) != 0, True)] < len(clock) - 1).sum())
            for row in np.flatnonzero(prices.split_like)[:1]:
                place = f"{sorted_rows.ids[prices.stock[row]]} on {sorted_rows.calendar[prices.day[row]]}"
                splits.append(f"{place} ({prices.columns['ret'][row]:+.0%})")
            if options.thresholds is None and options.target == "classes":
                quantiles.add(prices.day[prices.eligible], forward[prices.eligible])
            bar.update(int(prices.stock[-1]) + 1 - bar.n)
    if splits:
        schema.warnings.append(
            f"{counts[SPLIT_JUMPS]:,} closes jump by a split's ratio, such as {splits[0]}. If they are not adjusted "
            "for splits, or are adjusted twice, those returns are false. Export returns or adjusted closes, and name "
            "them with --data.columns.ret, ret_percent or adj_close."
        )
    schema.warnings.extend(delistings.find_warnings(schema.roles, options, rules.layout, counts, exits))
    schema.warnings.extend(rules.layout.caveats(schema.roles, schema.features, sorted_rows.calendar[0]))
    stocks_before = np.maximum(np.roll(stocks_on, 1), np.roll(stocks_on, 2))
    thin = ~np.is_busday(sorted_rows.calendar) & (2 * stocks_on < stocks_before)
    if len(sorted_rows.ids) == 1:
        schema.warnings.append("the file has one stock, so features against the market, such as excess_1, are zero.")
    counts["weekend dates of a few stocks, market days for all"] += int(thin.sum())
    borders = quantiles.borders() if options.thresholds is None else np.tile(options.thresholds, (len(clock), 1))

    built_in = [name for name in schema.features if name not in schema.own_features]

    def finished(prices: Prices, forward: np.ndarray) -> Rows:
        history = History(prices.stock, prices.columns, market.on(prices.day))
        with ThreadPoolExecutor(2) as pool:  # pandas' rolling statistics release the GIL
            built = {name: pool.submit(compute_feature, name, history) for name in built_in}
        features = {name: built[name].result() if name in built else prices.own[name] for name in schema.features}
        # Rows that fail a filter get a label too: whether a sample is used is decided on its window's last day.
        label = classify(forward, borders[prices.day])
        labels = {"label": label} if options.target == "classes" else numeric_label(forward)
        counts["no label: too few stocks on the date"] += int(
            ((labels["label"] == NO_LABEL) & ~np.isnan(forward)).sum()
        )
        has_later_rows = np.append(prices.stock[1:] == prices.stock[:-1], False)
        halted = np.isnan(forward) & prices.traded & has_later_rows & (clock[prices.day] + schema.horizon <= clock[-1])
        counts["no label: halted for the whole horizon"] += int(halted.sum())
        extras = {"ret": prices.columns["ret"], "forward_return": forward, "eligible": prices.eligible}
        if "market_cap" in prices.columns:
            extras["market_cap"] = prices.columns["market_cap"]
        return Rows(
            prices.stock, prices.day, features, extras=extras, traded=prices.traded, eligible=prices.eligible, **labels
        )

    return starmap(finished, cleaned(Counter()))


def find_warnings(schema: Schema, options: ReadingOptions) -> list[str]:
    warnings = []
    lacking = [name for name in BUILT_IN if name not in schema.features and name not in (options.exclude or ())]
    if lacking and options.features is None:
        roles = dict.fromkeys(role for name in lacking for role in BUILT_IN[name].needs if role not in schema.roles)
        cause = f"{len(lacking)} built-in features need columns that the file lacks ({', '.join(roles)})"
        warnings.append(f"{cause}: {', '.join(lacking)}.")
    return warnings + [
        f"labels are built from returns, and the column {name!r} is not used. To use it, set --data.label."
        for name in schema.left_out
        if simple_name(name) in _LABEL_NAMES
    ]


def require_same_returns(schema: Schema, layout: Layout, headers: list[Header], options: ReadingOptions) -> None:
    """Columns come from the first file. Ignoring a later file's extra return column would falsify its returns."""
    first = {simple_name(name) for name in headers[0].names}
    for header in (header for header in headers if {*map(simple_name, header.names)} - first):
        roles = find_roles(header, options, layout.all_names if options.reading_version > 1 else ROLES)
        source = layout.return_source(roles)
        for role in sorted({"delisting_return", "delisting_code", *(source.roles if source else ())} - {"close"}):
            if role in roles and role not in schema.roles and simple_name(roles[role]) not in first:
                cause = f"it has the column {roles[role]!r}, which bears on returns, and {headers[0].source} lacks it"
                raise UserError(f"{header.source}: {cause}. Add it to every file, or remove it from all.")
