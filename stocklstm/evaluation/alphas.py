"""Estimate alphas: what a long-short portfolio earns beyond its exposure to the factors, while it is held."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.evaluation.performance import Backtest
from stocklstm.evaluation.portfolios import Portfolios, net
from stocklstm.evaluation.statistics import LEAST_INDEPENDENT, MIN_DATES_PER_LAG, Estimate, are_enough_for_t, regress
from stocklstm.ingest.periods import Period
from stocklstm.trading.holding import Holding
from stocklstm.trading.schedule import overlap_lags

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
_OWN_COLUMNS = ("forecaster", "weighting", "factors", "annual_alpha", "t", "periods")
_MONDAY_TO_FRIDAY = pd.Timedelta(days=4)
# A factor adds nothing if a constant and the earlier factors leave less than this share of its size unexplained.
_LEAST_OWN_SHARE = 0.1


@dataclass(frozen=True)
class Factors:
    """The returns of the factors that the user gave."""

    returns: pd.DataFrame  # as fractions, by the last day of their period
    period: Period
    notes: list[str]  # what was assumed in reading them
    were_asked_for: bool = True  # and not merely remembered by a study

    @property
    def models(self) -> dict[str, list[str]]:
        """The factors of each usual model that can be formed. If the largest leaves any out, one more has them all."""
        given = list(self.returns.columns)
        models = {name: needed for name, needed in FACTOR_MODELS.items() if set(needed) <= set(given)}
        largest = max(models.values(), key=len, default=[])
        by_usual_name = {_USUAL_NAME.get(name, name): name for name in [*largest, *given]}
        by_usual_name |= {_USUAL_NAME.get(name, name): name for name in largest}
        if len(by_usual_name) > len(largest):
            models[ALL_FACTORS] = list(by_usual_name.values())
        return models


@dataclass(frozen=True)
class _Observations:
    """A strategy's returns over the spans of time that a regression compares with the factors'."""

    spans: pd.DataFrame  # each runs from the close of `held_from` to that of `held_to`
    earned: pd.DataFrame  # in each span, with a column for each cost
    per_year: float  # turns the mean of those into an annual return
    open_at_once: int  # how many spans share any day's return

    def are_enough_for_t(self, exposures: pd.DataFrame) -> bool:
        """Return whether the factors leave enough independent returns to measure the noise by."""
        spans, factors = exposures.shape
        return are_enough_for_t(spans / self.open_at_once, factors)


def estimate_alphas(
    portfolios: Portfolios, factors: Factors, names: dict[str, str]
) -> tuple[pd.DataFrame | None, list[str]]:
    """Regress each strategy on each model whose factors are given, and return the table with notes on it.

    `names` are the forecasters', by key. The table's attribute `factors` has the factor of each column of loadings.
    A long-short return needs no risk-free rate.
    """
    rows = []
    rows_after_costs = []
    factor_of_column: dict[str, str] = {}
    most_left_out = 0
    redundant: dict[str, None] = {}
    without_t: dict[str, None] = {}
    spans = None
    for strategy, test in portfolios.backtests.items():
        observations = _observations(test, factors, portfolios.costs_bps)
        if spans is None or not spans.equals(observations.spans):  # most strategies have the same dates
            spans = observations.spans
            by_model = {}
            for factor_model, exposures in _exposures(factors, spans).items():
                own = _independent(exposures)
                redundant |= dict.fromkeys(name for name in exposures if name not in own)
                if own:
                    by_model[factor_model] = exposures[own]
        for factor_model, exposures in by_model.items():
            most_left_out = max(most_left_out, len(spans) - len(exposures))
            figures = _regress(observations, exposures)
            if figures is None:
                continue
            if not observations.are_enough_for_t(exposures):
                without_t[factor_model] = None
            before_costs, after_costs = figures
            rows.append({**strategy.columns(names), "factors": factor_model, **before_costs})
            rows_after_costs.append(after_costs)
            factor_of_column |= {_column_of(factor): factor for factor in exposures}

    if not rows:
        error = _too_little_in_common(factors, portfolios.main)
        if redundant:
            error = UserError(f"--factors: {', '.join(redundant)} hardly varies in the test. Give factors' returns.")
        if factors.were_asked_for:
            raise error
        return None, [f"Alphas are missing. {error}"]
    notes = list(factors.notes)
    if redundant:
        notes.append(
            "These factors are left out of the alphas where they are constant in the test, or follow from the other "
            f"factors: {', '.join(redundant)}."
        )
    if without_t:
        notes.append(
            f"The test is too short for the alphas' t ({', '.join(without_t)}). That takes {LEAST_INDEPENDENT} "
            f"returns that do not overlap, and {MIN_DATES_PER_LAG} more for each factor."
        )
    if _is_dated_on_mondays(portfolios.holding):
        notes.append("The weeks are dated on Mondays. The alphas take each row for that week's close, on Friday.")
    if most_left_out:
        notes.append(
            f"Up to {most_left_out:,} holdings are left out of the alphas, since the factors do not cover them."
        )
    table = pd.DataFrame(rows).assign(**pd.DataFrame(rows_after_costs))
    table.attrs["factors"] = factor_of_column
    return table, notes


def _exposures(factors: Factors, spans: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return, by factor model, its factors' returns in the spans that they cover."""
    compounded = _compounded(factors, spans)
    return {name: compounded[needed].dropna().rename(columns=_USUAL_NAME) for name, needed in factors.models.items()}


