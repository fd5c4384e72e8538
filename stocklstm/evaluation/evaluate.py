"""Judge out-of-sample predictions: their losses, their rankings, the portfolios, and the answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from stocklstm.config.commands import PortfolioOptions
from stocklstm.data.overview import SURVIVORS
from stocklstm.data.periods import Period
from stocklstm.evaluation.alphas import Alphas, Factors, estimate_alphas
from stocklstm.evaluation.answer import Answer, Evidence, conclude
from stocklstm.evaluation.baselines import Baseline
from stocklstm.evaluation.cross_sections import CrossSections, ties_warning
from stocklstm.evaluation.forecasters import MODEL_KEY, Forecaster
from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.portfolios import Portfolios, form_portfolios
from stocklstm.evaluation.statistics import MIN_DATES_PER_LAG, overlap_lags
from stocklstm.evaluation.tasks import Task, task_of


@dataclass(frozen=True)
class Evaluation:
    frame: pd.DataFrame  # the samples that were judged
    holding: Holding
    forecasters: Sequence[Forecaster]  # the model first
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
    column, and the table row on which the window ends, `end_row`.
    """
    options = options or PortfolioOptions()
    task = task_of(holding.table)
    has_returns = "forward_return" in frame and frame["forward_return"].notna().any()
    outcome = frame["forward_return"] if has_returns else frame[task.column]
    scores = _scores(frame, forecasters)
    evidence = _evidence(frame, holding, forecasters, scores, outcome)

    notes = [note for note in (evidence.losses.collapse, ties_warning(evidence.tied_share)) if note]
    notes += _notes_on_returns(frame, holding, task, has_returns)

    portfolios = None
    if has_returns:
        formed = form_portfolios(frame, scores, holding, options)
        notes += formed.notes
        if formed.backtests:
            portfolios = formed

    alphas = None
    if portfolios and factors:
        alphas = estimate_alphas(portfolios.backtests, factors)
        notes += alphas.notes
    notes += _caveats(holding, evidence, portfolios)

    return Evaluation(
        frame=frame,
        holding=holding,
        forecasters=forecasters,
        options=options,
        ic_against="forward return" if has_returns else task.column,
        evidence=evidence,
        answer=conclude(evidence),
        portfolios=portfolios,
        alphas=alphas,
        notes=notes,
    )


def _scores(frame: pd.DataFrame, forecasters: Sequence[Forecaster]) -> dict[str, pd.Series]:
    """By key, for the forecasters that rank stocks."""
    scores = {forecaster.key: forecaster.score(frame) for forecaster in forecasters}
    return {key: score for key, score in scores.items() if score is not None}


def _evidence(
    frame: pd.DataFrame,
    holding: Holding,
    forecasters: Sequence[Forecaster],
    scores: dict[str, pd.Series],
    outcome: pd.Series,
) -> Evidence:
    task = task_of(holding.table)
    stocks_by_date = frame.groupby("date").size()
    lags = overlap_lags(holding.periods, len(stocks_by_date))
    cross_sections = CrossSections(frame["date"])
    return Evidence(
        task=task,
        opponents=forecasters[1:],
        losses=task.losses(frame, forecasters, lags),
        rankings={key: cross_sections.figures(score, outcome) for key, score in scores.items()},
        dates=len(stocks_by_date),
        lags=lags,
        most_stocks=stocks_by_date.max(),
        missing=[each for each in forecasters if isinstance(each, Baseline) and not each.has_forecasts(frame)],
        tied_share=cross_sections.tied_share(scores[MODEL_KEY]),
    )


def _notes_on_returns(frame: pd.DataFrame, holding: Holding, task: Task, has_returns: bool) -> list[str]:
    if not has_returns:
        return [
            "The file has no forward returns, so portfolios, reversal and momentum are missing, and IC is measured "
            "against the label. Add a column forward_return, or name one with --data.columns.forward_return."
        ]
    if task.contradicts_returns(frame):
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
    if holding.table.has_only_survivors:
        caveats.append(SURVIVORS)
    if evidence.dates < MIN_DATES_PER_LAG * evidence.lags:
        length = period.count(evidence.dates)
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
