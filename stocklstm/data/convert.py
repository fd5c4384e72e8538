"""Convert the user's files to the table: read, sort, clean, write."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from stocklstm.data.background import ahead
from stocklstm.data.classes import NO_LABEL, ClassValue, find_classes
from stocklstm.data.options import ReadingOptions
from stocklstm.data.pieces import Pieces
from stocklstm.data.prices.cleaning import refuse_percentages
from stocklstm.data.prices.features import BUILT_IN
from stocklstm.data.prices.rows import price_rows
from stocklstm.data.reading.chunks import read_chunks
from stocklstm.data.reading.header import Header, read_header
from stocklstm.data.reading.sources import Source
from stocklstm.data.schema import FEATURE_FILE, ROLES, Schema, find_schema, is_known_name, simple_name
from stocklstm.data.staging import CRSP_RETURNS, Staging
from stocklstm.data.synthetic.market import TICKER_PATTERN
from stocklstm.data.table import FACTS, TABLE_VERSION
from stocklstm.data.table_writer import Rows, TableWriter
from stocklstm.errors import UserError
from stocklstm.storage import stamp, write_json

_RETURN_ROLES = ("ret", "adj_close", "price_factor", "delisting_return", "delisting_code")
_LABEL_NAMES = {"label", "target", "y", "class"}
_CODE_NAMES = {"index", "level0", "permno", "permco", "gvkey", "cusip", "ncusip", "siccd", "shrcd", "exchcd", "distcd"}


def convert(name: str, sources: list[Source], options: ReadingOptions, folder: Path, trained_on: str | None) -> None:
    headers = [read_header(source, options, partial(is_known_name, options=options)) for source in sources]
    schema = find_schema(headers[0], options, len(headers) > 1, trained_on)
    _require_same_returns(schema, headers)
    staging = Staging(schema, options, folder)
    staging.read(headers)

    text = staging.text_columns()
    features = [feature for feature in schema.features if feature not in text]
    if not features:
        raise UserError(f"{name}: no numeric column is left to be a feature. Check --data.features and --data.exclude.")
    counts = Counter({"rows read": staging.rows}) + staging.counts
    pieces = Pieces(staging, headers, options.date_format)
    classes: list[ClassValue]
    if schema.kind == FEATURE_FILE:
        classes, class_of_code = find_classes(staging.labels, options.classes)
        if len(classes) < 2:
            cause = (
                f"the label column {schema.label!r} holds {f'only the class {classes[0]}' if classes else 'no label'}"
            )
            raise UserError(f"{name}: {cause}. Name a column with two or more classes with --data.label.")
        rows = _feature_rows(pieces, schema, text, class_of_code, counts)
    else:
        classes = [*range(len(options.thresholds) + 1 if options.thresholds else options.quantiles)]
        rows = price_rows(pieces, schema, options, folder, counts)

    writer, written = TableWriter(pieces.ids, pieces.calendar, schema.label, classes), Counter[str]()
    with closing(ahead(rows)) as coming:
        facts = writer.write(coming, folder, staging.rows, written)
    for scratch in folder.glob("*.tmp"):
        scratch.unlink()
    facts["warnings"] += _unsupported_features(schema, options) + _doubtful_columns(schema, features)
    facts |= {
        "source": name,
        "kind": schema.kind,
        "synthetic": _is_synthetic(headers[0]),
        "features": features,
        "label": schema.label,
        "classes": classes,
        "horizon": schema.horizon,
        "left_out": _only_in_later_files(headers) | dict.fromkeys(text, "text") | schema.left_out,
        "counts": dict(counts + written),
    }
    write_json(folder / FACTS, stamp("table", TABLE_VERSION) | facts)


def _feature_rows(
    pieces: Pieces, schema: Schema, text: list[str], class_of_code: np.ndarray, counts: Counter[str]
) -> Iterator[Rows]:
    extras = {name: name for name in schema.other_labels}
    extras |= {role: schema.roles[role] for role in ("forward_return", "market_cap") if role in schema.roles}
    returns = [name for name in schema.features if simple_name(name) in CRSP_RETURNS]
    for piece in pieces.read(counts):
        for name in returns:
            coded = np.isin(piece.values[name], (-44, -55, -66, -77, -88, -99))
            counts["CRSP return codes read as missing"] += int(coded.sum())
            piece.values[name][coded] = np.nan
        if "forward_return" in extras:
            forward = piece.values[extras["forward_return"]]
            refuse_percentages(forward, extras["forward_return"])
            impossible = (forward < -1) | np.isinf(forward)
            counts["forward returns below -1 or infinite, read as missing"] += int(impossible.sum())
            forward[impossible] = np.nan
        yield Rows(
            piece.stock,
            piece.day,
            {name: piece.values[name] for name in schema.features if name not in text},
            class_of_code[piece.label] if schema.label else np.full(len(piece.day), NO_LABEL, np.int8),
            {stored: piece.values[name] for stored, name in extras.items() if name not in text},
        )


def _unsupported_features(schema: Schema, options: ReadingOptions) -> list[str]:
    if schema.kind == FEATURE_FILE or options.features is not None:
        return []
    lacking = [name for name in BUILT_IN if name not in schema.features and name not in (options.exclude or ())]
    roles = dict.fromkeys(role for name in lacking for role in BUILT_IN[name].needs if role not in schema.roles)
    message = (
        f"{len(lacking)} built-in features need columns that the file lacks ({', '.join(roles)}): {', '.join(lacking)}."
    )
    return [message] if lacking else []


def _doubtful_columns(schema: Schema, features: list[str]) -> list[str]:
    if schema.kind != FEATURE_FILE:
        labels = [name for name in schema.left_out if simple_name(name) in _LABEL_NAMES]
        return [
            f"labels are built from returns, and the column {name!r} is not used. To use it, set --data.label."
            for name in labels
        ]
    codes = [name for name in features if simple_name(name) in _CODE_NAMES] if schema.guessed else []
    return (
        [f"these features look like identifiers or codes: {', '.join(codes)}. --data.exclude leaves them out."]
        if codes
        else []
    )


def _require_same_returns(schema: Schema, headers: list[Header]) -> None:
    """Columns come from the first file. Passing over one of these in a later file would change its returns."""
    lacking = [role for role in _RETURN_ROLES if role not in schema.roles and schema.kind != FEATURE_FILE]
    names = {name for role in lacking for name in ROLES[role].split()}
    first = {simple_name(name) for name in headers[0].names}
    for header in headers:
        for name in (name for name in header.names if simple_name(name) in names - first):
            raise UserError(
                f"{header.source}: it has the column {name!r}, which bears on returns, and {headers[0].source} lacks "
                "it. Add it to every file, or remove it from all."
            )


def _only_in_later_files(headers: list[Header]) -> dict[str, str]:
    first = {name.casefold() for name in headers[0].names}
    return {
        name: "not in the first file" for header in headers for name in header.names if name.casefold() not in first
    }


def _is_synthetic(header: Header) -> bool:
    """`stocklstm sample` marks its files by their tickers."""
    tickers = [name for name in header.names if name.casefold() == "ticker"][:1]
    chunk = next(read_chunks(header, tickers, block_bytes=1 << 15), None) if tickers else None
    cells = chunk.columns[tickers[0]][:10].to_pylist() if chunk else []
    return any(re.fullmatch(TICKER_PATTERN, str(cell).strip(), re.IGNORECASE) for cell in cells)
