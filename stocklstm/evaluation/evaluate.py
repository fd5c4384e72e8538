"""Judge out-of-sample predictions: their losses, their rankings, the portfolios, and the answer."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stocklstm.common import console
from stocklstm.common.threads import in_background, side_by_side
from stocklstm.config.commands import PortfolioOptions
from stocklstm.evaluation.alphas import Factors, estimate_alphas
from stocklstm.evaluation.answer import Answer, Evidence, conclude, if_it_holds_with_losses, remarks_on
from stocklstm.evaluation.baselines import Baseline, PastReturn
from stocklstm.evaluation.forecasters import MODEL_KEY, Forecaster
from stocklstm.evaluation.portfolios import Portfolios, Strategy, form_portfolios, weighted_by_score
from stocklstm.evaluation.ranking import ranking_figures, ties_warning
from stocklstm.evaluation.statistics import MIN_DATES_PER_LAG
from stocklstm.evaluation.tasks import task_of
from stocklstm.ingest.periods import Period
from stocklstm.ingest.table import Obstacle
from stocklstm.trading.cross_sections import CrossSections, Ranked
from stocklstm.trading.funds import Index, planned_cost_bps
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import LOSS_OF_A_LEAVER, Market
from stocklstm.trading.policies import BY_SCORE, WithinSectors
from stocklstm.trading.schedule import Schedule

_NOTABLE_GAP = 0.05  # between the returns on paper and as traded, as a share of the larger
_WITHOUT_RETURNS = (
    "The file has no forward returns, so portfolios, reversal and momentum are missing, and IC is measured against the "
    "label. Add a column forward_return, or name one with --data.columns.forward_return."
)


@dataclass(frozen=True)
class Evaluation:
    """The forecasters' rankings, losses and backtests, and the answer that follows from them."""

    frame: pd.DataFrame  # the samples. Those without a label are only traded.
    has_label: np.ndarray
    holding: Holding  # of the label
    forecasters: Sequence[Forecaster]  # the model first
    scores: dict[str, Ranked]  # by key, for the forecasters that rank stocks
    outcome: Ranked  # the forward return, or in a file without any the label
    options: PortfolioOptions
    index: Index
    ic_against: str  # what the scores were correlated with, in words
    evidence: Evidence
    answer: Answer
    portfolios: Portfolios | None  # None if no date has a portfolio
    alphas: pd.DataFrame | None
    trained_for_cost_bps: float | None  # of a model whose loss was a portfolio's Sharpe ratio
    doubts: list[str]  # the reasons to distrust the answer, though it is computed rightly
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
        """The column that measures a stock's size. Traded value stands in for a market cap that the file lacks."""
        return next((name for name in ("market_cap", "traded_value") if name in self.frame), None)

    @cached_property
    def size(self) -> Ranked | None:
        return self.sections.rank(self.frame[self.size_column]) if self.size_column else None

    @cached_property
    def names(self) -> dict[str, str]:
        """The forecasters' names, by their keys."""
        return _names(self.forecasters)

    @property
    def headline_cost_bps(self) -> float:
        """The cost that leads the report: the highest that was asked for, or else the one that was trained for."""
        return planned_cost_bps(self.options, self.trained_for_cost_bps)


