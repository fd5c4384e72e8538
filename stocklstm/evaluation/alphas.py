"""What a long-short portfolio earns beyond its exposure to the factors, on the very days that it is held."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.data.periods import Period
from stocklstm.errors import UserError
from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.performance import Backtest
from stocklstm.evaluation.portfolios import Portfolios, Strategy
from stocklstm.evaluation.statistics import Estimate, overlap_lags, regress

# French's five-factor file has factors of its own under the old names: its SMB comes from other portfolios, and
# two downloads may be of different vintages. So a model takes all that it can from one file.
OF_FIVE_FACTOR_FILE = {"mkt": "mkt5", "smb": "smb5", "hml": "hml5"}
_FIVE_FACTORS = [*OF_FIVE_FACTOR_FILE.values(), "rmw", "cma"]
FACTOR_MODELS = {
    "CAPM": ["mkt"],
    "three-factor": ["mkt", "smb", "hml"],
    "four-factor": ["mkt", "smb", "hml", "mom"],
    "five-factor": _FIVE_FACTORS,
    "five-factor with momentum": [*_FIVE_FACTORS, "mom"],
}
ALL_FACTORS = "all factors"
_USUAL_NAME = {own: usual for usual, own in OF_FIVE_FACTOR_FILE.items()}
_MONDAY_TO_FRIDAY = pd.Timedelta(days=4)


@dataclass(frozen=True)
class Factors:
    returns: pd.DataFrame  # as fractions, by the last day of their period
    period: Period
    notes: list[str]  # what was assumed in reading them
    were_asked_for: bool = True  # and not merely remembered by a study

    @property
    def models(self) -> dict[str, list[str]]:
        """The usual ones whose factors are given. If the largest of those leaves any out, one more has them all."""
        given = list(self.returns.columns)
        models = {name: needed for name, needed in FACTOR_MODELS.items() if set(needed) <= set(given)}
        largest = max(models.values(), key=len, default=[])
        by_usual_name = {_USUAL_NAME.get(name, name): name for name in [*largest, *given]}
        by_usual_name |= {_USUAL_NAME.get(name, name): name for name in largest}
        if len(by_usual_name) > len(largest):
            models[ALL_FACTORS] = list(by_usual_name.values())
        return models


@dataclass(frozen=True)
class FactorRegression:
    strategy: Strategy
    factor_model: str
    periods: int
    annual_alpha: Estimate
    loadings: dict[str, Estimate]  # by factor
    after_costs: dict[float, Estimate]  # the annual alpha, by the cost in basis points


@dataclass(frozen=True)
class Alphas:
    regressions: list[FactorRegression]
    notes: list[str]


@dataclass(frozen=True)
class _Observations:
    spans: pd.DataFrame  # each runs from the close of `held_from` to that of `held_to`
    earned: pd.DataFrame  # in each span, with a column for each cost
    per_year: float  # turns the mean of those into an annual return
    open_at_once: int  # how many spans overlap on any day


def estimate_alphas(portfolios: Portfolios, factors: Factors) -> Alphas:
    """Regress each strategy on each model whose factors are given. A long-short return needs no risk-free rate."""
    regressions = []
    most_left_out = 0
    spans = None
    for strategy, test in portfolios.backtests.items():
        observations = _observations(test, factors, portfolios.costs_bps)
        if spans is None or not spans.equals(observations.spans):  # most strategies have the same dates
            spans = observations.spans
            by_model = _exposures(factors, spans)
        for factor_model, exposures in by_model.items():
            most_left_out = max(most_left_out, len(spans) - len(exposures))
            regression = _regress(strategy, factor_model, observations, exposures)
            if regression is not None:
                regressions.append(regression)

    if not regressions:
        error = _too_little_in_common(factors, portfolios.main)
        if factors.were_asked_for:
            raise error
        return Alphas([], [f"Alphas are missing. {error}"])
    notes = list(factors.notes)
    if _is_dated_on_mondays(portfolios.holding):
        notes.append("The weeks are dated on Mondays. The alphas take each row for that week's close, on Friday.")
    if most_left_out:
        notes.append(
            f"Up to {most_left_out:,} holdings are left out of the alphas, since the factors do not cover them."
        )
    return Alphas(regressions, notes)


def _exposures(factors: Factors, spans: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By factor model, its factors' returns in the spans that they cover."""
    compounded = _compounded(factors, spans)
    return {name: compounded[needed].dropna().rename(columns=_USUAL_NAME) for name, needed in factors.models.items()}


