"""Test whether the model's signal is new beside its opponents and known signals, and more than the luck of a search."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy import special

from stocklstm.evaluation.baselines import MOMENTUM, REVERSAL
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.performance import Backtest
from stocklstm.evaluation.portfolios import Portfolios
from stocklstm.evaluation.statistics import UNKNOWN, Estimate, annual_mean, are_enough_for_t, holm, regress
from stocklstm.trading.cross_sections import Ranked
from stocklstm.trading.schedule import Schedule


def spanning_regressions(evaluation: Evaluation, portfolios: Portfolios) -> pd.DataFrame | None:
    """Regress the main strategy's return on each opponent's with the same weighting, and then on all of them."""
    ours = portfolios.main
    opponents = {key: test for key, test in portfolios.with_main_weighting.items() if key != MODEL_KEY}
    theirs = pd.DataFrame({evaluation.names[key]: test.long_short for key, test in opponents.items()})
    choices = [(name, [name]) for name in theirs]
    if len(choices) > 1:
        choices.append(("all together", list(theirs)))

    rows = []
    for against, names in choices:
        fit = regress(ours.long_short.to_numpy(), theirs[names].to_numpy(), ours.schedule.lags)
        if fit:
            intercept, loadings = fit
            if not are_enough_for_t(len(theirs) / ours.schedule.open_at_once, len(names)):
                intercept, *loadings = [Estimate(each.mean, np.nan) for each in (intercept, *loadings)]
            alpha = intercept.times(ours.schedule.per_year)
            loading = loadings[0] if len(loadings) == 1 else UNKNOWN
            rows.append((against, alpha.mean, alpha.t, loading.mean, loading.t))
    return pd.DataFrame(rows, columns=["against", "annual_alpha", "t", "loading", "loading_t"]) if rows else None


def fama_macbeth(evaluation: Evaluation) -> pd.DataFrame | None:
    """Regress each date's forward returns on the percentiles of the score and of known signals.

    With percentiles, no outlier sets a slope. The table's attribute `dates` counts the regressions. There is no table
    if no date has enough stocks, or if the score is one of the other regressors over again.
    """
    sections = evaluation.sections
    regressors = _regressors(evaluation)
    is_complete = ~np.isnan(evaluation.outcome.values)
    for ranked in regressors.values():
        is_complete &= ~np.isnan(ranked.values)
    percentiles = [np.where(is_complete, ranked.percentiles, 0) for ranked in regressors.values()]
    x = [is_complete.astype(np.float64), *percentiles]
    y = np.where(is_complete, evaluation.outcome.values, 0)

    # The normal equations of all dates are solved at once.
    products = np.empty((len(sections.dates), len(x), len(x)))
    for row, column in combinations_with_replacement(range(len(x)), 2):
        products[:, row, column] = sections.sums(x[row] * x[column])
        products[:, column, row] = products[:, row, column]
    with_returns = np.column_stack([sections.sums(each * y) for each in x])
    is_solvable = (products[:, 0, 0] > len(x)) & (np.linalg.matrix_rank(products, rtol=1e-10) == len(x))
    if not is_solvable.any():
        return None
    slopes = np.linalg.solve(products[is_solvable], with_returns[is_solvable, :, None])[:, 1:, 0]

    schedule = Schedule(sections.dates[is_solvable], evaluation.holding)
    by_date = pd.DataFrame(slopes, schedule.dates, list(regressors))
    annual = {name: annual_mean(by_date[name], schedule) for name in regressors}
    table = pd.DataFrame(
        {"regressor": name, "annual_slope": slope.mean, "t": slope.t} for name, slope in annual.items()
    )
    table.attrs["dates"] = len(by_date)
    return table


def _regressors(evaluation: Evaluation) -> dict[str, Ranked]:
    scores = evaluation.scores
    regressors = {"score": scores[MODEL_KEY]}
    for baseline in (REVERSAL, MOMENTUM):
        if baseline.key in scores:
            regressors[baseline.name] = scores[baseline.key]
    if evaluation.size is not None:
        regressors["size"] = evaluation.size
    return regressors


def holm_over_models(evaluation: Evaluation, rival_keys: Sequence[str]) -> pd.DataFrame:
    """Test the rank ICs of the model and its rivals as one family, with Holm's correction for their number."""
    evidence = evaluation.evidence
    rows = []
    for key in [MODEL_KEY, *rival_keys]:
        rank_ic = evidence.rank_ic(key)
        rows.append((evaluation.names[key], rank_ic.mean, rank_ic.t, evidence.p_value(rank_ic)))
    table = pd.DataFrame(rows, columns=["forecaster", "rank_ic", "rank_ic_t", "p"])
    return table.assign(p_holm=holm(table["p"].tolist()))


def deflated_sharpe(portfolios: Portfolios, trials: int, sharpes_of_trials: Sequence[float] = ()) -> pd.DataFrame:
    """Return the main strategy's deflated Sharpe ratio at each cost, as in Bailey and López de Prado (2014).

    The trials count as independent, which errs against the model. Their Sharpe ratios vary as pure noise would or, if
    that is more, as the annual `sharpes_of_trials` do.
    """
    costs = dict.fromkeys([0, *portfolios.costs_bps])
    spread = float(np.std(sharpes_of_trials, ddof=1)) if len(sharpes_of_trials) > 1 else 0.0
    rows = [(cost, trials, *_deflated(portfolios.headline, cost or None, trials, spread)) for cost in costs]
    return pd.DataFrame(rows, columns=["cost_bps", "trials", "sharpe", "expected_best_sharpe", "deflated_sharpe"])


def _deflated(test: Backtest, cost_bps: float | None, trials: int, annual_spread: float) -> tuple[float, float, float]:
    """Return the annual Sharpe ratio, the best that luck would give, and the probability that the true one is above."""
    returns = test.returns_after_costs(cost_bps)[test.steady.index]
    per_year = test.independent_returns_per_year
    observations = test.years_judged * per_year
    annual_sharpe = test.sharpe(cost_bps)
    if observations <= 2 or np.isnan(annual_sharpe):
        return annual_sharpe, np.nan, np.nan
    sharpe = annual_sharpe / np.sqrt(per_year)
    expected_best = _expected_maximum(trials) * max(1 / np.sqrt(observations - 1), annual_spread / np.sqrt(per_year))
    kurtosis = returns.kurt() + 3  # pandas gives the excess
    variance = (1 - returns.skew() * sharpe + (kurtosis - 1) / 4 * sharpe**2) / (observations - 1)
    probability = special.ndtr((sharpe - expected_best) / np.sqrt(variance)) if variance > 0 else np.nan
    return annual_sharpe, float(expected_best * np.sqrt(per_year)), float(probability)


def _expected_maximum(draws: int) -> float:
    """Return the expected maximum of so many standard normal draws."""
    if draws == 1:
        return 0.0
    gamma = np.euler_gamma
    return float((1 - gamma) * special.ndtri(1 - 1 / draws) + gamma * special.ndtri(1 - 1 / (draws * np.e)))
