"""Judge out-of-sample predictions: their losses, their rankings, the portfolios, and the answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from stocklstm.config.commands import PortfolioOptions
from stocklstm.data.overview import survivors_warning
from stocklstm.data.periods import Period
from stocklstm.evaluation.alphas import Alphas, Factors, estimate_alphas
from stocklstm.evaluation.answer import Answer, Evidence, conclude
from stocklstm.evaluation.baselines import Baseline
from stocklstm.evaluation.cross_sections import CrossSections, Ranked, ranking_figures, ties_warning
from stocklstm.evaluation.forecasters import MODEL_KEY, Forecaster
from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.parallel import side_by_side
from stocklstm.evaluation.portfolios import Portfolios, form_portfolios
from stocklstm.evaluation.schedule import Schedule
from stocklstm.evaluation.statistics import MIN_DATES_PER_LAG
from stocklstm.evaluation.tasks import Task, task_of
from stocklstm.evaluation.weights import WithinSectors, main_weighting


@dataclass(frozen=True)
class Evaluation:
    frame: pd.DataFrame  # the samples that were judged
    holding: Holding  # of the label
    forecasters: Sequence[Forecaster]  # the model first
    scores: dict[str, Ranked]  # by key, for the forecasters that rank stocks
    outcome: Ranked  # the forward return, or in a file without any the label
    options: PortfolioOptions
    ic_against: str  # what the scores were correlated with, in words
    evidence: Evidence
    answer: Answer
    portfolios: Portfolios | None  # None if no date has a portfolio
    alphas: Alphas | None
    notes: list[str]

    @property
    def model(self) -> Forecaster:
        return self.forecasters[0]

    @property
    def period(self) -> Period:
        return self.holding.table.period

    @property
    def sections(self) -> CrossSections:
        return self.outcome.sections

    @property
    def size_column(self) -> str | None:
        """Traded value stands in for a market cap that the file lacks."""
        return next((name for name in ("market_cap", "traded_value") if name in self.frame), None)

    @cached_property
    def size(self) -> Ranked | None:
        return self.sections.rank(self.frame[self.size_column]) if self.size_column else None

    def name_of(self, key: str) -> str:
        return next(forecaster.name for forecaster in self.forecasters if forecaster.key == key)


def evaluate(
    frame: pd.DataFrame,
    holding: Holding,
    forecasters: Sequence[Forecaster],
    options: PortfolioOptions | None = None,
    factors: Factors | None = None,
) -> Evaluation:
    """Judge the first forecaster, which is the model, against the others.

    `frame` has a row for each sample, with the columns of `predict`, those of the other forecasters, the target's
    column, and the table row on which the window ends, `end_row`. It may have `price`, `traded_value` and `sector`.
    """
    options = options or PortfolioOptions()
    task = task_of(holding.table)
    has_returns = "forward_return" in frame and frame["forward_return"].notna().any()
    sections = CrossSections(frame["date"])
    outcome = sections.rank(frame["forward_return"] if has_returns else frame[task.column])
    ranker = WithinSectors(sections, frame["sector"].cat.codes.to_numpy()) if options.neutral else sections
    scores = _scores(frame, ranker, forecasters)
    own_score = sections.rank(frame["score"]) if options.neutral else scores[MODEL_KEY]
    evidence = _evidence(frame, holding, forecasters, scores, outcome, own_score.tied_share)

    notes = [note for note in (evidence.losses.collapse, ties_warning(evidence.tied_share)) if note]
    notes += _notes_on_returns(frame, holding, task, outcome if has_returns else None)

    portfolios = None
    if has_returns:
        weighting = main_weighting(options, is_for_portfolio=not forecasters[0].predicts_target)
        formed = form_portfolios(frame, scores, holding, options, weighting)
        notes += formed.notes
        if formed.backtests:
            portfolios = formed

    alphas = None
    if portfolios and factors:
        alphas = estimate_alphas(portfolios, factors)
        notes += alphas.notes
    notes += _caveats(holding, evidence, portfolios)

    return Evaluation(
        frame=frame,
        holding=holding,
        forecasters=forecasters,
        scores=scores,
        outcome=outcome,
        options=options,
        ic_against="forward return" if has_returns else task.column,
        evidence=evidence,
        answer=conclude(evidence),
        portfolios=portfolios,
        alphas=alphas,
        notes=notes,
    )


def _scores(
    frame: pd.DataFrame, ranker: CrossSections | WithinSectors, forecasters: Sequence[Forecaster]
) -> dict[str, Ranked]:
    scores = {forecaster.key: forecaster.score(frame) for forecaster in forecasters}
    scores = {key: score for key, score in scores.items() if score is not None}
    return dict(zip(scores, side_by_side(ranker.rank, scores.values()), strict=True))


def _evidence(
    frame: pd.DataFrame,
    holding: Holding,
    forecasters: Sequence[Forecaster],
    scores: dict[str, Ranked],
    outcome: Ranked,
    tied_share: float,
) -> Evidence:
    task = task_of(holding.table)
    sections = outcome.sections
    lags = Schedule(sections.dates, holding).lags
    figures = side_by_side(lambda score: ranking_figures(score, outcome), scores.values())
    return Evidence(
        task=task,
        opponents=forecasters[1:],
        losses=task.losses(frame, sections, forecasters, lags),
        rankings=dict(zip(scores, figures, strict=True)),
        dates=len(sections.dates),
        lags=lags,
        most_stocks=sections.stocks.max(),
        missing=[each for each in forecasters if isinstance(each, Baseline) and not each.has_forecasts(frame)],
        tied_share=tied_share,
    )


def _notes_on_returns(frame: pd.DataFrame, holding: Holding, task: Task, returns: Ranked | None) -> list[str]:
    if returns is None:
        return [
            "The file has no forward returns, so portfolios, reversal and momentum are missing, and IC is measured "
            "against the label. Add a column forward_return, or name one with --data.columns.forward_return."
        ]
    if task.contradicts_returns(frame, returns):
        span = holding.table.period.count(holding.table.span)
        return [
            "The classes do not follow forward_return, so it may span another time than the label. IC, portfolios, "
            f"reversal and momentum take it for the return over {span}, and are wrong if it is not. "
            "Name the right column with --data.columns.forward_return."
        ]
    return []


def _caveats(holding: Holding, evidence: Evidence, portfolios: Portfolios | None) -> list[str]:
    """Reasons to doubt the figures, even though they are computed rightly."""
    period = holding.table.period
    caveats = []
    if holding.lag == 0:
        caveats.append(_same_close_caveat(portfolios, period))
    survivors = survivors_warning(holding.table)
    if survivors:
        caveats.append(survivors)
    if evidence.dates < MIN_DATES_PER_LAG * evidence.lags:
        length = f"{evidence.dates:,} dates"
        caveats.append(
            f"The test period has {length}, too few for a t-statistic with {evidence.lags} lags. Lengthen it."
        )
    return caveats


def _same_close_caveat(portfolios: Portfolios | None, period: Period) -> str:
    caveat = "With data.label_lag 0, stocks are traded at the same close that made the signal, which nobody can do."
    if portfolios is None or not portfolios.delayed:
        return caveat
    at_once = next(iter(portfolios.backtests.values())).annual_return()
    delayed = next(iter(portfolios.delayed.values())).annual_return()
    return f"{caveat} The long-short return is {at_once:z.1%} a year, and {delayed:z.1%} with a {period.name}'s delay."
