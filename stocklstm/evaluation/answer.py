"""Conclude whether the model has skill, and which baselines it beats.

The answer rests on ranking returns, since a lower log loss may only tell calm stocks from volatile ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from stocklstm.evaluation.baselines import Baseline
from stocklstm.evaluation.forecasters import MODEL_KEY, Forecaster
from stocklstm.evaluation.ranking import MIN_STOCKS_FOR_IC, MOST_TIED_SHARE
from stocklstm.evaluation.statistics import Estimate, newey_west, p_value, t_limit
from stocklstm.evaluation.tasks import Losses, Task
from stocklstm.trading.market import LOSS_OF_A_LEAVER

SKILL_LEVEL = 0.01  # one-sided, and strict because several things are tested
# A volatile stock's median return is lower than a calm one's even if their means are equal. So a ranking by
# volatility has a rank IC and earns nothing. Skill must therefore also show, at this level, in the spread: the mean
# return of holding stocks by their ranks.
SPREAD_LEVEL = 0.025


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    WITHIN_NOISE = "within noise"


_LOSS_IS = {
    Verdict.BETTER: "lower than",
    Verdict.WORSE: "higher than",
    Verdict.WITHIN_NOISE: "within noise of",
}


@dataclass(frozen=True)
class Comparison:
    """The model against one opponent, by one measure."""

    opponent: Forecaster
    advantage: Estimate  # the mean over dates; above zero if the model is ahead
    model_is: Verdict


@dataclass(frozen=True)
class Answer:
    """The report's conclusion. Its fields are the keys of `answer` in evaluation.json."""

    collapsed: bool
    headline: str
    detail: str
    has_skill: bool
    beats: list[str]
    beats_all_baselines: bool
    rank_spread_t: float | None


@dataclass(frozen=True)
class Evidence:
    """Each forecaster's figures by date, and the tests of the model that they allow."""

    task: Task
    opponents: Sequence[Forecaster]
    losses: Losses
    rankings: dict[str, pd.DataFrame]  # by key: the `ranking_figures` of each forecaster that ranks stocks
    dates: int  # how many there are
    lags: int  # of every Newey-West test
    overlap: int  # how many dates' labels cover any one day
    most_stocks: int  # on any one date
    earnings: pd.Series  # by date, of holding stocks by the model's ranks in trades that could have been made
    missing: Sequence[Baseline] = ()  # those that could not be fitted
    tied_share: float = 0.0  # as `Ranked.tied_share`, of the model

    def t_limit(self, level: float = SKILL_LEVEL) -> float:
        return t_limit(level, self.dates, self.lags, self.overlap)

    def p_value(self, estimate: Estimate) -> float:
        """Return the one-sided p-value for a mean above zero."""
        return p_value(estimate.t, self.dates, self.lags, self.overlap)

    def rank_ic(self, key: str) -> Estimate:
        """Return a forecaster's mean rank IC."""
        return newey_west(self.rankings[key]["rank_ic"], self.lags)

    def by_loss(self) -> list[Comparison]:
        """Compare the model with each opponent that has a loss."""
        losses = self.losses.by_date
        if MODEL_KEY not in losses:
            return []
        return [
            self._compare(opponent, losses[opponent.key] - losses[MODEL_KEY])
            for opponent in self.opponents
            if opponent.key in losses
        ]

    def by_rank_ic(self) -> list[Comparison]:
        """Compare the model with each opponent that ranks stocks, and last with chance."""
        ours = self.rankings[MODEL_KEY]["rank_ic"]
        # On a date when an opponent gives all stocks one score, its rank IC is that of chance: zero.
        comparisons = [
            self._compare(opponent, ours - self.rankings[opponent.key]["rank_ic"].fillna(0))
            for opponent in self.opponents
            if opponent.key in self.rankings
        ]
        return [*comparisons, self.against_chance()]

    def against_chance(self) -> Comparison:
        return self._compare(self.task.chance, self.rankings[MODEL_KEY]["rank_ic"])

    def earns_less_than(self, opponent: Forecaster) -> bool:
        """Tell whether the model earns less on average, when each holds stocks by its own ranks."""
        if opponent.key not in self.rankings:
            return False
        lead = self.rankings[MODEL_KEY]["spread"] - self.rankings[opponent.key]["spread"]
        return bool(lead.mean() < 0)

    def _compare(self, opponent: Forecaster, lead_by_date: pd.Series) -> Comparison:
        advantage = newey_west(lead_by_date, self.lags)
        limit = self.t_limit()
        if advantage.t > limit:
            return Comparison(opponent, advantage, Verdict.BETTER)
        if advantage.t < -limit:
            return Comparison(opponent, advantage, Verdict.WORSE)
        return Comparison(opponent, advantage, Verdict.WITHIN_NOISE)


