"""How many periods a feature file's label spans, when its name counts market days and its rows are weeks or months."""

import math
from collections.abc import Iterator

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.schema import Schema
from stocklstm.data.convert.writer import Rows
from stocklstm.data.periods import Period

# Terciles of returns that share half their days have a correlation of 0.4, and those that share none about 0.
_OVERLAP_CORRELATION = 0.2


def label_span(
    schema: Schema, options: ReadingOptions, period: Period, labels: Iterator[Rows], corrections: Corrections
) -> tuple[int, float]:
    """The periods that a label reaches into, and those that its return covers."""
    days = schema.days_in_label
    if days is None or period.name == "day" or options.horizon not in (None, days):
        return schema.horizon, schema.horizon
    horizon = max(1, math.ceil(days / period.market_days - 0.05))
    if horizon < days and _overlap(next(labels), horizon) > _OVERLAP_CORRELATION:  # our own tables count rows as days
        schema.warnings.append(
            f"{schema.label!r} is taken to span {period.count(days)}, since labels {period.count(horizon)} apart still "
            f"overlap. To say otherwise, set --data.label={schema.label} and --data.horizon, in {period.name}s."
        )
        return days, days
    fault = f"{period.count(days)} are purged for a label of {days} market days"
    return horizon if horizon == days or corrections.apply(2, fault) else days, period.in_periods(days)


def _overlap(rows: Rows, lag: int) -> float:
    """The correlation of a stock's labels `lag` rows apart, less three standard errors."""
    pairs = np.stack([rows.label_values[:-lag], rows.label_values[lag:]])
    first, later = pairs[:, (rows.stock[:-lag] == rows.stock[lag:]) & ~np.isnan(pairs).any(axis=0)]
    varies = len(first) > 1 and first.std() > 0 and later.std() > 0
    return float(np.corrcoef(first, later)[0, 1]) - 3 / len(first) ** 0.5 if varies else 0.0
