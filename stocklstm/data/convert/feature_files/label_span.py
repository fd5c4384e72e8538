"""How many periods a feature file's label spans, when its name counts market days and its rows are weeks or months."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stocklstm.compat.reading import Fault
from stocklstm.data.convert.feature_files.schema import FeatureSchema
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.roles import require_same_horizon
from stocklstm.data.convert.rows import Rows
from stocklstm.data.periods import Period

# Terciles of returns that share half their days have a correlation of 0.4, and those that share none about 0.
_OVERLAP_CORRELATION = 0.2
_SPARE_PART_OF_A_PERIOD = 0.05  # 22 market days do not reach into a second month


@dataclass(frozen=True)
class LabelSpan:
    horizon: int  # the periods that a label reaches into
    span: float  # the periods that its return covers


def find_label_span(job: Job, schema: FeatureSchema, period: Period, first_rows: Callable[[], Rows]) -> LabelSpan:
    """`first_rows` gives the first chunk. It is read only if the label's name leaves the span in doubt."""
    days = schema.days_in_label
    if period.name == "day" and job.trained_on is None:
        require_same_horizon(str(schema.label), days, job.options.horizon)
    # A `data.horizon` that differs from the days in the name is the user's own count of periods.
    user_counts_periods = job.options.horizon not in (None, days)
    if days is None or period.name == "day" or user_counts_periods:
        return LabelSpan(schema.horizon, schema.horizon)

    horizon = max(1, math.ceil(days / period.market_days - _SPARE_PART_OF_A_PERIOD))
    # The name may count rows after all, as in a table that we made from monthly prices. Then labels overlap.
    if horizon < days and _correlation(first_rows(), lag=horizon) > _OVERLAP_CORRELATION:
        job.warnings.append(
            f"{schema.label!r} is taken to span {period.count(days)}, since labels {period.count(horizon)} apart still "
            f"overlap. To say otherwise, set --data.label={schema.label} and --data.horizon, in {period.name}s."
        )
        return LabelSpan(days, days)
    if horizon != days and job.rules.keeps(Fault.LABEL_DAYS_COUNT_AS_PERIODS, periods=period.count(days), days=days):
        horizon = days
    return LabelSpan(horizon, period.in_periods(days))


def _correlation(rows: Rows, lag: int) -> float:
    """The correlation of a stock's labels `lag` rows apart, less three standard errors."""
    labels = rows.labels.values
    earlier = labels[:-lag]
    later = labels[lag:]
    is_pair = (rows.stock[:-lag] == rows.stock[lag:]) & ~np.isnan(earlier) & ~np.isnan(later)
    earlier = earlier[is_pair]
    later = later[is_pair]
    if len(earlier) < 2 or not (earlier.std() > 0 and later.std() > 0):
        return 0.0
    return float(np.corrcoef(earlier, later)[0, 1]) - 3 / len(earlier) ** 0.5
