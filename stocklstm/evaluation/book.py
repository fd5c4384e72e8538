"""What to hold after each date's trades, as far as it is known on the date of the signal."""

import numpy as np

from stocklstm.evaluation.cross_sections import Ranked
from stocklstm.evaluation.weights import Candidates


def target_weights(candidates: Candidates, score: Ranked) -> np.ndarray:
    """For each place in the price paths: the new portfolio's weight, plus those of the ones that stay open.

    Those have drifted up to that date's close. A stock that has no row on a date cannot be traded, and has no weight.
    """
    holding = candidates.holding
    paths = holding.paths
    long, short = candidates.sides(score)
    signals = paths.places(candidates.end_rows[np.append(long.held, short.held)])
    as_bought = np.append(long.weights, -short.weights) / max(1.0, holding.span)

    weights = np.zeros(len(paths.rows))
    for age in range(holding.periods):
        today = paths.last_within(signals, age)
        has_row = paths.clock[today] == paths.clock[signals] + age
        grown = as_bought
        if holding.has_returns_by_period:
            grown = as_bought * paths.growth(np.minimum(signals + holding.lag, today), today)
        weights += np.bincount(today, grown * has_row, len(weights))
    return weights
