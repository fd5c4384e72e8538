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
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.deduplicate import SortedRows
from stocklstm.data.convert.label_span import label_span
from stocklstm.data.convert.layouts import LAYOUTS
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.schema import (
    Schema,
    find_roles,
    horizon_in_name,
    is_known_name,
    label_names,
    require_same_horizon,
)
from stocklstm.data.convert.staging import Staging
from stocklstm.data.convert.writer import TableWriter
from stocklstm.data.read.chunks import read_small_chunks
from stocklstm.data.read.header import Header, read_header
from stocklstm.data.read.sources import Source
from stocklstm.data.table import FACTS, FEATURE_FILE, ClassValue
from stocklstm.errors import UserError
from stocklstm.storage import stamp, write_json


def convert(name: str, sources: list[Source], options: ReadingOptions, folder: Path, trained_on: str | None) -> None:
    headers = [read_header(source, options, partial(is_known_name, options=options)) for source in sources]
    corrections = Corrections(options.reading_version)
    schema, layout = _find_schema(headers[0], options, corrections, len(headers) > 1, trained_on)
    if layout:
        price_file.require_same_returns(schema, headers)
    staging = Staging(schema, options, folder)
    staging.read(headers)

    text = staging.text_columns()
    features = [feature for feature in schema.features if feature not in text]
    dropped = feature_file.extras_of_the_original(headers[0], schema, features, options, corrections)
    features = [feature for feature in features if feature not in dropped]
    if not features:
        raise UserError(f"{name}: no numeric column is left to be a feature. Check --data.features and --data.exclude.")
    counts = Counter({"rows read": staging.rows}) + staging.counts
    sorted_rows = SortedRows(staging, headers, options.date_format, corrections)
    period, span = sorted_rows.period, (schema.horizon, float(schema.horizon))
    classes: list[ClassValue]
    if layout is None:
        classes, class_of_code = find_classes(staging.labels, options.classes)
        if len(classes) < 2:
            held = f"only the class {classes[0]}" if classes else "no label"
            fix = "Name a column with two or more classes with --data.label."
            raise UserError(f"{name}: the label column {schema.label!r} holds {held}. {fix}")
        if period.name == "day" and trained_on is None:
            require_same_horizon(str(schema.label), schema.days_in_label, options.horizon)
        make_rows = partial(feature_file.make_rows, sorted_rows, schema, features, text, class_of_code)
        span, rows = label_span(schema, options, period, make_rows(Counter()), corrections), make_rows(counts)
        warnings = feature_file.find_warnings(schema, features)
    else:
        classes = [*range(len(options.thresholds) + 1 if options.thresholds else options.quantiles)]
        rows = price_file.make_rows(sorted_rows, schema, layout, options, folder, counts)
        warnings = price_file.find_warnings(schema, options)

    writer, written = TableWriter(sorted_rows.ids, sorted_rows.calendar, schema.label, classes), Counter[str]()
    with closing(prefetch(rows)) as coming:
        facts = writer.write(coming, folder, staging.rows, written)
    for scratch in folder.glob("*.tmp"):
        scratch.unlink()
    facts["warnings"] += corrections.warnings + schema.warnings + warnings
    facts |= {
        "source": name,
        "kind": schema.kind,
        "synthetic": _is_synthetic(headers[0]),
        "features": features,
        "label": schema.label,
        "classes": classes,
        "own_features": [feature for feature in features if feature in schema.own_features],
        "horizon": span[0],
        "span": float(span[1]),
        "period_facts": asdict(period),
        "left_out": _only_in_later_files(headers) | dict.fromkeys(text, "text") | dropped | schema.left_out,
        "counts": dict(counts + written),
    }
    write_json(folder / FACTS, stamp("table") | facts)


def _find_schema(
    header: Header, options: ReadingOptions, corrections: Corrections, many_files: bool, trained_on: str | None
) -> tuple[Schema, Layout | None]:
    """`trained_on` is the kind of file that a checkpoint was trained on, if any. A file to score needs no label."""
    roles = find_roles(header, options)
    has_label = label_names(header) or (options.label and header.lookup(options.label))
    if trained_on == FEATURE_FILE or (trained_on is None and has_label):
        if "id" not in roles and not many_files:
            raise header.error("no column names the stock", "Name it with --data.id_column.")
        return feature_file.make_schema(header, options, roles, corrections, needs_label=trained_on is None), None
    if not roles.keys() & {"ret", "close", "adj_close"} or (options.label and not horizon_in_name(options.label)):
        cause = f"no label column {options.label!r}" if options.label else "no label column (*_y), price or return"
        cause = "no price or return, which the checkpoint's features are built from" if trained_on else cause
        raise header.error(cause, "Name one with --data.label, --data.columns.close or --data.columns.ret.")
    if "date" not in roles:
        raise header.error("no date column", "Name it with --data.date_column.")
    layout = next(layout for layout in LAYOUTS if layout.matches(roles))
    return price_file.make_schema(header, options, roles, layout, corrections), layout


def _only_in_later_files(headers: list[Header]) -> dict[str, str]:
    first = {name.casefold() for name in headers[0].names}
    later = [name for header in headers for name in header.names if name.casefold() not in first]
    return dict.fromkeys(later, "not in the first file")


def _is_synthetic(header: Header) -> bool:
    """`stocklstm sample` marks its files by their tickers."""
    tickers = [name for name in header.names if name.casefold() == "ticker"][:1]
    chunk = next(read_small_chunks(header, tickers), None) if tickers else None
    cells = chunk.columns[tickers[0]][:10].to_pylist() if chunk else []
    return any(re.fullmatch(r"SYNTH\d+", str(cell).strip(), re.IGNORECASE) for cell in cells)
