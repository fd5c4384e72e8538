"""Convert a feature file: read it, leave out the columns that are no features, and blank what cannot be right."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from stocklstm.ingest.column_names import CODE_NAMES, CRSP_RETURN_NAMES, simple_name
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.feature_files.feature_labels import choose_labeller, find_classes, find_label_span
from stocklstm.ingest.feature_files.feature_schema import (
    AS_IN_THE_ORIGINAL,
    FeatureSchema,
    dropped_by_name,
    make_feature_schema,
)
from stocklstm.ingest.features import STANDARD
from stocklstm.ingest.history import traits_of
from stocklstm.ingest.layouts.returns import refuse_percentages
from stocklstm.ingest.rows import Converted, Rows
from stocklstm.ingest.side_files.universe import MEMBER_DAYS, NOT_A_MEMBER, Universe
from stocklstm.ingest.staging.cells import CRSP_MISSING_RETURNS, ClassColumn, WantedColumns
from stocklstm.ingest.staging.records import Staged
from stocklstm.ingest.staging.sorted_rows import SortedRows
from stocklstm.ingest.table import FEATURE_FILE

_STORED_ROLES = ("forward_return", "market_cap", "eligible")


def convert_feature_file(job: Job) -> Converted:
    """Read a feature file and settle its columns. Its rows are finished as they are asked for."""
    options = job.options
    schema = make_feature_schema(job)
    class_column = None
    if options.has_classes:
        class_column = ClassColumn(schema.label, options.classes, is_only_scored=job.trained is not None)
    job.formulas.parse(job.header, schema.roles, None, bool(job.trained))
    wanted = _wanted_columns(job, schema).with_those_of(job.formulas)
    staged = Staged(job, wanted, class_column if schema.label else None)
    if set(options.feature_sets or ()) - {STANDARD} and not job.trained:
        job.warnings.append("feature sets are built from prices, so a feature file gets its own columns alone.")

    numeric = [name for name in schema.features if name not in (*staged.text_columns, *wanted.words)]
    dropped = dropped_by_name(job, schema.roles, numeric, schema.excluded) if schema.guessed else []
    features = [name for name in numeric if name not in dropped]
    job.check_features(features, schema.label)

    sorted_rows = SortedRows(staged, job)
    universe = None
    if options.universe:
        universe = Universe.read(options, sorted_rows.ids, sorted_rows.calendar, job.warnings, job.doubts)
    classes = find_classes(job, class_column) if class_column else []
    scan = partial(_scan, job, schema, features, sorted_rows, universe)
    horizon, span = find_label_span(job, schema, sorted_rows.period, first_rows=lambda: next(scan(Counter())))
    rows = scan(job.counts)
    if cut := sorted_rows.cut:
        rows = (chunk.part(cut.kept_rows(chunk.stock, chunk.day)) for chunk in rows)

    return Converted(
        sorted_rows=sorted_rows,
        rows=rows,
        kind=FEATURE_FILE,
        returns=None,
        features=features,
        own_features=features,
        label=schema.label,
        classes=classes,
        horizon=horizon,
        span=span,
        left_out={
            **dict.fromkeys([*staged.text_columns, *wanted.words], "text"),
            **dict.fromkeys(dropped, AS_IN_THE_ORIGINAL),
            **schema.left_out,
        },
        built_in={},
        universe=universe,
        column_warnings=_code_warnings(features) if schema.guessed else [],
    )


def _wanted_columns(job: Job, schema: FeatureSchema) -> WantedColumns:
    """Return the columns to read. One that was taken without being asked for may turn out to be text."""
    numeric_labels = [schema.label] if schema.label and not job.options.has_classes else []
    may_be_text = set()
    if schema.guessed:
        needed = {*(job.options.extra_features or ()), schema.roles.get("forward_return"), *numeric_labels}
        may_be_text = {name for name in (*schema.features, *schema.roles.values()) if name not in needed}
    return WantedColumns(
        roles=schema.roles,
        features=schema.features,
        float_type=np.float32,
        other_labels=schema.other_labels,
        numeric_labels=numeric_labels,
        may_be_text=may_be_text,
        optional=[*schema.traits.values()],
    )


def _code_warnings(features: list[str]) -> list[str]:
    codes = [name for name in features if simple_name(name) in CODE_NAMES]
    if not codes:
        return []
    return [f"these features look like identifiers or codes: {', '.join(codes)}. --data.exclude leaves them out."]


def _scan(
    job: Job,
    schema: FeatureSchema,
    features: list[str],
    sorted_rows: SortedRows,
    universe: Universe | None,
    counts: Counter[str],
) -> Iterator[Rows]:
    """Yield the finished rows. `features` are those of the schema that are left once the file has been read."""
    staged = sorted_rows.staged
    for number, chunk in enumerate(sorted_rows.read(counts)):
        if number == 0:
            labels_of, forward_return = choose_labeller(job, schema, staged.class_column, chunk)
            stored = _extra_columns(schema, forward_return)

        values = chunk.values
        for name in schema.features:
            if simple_name(name) in CRSP_RETURN_NAMES:
                _blank_return_codes(values[name], counts)
        if forward_return:
            _blank_impossible_returns(values[forward_return], forward_return, counts)

        extras = {name: values[column] for name, column in stored.items() if column not in staged.text_columns}
        if "eligible" in extras:
            extras["eligible"] = extras["eligible"] == 1
        if universe:
            is_member = universe.holds(chunk.stock, chunk.day)
            counts[MEMBER_DAYS] += int(is_member.sum())
            counts[NOT_A_MEMBER] += int((~is_member).sum())
            extras["eligible"] = is_member & extras.get("eligible", True)
        # A checkpoint may have the filter among its features. The table then holds it once.
        eligible = extras.pop("eligible") if "eligible" in stored and "eligible" in features else extras.get("eligible")
        yield Rows(
            stock=chunk.stock,
            day=chunk.day,
            features={name: values[name] for name in features},
            labels=labels_of(chunk),
            extras=extras,
            eligible=True if eligible is None else eligible,
            traits=traits_of(chunk.stock, {role: values[name] for role, name in schema.traits.items()}),
            inputs=job.formulas.inputs(values),
        )


def _extra_columns(schema: FeatureSchema, forward_return: str | None) -> dict[str, str]:
    """Return the file's columns that are stored beside the features, by their names in the table."""
    stored = {name: name for name in schema.other_labels}
    for role in _STORED_ROLES:
        if role in schema.roles:
            stored[role] = schema.roles[role]
    if forward_return:
        stored["forward_return"] = forward_return
    return stored


def _blank_return_codes(ret: np.ndarray, counts: Counter[str]) -> None:
    is_code = np.isin(ret, CRSP_MISSING_RETURNS)
    counts["CRSP return codes read as missing"] += int(is_code.sum())
    ret[is_code] = np.nan


def _blank_impossible_returns(forward: np.ndarray, column: str, counts: Counter[str]) -> None:
    refuse_percentages(forward, column)
    impossible = (forward < -1) | np.isinf(forward)
    counts["forward returns below -1 or infinite, read as missing"] += int(impossible.sum())
    forward[impossible] = np.nan
