"""What a long-short portfolio earns beyond its exposure to the factors, on the very days that it is held."""

from typing import Any

import numpy as np
import pandas as pd

from stocklstm.errors import UserError
from stocklstm.research.factors import MODELS, Factors
from stocklstm.research.holdings import Holding
from stocklstm.research.portfolios import Backtest
from stocklstm.research.statistics import overlap_lags

_LEAST_OBSERVATIONS = 12


def alphas(tests: dict[tuple[str, str], Backtest], factors: Factors, notes: list[str]) -> pd.DataFrame:
    """A row for each forecaster, weighting and set of factors. A long-short return needs no risk-free rate."""
    from statsmodels.regression.linear_model import OLS  # slow to import, and most reports have no factors

    rows, most_lost = [], 0
    for (name, weighting), test in tests.items():
        held, per_year, overlap = _holdings(test, factors)
        exposures = _compounded(factors, held)
        for model, columns in MODELS.items():
            if not {*columns} <= {*exposures.columns}:
                continue
            known = exposures[columns].notna().all(axis=1)
            most_lost = max(most_lost, int((~known).sum()))
            if known.sum() >= max(_LEAST_OBSERVATIONS, 3 * (lags := overlap_lags(overlap, int(known.sum())))):
                inputs = exposures.loc[known, columns].rename(columns={"smb5": "smb"}).assign(alpha=1.0)
                fit = OLS(held.earned[known], inputs).fit(cov_type="HAC", cov_kwds={"maxlags": lags})
                row: dict[str, Any] = {"forecaster": name, "weighting": weighting, "factors": model}
                row |= {
                    "annual_alpha": fit.params.alpha * per_year,
                    "t": fit.tvalues.alpha,
                    "periods": int(known.sum()),
                }
                for factor in inputs.columns[:-1]:
                    row |= {factor: fit.params[factor], f"{factor}_t": fit.tvalues[factor]}
                rows.append(row)
    if not rows:
        theirs, ours = factors.returns.index, next(iter(tests.values())).returns.index
        raise UserError(
            f"--factors: they run from {theirs[0]:%F} to {theirs[-1]:%F}, and the portfolios from {ours[0]:%F} to "
            f"{ours[-1]:%F}: too few {factors.period.name}s in common. Give newer or daily factors, or a longer test."
        )
    if _is_dated_on_mondays(test.holding):
        notes.append("The weeks are dated on Mondays. The alphas take each row for that week's close, on Friday.")
    if most_lost:
        notes.append(f"Up to {most_lost:,} holdings are left out of the alphas, since the factors do not cover them.")
    return pd.DataFrame(rows)


def _holdings(test: Backtest, factors: Factors) -> tuple[pd.DataFrame, float, int]:
    """What is `earned` from the close of `held_from` to that of `held_to`; such spans in a year; and their overlap."""
    holding, period = test.holding, test.holding.table.period
    if factors.period.calendar_days > 1.5 * period.calendar_days:  # as with monthly factors and daily prices
        ends, returns = factors.returns.index, test.steady
        earned = (1 + returns).groupby(ends.searchsorted(returns.index)).prod().iloc[1:-1] - 1  # whole periods only
        earned = earned[(earned.index > 0) & (earned.index < len(ends))]
        held = pd.DataFrame({"held_from": ends[earned.index - 1], "held_to": ends[earned.index], "earned": earned})
        return held, factors.period.per_year, 1
    held = holding.dates(test.long_short.index)
    if period.calendar_days > 27 and holding.table.span.is_integer():  # a month's row is its close, whatever its date
        held = held.apply(lambda dates: dates + pd.offsets.MonthEnd(0))
    elif _is_dated_on_mondays(holding):
        held = held + pd.Timedelta(days=4)
    return held.assign(earned=test.long_short), holding.per_year, holding.periods


def _is_dated_on_mondays(holding: Holding) -> bool:
    """As Yahoo dates a week, whose close is Friday's."""
    table = holding.table
    return table.period.name == "week" and (pd.DatetimeIndex(table.calendar).day_of_week == 0).mean() > 0.8


def _compounded(factors: Factors, held: pd.DataFrame) -> pd.DataFrame:
    """Each factor's return after `held_from`, up to `held_to`. NaN unless it is known for all of that time."""
    returns, dates = factors.returns, factors.returns.index
    level, blanks = (
        np.vstack([np.zeros(returns.shape[1]), each.cumsum()]) for each in (np.log1p(returns).fillna(0), returns.isna())
    )
    first, last = (dates.searchsorted(held[name], side="right") for name in ("held_from", "held_to"))
    covered = (
        (first > 0) & (last > first) & (held.held_to <= dates[-1] + pd.offsets.BDay() - pd.Timedelta(days=1)).to_numpy()
    )
    known = covered[:, None] & (blanks[last] == blanks[first])
    return pd.DataFrame(np.where(known, np.expm1(level[last] - level[first]), np.nan), held.index, returns.columns)
