"""Allow for the other models that were tried. The best of many looks good even if none has skill."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from stocklstm.evaluation.performance import Backtest


@dataclass(frozen=True)
class DeflatedSharpe:
    """Both ratios are annual."""

    sharpe: float
    expected_best: float  # of that many trials without skill
    probability: float  # that the true ratio is above that


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjusted for their number. A test that has no p-value counts as one that failed."""
    from statsmodels.stats.multitest import multipletests  # slow to import, and most reports test one model

    adjusted = multipletests(np.nan_to_num(p_values, nan=1.0), method="holm")[1]
    return np.where(np.isnan(p_values), np.nan, adjusted)


def deflated_sharpe(test: Backtest, cost_bps: float, trials: int) -> DeflatedSharpe:
    """As in Bailey and López de Prado (2014). The trials count as independent, which errs against the model."""
    returns = test.returns_after_costs(cost_bps)[test.steady.index]
    per_year = test.independent_returns_per_year
    observations = test.years_judged * per_year
    annual_sharpe = test.sharpe(cost_bps)
    if observations <= 2 or np.isnan(annual_sharpe):
        return DeflatedSharpe(annual_sharpe, np.nan, np.nan)
    sharpe = annual_sharpe / np.sqrt(per_year)
    expected_best = _expected_maximum(trials) / np.sqrt(observations - 1)
    kurtosis = returns.kurt() + 3  # pandas gives the excess
    variance = (1 - returns.skew() * sharpe + (kurtosis - 1) / 4 * sharpe**2) / (observations - 1)
    probability = special.ndtr((sharpe - expected_best) / np.sqrt(variance)) if variance > 0 else np.nan
    return DeflatedSharpe(annual_sharpe, float(expected_best * np.sqrt(per_year)), float(probability))


def _expected_maximum(draws: int) -> float:
    """Of standard normal draws."""
    if draws == 1:
        return 0.0
    gamma = np.euler_gamma
    return float((1 - gamma) * special.ndtri(1 - 1 / draws) + gamma * special.ndtri(1 - 1 / (draws * np.e)))
