"""How fast the model's signal fades: its rank IC and return when stocks are held longer, or bought later."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stocklstm.evaluation.cross_sections import rank_ics
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.evaluation.holdings import Holding, can_hold_for
from stocklstm.evaluation.parallel import side_by_side
from stocklstm.evaluation.portfolios import Portfolios
from stocklstm.evaluation.schedule import Schedule
from stocklstm.evaluation.statistics import Estimate, newey_west
from stocklstm.evaluation.weights import Side

# In periods, by the period's name.
_HORIZONS = {"day": (1, 5, 10, 21, 63), "week": (1, 2, 4, 13), "month": (1, 3, 6, 12)}
_OTHER_HORIZONS = (1, 2, 4)
_EXTRA_DELAYS = {"day": (0, 1, 2, 5)}
_OTHER_EXTRA_DELAYS = (0, 1, 2)


@dataclass(frozen=True)
class Timing:
    holding: Holding
    rank_ic: Estimate
    annual_return: Estimate  # before costs


@dataclass(frozen=True)
class Decay:
    """The portfolios are always the main strategy's. Only the time for which they are held changes."""

    evaluation: Evaluation
    portfolios: Portfolios

    def by_horizon(self) -> list[Timing]:
        holding = self.portfolios.holding
        usual = _HORIZONS.get(holding.table.period.name, _OTHER_HORIZONS)
        label_span = holding.table.span
        if not holding.has_returns_by_period:
            usual = tuple(round(label_span) * labels for labels in _OTHER_HORIZONS)
        spans = sorted(
            {label_span, holding.span, *(span for span in usual if span and can_hold_for(holding.table, span))}
        )
        return self._timings([replace(holding, hold=None if span == label_span else int(span)) for span in spans])

    def by_delay(self) -> list[Timing]:
        holding = self.portfolios.holding
        delays = _EXTRA_DELAYS.get(holding.table.period.name, _OTHER_EXTRA_DELAYS)
        return self._timings([replace(holding, lag=holding.lag + delay) for delay in delays])

    def _timings(self, holdings: list[Holding]) -> list[Timing]:
        return [timing for timing in side_by_side(self._timing, holdings) if timing]

    def _timing(self, holding: Holding) -> Timing | None:
        """None if the data ends before any such holding does."""
        evaluation = self.evaluation
        sections = evaluation.sections
        if (holding.lag, holding.span) == (evaluation.holding.lag, evaluation.holding.span):
            outcome = evaluation.outcome
        else:
            outcome = sections.rank(holding.returns_at(self._signals))
        dates = sections.dates[outcome.counts > 0]
        if dates.empty:
            return None
        rank_ic = newey_west(rank_ics(evaluation.scores[MODEL_KEY], outcome), Schedule(dates, holding).lags)

        backtester = self.portfolios.backtesters[self.portfolios.weighting]
        returns = np.nan_to_num(outcome.values[backtester.candidates.rows])  # a stock that has left earns nothing
        long, short = self._sides
        long_short = backtester.earned(long, returns) - backtester.earned(short, returns)
        long_short = long_short[long_short.index.isin(dates)]
        return Timing(holding, rank_ic, Schedule(long_short.index, holding).annual_mean(long_short))

    @cached_property
    def _signals(self) -> np.ndarray:
        return self.evaluation.holding.paths.places(self.evaluation.frame["end_row"].to_numpy())

    @cached_property
    def _sides(self) -> tuple[Side, Side]:
        candidates = self.portfolios.backtesters[self.portfolios.weighting].candidates
        return candidates.sides(self.evaluation.scores[MODEL_KEY])