def evaluate(
    frame: pd.DataFrame,
    holding: Holding,
    forecasters: Sequence[Forecaster],
    options: PortfolioOptions | None = None,
    factors: Factors | None = None,
    trained_for_cost_bps: float | None = None,
    data_doubts: Sequence[str] = (),
    accepted: Collection[str] = (),
    index: Index = None,
) -> Evaluation:
    """Judge the first forecaster, which is the model, against the others.

    `frame` has a row for each sample, with the columns of `predict`, those of the other forecasters, the target's
    column, and the table row on which the window ends, `end_row`. It may have `price`, `traded_value`, `exchange`
    and `sector`. `data_doubts` are the reasons to doubt the data, and `accepted` is `data.accept`. `index` is
    what the options name as the benchmark.
    """
    options = options or PortfolioOptions()
    task = task_of(holding.table)
    has_returns = "forward_return" in frame and frame["forward_return"].notna().any()
    sections = CrossSections(frame["date"])
    has_label = task.has_label(frame)
    outcome = sections.rank(frame["forward_return" if has_returns else task.column].where(has_label))
    on_labels = None
    if has_returns and task.contradicts_returns(frame, outcome):
        has_returns = "forward_return" in accepted
        on_labels = _on_contradiction(holding, is_accepted=has_returns)
        if not has_returns:
            made_of_returns = [each.key for each in forecasters if isinstance(each, PastReturn)]
            frame = frame.drop(columns=["forward_return", *made_of_returns], errors="ignore")
            outcome = sections.rank(frame[task.column].where(has_label))
    ranker = WithinSectors(sections, frame["sector"].cat.codes.to_numpy()) if options.neutral else sections
    scores = _scores(frame, ranker, forecasters)
    own_score = sections.rank(frame["score"]) if options.neutral else scores[MODEL_KEY]
    coming_evidence = in_background(
        lambda: _evidence(frame, holding, forecasters, scores, outcome, own_score.tied_share)
    )

    notes = [] if on_labels else [_WITHOUT_RETURNS]
    portfolios = None
    if has_returns:
        cost_bps = planned_cost_bps(options, trained_for_cost_bps)
        formed = form_portfolios(frame, forecasters, scores, holding, options, index, cost_bps)
        notes = list(formed.notes)
        portfolios = formed if formed.backtests else None

    evidence = coming_evidence.result()
    if has_returns:
        evidence = replace(evidence, earnings=_earnings(frame, scores[MODEL_KEY], holding))
    answer = conclude(evidence)
    if has_returns and answer.has_skill and holding.market.leavers:
        answer = if_it_holds_with_losses(answer, conclude(_with_losses(evidence, frame, holding, scores, outcome)))

    alphas = None
    if portfolios and factors:
        alphas, notes_on_alphas = estimate_alphas(portfolios, factors, _names(forecasters))
        notes += notes_on_alphas
    notes += remarks_on(answer, evidence)
    if portfolios is None:
        notes += _notes_on_idle_options(options)
    elif trained_for_cost_bps is not None:
        notes.insert(0, _note_on_its_own_portfolio(portfolios, trained_for_cost_bps))

    return Evaluation(
        frame=frame,
        has_label=has_label,
        holding=holding,
        forecasters=forecasters,
        scores=scores,
        outcome=outcome,
        options=options,
        index=index,
        ic_against="forward return" if has_returns else task.column,
        evidence=evidence,
        answer=answer,
        portfolios=portfolios,
        alphas=alphas,
        trained_for_cost_bps=trained_for_cost_bps,
        doubts=_doubts(holding, evidence, portfolios, [on_labels, *data_doubts]),
        notes=notes,
    )


def _names(forecasters: Sequence[Forecaster]) -> dict[str, str]:
    return {forecaster.key: forecaster.name for forecaster in forecasters}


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
    schedule = Schedule(sections.dates, holding)
    has_label = task.has_label(frame)
    labelled = frame if has_label.all() else frame[has_label]
    labelled_sections = sections if has_label.all() else CrossSections(labelled["date"])
    rankings = _rankings(scores, outcome)
    return Evidence(
        task=task,
        opponents=forecasters[1:],
        losses=task.losses(labelled, labelled_sections, forecasters, schedule.lags),
        rankings=rankings,
        dates=len(sections.dates),
        lags=schedule.lags,
        overlap=schedule.open_at_once,
        most_stocks=sections.stocks.max(),
        earnings=rankings[MODEL_KEY]["spread"],  # for a file without returns
        missing=[each for each in forecasters if isinstance(each, Baseline) and not each.has_forecasts(frame)],
        tied_share=tied_share,
    )


def _rankings(scores: dict[str, Ranked], outcome: Ranked) -> dict[str, pd.DataFrame]:
    figures = side_by_side(lambda score: ranking_figures(score, outcome), scores.values())
    return dict(zip(scores, figures, strict=True))


def _earnings(frame: pd.DataFrame, score: Ranked, holding: Holding, market: Market | None = None) -> pd.Series:
    """Return what holding stocks by their ranks earns from each date, in trades that could have been made.

    Daily signals are traded a day later at the earliest. In slower rows, a whole period's delay would be too harsh.
    """
    if holding.lag == 0 and holding.table.period.name == "day":
        holding = replace(holding, lag=1)
    test = weighted_by_score(frame, replace(score, values=score.centred), holding, market)
    return test.long_short if test else pd.Series(dtype=float)


def _with_losses(
    evidence: Evidence, frame: pd.DataFrame, holding: Holding, scores: dict[str, Ranked], outcome: Ranked
) -> Evidence:
    """Return the evidence as it would be if each stock that leaves lost `LOSS_OF_A_LEAVER`."""
    market = holding.market
    day, stock = market.cells(frame["end_row"].to_numpy())
    exits = market.leaves.cumsum(axis=0, dtype=np.int8)
    has_left = exits[np.minimum(day + holding.lag + holding.periods, market.days - 1), stock] > exits[day, stock]
    returns = np.where(has_left, (1 + outcome.values) * (1 + LOSS_OF_A_LEAVER) - 1, outcome.values)
    return replace(
        evidence,
        rankings=_rankings(scores, outcome.sections.rank(returns)),
        earnings=_earnings(frame, scores[MODEL_KEY], holding, market.with_losses_of_leavers()),
    )


