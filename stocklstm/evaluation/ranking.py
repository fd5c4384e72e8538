"""Measure how well scores rank each date's stocks. `fit` uses this too, so it imports no library of statistics."""

import numpy as np
import pandas as pd

from stocklstm.trading.cross_sections import Ranked

MIN_STOCKS_FOR_IC = 3
MOST_TIED_SHARE = 0.1  # of a date's stocks, that may share one score without a warning


def rank_ics(score: Ranked, outcome: Ranked) -> pd.Series:
    """Return each date's rank IC. It is NaN with too few stocks, or if all scores or all outcomes are equal."""
    score = score.among(outcome)
    outcome = outcome.among(score)
    with np.errstate(invalid="ignore"):
        correlations = score.sections.sums(score.centred * outcome.centred) / np.sqrt(score.squares * outcome.squares)
    return pd.Series(np.where(outcome.counts >= MIN_STOCKS_FOR_IC, correlations, np.nan), score.sections.dates)


def ranking_figures(score: Ranked, outcome: Ranked) -> pd.DataFrame:
    """Return each date's Pearson `ic`, Spearman `rank_ic` and `spread`, with NaN where they are undefined.

    The spread is the outcome of holding one unit long and one short, each stock by its rank less the mean rank.
    """
    sections = score.sections
    score = score.among(outcome)
    outcome = outcome.among(score)
    rank_ic = rank_ics(score, outcome)
    scores = sections.centred(score.values)
    outcomes = sections.centred(outcome.values)
    with np.errstate(invalid="ignore", divide="ignore"):
        ic = sections.sums(scores * outcomes) / np.sqrt(sections.sums(scores**2) * sections.sums(outcomes**2))
        spread = 2 * sections.sums(score.centred * outcomes) / sections.sums(np.abs(score.centred))
    figures = {
        "ic": np.where(rank_ic.isna(), np.nan, ic),
        "rank_ic": rank_ic,
        "spread": np.where(outcome.counts > 0, spread, np.nan),
    }
    return pd.DataFrame(figures, sections.dates)


def ties_warning(tied_share: float) -> str | None:
    if tied_share <= MOST_TIED_SHARE:
        return None
    return (
        f"The model gives {tied_share:.0%} of a date's stocks one and the same score, and so cannot rank those. "
        "In a run, units that are never active do that: try --model.head_activation=elu, or a lower "
        "--model.learning_rate."
    )
