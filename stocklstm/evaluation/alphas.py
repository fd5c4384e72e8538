"""What a long-short portfolio earns beyond its exposure to the factors, on the very days that it is held."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.data.periods import Period
from stocklstm.errors import UserError
from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.performance import Backtest
from stocklstm.evaluation.portfolios import Backtests, Strategy
from stocklstm.evaluation.statistics import MIN_DATES_PER_LAG, Estimate, overlap_lags

FACTOR_MODELS = {
    "CAPM": ["mkt"],
    "three-factor": ["mkt", "smb", "hml"],
    "four-factor": ["mkt", "smb", "hml", "mom"],
    "five-factor": ["mkt", "smb5", "hml", "rmw", "cma"],  # French computes this model's SMB from other portfolios
}
_LEAST_OBSERVATIONS = 12
_MONDAY_TO_FRIDAY = pd.Timedelta(days=4)


@dataclass(frozen=True)
class Factors:
    returns: pd.DataFrame  # as fractions, by the last day of their period
    period: Period
    notes: list[str]  # what was assumed in reading them


@dataclass(frozen=True)
class FactorRegression:
    strategy: Strategy
    factor_model: str
    periods: int
    annual_alpha: Estimate
    loadings: dict[str, Estimate]  # by factor


@dataclass(frozen=True)
class Alphas:
    regressions: list[FactorRegression]
    notes: list[str]


@dataclass(frozen=True)
class _Observations:
    spans: pd.DataFrame  # what is `earned` from the close of `held_from` to that of `held_to`
    per_year: float  # such spans in a year, one after another
    open_at_once: int  # how many spans overlap on any day


def estimate_alphas(backtests: Backtests, factors: Factors) -> Alphas:
    """Regress each strategy on each model whose factors are given. A long-short return needs no risk-free rate."""
    factor_models = [name for name, needed in FACTOR_MODELS.items() if set(needed) <= set(factors.returns.columns)]
    regressions = []
    most_left_out = 0
    for strategy, test in backtests.items():
        observations = _observations(test, factors)
        compounded = _compounded(factors, observations.spans)
        for factor_model in factor_models:
            exposures = compounded[FACTOR_MODELS[factor_model]]
            is_covered = exposures.notna().all(axis=1)
            most_left_out = max(most_left_out, int((~is_covered).sum()))
            regression = _regress(strategy, factor_model, observations, exposures, is_covered)
            if regression is not None:
                regressions.append(regression)

    first_test = next(iter(backtests.values()))
    if not regressions:
        raise _too_little_in_common(factors, first_test)
    notes = list(factors.notes)
    if _is_dated_on_mondays(first_test.holding):
        notes.append("The weeks are dated on Mondays. The alphas take each row for that week's close, on Friday.")
    if most_left_out:
        notes.append(
            f"Up to {most_left_out:,} holdings are left out of the alphas, since the factors do not cover them."
        )
    return Alphas(regressions, notes)


def _regress(
    strategy: Strategy, factor_model: str, observations: _Observations, exposures: pd.DataFrame, is_covered: pd.Series
) -> FactorRegression | None:
    """None if the factors cover too few of the observations."""
    from statsmodels.regression.linear_model import OLS  # slow to import, and most reports have no factors

    periods = int(is_covered.sum())
    lags = overlap_lags(observations.open_at_once, periods)
    if periods < max(_LEAST_OBSERVATIONS, MIN_DATES_PER_LAG * lags):
        return None
    exposures = exposures[is_covered].rename(columns={"smb5": "smb"})
    earned = observations.spans["earned"][is_covered]
    fit = OLS(earned, exposures.assign(alpha=1.0)).fit(cov_type="HAC", cov_kwds={"maxlags": lags})
    annual_alpha = Estimate(fit.params["alpha"] * observations.per_year, fit.tvalues["alpha"])
    loadings = {factor: Estimate(fit.params[factor], fit.tvalues[factor]) for factor in exposures.columns}
    return FactorRegression(strategy, factor_model, periods, annual_alpha, loadings)


def _too_little_in_common(factors: Factors, test: Backtest) -> UserError:
    theirs = factors.returns.index
    ours = test.returns.index
    return UserError(
        f"--factors: they run from {theirs[0]:%F} to {theirs[-1]:%F}, and the portfolios from {ours[0]:%F} to "
        f"{ours[-1]:%F}: too few {factors.period.name}s in common. Give newer or daily factors, or a longer test."
    )


def _observations(test: Backtest, factors: Factors) -> _Observations:
    """Each portfolio is one observation, unless the factors are coarser than the prices."""
    holding = test.holding
    period = holding.table.period
    if factors.period.calendar_days > 1.5 * period.calendar_days:
        return _by_factor_period(test.steady, factors)

    spans = holding.dates(test.long_short.index)
    is_monthly_or_longer = period.calendar_days > 27
    if is_monthly_or_longer and holding.table.span.is_integer():  # a month's row is its close, whatever its date
        spans = spans.apply(lambda dates: dates + pd.offsets.MonthEnd(0))
    elif _is_dated_on_mondays(holding):
        spans = spans + _MONDAY_TO_FRIDAY
    return _Observations(spans.assign(earned=test.long_short), holding.per_year, holding.periods)


def _by_factor_period(returns: pd.Series, factors: Factors) -> _Observations:
    """The strategy's returns, compounded into the factors' periods: daily returns into months, for example."""
    period_ends = factors.returns.index
    period_number = period_ends.searchsorted(returns.index)  # a place in `period_ends`
    earned = (1 + returns).groupby(period_number).prod() - 1
    earned = earned.iloc[1:-1]  # the first and the last period may not be whole
    has_start_and_end = (earned.index > 0) & (earned.index < len(period_ends))
    earned = earned[has_start_and_end]
    spans = {
        "held_from": period_ends[earned.index - 1],
        "held_to": period_ends[earned.index],
        "earned": earned,
    }
    return _Observations(pd.DataFrame(spans), factors.period.per_year, open_at_once=1)


def _is_dated_on_mondays(holding: Holding) -> bool:
    """Yahoo dates a week by its Monday, though the row holds Friday's close."""
    if holding.table.period.name != "week":
        return False
    is_monday = pd.DatetimeIndex(holding.table.calendar).day_of_week == 0
    return bool(is_monday.mean() > 0.8)


def _compounded(factors: Factors, spans: pd.DataFrame) -> pd.DataFrame:
    """Each factor's return after `held_from`, up to `held_to`. NaN unless it is known for all of that time."""
    returns = factors.returns
    log_level = _running_totals(np.log1p(returns).fillna(0))
    blanks = _running_totals(returns.isna())
    first = returns.index.searchsorted(spans["held_from"], side="right")
    stop = returns.index.searchsorted(spans["held_to"], side="right")

    # Factors that end on a Friday cover the weekend too.
    covered_until = returns.index[-1] + pd.offsets.BDay() - pd.Timedelta(days=1)
    is_covered = (first > 0) & (stop > first) & (spans["held_to"] <= covered_until).to_numpy()
    is_known = is_covered[:, None] & (blanks[stop] == blanks[first])
    compounded = np.expm1(log_level[stop] - log_level[first])
    return pd.DataFrame(np.where(is_known, compounded, np.nan), spans.index, returns.columns)


def _running_totals(values: pd.DataFrame) -> np.ndarray:
    """Row i is the sum of the rows before i, so the sum of any span is the difference of two rows."""
    return np.vstack([np.zeros(values.shape[1]), values.cumsum()])