def _on_contradiction(holding: Holding, is_accepted: bool) -> str:
    span = holding.table.period.count(holding.table.span)
    finding = f"The classes do not follow forward_return, so it may not be the return over the label's {span}."
    if is_accepted:
        return (
            f"{finding} IC, portfolios, reversal and momentum take it for that, and are wrong if it is not. "
            "(Taken on as the doubt `forward_return`.)"
        )
    return (
        f"{finding} So portfolios, reversal and momentum are left out, and IC is measured against the label. "
        "Train with the right column as --data.columns.forward_return or, if this one is right, report with "
        f"{console.command_line('--data.accept+=forward_return')}."
    )


def _doubts(
    holding: Holding, evidence: Evidence, portfolios: Portfolios | None, on_data: list[str | None]
) -> list[str]:
    """Return the reasons to doubt the figures, even though they are computed rightly."""
    doubts = [evidence.losses.collapse, ties_warning(evidence.tied_share)]
    if holding.lag == 0:
        doubts.append(_same_close_caveat(portfolios, holding.table.period))
    doubts += on_data
    if portfolios:
        doubts += _doubts_about_trading(portfolios)
    if evidence.dates < MIN_DATES_PER_LAG * evidence.lags:
        length = f"{evidence.dates:,} dates"
        doubts.append(
            f"The test period has {length}, too few for a t-statistic with {evidence.lags} lags. Lengthen it."
        )
    return [doubt for doubt in doubts if doubt]


def _doubts_about_trading(portfolios: Portfolios) -> list[str]:
    amounts = portfolios.headline.ledger.amounts
    traded = portfolios.headline.annual_return()
    on_paper = portfolios.on_paper.annual_return() if portfolios.on_paper else traded
    a_year = "a year beyond its benchmark" if portfolios.holding.fund.benchmark else "a year"
    doubts = []
    if abs(on_paper - traded) > _NOTABLE_GAP * max(abs(on_paper), abs(traded)) and amounts.any():
        doubts.append(
            f"{1 - amounts[Obstacle.NONE] / amounts.sum():.1%} of the orders, by value, did not fill. Before costs "
            f"the strategy earns {traded:z.1%} {a_year}, where on paper it would show {on_paper:z.1%}."
        )
    if portfolios.holding.fund.capital and not portfolios.capacity:
        doubts.append(
            "The file has no volumes, so --capital adds no market impact, and the figures are a small fund's."
        )
    if portfolios.with_losses:
        leavers = portfolios.holding.market.leavers
        doubts.append(
            f"{leavers:,} {'stocks leave' if leavers > 1 else 'stock leaves'} with no delisting return. If each loses "
            f"{-LOSS_OF_A_LEAVER:.0%}, the strategy earns {portfolios.with_losses.annual_return():z.1%} {a_year} "
            f"before costs, in place of {traded:z.1%}."
        )
    return doubts


def _same_close_caveat(portfolios: Portfolios | None, period: Period) -> str:
    caveat = (
        "With data.label_lag 0, the rank IC counts from the same close that made the signal, where nobody can trade."
    )
    if portfolios is None or not portfolios.delayed:
        return caveat
    delayed = f"{portfolios.headline.annual_return():z.1%} a year with a {period.name}'s delay"
    kind = portfolios.holding.fund.kind_of_return
    return f"{caveat} The {kind} is {delayed}, and {portfolios.main.annual_return():z.1%} without."


def _notes_on_idle_options(options: PortfolioOptions) -> list[str]:
    for_portfolios = [name for name in PortfolioOptions.declared() if name not in ("sectors", "neutral")]
    given = [f"--{name}" for name in for_portfolios if getattr(options, name)]
    return [f"Without portfolios, these have no effect: {', '.join(given)}."] if given else []


def _note_on_its_own_portfolio(portfolios: Portfolios, cost_bps: float) -> str:
    strategy = portfolios.leading[Strategy(MODEL_KEY, BY_SCORE)]
    earns = f"earns {strategy.annual_return(cost_bps):z.1%} a year"
    if not math.isnan(strategy.sharpe(cost_bps)) and not portfolios.is_too_short_for_sharpe:
        earns = f"has a Sharpe ratio of {strategy.sharpe(cost_bps):z.2f} and {earns}"
    if portfolios.weighting != BY_SCORE:
        earns += f". The options make the main strategy another, with {portfolios.weighting} weights"
    return (
        "The model was trained for the portfolio that is weighted by score, and not to rank. "
        f"After {cost_bps:g} basis points, that {earns}."
    )
