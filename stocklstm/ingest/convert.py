"""Convert the user's files to the table: open them, run the pipeline for their kind, join other files, and write."""

import re
from dataclasses import asdict, replace
from pathlib import Path

from stocklstm.common import console
from stocklstm.common.storage import short_hash
from stocklstm.config.options import ReadingOptions
from stocklstm.config.value_types import as_argument
from stocklstm.ingest.add_formulas import with_formulas
from stocklstm.ingest.column_names import header_codes, label_columns
from stocklstm.ingest.conversion_job import Job, Trained
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.feature_files.convert_features import convert_feature_file
from stocklstm.ingest.feature_files.feature_labels import with_doubts_about_labels
from stocklstm.ingest.feature_files.feature_schema import TODAYS_VALUE
from stocklstm.ingest.features import STANDARD, set_of
from stocklstm.ingest.future import FutureSearch
from stocklstm.ingest.own_formulas import OwnFormulas, split_formulas
from stocklstm.ingest.prices.convert_prices import convert_prices
from stocklstm.ingest.read.chunks import first_filled_chunk
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.read.sources import Source, checksum, side_sources
from stocklstm.ingest.recognise.long_table import read_headers
from stocklstm.ingest.rows import Converted
from stocklstm.ingest.side_files.as_of import AsOfJoin, in_smaller_chunks
from stocklstm.ingest.side_files.joins import JoinedFile, read_joins, split_features
from stocklstm.ingest.side_files.universe import MEMBER_DAYS
from stocklstm.ingest.table import FEATURE_FILE, Table
from stocklstm.ingest.tail import Tail
from stocklstm.ingest.writer import TableWriter


def convert(
    name: str,
    sources: list[Source],
    options: ReadingOptions,
    folder: Path,
    trained: Trained | None,
    tail: Tail | None = None,
) -> None:
    """Write the table, or its `tail`, into `folder`. `trained` is given for a file that a checkpoint is to score."""
    opening_warnings: list[str] = []
    doubts: list[Doubt] = []
    headers = read_headers(sources, options, folder, opening_warnings, doubts)
    joined_files = read_joins(options, opening_warnings, doubts)
    options, own_formulas = split_formulas(options, all_by_default=trained is None)
    options, joined_features = split_features(options, joined_files, all_by_default=trained is None)
    formulas = OwnFormulas(options, own_formulas, [name for file in joined_files for name in file.values])
    job = Job(name, headers, options, joined_features, formulas, folder, trained, tail, doubts=doubts)

    converted = convert_feature_file(job) if _is_feature_file(job) else convert_prices(job)
    sorted_rows = converted.sorted_rows
    joins = [AsOfJoin(file, sorted_rows, job) for file in joined_files]
    in_other_sets = [name for name in converted.built_in if set_of(name) != STANDARD]
    added = len({*joined_features, *formulas.joined_columns, *own_formulas, *in_other_sets})
    rows = in_smaller_chunks(converted.rows, added) if added else converted.rows
    for join in joins:
        rows = map(join.add_features, rows)
    # The other sets come last, so that a member of an ensemble which lacks them reads the first columns.
    features = [name for name in converted.features if name not in in_other_sets]
    features += joined_features + own_formulas + in_other_sets
    rows = with_formulas(rows, converted.built_in | formulas.nodes, sorted_rows.calendar, folder)
    rows = (replace(chunk, features={name: chunk.features[name] for name in features}) for chunk in rows)

    cut = sorted_rows.cut
    writer = TableWriter(sorted_rows.ids, sorted_rows.calendar, converted.label, converted.classes, bool(cut))
    own_features = converted.own_features + joined_features
    # The statistical doubts about features, joins and labels are not judged on a tail, where chance would raise them.
    searched = [] if cut else own_features + formulas.from_columns
    search = FutureSearch(searched, converted.label, converted.horizon, sorted_rows.period, [*converted.left_out])
    written = writer.write(rows, folder, sorted_rows.rows_read, search)
    job.doubts.extend(written.pop("doubts"))
    job.doubts.extend(doubt for join in joins for doubt in join.doubts(with_survivors=not cut))
    _judge_todays_codes(job, converted, joined_files)
    if converted.universe:
        job.doubts.extend(converted.universe.doubts(job.counts[MEMBER_DAYS]))
        job.counts["rows of the universe that are flagged as no members"] += converted.universe.flagged_out
        job.counts["member-days that the data lacks"] += converted.universe.member_days - job.counts[MEMBER_DAYS]

    # The rows are made as they are written, so only now are the job's counts and warnings complete.
    table = Table(
        folder=folder,
        source=name,
        kind=converted.kind,
        returns=converted.returns,
        synthetic=_is_synthetic(job.header),
        checksum=short_hash([checksum(sources), *(checksum([each]) for each in side_sources(options))]),
        features=features,
        joins=[join.describe() for join in joins],
        join_timings=[timing for join in joins for timing in join.timings],
        label=converted.label,
        classes=converted.classes,
        own_features=own_features,
        formulas_from_columns=formulas.from_columns,
        horizon=converted.horizon,
        span=float(converted.span),
        left_out=_only_in_later_files(headers) | converted.left_out,
        period_facts=asdict(sorted_rows.period),
        counts=dict(job.counts + writer.counts),  # adding counters drops the rules that touched no row
        warnings=written["feature_warnings"] + opening_warnings + job.warnings + converted.column_warnings,
        doubts=job.doubts,
        first_scored_day=cut.first_scored_day if cut else 0,
        **written,
    )
    for scratch in folder.glob("*.tmp"):
        scratch.unlink()
    table = table if cut else with_doubts_about_labels(table)
    table.write_facts()


