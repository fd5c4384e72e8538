"""Convert the user's files to the table: open them, run the pipeline for their kind, join other files, and write."""

import re
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from stocklstm.compat.reading import ReadingRules
from stocklstm.config.options import ReadingOptions
from stocklstm.data.background import prefetch
from stocklstm.data.convert.feature_files.pipeline import convert_feature_file
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.prices.pipeline import convert_prices
from stocklstm.data.convert.recognise.headers import read_headers
from stocklstm.data.convert.recognise.kind import is_feature_file
from stocklstm.data.convert.rows import Converted
from stocklstm.data.convert.side_files.as_of import AsOfJoin
from stocklstm.data.convert.side_files.joins import JoinedFile, read_joins, split_features
from stocklstm.data.convert.writer import TableWriter, Written
from stocklstm.data.read.chunks import first_filled_chunk
from stocklstm.data.read.header import Header
from stocklstm.data.read.sources import Source
from stocklstm.data.table import Table


def convert(name: str, sources: list[Source], options: ReadingOptions, folder: Path, trained_on: str | None) -> None:
    """Write the table into `folder`.

    For a file that a checkpoint is to score, `trained_on` is the kind of file that the checkpoint was trained on.
    """
    opening_warnings: list[str] = []
    headers = read_headers(sources, options, folder, opening_warnings)
    joined_files = read_joins(options)
    options, joined_features = split_features(options, joined_files, all_by_default=trained_on is None)
    job = Job(name, headers, options, ReadingRules(options.reading_version), joined_features, folder, trained_on)

    converted = convert_feature_file(job) if is_feature_file(job) else convert_prices(job)
    written = _join_and_write(job, converted, joined_files)

    # The rows are made as they are written, so only now are the job's counts and warnings complete.
    table = Table(
        folder=folder,
        source=name,
        kind=converted.kind,
        returns=converted.returns,
        synthetic=_is_synthetic(job.header),
        fingerprint=written.fingerprint,
        features=converted.features + joined_features,
        joins=[file.describe(joined_features) for file in joined_files],
        label=converted.label,
        classes=converted.classes,
        own_features=converted.own_features + joined_features,
        horizon=converted.horizon,
        span=float(converted.span),
        ids=written.ids,
        stock_rows=written.stock_rows,
        dates=written.dates,
        largest=written.largest,
        left_out=_only_in_later_files(headers) | converted.left_out,
        period_facts=asdict(converted.sorted_rows.period),
        counts=dict(job.counts + written.counts),  # adding counters drops the rules that touched no row
        warnings=written.warnings + opening_warnings + job.rules.warnings + job.warnings + converted.column_warnings,
        parquet_bytes=written.parquet_bytes,
        kept_faults=job.rules.warnings,
        feature_warnings=written.warnings,
        extras=written.extras,
    )
    for scratch in folder.glob("*.tmp"):
        scratch.unlink()
    table.write_facts()


def _join_and_write(job: Job, converted: Converted, joined_files: list[JoinedFile]) -> Written:
    sorted_rows = converted.sorted_rows
    rows = converted.rows
    for file in joined_files:
        rows = map(AsOfJoin(file, sorted_rows, job).add_features, rows)
    writer = TableWriter(sorted_rows.ids, sorted_rows.calendar, converted.label, converted.classes)
    with closing(prefetch(rows)) as coming:
        return writer.write(coming, job.folder, sorted_rows.rows_read)


def _only_in_later_files(headers: list[Header]) -> dict[str, str]:
    in_first = {name.casefold() for name in headers[0].names}
    later = [name for header in headers for name in header.names if name.casefold() not in in_first]
    return dict.fromkeys(later, "not in the first file")


def _is_synthetic(header: Header) -> bool:
    """`stocklstm sample` marks its files by their tickers."""
    ticker = next((name for name in header.names if name.casefold() == "ticker"), None)
    if ticker is None:
        return False
    chunk = first_filled_chunk(header, [ticker])
    if chunk is None:
        return False
    cells = chunk.columns[ticker][:10].to_pylist()
    return any(re.fullmatch(r"SYNTH\d+", str(cell).strip(), re.IGNORECASE) for cell in cells)