def _regress(
    strategy: Strategy, factor_model: str, observations: _Observations, exposures: pd.DataFrame
) -> FactorRegression | None:
    """None if the factors cover too few of the observations."""
    lags = overlap_lags(observations.open_at_once, len(exposures))
    earned = observations.earned.loc[exposures.index]
    annual_alphas = {}
    loadings = {}
    for cost, returns in zip(earned.columns, earned.to_numpy().T, strict=True):
        fit = regress(returns, exposures.to_numpy(), lags)
        if fit is None:
            return None
        alpha, loadings[cost] = fit
        annual_alphas[cost] = alpha.times(observations.per_year)
    before_costs = dict(zip(exposures.columns, loadings[0], strict=True))
    return FactorRegression(strategy, factor_model, len(exposures), annual_alphas[0], before_costs, annual_alphas)


def _too_little_in_common(factors: Factors, test: Backtest) -> UserError:
    theirs = factors.returns.index
    ours = test.returns.index
    return UserError(
        f"--factors: they run from {theirs[0]:%F} to {theirs[-1]:%F}, and the portfolios from {ours[0]:%F} to "
        f"{ours[-1]:%F}: too few {factors.period.name}s in common. Give newer or daily factors, or a longer test."
    )


def _observations(test: Backtest, factors: Factors, costs_bps: list[float]) -> _Observations:
    """Each portfolio is one observation, unless the factors are coarser than the prices."""
    holding = test.holding
    period = holding.table.period
    costs = [0, *costs_bps]
    if factors.period.calendar_days > 1.5 * period.calendar_days:
        returns = pd.DataFrame({cost: test.returns_after_costs(cost) for cost in costs})
        return _by_factor_period(returns.loc[test.steady.index], factors)

    spans = holding.dates(test.long_short.index)
    is_monthly_or_longer = period.calendar_days > 27
    if is_monthly_or_longer and holding.span.is_integer():  # a month's row is its close, whatever its date
        spans = spans.apply(lambda dates: dates + pd.offsets.MonthEnd(0))
    elif _is_dated_on_mondays(holding):
        spans = spans + _MONDAY_TO_FRIDAY
    earned = pd.DataFrame({cost: test.after_costs(cost) for cost in costs})
    return _Observations(spans, earned, test.schedule.per_year, test.schedule.open_at_once)


def _by_factor_period(returns: pd.DataFrame, factors: Factors) -> _Observations:
    """The strategy's returns, compounded into the factors' periods: daily returns into months, for example."""
    period_ends = factors.returns.index
    period_number = period_ends.searchsorted(returns.index)  # a place in `period_ends`
    earned = (1 + returns).groupby(period_number).prod() - 1
    if len(earned):  # a period in which no portfolio is sold counts too
        earned = earned.reindex(range(earned.index[0], earned.index[-1] + 1), fill_value=0)
    earned = earned.iloc[1:-1]  # the first and the last period may not be whole
    has_start_and_end = (earned.index > 0) & (earned.index < len(period_ends))
    earned = earned[has_start_and_end]
    spans = {
        "held_from": period_ends[earned.index - 1],
        "held_to": period_ends[earned.index],
    }
    return _Observations(pd.DataFrame(spans, earned.index), earned, factors.period.per_year, open_at_once=1)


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
