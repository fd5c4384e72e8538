"""Convert a feature file: read it, leave out the columns that are no features, and read its label."""

import numpy as np

from stocklstm.data.convert.column_names import CODE_NAMES, simple_name
from stocklstm.data.convert.feature_files.label_span import find_label_span
from stocklstm.data.convert.feature_files.labels import LabelMaker, choose_label_maker
from stocklstm.data.convert.feature_files.original import AS_IN_THE_ORIGINAL, dropped_by_name
from stocklstm.data.convert.feature_files.scan import FeatureScan
from stocklstm.data.convert.feature_files.schema import FeatureSchema, make_schema
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.recognise.kind import recognise_feature_file
from stocklstm.data.convert.rows import Converted
from stocklstm.data.convert.side_files.universe import Universe
from stocklstm.data.convert.staging.cells import WantedColumns
from stocklstm.data.convert.staging.records import stage
from stocklstm.data.convert.staging.sorted_rows import SortedRows
from stocklstm.data.table import FEATURE_FILE


def convert_feature_file(job: Job) -> Converted:
    schema = make_schema(job, recognise_feature_file(job))
    label_maker = choose_label_maker(job, schema)
    staged = stage(job, _wanted_columns(job, schema, label_maker), label_maker.class_column)

    numeric = [name for name in schema.features if name not in staged.text_columns]
    dropped = dropped_by_name(job, schema.roles, numeric, schema.excluded) if schema.guessed else []
    features = [name for name in numeric if name not in dropped]
    job.check_features(features, schema.label)

    sorted_rows = SortedRows(staged, job)
    universe = (
        Universe.read(job.options, sorted_rows.ids, sorted_rows.calendar, job.rules, job.warnings)
        if job.options.universe
        else None
    )
    classes = label_maker.find_classes()
    scan = FeatureScan(sorted_rows, schema, features, staged.text_columns, label_maker, universe)
    label_span = find_label_span(job, schema, sorted_rows.period, scan.first_rows)

    return Converted(
        sorted_rows=sorted_rows,
        rows=scan.rows(job.counts),
        kind=FEATURE_FILE,
        returns=None,
        features=features,
        own_features=features,
        label=schema.label,
        classes=classes,
        horizon=label_span.horizon,
        span=label_span.span,
        left_out={
            **dict.fromkeys(staged.text_columns, "text"),
            **dict.fromkeys(dropped, AS_IN_THE_ORIGINAL),
            **schema.left_out,
        },
        universe=universe,
        column_warnings=_code_warnings(features) if schema.guessed else [],
    )


def _wanted_columns(job: Job, schema: FeatureSchema, label_maker: LabelMaker) -> WantedColumns:
    """A column that was taken without being asked for may turn out to be text. One that is needed may not."""
    may_be_text = set()
    if schema.guessed:
        needed = {*(job.options.extra_features or ()), schema.roles.get("forward_return"), *label_maker.numeric_columns}
        may_be_text = {name for name in (*schema.features, *schema.roles.values()) if name not in needed}
    return WantedColumns(
        roles=schema.roles,
        features=schema.features,
        float_type=np.float32,
        other_labels=schema.other_labels,
        numeric_labels=label_maker.numeric_columns,
        may_be_text=may_be_text,
        optional=[*schema.traits.values()],
    )


def _code_warnings(features: list[str]) -> list[str]:
    codes = [name for name in features if simple_name(name) in CODE_NAMES]
    if not codes:
        return []
    return [f"these features look like identifiers or codes: {', '.join(codes)}. --data.exclude leaves them out."]
