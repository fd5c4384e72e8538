"""The report's answer. It rests on ranking returns: a lower log loss may only tell calm stocks from volatile ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.research.statistics import MIN_STOCKS_FOR_IC, newey_west, t_limit

SKILL_LEVEL = 0.01  # one-sided, and strict because several things are tested
# A volatile stock's median return is lower than a calm one's even if their means are equal. So a ranking by
# volatility has a rank IC and earns nothing, and skill must also show in the mean return.
SPREAD_LEVEL = 0.025


@dataclass(frozen=True)
class Evidence:
    """Each forecaster's figures by date, by its name."""

    model: str
    chance: str  # the baseline that ranks nothing
    dates: int
    loss_name: str
    loss: dict[str, pd.Series]
    rank_ic: dict[str, pd.Series]
    spread: dict[str, pd.Series]  # the return of holding each stock in proportion to its score's rank, less the mean
    lags: int

    def limit(self, level: float = SKILL_LEVEL) -> float:
        return t_limit(level, self.dates, self.lags)


def against_baselines(evidence: Evidence) -> pd.DataFrame:
    ours, limit, rows = evidence.model, evidence.limit(), []
    losses = evidence.loss if ours in evidence.loss else {}
    gains = {(name, evidence.loss_name): loss - losses[ours] for name, loss in losses.items()}
    # On a date when a baseline gives all stocks one score, its rank IC is that of chance.
    gains |= {(name, "rank IC"): evidence.rank_ic[ours] - ic.fillna(0) for name, ic in evidence.rank_ic.items()}
    gains[evidence.chance, "rank IC"] = evidence.rank_ic[ours]  # it ranks nothing, so this is a test against chance
    for (name, measure), gain in gains.items():
        if name != ours:
            estimate = newey_west(gain, evidence.lags)
            outcome = "better" if estimate.t > limit else "worse" if estimate.t < -limit else "within noise"
            rows.append((name, measure, estimate.mean, estimate.t, outcome))
    return pd.DataFrame(rows, columns=["baseline", "measure", "advantage", "t", "model_is"])


def conclude(evidence: Evidence, tests: pd.DataFrame, stocks_per_date: float) -> dict[str, Any]:
    """`tests` is the table of `against_baselines`."""
    by_ranking = tests[tests.measure == "rank IC"].set_index("baseline")
    rank_ic, spread = by_ranking.loc[evidence.chance], newey_west(evidence.spread[evidence.model], evidence.lags)
    ranks, earns = bool(rank_ic.model_is == "better"), bool(spread.t > evidence.limit(SPREAD_LEVEL))
    baselines = list(dict.fromkeys(tests.baseline))

    def is_beaten(name: str) -> bool:
        earns_less = name in evidence.spread and (evidence.spread[evidence.model] - evidence.spread[name]).mean() < 0
        return ranks and earns and by_ranking.model_is[name] == "better" and not earns_less

    unbeaten = [name for name in baselines if not is_beaten(name)]
    if stocks_per_date < MIN_STOCKS_FOR_IC:
        headline = f"Cannot tell. Ranking needs at least {MIN_STOCKS_FOR_IC} stocks on a date."
    elif np.isnan(rank_ic.advantage):
        headline = "No. The model gives all stocks the same score."
    elif np.isnan(rank_ic.t):
        headline = "Cannot tell. The test period is too short to separate skill from noise."
    elif not ranks:
        headline = "No. The model shows no skill at ranking returns."
    elif not earns:
        headline = "No. The model's ranking beats chance, but what it earns is within noise."
    elif unbeaten:
        headline = f"Partly. The model ranks returns better than chance, but not better than {' or '.join(unbeaten)}."
    else:
        headline = "Yes. The model ranks returns better than every baseline, by more than noise."
    detail = _on_loss(tests[tests.measure != "rank IC"], evidence.loss_name)
    if not np.isnan(rank_ic.advantage):
        ranking = f"Its rank IC is {rank_ic.advantage:z.4f} (t = {_t(rank_ic.t)})"
        detail = f"{ranking}, and the return of holding stocks by its ranks has t = {_t(spread.t)}. {detail}".strip()
    beats = [name for name in baselines if name not in unbeaten]
    answer = {"headline": headline, "detail": detail, "has_skill": ranks and earns, "beats": beats}
    return answer | {"beats_all_baselines": not unbeaten, "rank_spread_t": None if np.isnan(spread.t) else spread.t}


def _on_loss(tests: pd.DataFrame, name: str) -> str:
    if tests.empty:
        return ""
    words = {"better": "lower than", "worse": "higher than", "within noise": "within noise of"}
    parts = [f"{words[row.model_is]} that of {row.baseline} (t = {_t(row.t)})" for row in tests.itertuples()]
    caveat = " That alone earns nothing: it can come from telling calm stocks from volatile ones."
    needs_caveat = name == "log loss" and (tests.model_is == "better").any()
    return f"Its {name} is {', and '.join(parts)}.{caveat if needs_caveat else ''}"


def _t(value: float) -> str:
    return "undefined" if np.isnan(value) else f"{value:z.1f}"
