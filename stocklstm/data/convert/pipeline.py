"""Convert the user's files to the table: open them, run the pipeline for their kind, join other files, and write."""

import re
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from stocklstm.compat.reading import ReadingRules
from stocklstm.config.options import ReadingOptions
from stocklstm.data.background import prefetch
from stocklstm.data.convert.feature_files.pipeline import convert_feature_file
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.prices.pipeline import convert_prices
from stocklstm.data.convert.recognise.headers import read_headers
from stocklstm.data.convert.recognise.kind import is_feature_file
from stocklstm.data.convert.rows import Converted
from stocklstm.data.convert.side_files.as_of import AsOfJoin, in_chunks_for_joins
from stocklstm.data.convert.side_files.joins import read_joins, split_features
from stocklstm.data.convert.side_files.universe import MEMBER_DAYS
from stocklstm.data.convert.writer import TableWriter, Written
from stocklstm.data.read.chunks import first_filled_chunk
from stocklstm.data.read.header import Header
from stocklstm.data.read.sources import Source
from stocklstm.data.table import Table


@dataclass(frozen=True)
class Trained:
    """What a checkpoint knows of how its data was converted, beyond the options."""

    kind: str
    join_timings: list[dict[str, Any]]


def convert(name: str, sources: list[Source], options: ReadingOptions, folder: Path, trained: Trained | None) -> None:
    """Write the table into `folder`. `trained` is given for a file that a checkpoint is to score."""
    trained_on = trained.kind if trained else None
    rules = ReadingRules(options.reading_version)
    opening_warnings: list[str] = []
    headers = read_headers(sources, options, folder, opening_warnings)
    joined_files = read_joins(options, rules, opening_warnings)
    options, joined_features = split_features(options, joined_files, all_by_default=trained_on is None)
    job = Job(name, headers, options, rules, joined_features, folder, trained_on)

    converted = convert_feature_file(job) if is_feature_file(job) else convert_prices(job)
    stored_timings = trained.join_timings if trained else []
    joins = [AsOfJoin(file, converted.sorted_rows, job, stored_timings) for file in joined_files]
    written = _join_and_write(job, converted, joins)
    if converted.universe:
        job.warnings.extend(converted.universe.warnings(job.counts[MEMBER_DAYS]))
        job.counts["member-days that the data lacks"] += converted.universe.member_days - job.counts[MEMBER_DAYS]

    # The rows are made as they are written, so only now are the job's counts and warnings complete.
    table = Table(
        folder=folder,
        source=name,
        kind=converted.kind,
        returns=converted.returns,
        synthetic=_is_synthetic(job.header),
        fingerprint=written.fingerprint,
        features=converted.features + joined_features,
        joins=[join.describe() for join in joins],
        join_timings=[join.facts for join in joins],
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


def _join_and_write(job: Job, converted: Converted, joins: list[AsOfJoin]) -> Written:
    sorted_rows = converted.sorted_rows
    rows = converted.rows
    if joins:
        rows = in_chunks_for_joins(rows, len(job.joined_features))
    for join in joins:
        rows = map(join.add_features, rows)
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
