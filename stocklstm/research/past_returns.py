"""The two oldest signals, which any model of prices must beat."""

import math

import numpy as np
import pandas as pd

from stocklstm.data.external_sort import first_rows
from stocklstm.data.periods import MARKET_DAYS_A_YEAR
from stocklstm.data.table import FEATURE_FILE, Table

REVERSAL_DAYS, MOMENTUM_DAYS, MOMENTUM_SKIP = 5, 250, 21  # market days


def past_return_signals(table: Table, end_rows: np.ndarray) -> dict[str, np.ndarray]:
    """Reversal and momentum, from the returns known on each window's last day. Nothing if the table has none."""
    if "forward_return" not in table.columns:
        return {}
    has_returns = table.kind != FEATURE_FILE  # in a feature file, `ret` could be anything
    column, span = ("ret", 1) if has_returns else ("forward_return", math.ceil(table.span))
    week = max(1, round(REVERSAL_DAYS / table.period.market_days))
    month = round(MOMENTUM_SKIP / table.period.market_days)
    year = MOMENTUM_DAYS if table.period.per_year == MARKET_DAYS_A_YEAR else round(table.period.per_year)
    parts = []
    for rows, chunk in table.chunks([column]):
        stock = table.stock_of(np.arange(rows.start, rows.stop))
        row, first = np.arange(len(stock)), first_rows(stock)
        # A forward return from `span` rows back has just ended, so it is known.
        realised = chunk[column].to_pandas().astype(np.float64).groupby(stock).shift(0 if has_returns else span)
        steps: pd.Series = np.log1p(realised.fillna(0).clip(lower=-0.9999))
        level = steps.groupby(stock).cumsum().to_numpy() / span
        week_ago, month_ago, year_ago = (level[np.maximum(row - back, first)] for back in (week, month, max(1, year)))
        reversal = week_ago - level if has_returns else -steps.to_numpy()
        here = end_rows[slice(*np.searchsorted(end_rows, [rows.start, rows.stop]))] - rows.start
        parts.append(np.array([reversal[here], (month_ago - year_ago)[here]], np.float32))
    return dict(zip(("reversal", "momentum"), np.concatenate(parts, axis=1), strict=True))
