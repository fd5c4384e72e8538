"""A feature file brings its own features and labels."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.cleaning import refuse_percentages
from stocklstm.data.convert.deduplicate import SortedRows
from stocklstm.data.convert.schema import Schema, find_horizon, is_label_name, simple_name
from stocklstm.data.convert.staging import CRSP_RETURNS
from stocklstm.data.convert.writer import Rows
from stocklstm.data.read.header import Header, fold_name
from stocklstm.data.table import FEATURE_FILE, NO_LABEL
from stocklstm.errors import UserError

_ORIGINAL_DROPS = (1, 3, 6, 7)  # the positions that the original script leaves out of its 43 columns
_CODE_NAMES = {"index", "level0", "permno", "permco", "gvkey", "cusip", "ncusip", "siccd", "shrcd", "exchcd", "distcd"}


def make_schema(header: Header, options: ReadingOptions, roles: dict[str, str], needs_label: bool) -> Schema:
    for name in ("thresholds", "common_stocks", "min_price", "min_market_cap", "quantiles"):
        if getattr(options, name) != getattr(ReadingOptions, name):
            fix = "Remove the option."
            raise UserError(f"{header.source}: --data.{name} is for price files, and this has labels. {fix}")
    names = header.names
    wanted = options.label or f"cumret_{options.horizon or 5}d_y"
    label = header.require(wanted, "label") if needs_label else header.lookup(wanted)
    roles = {role: name for role, name in roles.items() if role in ("id", "date", "forward_return", "market_cap")}
    labels = [name for name in names if is_label_name(name) and name != label]
    reserved = dict.fromkeys(labels, "another label") | ({label: "the label"} if label else {})
    reserved |= {name: f"the {role.replace('_', ' ')}" for role, name in roles.items() if role != "market_cap"}

    def columns(option: str) -> list[str]:
        return [header.require(item, option) for item in getattr(options, option) or []]

    left_out = dict(reserved)
    if options.features is not None:
        features = columns("features")
    else:
        if _is_original_header(names):
            left_out = {names[i]: "dropped, as in the original script" for i in _ORIGINAL_DROPS} | left_out
        features = [name for name in names if name not in left_out]
    features = list(dict.fromkeys(features + columns("extra_features")))
    for name in features:
        if name in reserved:
            raise UserError(f"{header.source}: {name!r} is {reserved[name]}. Take it out of the features.")
    left_out |= dict.fromkeys(columns("exclude"), "excluded") | reserved
    features = [name for name in features if left_out.get(name) != "excluded"]
    in_use = {*features, label, roles.get("id"), roles.get("date")}
    left_out = {name: left_out.get(name, "not in data.features") for name in names if name not in in_use}
    horizon = find_horizon(wanted, options)
    guessed = options.features is None and not _is_original_header(names)
    return Schema(FEATURE_FILE, roles, label, horizon, features, features, left_out, guessed, labels)


def make_rows(
    sorted_rows: SortedRows, schema: Schema, text: list[str], class_of_code: np.ndarray, counts: Counter[str]
) -> Iterator[Rows]:
    extras = {name: name for name in schema.other_labels}
    extras |= {role: schema.roles[role] for role in ("forward_return", "market_cap") if role in schema.roles}
    returns = [name for name in schema.features if simple_name(name) in CRSP_RETURNS]
    for chunk in sorted_rows.read(counts):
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
        features = {name: chunk.values[name] for name in schema.features if name not in text}
        label = class_of_code[chunk.label] if schema.label else np.full(len(chunk.day), NO_LABEL, np.int8)
        kept = {stored: chunk.values[name] for stored, name in extras.items() if name not in text}
        yield Rows(chunk.stock, chunk.day, features, label, kept)


def find_warnings(schema: Schema, features: list[str]) -> list[str]:
    codes = ", ".join(name for name in features if simple_name(name) in _CODE_NAMES and schema.guessed)
    return [f"these features look like identifiers or codes: {codes}. --data.exclude leaves them out."] if codes else []


def _is_original_header(names: list[str]) -> bool:
    folded = [fold_name(name) for name in names]
    return len(names) == 43 and folded[0] == "permno" and folded[-2:] == ["cumret_5d_y", "cumret_20d_y"]
