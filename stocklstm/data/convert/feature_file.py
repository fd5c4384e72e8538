"""A feature file brings its own features and labels."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.cleaning import refuse_percentages
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.deduplicate import SortedRows
from stocklstm.data.convert.schema import Schema, horizon_in_name, is_label_name, label_names, simple_name
from stocklstm.data.convert.staging import CRSP_RETURNS
from stocklstm.data.convert.universe import NOT_A_MEMBER, Universe
from stocklstm.data.convert.writer import Rows, numeric_label
from stocklstm.data.read.header import Header, fold_name
from stocklstm.data.table import FEATURE_FILE, NO_LABEL
from stocklstm.errors import UserError

_ORIGINAL_DROPS = (1, 3, 6, 7)  # the columns that the original script (see docs/training.md) drops from its 43
_ORIGINAL_NAMES = {"permno", "cumret_5d_y", "cumret_20d_y"}
_AS_ORIGINAL = "dropped, as in the original script"
_OUR_COLUMNS = {"id", "date", "forward_return", "eligible"}  # of a table.parquet made from prices
_CODE_NAMES = {"index", "level0", "permno", "permco", "gvkey", "cusip", "ncusip", "siccd", "shrcd", "exchcd", "distcd"}


def make_schema(
    header: Header, options: ReadingOptions, roles: dict[str, str], corrections: Corrections, needs_label: bool
) -> Schema:
    for name in ("thresholds", "common_stocks", "min_price", "min_market_cap", "quantiles", "delistings"):
        if getattr(options, name) != getattr(ReadingOptions, name):
            fix = "Remove the option."
            raise UserError(f"{header.source}: --data.{name} is for price files, and this has labels. {fix}")
    names, wanted = header.names, _label_name(header, options)
    label, days = header.require(wanted, "label") if needs_label else header.lookup(wanted), horizon_in_name(wanted)
    if not days and not options.horizon:
        raise UserError(f"{header.source}: the splits must know how many rows {wanted!r} spans. Set --data.horizon.")
    roles = {role: name for role, name in roles.items() if role in ("id", "date", "forward_return", "market_cap")}
    left_out: dict[str, str] = {}
    if set(names) >= _OUR_COLUMNS and corrections.apply(2, "the filter `eligible` is a feature"):
        roles["eligible"], left_out = "eligible", dict.fromkeys(("ret", "market_cap"), "stored beside the features")
    labels = [name for name in names if is_label_name(name) and name != label]
    reserved = dict.fromkeys(labels, "another label") | ({label: "the label"} if label else {})
    reserved |= {name: f"the {role.replace('_', ' ')}" for role, name in roles.items() if role != "market_cap"}
    reserved |= {"eligible": "the filter"} if "eligible" in roles else {}

    def columns(option: str) -> list[str]:
        return [header.require(item, option) for item in getattr(options, option) or []]

    dropped = _original_drops(names, roles, corrections) if options.features is None else []
    left_out = (
        dict.fromkeys(dropped, _AS_ORIGINAL) | left_out | reserved if options.features is None else reserved.copy()
    )
    features = [name for name in names if name not in left_out] if options.features is None else columns("features")
    features = list(dict.fromkeys(features + columns("extra_features")))
    for name in features:
        if name in reserved:
            raise UserError(f"{header.source}: {name!r} is {reserved[name]}. Take it out of the features.")
    left_out |= dict.fromkeys(columns("exclude"), "excluded") | reserved
    features = [name for name in features if left_out.get(name) != "excluded"]
    in_use = {*features, label, roles.get("id"), roles.get("date")}
    left_out = {name: left_out.get(name, "not in data.features") for name in names if name not in in_use}
    guessed, horizon = options.features is None and not dropped, options.horizon or days or 0
    return Schema(FEATURE_FILE, roles, label, horizon, features, features, left_out, days, guessed, labels)


def extras_of_the_original(
    header: Header, schema: Schema, features: list[str], options: ReadingOptions, corrections: Corrections
) -> dict[str, str]:
    """In another order, the original file is known only by its 36 numeric features, with the price beside them."""
    named = {fold_name(str(name)) for name in options.extra_features or ()}
    extras = [name for name in features if fold_name(name) == "prc" or name == schema.roles.get("market_cap")]
    excluded = [name for name, reason in schema.left_out.items() if reason == "excluded" and fold_name(name) != "prc"]
    others = [name for name in features + excluded if name not in extras and fold_name(name) not in named]
    extras = [name for name in extras if fold_name(name) not in named]
    is_original = schema.guessed and {*map(fold_name, header.names)} >= _ORIGINAL_NAMES and len(others) == 36
    applies = is_original and extras and corrections.apply(2, f"{' and '.join(extras)} counts among the features")
    return dict.fromkeys(extras if applies else [], _AS_ORIGINAL)


def make_rows(
    sorted_rows: SortedRows,
    schema: Schema,
    features: list[str],
    text: list[str],
    class_of_code: np.ndarray | None,
    universe: Universe | None,
    counts: Counter[str],
) -> Iterator[Rows]:
    """Without `class_of_code`, the label is a number."""
    extras = {name: name for name in schema.other_labels}
    extras |= {
        role: schema.roles[role] for role in ("forward_return", "market_cap", "eligible") if role in schema.roles
    }
    returns = [name for name in schema.features if simple_name(name) in CRSP_RETURNS]
    numbers = None
    for chunk in sorted_rows.read(counts):
        if class_of_code is None and schema.label and not numbers:
            numbers = _numeric_label(chunk.values[schema.label], schema, extras)
        for name in returns:
            coded = np.isin(chunk.values[name], (-44, -55, -66, -77, -88, -99))
            counts["CRSP return codes read as missing"] += int(coded.sum())
            chunk.values[name][coded] = np.nan
        if "forward_return" in extras:
            forward = chunk.values[extras["forward_return"]]
            refuse_percentages(forward, extras["forward_return"])
            impossible = (forward < -1) | np.isinf(forward)
            counts["forward returns below -1 or infinite, read as missing"] += int(impossible.sum())
            forward[impossible] = np.nan
        values = {name: chunk.values[name] for name in features}
        labels: dict[str, Any] = {"label": np.full(len(chunk.day), NO_LABEL, np.int8)}
        if numbers:
            labels = numeric_label(np.where(np.isinf(chunk.values[numbers]), np.nan, chunk.values[numbers]))
        elif schema.label and class_of_code is not None:
            labels["label"] = class_of_code[chunk.label]
        kept = {stored: chunk.values[name] for stored, name in extras.items() if name not in text}
        if "eligible" in kept:
            kept["eligible"] = kept["eligible"] == 1
        if universe:
            members = universe.holds(chunk.stock, chunk.day)
            counts[NOT_A_MEMBER] += int((~members).sum())
            kept["eligible"] = members & kept.get("eligible", True)
        yield Rows(chunk.stock, chunk.day, values, extras=kept, eligible=kept.get("eligible", True), **labels)


def _numeric_label(values: np.ndarray, schema: Schema, extras: dict[str, str]) -> str:
    """The column to predict, judged by the first stocks. A label of returns also serves as the forward return."""
    known, label = values[np.isfinite(values)], str(schema.label)
    holds_classes, notes = len(known) and (known == known.round()).all(), []
    if holds_classes and "forward_return" in extras:
        notes.append(f"{label!r} holds classes, so the target comes from {extras['forward_return']!r}.")
        label = extras["forward_return"]
    elif holds_classes:
        notes.append(f"{label!r} holds whole numbers. If they are classes, add a column forward_return to predict.")
    elif "forward_return" not in extras and len(known) and -1 <= known.min() < 0 and np.median(np.abs(known)) < 0.2:
        notes.append(f"{label!r} is taken for the forward return in the report. If it is not, add forward_return.")
        extras["forward_return"] = label
    schema.warnings.extend(note for note in notes if note not in schema.warnings)
    return label


def find_warnings(schema: Schema, features: list[str]) -> list[str]:
    codes = ", ".join(name for name in features if simple_name(name) in _CODE_NAMES and schema.guessed)
    return [f"these features look like identifiers or codes: {codes}. --data.exclude leaves them out."] if codes else []


def _label_name(header: Header, options: ReadingOptions) -> str:
    usual, labels = f"cumret_{options.horizon or 5}d_y", label_names(header)
    if options.label or header.lookup(usual) or len(labels) != 1:
        return options.label or usual
    # A horizon below the label's days may count weeks or months. One above them asks for another label.
    return usual if (options.horizon or 0) > (horizon_in_name(labels[0]) or math.inf) else labels[0]


def _original_drops(names: list[str], roles: dict[str, str], corrections: Corrections) -> list[str]:
    """The columns that the original script leaves out of its 43, if the file has them in its order."""
    added = [name for name in (roles.get("market_cap"), roles.get("forward_return")) if name]
    for extra in ([], added[:1], added[1:], added):
        own = [name for name in names if name not in extra]
        folded = [fold_name(name) for name in own]
        if len(own) == 43 and folded[0] == "permno" and folded[-2:] == ["cumret_5d_y", "cumret_20d_y"]:
            dropped = [own[i] for i in _ORIGINAL_DROPS]
            known = {name for name in own if fold_name(name) == "prc" or name == roles.get("date")}
            if not known <= set(dropped):
                return [] if corrections.apply(2, "reordered columns are dropped by their place") else dropped
            if not extra or corrections.apply(2, "an added column turns those that are dropped into features"):
                return dropped + extra
    return []
