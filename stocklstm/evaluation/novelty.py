"""Whether the model's signal is new: what is left of it beside its opponents' strategies, and beside known signals."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from stocklstm.evaluation.baselines import MOMENTUM, REVERSAL
from stocklstm.evaluation.cross_sections import Ranked
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.portfolios import Portfolios
from stocklstm.evaluation.schedule import Schedule
from stocklstm.evaluation.statistics import UNKNOWN, Estimate, regress


@dataclass(frozen=True)
class Spanning:
    against: str
    annual_alpha: Estimate
    loading: Estimate  # unknown against several at once


@dataclass(frozen=True)
class FamaMacBeth:
    annual_slopes: dict[str, Estimate]  # by regressor
    dates: int


def spanning_regressions(evaluation: Evaluation, portfolios: Portfolios) -> list[Spanning]:
    """The main strategy's return on each opponent's with the same weighting, and then on all of them."""
    ours = portfolios.main
    opponents = {key: test for key, test in portfolios.with_main_weighting.items() if key != MODEL_KEY}
    theirs = pd.DataFrame({evaluation.name_of(key): test.long_short for key, test in opponents.items()})
    choices = [(name, [name]) for name in theirs]
    if len(choices) > 1:
        choices.append(("all together", list(theirs)))

    found = []
    for against, names in choices:
        fit = regress(ours.long_short.to_numpy(), theirs[names].to_numpy(), ours.schedule.lags)
        if fit:
            alpha, loadings = fit
            loading = loadings[0] if len(loadings) == 1 else UNKNOWN
            found.append(Spanning(against, alpha.times(ours.schedule.per_year), loading))
    return found


def fama_macbeth(evaluation: Evaluation) -> FamaMacBeth | None:
    """On each date, forward returns are regressed on percentiles, so that no outlier sets a slope.

    None if no date has enough stocks, or if the score is one of the other regressors over again.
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
    return FamaMacBeth({name: schedule.annual_mean(by_date[name]) for name in regressors}, len(by_date))


def _regressors(evaluation: Evaluation) -> dict[str, Ranked]:
    scores = evaluation.scores
    regressors = {"score": scores[MODEL_KEY]}
    for baseline in (REVERSAL, MOMENTUM):
        if baseline.key in scores:
            regressors[baseline.name] = scores[baseline.key]
    if evaluation.size is not None:
        regressors["size"] = evaluation.size
    return regressors
