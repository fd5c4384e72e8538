"""Compare the days since a model went live with the period that it was judged on before."""

import numpy as np
import pandas as pd

from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.statistics import newey_west, t_limit

_EACH_TAIL = 0.025


def live_against_expected(live: Evaluation, since: str, earlier: Evaluation, period: str) -> pd.DataFrame | None:
    """Return a row for the rank IC and one for the main strategy's annual return after costs, from `since` on.

    The range is where the mean of so many dates would lie, if they were like the `earlier` ones. It allows for the
    error of the earlier mean too. None if those are too few to say.
    """
    rows = []
    for (figure, ours, _, _), (_, theirs, lags, overlap) in zip(_figures(live), _figures(earlier), strict=False):
        ours, theirs = ours[since:].dropna(), theirs.dropna()
        expected = newey_west(theirs, lags)
        if ours.empty or not np.isfinite(expected.t) or not expected.t:
            continue
        error = abs(expected.mean / expected.t) * np.sqrt(1 + len(theirs) / len(ours))
        margin = error * t_limit(_EACH_TAIL, len(theirs), lags, overlap)
        gap = ours.mean() - expected.mean
        row = {
            "figure": figure,
            "live": ours.mean(),
            "expected": expected.mean,
            "expected_t": expected.t,
            "lowest": expected.mean - margin,
            "highest": expected.mean + margin,
            "verdict": "within" if abs(gap) <= margin else "above" if gap > 0 else "below",
            "dates": len(ours),
            "since": ours.index[0],
            "expected_from": period,
        }
        rows.append(row)
    return pd.DataFrame(rows) if rows else None


def _figures(evaluation: Evaluation) -> list[tuple[str, pd.Series, int, int]]:
    """Return each figure's name, its value on each date, its Newey-West lags, and how many dates overlap."""
    evidence = evaluation.evidence
    figures = [("rank IC", evidence.rankings[MODEL_KEY]["rank_ic"], evidence.lags, evidence.overlap)]
    if evaluation.portfolios:
        test = evaluation.portfolios.headline
        returns = test.after_costs(evaluation.headline_cost_bps) * test.schedule.per_year
        figures.append(("net annual return", returns, test.schedule.lags, test.schedule.open_at_once))
    return figures
