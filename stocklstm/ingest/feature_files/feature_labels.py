"""A feature file's label: whether it is read as classes or as numbers, and how many periods it spans."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.ingest.column_names import require_same_horizon
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.feature_files.feature_schema import FeatureSchema
from stocklstm.ingest.periods import Period
from stocklstm.ingest.rows import Labels, Rows
from stocklstm.ingest.staging.cells import ClassColumn
from stocklstm.ingest.staging.sorted_rows import StockChunk
from stocklstm.ingest.table import FEATURE_FILE, ClassValue, Table

BLANK_CODE = "blank_code"
_CODES_FOR_BLANKS = (-9999, -999, -99, -88, -77, -66, -9, 9, 99, 999, 9999)
_LARGEST_SHARE_OF_BLANKS = 0.1  # for -1, which may well be a class

_LARGEST_USUAL_RETURN = 0.2  # a column whose median size is larger holds no returns

# Terciles of returns that share half their days have a correlation of 0.4, and those that share none about 0.
_OVERLAP_CORRELATION = 0.2
_SPARE_PART_OF_A_PERIOD = 0.05  # 22 market days do not reach into a second month


def find_classes(job: Job, column: ClassColumn) -> list[ClassValue]:
    """Return the classes of a label column that has been read, and refuse fewer than two."""
    classes, _ = column.find_classes()
    if len(classes) < 2:
        held = f"only the class {classes[0]}" if classes else "no label"
        fix = "Name a column with two or more classes with --data.label."
        raise UserError(f"{job.name}: the label column {column.name!r} holds {held}. {fix}")
    return classes


def choose_labeller(
    job: Job, schema: FeatureSchema, class_column: ClassColumn | None, first_chunk: StockChunk
) -> tuple[Callable[[StockChunk], Labels], str | None]:
    """Return the function that labels a chunk, and the forward return's column if there is one.

    Where a number is to be predicted, the first stocks show whether the label holds classes, returns or other numbers.
    """
    label = schema.label
    forward_return = schema.roles.get("forward_return")
    if label is None:
        return lambda chunk: Labels.blank(len(chunk.day)), forward_return
    if class_column:
        _, class_of_code = class_column.find_classes()
        return lambda chunk: Labels(class_of_code[chunk.class_code]), forward_return

    values = first_chunk.values[label]
    known = values[np.isfinite(values)]
    if _are_whole(known):
        _warn_once(job, whole_numbers_warning(label, forward_return))
        return partial(_numbers_in, forward_return or label), forward_return
    if _look_like_returns(known) and not forward_return:
        _tell_of_label_as_return(job, label)
        forward_return = label
    return partial(_numbers_in, label), forward_return


def whole_numbers_warning(label: str, forward_return: str | None) -> str:
    """Return the warning for a label that looks like classes, when a number is to be predicted."""
    if forward_return:
        return f"{label!r} holds classes, so the target comes from {forward_return!r}."
    return f"{label!r} holds whole numbers. If they are classes, add a column forward_return to predict."


def _tell_of_label_as_return(job: Job, label: str) -> None:
    """Say that the label serves as the forward return. That is in doubt unless its name says so too."""
    taken = f"{label!r} is taken for the forward return in the report"
    if "ret" in label.casefold():
        _warn_once(job, f"{taken}.")
        return
    option = console.command_line(f"--data.columns.forward_return={label}")
    doubt = Doubt(
        "label_as_return",
        f"The label {taken}, by its values alone. If it is scaled or no return, the portfolios' returns are false: "
        f"add a column forward_return. If it is the return, say so with {option}.",
    )
    if doubt not in job.doubts:
        job.doubts.append(doubt)


def with_doubts_about_labels(table: Table) -> Table:
    """Return the table, in doubt if a label of a feature file looks like a code for a blank."""
    if table.kind != FEATURE_FILE or not table.label or any(isinstance(each, str) for each in table.classes):
        return table
    codes = _codes_for_blanks(table, table.label)
    if not codes:
        return table
    held = " and ".join(f"{code:g} on {rows:,} of its rows" for code, rows in sorted(codes.items()))
    finding = f"The label {table.label!r} is {held}, which looks like a code for a blank, and counts as an outcome."
    return replace(table, doubts=[*table.doubts, Doubt(BLANK_CODE, finding, "Leave those cells empty.")])


def _codes_for_blanks(table: Table, label: str) -> dict[float, int]:
    """Count the rows of each usual code that lies far from the other labels."""
    rows_of: Counter[float] = Counter()
    lowest = np.inf
    highest = -np.inf
    for _, chunk in table.chunks([label]):
        values = chunk[label].drop_null().to_numpy()
        is_code = np.isin(values, [*_CODES_FOR_BLANKS, -1])
        rows_of.update(dict(zip(*np.unique(values[is_code], return_counts=True), strict=True)))
        others = values[~is_code].astype(float)
        lowest = others.min(initial=lowest)
        highest = others.max(initial=highest)

    def is_a_blank(code: float) -> bool:
        if code == -1:  # pandas' code, below classes that count from 0
            return lowest == 0 and highest >= 2 and rows_of[code] < _LARGEST_SHARE_OF_BLANKS * table.rows
        return lowest <= highest and max(lowest - code, code - highest) > max(2, highest - lowest)

    return {float(code): int(rows) for code, rows in rows_of.items() if is_a_blank(code)}


def _warn_once(job: Job, warning: str) -> None:
    if warning not in job.warnings:  # each scan of the rows chooses a labeller
        job.warnings.append(warning)


def _numbers_in(column: str, chunk: StockChunk) -> Labels:
    values = chunk.values[column]
    return Labels.of_numbers(np.where(np.isinf(values), np.nan, values))


def _are_whole(values: np.ndarray) -> bool:
    return len(values) > 0 and bool((values == values.round()).all())


def _look_like_returns(values: np.ndarray) -> bool:
    return len(values) > 0 and -1 <= values.min() < 0 and np.median(np.abs(values)) < _LARGEST_USUAL_RETURN


def find_label_span(
    job: Job, schema: FeatureSchema, period: Period, first_rows: Callable[[], Rows]
) -> tuple[int, float]:
    """Return the periods that a label reaches into, and the periods that its return covers.

    A label's name counts market days, while the rows may be weeks or months. `first_rows` gives the first chunk, which
    is read only if the name leaves the span in doubt.
    """
    days = schema.days_in_label
    if period.name == "day" and job.trained is None:
        require_same_horizon(str(schema.label), days, job.options.horizon)
    # A `data.horizon` that differs from the days in the name is the user's own count of periods.
    user_counts_periods = job.options.horizon not in (None, days)
    if days is None or period.name == "day" or user_counts_periods:
        return schema.horizon, schema.horizon

    horizon = max(1, math.ceil(days / period.market_days - _SPARE_PART_OF_A_PERIOD))
    # The name may count rows after all, as in a table that we made from monthly prices. Then labels overlap.
    if horizon < days and _autocorrelation(first_rows(), lag=horizon) > _OVERLAP_CORRELATION:
        job.warnings.append(
            f"{schema.label!r} is taken to span {period.count(days)}, since labels {period.count(horizon)} apart still "
            f"overlap. To say otherwise, set --data.label={schema.label} and --data.horizon, in {period.name}s."
        )
        return days, days
    return horizon, period.in_periods(days)


def _autocorrelation(rows: Rows, lag: int) -> float:
    """Return the correlation of a stock's labels `lag` rows apart, less three standard errors."""
    labels = rows.labels.values
    earlier = labels[:-lag]
    later = labels[lag:]
    is_pair = (rows.stock[:-lag] == rows.stock[lag:]) & ~np.isnan(earlier) & ~np.isnan(later)
    earlier = earlier[is_pair]
    later = later[is_pair]
    if len(earlier) < 2 or not (earlier.std() > 0 and later.std() > 0):
        return 0.0
    return float(np.corrcoef(earlier, later)[0, 1]) - 3 / len(earlier) ** 0.5