def _is_feature_file(job: Job) -> bool:
    """Return whether the file has a label. A file to score needs none, and is of the kind that was trained on."""
    if job.trained is not None:
        return job.trained.kind == FEATURE_FILE
    has_named_label = job.options.label and job.header.lookup(job.options.label)
    return bool(has_named_label or label_columns(job.header))


def _judge_todays_codes(job: Job, converted: Converted, joined_files: list[JoinedFile]) -> None:
    """Count the header codes that are left out by default, and doubt those that are features all the same."""
    left_out = [name for name, reason in converted.left_out.items() if reason == TODAYS_VALUE]
    left_out += [name for file in joined_files for name in file.unasked if name not in job.joined_features]
    job.counts["columns of today's values, left out"] += len(left_out)

    used = [name for name in header_codes(job.header) if name in converted.own_features]
    joined = [*job.joined_features, *job.formulas.joined_columns]
    used += [name for file in joined_files for name in file.todays if name in joined]
    if not used:
        return
    finding = f"The features hold today's value on every date in {', '.join(used)}, and so tell of later changes."
    fix = "Train on each date's own value, such as EXCHCD, SICCD or sich"
    if not job.trained:
        fix += f", or add {console.command_line(f'--data.exclude+={as_argument(used)}')}"
    job.doubts.append(Doubt("todays_codes", finding, f"{fix}."))


def _only_in_later_files(headers: list[Header]) -> dict[str, str]:
    in_first = {name.casefold() for name in headers[0].names}
    later = [name for header in headers for name in header.names if name.casefold() not in in_first]
    return dict.fromkeys(later, "not in the first file")


def _is_synthetic(header: Header) -> bool:
    """Return whether the file has the tickers that `stocklstm sample` writes."""
    ticker = next((name for name in header.names if name.casefold() == "ticker"), None)
    if ticker is None:
        return False
    chunk = first_filled_chunk(header, [ticker])
    if chunk is None:
        return False
    cells = chunk.columns[ticker][:10].to_pylist()
    return any(re.fullmatch(r"SYNTH\d+", str(cell).strip(), re.IGNORECASE) for cell in cells)