def conclude(evidence: Evidence) -> Answer:
    """Return the answer. Its `detail` gives the ranking's figures."""
    by_loss = evidence.by_loss()
    by_rank_ic = evidence.by_rank_ic()
    against_chance = evidence.against_chance()
    spread = newey_west(evidence.earnings, evidence.lags)
    earns = bool(spread.t > evidence.t_limit(SPREAD_LEVEL))
    has_skill = against_chance.model_is is Verdict.BETTER and earns

    beaten_keys = {
        comparison.opponent.key
        for comparison in by_rank_ic
        if has_skill and comparison.model_is is Verdict.BETTER and not evidence.earns_less_than(comparison.opponent)
    }
    # A constant forecast ranks nothing, so chance stands for all of them.
    ranking_keys = {comparison.opponent.key for comparison in by_rank_ic}
    names = {
        each.opponent.key: each.opponent.name for each in [*by_loss, *by_rank_ic] if each.opponent.key in ranking_keys
    }
    beaten = [name for key, name in names.items() if key in beaten_keys]
    unbeaten = [name for key, name in names.items() if key not in beaten_keys]

    return Answer(
        collapsed=evidence.losses.collapse is not None or evidence.tied_share > MOST_TIED_SHARE,
        headline=_headline(evidence, against_chance, spread, unbeaten),
        detail=_on_ranking(against_chance.advantage, spread),
        has_skill=has_skill,
        beats=beaten,
        beats_all_baselines=not unbeaten and not evidence.missing,
        rank_spread_t=None if np.isnan(spread.t) else spread.t,
    )


def if_it_holds_with_losses(answer: Answer, with_losses: Answer) -> Answer:
    """Return the weaker of the answers without and with a loss on each stock that leaves."""
    if with_losses.has_skill and set(answer.beats) <= set(with_losses.beats):
        return answer
    beats = [name for name in answer.beats if name in with_losses.beats]
    condition = f"if each stock that leaves the file loses {-LOSS_OF_A_LEAVER:.0%}"
    headline = f"No. The model's skill is gone {condition}."
    if with_losses.has_skill:
        unbeaten = " or ".join(name for name in answer.beats if name not in beats)
        headline = f"Partly. The model ranks returns better than chance, but {condition}, not better than {unbeaten}."
    if with_losses.has_skill and not answer.beats_all_baselines:
        headline = answer.headline
    return replace(answer, headline=headline, has_skill=with_losses.has_skill, beats=beats, beats_all_baselines=False)


def remarks_on(answer: Answer, evidence: Evidence) -> list[str]:
    """Return what else the tests show: how far the model is from skill, and how its loss compares."""
    remarks = []
    if not answer.has_skill and evidence.against_chance().advantage.t > 1:
        limits = f"{evidence.t_limit():.2f} for the rank IC, and {evidence.t_limit(SPREAD_LEVEL):.2f} for the return"
        remarks.append(f"Skill needs t above {limits}.")
    on_loss = _on_loss(evidence.by_loss(), evidence.task)
    if on_loss:
        remarks.append(" ".join(on_loss))
    if evidence.missing:
        remarks.append(f"It was not tested against {_any_of(evidence.missing)}, which could not be fitted.")
    return remarks


def _headline(evidence: Evidence, against_chance: Comparison, earnings: Estimate, unbeaten: list[str]) -> str:
    if evidence.most_stocks < MIN_STOCKS_FOR_IC:
        return f"Cannot tell. Ranking needs at least {MIN_STOCKS_FOR_IC} stocks on a date."
    if np.isnan(against_chance.advantage.mean):
        return "No. The model gives all stocks the same score."
    if np.isnan(against_chance.advantage.t):
        return "Cannot tell. The test period is too short to separate skill from noise."
    if against_chance.model_is is not Verdict.BETTER:
        return "No. The model shows no skill at ranking returns."
    if earnings.t < -evidence.t_limit(SPREAD_LEVEL):
        return "No. The model's ranking beats chance, but the trades that could have been made lose money."
    if not earnings.t > evidence.t_limit(SPREAD_LEVEL):
        return "No. The model's ranking beats chance, but what its trades could have earned is within noise."
    if unbeaten:
        return f"Partly. The model ranks returns better than chance, but not better than {' or '.join(unbeaten)}."
    if evidence.missing:
        # Without the strongest opponents, which are those that learn, there is no telling.
        verdict = (
            "Partly" if any(baseline.is_learnt for baseline in evidence.missing) else "Yes, as far as it was tested"
        )
        beaten = "The model ranks returns better than chance and the baselines that it met"
        return f"{verdict}. {beaten}, but {_any_of(evidence.missing, 'and')} could not be fitted."
    return "Yes. The model ranks returns better than every baseline, by more than noise."


def _any_of(baselines: Sequence[Baseline], conjunction: str = "or") -> str:
    *others, last = [baseline.name for baseline in baselines]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _on_ranking(rank_ic: Estimate, spread: Estimate) -> str:
    if np.isnan(rank_ic.mean):
        return ""
    return (
        f"Its rank IC is {rank_ic.mean:z.4f} (t = {_t(rank_ic)}), "
        f"and the return of holding stocks by its ranks has t = {_t(spread)}."
    )


def _on_loss(comparisons: list[Comparison], task: Task) -> list[str]:
    comparisons = [each for each in comparisons if not np.isnan(each.advantage.t)]
    if not comparisons:
        return []
    parts = [
        f"{_LOSS_IS[each.model_is]} that of {each.opponent.name} (t = {_t(each.advantage)})" for each in comparisons
    ]
    sentence = f"Its {task.loss_name} is {', and '.join(parts)}."
    is_ever_lower = any(each.model_is is Verdict.BETTER for each in comparisons)
    if is_ever_lower and task.loss_caveat:
        return [sentence, task.loss_caveat]
    return [sentence]


def _t(estimate: Estimate) -> str:
    if np.isnan(estimate.t):
        return "undefined"
    return f"{estimate.t:z.1f}"
