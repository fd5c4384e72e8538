"""From the options of `report` and `predict` to the fund that trades, its market and its holding."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from stocklstm.config.commands import PositionOptions
from stocklstm.ingest.side_files.index_file import IndexFile, read_index
from stocklstm.ingest.table import Table
from stocklstm.trading.benchmark import Benchmark, weights_from
from stocklstm.trading.holding import Fund, Holding, require_possible_hold
from stocklstm.trading.market import Market
from stocklstm.trading.policies import EQUAL, OPTIMAL
from stocklstm.trading.risk import RiskModel
from stocklstm.trading.schedule import Schedule
from stocklstm.trading.tradability import PriceLimits

USUAL_COST_BPS = 10.0

Index = str | IndexFile | None  # EQUAL, BY_VALUE or a file. A long-short fund has none.


def index_of(options: PositionOptions, table: Table) -> Index:
    """Return the index that the options name, and read it if it is a file."""
    if not options.is_long_only:
        return None
    if options.benchmark_file:
        return read_index(options.benchmark_file, table)
    return str(options.benchmark or EQUAL).lower()


def market_for(
    table: Table, end_rows: np.ndarray, price_limits: PriceLimits, index: Index, held: Iterable[int] = ()
) -> Market:
    """Return the market of these rows' stocks, of those that are `held`, and of the index since its weights."""
    if not isinstance(index, IndexFile):
        return Market.of(table, end_rows, price_limits, held)
    days = table.index["day"][end_rows]
    first_day = int(days.min())
    if index.weights is None:  # they are fitted at each renewal of the risk model, to the stocks that are eligible then
        risk = RiskModel(table, np.arange(len(table.ids)), first_day)
        renewals = sorted({risk.renewed_on(day) for day in np.unique(days)})
        fitted_to = np.flatnonzero(np.any([risk.eligible_on(day) for day in renewals], axis=0))
        return Market.of(table, end_rows, price_limits, [*fitted_to, *held], renewals[0])
    rows = weights_from(index.weights, table, first_day, index.path)
    return Market.of(table, end_rows, price_limits, [*rows["stock"].unique(), *held], int(rows["day"].min()))


def holding_of_fund(holding: Holding, options: PositionOptions, index: Index, frame: pd.DataFrame) -> Holding:
    """Return the label's holding with the options' length and fund. `frame` has the samples that may be held."""
    require_possible_hold(holding.table, options.hold)
    benchmark = Benchmark.of(index, frame, holding.prices) if index else None
    fund = Fund(benchmark, options.max_weight, options.capital, options.borrow_bps)
    return replace(holding, hold=options.hold, fund=fund)


def holding_for(weighting: str, holding: Holding, dates: pd.Index) -> Holding:
    """Return the holding by which a weighting trades the scores of these dates."""
    if weighting != OPTIMAL or not holding.has_returns_by_period:
        return holding
    usual_gap = Schedule(dates, holding).usual_gap if len(dates) > 1 else 1
    return replace(holding, hold=round(usual_gap), is_rebalanced=True)


def planned_cost_bps(options: PositionOptions, trained_for: float | None) -> float:
    """Return the cost that leads a report, and that the optimiser plans for."""
    return max(options.costs) if options.costs else trained_for or USUAL_COST_BPS