def _independent(exposures: pd.DataFrame) -> list[str]:
    """Return the factors that are not nearly a constant plus the earlier ones.

    Any other would share the intercept, so that the alpha could be any number.
    """
    if len(exposures) < exposures.shape[1] + 3:  # too few for the regression itself
        return list(exposures.columns)
    kept: list[str] = []
    for name in exposures.columns:
        returns = exposures[name].to_numpy()
        earlier = np.column_stack([np.ones(len(returns)), exposures[kept]])
        residuals = returns - earlier @ np.linalg.lstsq(earlier, returns)[0]
        own_variance = residuals @ residuals / (len(returns) - earlier.shape[1])
        if own_variance > _LEAST_OWN_SHARE**2 * np.mean(returns**2):
            kept.append(name)
    return kept


def _regress(observations: _Observations, exposures: pd.DataFrame) -> tuple[dict[str, float], dict[str, float]] | None:
    """Return the alpha and the loadings before costs, and the alpha after each cost. None for too few observations."""
    lags = overlap_lags(observations.open_at_once, len(exposures))
    earned = observations.earned.loc[exposures.index]
    before_costs: dict[str, float] = {}
    after_costs: dict[str, float] = {}
    for cost, returns in zip(earned.columns, earned.to_numpy().T, strict=True):
        fit = regress(returns, exposures.to_numpy(), lags)
        if fit is None:
            return None
        intercept, loadings = fit
        if not observations.are_enough_for_t(exposures):
            intercept, *loadings = [Estimate(each.mean, np.nan) for each in (intercept, *loadings)]
        alpha = intercept.times(observations.per_year)
        if cost:
            after_costs |= {net("annual_alpha", cost): alpha.mean, net("t", cost): alpha.t}
            continue
        before_costs = {"annual_alpha": alpha.mean, "t": alpha.t, "periods": len(exposures)}
        for name, loading in zip(map(_column_of, exposures), loadings, strict=True):
            before_costs |= {name: loading.mean, f"{name}_t": loading.t}
    return before_costs, after_costs


def _column_of(factor: str) -> str:
    """Return the name of a factor's column. A user's factor may be named like one of the table's own."""
    return f"factor_{factor}" if factor in _OWN_COLUMNS else factor


def _too_little_in_common(factors: Factors, test: Backtest) -> UserError:
    theirs = factors.returns.index
    ours = test.returns.index
    return UserError(
        f"--factors: they run from {theirs[0]:%F} to {theirs[-1]:%F}, and the portfolios from {ours[0]:%F} to "
        f"{ours[-1]:%F}: too few {factors.period.name}s in common. Give newer or daily factors, or a longer test."
    )


def _observations(test: Backtest, factors: Factors, costs_bps: list[float]) -> _Observations:
    """Return the strategy's returns to regress: one per portfolio, or per factor period if that is longer."""
    holding = test.holding
    period = holding.table.period
    costs = {0: None} | {cost: cost for cost in costs_bps if cost}  # the column 0 is before all costs
    if factors.period.calendar_days > 1.5 * period.calendar_days:
        returns = pd.DataFrame({name: test.returns_after_costs(cost) for name, cost in costs.items()})
        # Where a portfolio's return counts on the day of its sale, it may have been earned in several periods.
        periods_in_a_return = 1 if holding.has_returns_by_period else holding.periods
        open_at_once = math.ceil(periods_in_a_return * factors.period.per_year / period.per_year)
        return _by_factor_period(returns.loc[test.steady.index], factors, open_at_once)

    spans = holding.dates(test.long_short.index)
    is_monthly_or_longer = period.calendar_days > 27
    if is_monthly_or_longer and holding.span.is_integer():  # a month's row is its close, whatever its date
        spans = spans.apply(lambda dates: dates + pd.offsets.MonthEnd(0))
    elif _is_dated_on_mondays(holding):
        spans = spans + _MONDAY_TO_FRIDAY
    earned = pd.DataFrame({name: test.after_costs(cost) for name, cost in costs.items()})
    return _Observations(spans, earned, test.schedule.per_year, test.schedule.open_at_once)


def _by_factor_period(returns: pd.DataFrame, factors: Factors, open_at_once: int) -> _Observations:
    """Compound the strategy's returns into the factors' periods: daily returns into months, for example."""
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
    return _Observations(pd.DataFrame(spans, earned.index), earned, factors.period.per_year, open_at_once)


def _is_dated_on_mondays(holding: Holding) -> bool:
    """Tell whether weeks are dated by their Monday, as Yahoo does, though the row holds Friday's close."""
    if holding.table.period.name != "week":
        return False
    is_monday = pd.DatetimeIndex(holding.table.calendar).day_of_week == 0
    return bool(is_monday.mean() > 0.8)


def _compounded(factors: Factors, spans: pd.DataFrame) -> pd.DataFrame:
    """Return each factor's return after `held_from`, up to `held_to`. It is NaN unless known for all that time."""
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
    """Return the sum of the rows before each row, so that the sum of any span is the difference of two."""
    return np.vstack([np.zeros(values.shape[1]), values.cumsum()])
