"""Convert the user's files to the table: read, sort, clean, write."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

from stocklstm.config.options import ReadingOptions
from stocklstm.data.background import prefetch
from stocklstm.data.convert import feature_file, price_file
from stocklstm.data.convert.classes import find_classes
from stocklstm.data.convert.cleaning import Rules
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.deduplicate import SortedRows
from stocklstm.data.convert.delistings import DelistingTable
from stocklstm.data.convert.joins import AsOfJoin, read_joins, split_features
from stocklstm.data.convert.label_span import label_span
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.recognition import find_schema, read_headers
from stocklstm.data.convert.schema import (
    Schema,
    require_same_horizon,
)
from stocklstm.data.convert.staging import Staging
from stocklstm.data.convert.universe import Universe
from stocklstm.data.convert.writer import TableWriter
from stocklstm.data.read.chunks import first_filled_chunk
from stocklstm.data.read.header import Header
from stocklstm.data.read.sources import Source
from stocklstm.data.table import FACTS, ClassValue
from stocklstm.errors import UserError
from stocklstm.storage import stamp, write_json


def convert(name: str, sources: list[Source], options: ReadingOptions, folder: Path, trained_on: str | None) -> None:
    corrections = Corrections(options.reading_version)
    headers = read_headers(sources, options, folder, corrections.warnings)
    joined_files = read_joins(options)
    options, joined = split_features(options, joined_files, all_by_default=trained_on is None)
    schema, layout = find_schema(headers[0], options, corrections, len(headers) > 1, trained_on)
    if layout:
        price_file.require_same_returns(schema, layout, headers, options)
    staging = Staging(schema, options, folder)
    staging.read(headers)

    text = staging.text_columns()
    features = [feature for feature in schema.features if feature not in text]
    dropped = feature_file.extras_of_the_original(headers[0], schema, features, options, corrections)
    features = [feature for feature in features if feature not in dropped]
    for clash in {name.casefold() for name in joined} & {str(name).casefold() for name in (*features, schema.label)}:
        raise UserError(f"{name}: it has a column {clash!r}, and so has a file of --data.join. Rename one of them.")
    if not features + joined:
        raise UserError(f"{name}: no numeric column is left to be a feature. Check --data.features and --data.exclude.")
    counts = Counter({"rows read": staging.rows}) + staging.counts
    sorted_rows = SortedRows(staging, headers, options, corrections)
    period, span = sorted_rows.period, (schema.horizon, float(schema.horizon))
    universe = Universe.read(options, sorted_rows, schema.warnings) if options.universe else None
    classes: list[ClassValue] = []
    if layout is None:
        class_of_code = None
        if options.target == "classes":
            classes, class_of_code = find_classes(staging.labels, options.classes)
            if len(classes) < 2:
                held = f"only the class {classes[0]}" if classes else "no label"
                fix = "Name a column with two or more classes with --data.label."
                raise UserError(f"{name}: the label column {schema.label!r} holds {held}. {fix}")
        if period.name == "day" and trained_on is None:
            require_same_horizon(str(schema.label), schema.days_in_label, options.horizon)
        make_rows = partial(feature_file.make_rows, sorted_rows, schema, features, text, class_of_code, universe)
        span, rows = label_span(schema, options, period, make_rows(Counter()), corrections), make_rows(counts)
        warnings = feature_file.find_warnings(schema, features)
    else:
        if options.target == "classes":
            classes = [*range(len(options.thresholds) + 1 if options.thresholds else options.quantiles)]
        delistings = DelistingTable.read(options, sorted_rows, layout) if options.delistings else None
        rows = price_file.make_rows(
            sorted_rows, Rules(schema, layout, options, corrections, delistings, universe), folder, counts
        )
        warnings = price_file.find_warnings(schema, options)

    for file in joined_files:
        rows = map(AsOfJoin(file, joined, sorted_rows, counts, schema.warnings), rows)
    writer, written = TableWriter(sorted_rows.ids, sorted_rows.calendar, schema.label, classes), Counter[str]()
    with closing(prefetch(rows)) as coming:
        facts = writer.write(coming, folder, staging.rows, written)
    facts["warnings"] += corrections.warnings + schema.warnings + warnings
    facts |= {
        "source": name,
        "kind": schema.kind,
        "returns": layout and _describe_returns(layout, schema, headers[0]),
        "synthetic": _is_synthetic(headers[0]),
        "features": features + joined,
        "joins": [file.describe(joined) for file in joined_files],
        "label": schema.label,
        "classes": classes,
        "own_features": [feature for feature in features if feature in schema.own_features] + joined,
        "horizon": span[0],
        "span": float(span[1]),
        "period_facts": asdict(period),
        "left_out": _only_in_later_files(headers) | dict.fromkeys(text, "text") | dropped | schema.left_out,
        "counts": dict(counts + written),
    }
    for scratch in folder.glob("*.tmp"):
        scratch.unlink()
    write_json(folder / FACTS, stamp("table") | facts)


def _describe_returns(layout: Layout, schema: Schema, header: Header) -> str:
    roles = schema.roles
    if header.wide and len(header.cells) == 3:
        roles = {
            role: f"each stock's column, read as its {'return' if role == 'ret' else name}"
            for role, name in roles.items()
        }
    return layout.describe_returns(roles)


def _only_in_later_files(headers: list[Header]) -> dict[str, str]:
    first = {name.casefold() for name in headers[0].names}
    later = [name for header in headers for name in header.names if name.casefold() not in first]
    return dict.fromkeys(later, "not in the first file")


def _is_synthetic(header: Header) -> bool:
    """`stocklstm sample` marks its files by their tickers."""
    tickers = [name for name in header.names if name.casefold() == "ticker"][:1]
    chunk = first_filled_chunk(header, tickers) if tickers else None
    cells = chunk.columns[tickers[0]][:10].to_pylist() if chunk else []
    return any(re.fullmatch(r"SYNTH\d+", str(cell).strip(), re.IGNORECASE) for cell in cells)
