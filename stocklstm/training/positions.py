"""`predict --positions`: each stock's weight in the strategy that the report tests, and the orders that reach it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.commands import PredictOptions
from stocklstm.config.options.model import is_portfolio_loss, own_weighting, trained_for_cost_bps
from stocklstm.ingest.read.vocabulary import ABSENT
from stocklstm.ingest.side_files.current_holdings import Current, read_current
from stocklstm.ingest.side_files.index_file import IndexFile
from stocklstm.ingest.side_files.sectors import find_sectors
from stocklstm.ingest.table import Table
from stocklstm.trading.cross_sections import CrossSections, Ranked
from stocklstm.trading.funds import holding_for, holding_of_fund, index_of, market_for, planned_cost_bps
from stocklstm.trading.holding import Holding, require_possible_hold
from stocklstm.trading.liquidity import SHARE_OF_VOLUME
from stocklstm.trading.market import Market
from stocklstm.trading.optimiser import DEFAULT_SCALE, policy_of, scales_by_date
from stocklstm.trading.orders import NOTHING_HELD, latest_prices, orders_in_lots, valued
from stocklstm.trading.policies import (
    BY_SCORE,
    BY_VALUE,
    OPTIMAL,
    Candidates,
    Policy,
    WithinSectors,
    checked_sort,
    note_on_weighting,
)
from stocklstm.trading.simulator import simulate
from stocklstm.training.forecast_scale import scale_of_model
from stocklstm.training.predictor import Dates, Predictor

_MOST_NAMES = 10
_NOTABLE_SHARE = 0.05
_NOTABLE_OVERDRAFT = 0.005  # of the capital


def with_positions(predictor: Predictor, dates: Dates) -> pa.Table:
    """Return the predictions with `weight`, and perhaps `trade`, `shares` and `order`.

    A stock that is held and has no score gets a row too.
    """
    table = predictor.samples.table
    options = predictor.options
    if not table.dates:
        raise UserError(f"{table.source}: --positions needs dates. Name them with --data.date_column.")
    require_possible_hold(table, options.hold)
    days = dates.days(table)
    if options.current and len(days) > 1:
        raise UserError(f"--current gives one date's trades, and {len(days):,} dates are asked for. Add --start=last.")
    predictor.samples.all_end_rows(dates.start, dates.end)  # it refuses dates without a window
    current = read_current(options.current, table) if options.current else None
    held = NOTHING_HELD
    if current:
        held, capital = valued(current, table, days[0], options.capital)
        options = replace(options, capital=capital)
    elif options.capital:
        console.say(f"Without --current, the orders of {table.calendar[days[0]]} start from no holdings.")

    if options.lot > 1 and not options.capital:
        raise UserError("--lot rounds numbers of shares, and there are none without --capital. Add that.")
    unused = [f"--{name}" for name in ("costs", "borrow_bps") if predictor.settings.is_given(name)]
    if unused and predictor.weighting != OPTIMAL:
        console.warn(f"{' and '.join(unused)} will change no position, since only --weighting=optimal weighs costs.")

    chunks = list(predictor.scored(_with_earlier_dates(predictor, dates)))
    scored = pa.concat_tables(part for _, part in chunks)
    scored_rows = np.concatenate([end_rows for end_rows, _ in chunks])
    market, planned = _planned_weights(predictor, options, scored, scored_rows, held[held["is_listed"]], dates)
    if current and current.held["shares"].isna().all() and current.held["value"].isna().all():
        current.require_scale_of(planned)

    # What is held before each date's orders: the user's holdings, and then what the date before aimed for.
    is_asked_for = np.isin(np.arange(market.days) + market.first_day, days)[:, None]
    before = np.zeros_like(planned)
    if options.capital:
        before[1:] = planned[:-1] * market.level[1:] / market.level[:-1] * is_asked_for[:-1]

    # A row for each stock that is scored or held, in the order of the table.
    place = np.full(planned.shape, -1)
    place[market.cells(scored_rows)] = np.arange(len(scored_rows))
    column, row = np.nonzero((((place >= 0) | (planned != 0) | (before != 0)) & is_asked_for).T)
    stocks = market.stocks[column]
    weights = planned[row, column]
    own = held[held["stock"] != ABSENT].set_index("stock")
    added = {"weight": weights}
    if current:
        added["trade"] = weights - own["weight"].reindex(stocks, fill_value=0.0).to_numpy()
    if options.capital:
        prices = latest_prices(table, stocks, row + market.first_day)
        shares = own["shares"].reindex(stocks).to_numpy()
        shares = np.where(np.isnan(shares), np.round(_shares(before[row, column], options.capital, prices)), shares)
        orders = _orders(weights, shares, prices, market, (row, column), options)
        added |= {"shares": shares + orders, "order": orders}
    predictions = _predictions_for(place[row, column], stocks, row + market.first_day, scored, table)
    for name, values in added.items():
        predictions = predictions.append_column(name, pa.array(values))
    closed = held[~held["stock"].isin(stocks)]
    if current and current.cash is not None and options.capital and options.is_long_only:
        proceeds = options.capital * closed["weight"][closed["is_listed"]].sum()
        _tell_of_overdraft(current, np.nansum(orders * prices) - proceeds, options.capital)
    return _with_closed(predictions, closed)


def _tell_of_overdraft(current: Current, net_purchases: float, capital: float) -> None:
    """Warn of orders that cost more than the cash, as they do where --capital is more than the account has left."""
    assert current.cash is not None
    if net_purchases - max(current.cash, 0) > _NOTABLE_OVERDRAFT * capital:
        console.warn(
            f"{current.path}: the purchases exceed the sales by {net_purchases:,.0f}, and its cash is "
            f"{current.cash:,.0f}. Pay in the rest, or lower --capital."
        )


def _with_earlier_dates(predictor: Predictor, dates: Dates) -> Dates:
    """Extend the dates back over those whose portfolios bear on theirs."""
    if dates.start is None:
        return dates
    table = predictor.samples.table
    periods, with_all_unseen = predictor.periods_scored_before
    first_day = table.day_from(dates.start) - periods
    if with_all_unseen:
        first_day = min(first_day, table.day_after(predictor.first.fitted.seen_until or dates.start))
    return replace(dates, start=str(table.calendar[max(first_day, 0)]))


def _planned_weights(
    predictor: Predictor,
    options: PredictOptions,
    scored: pa.Table,
    end_rows: np.ndarray,
    held: pd.DataFrame,
    dates: Dates,
) -> tuple[Market, np.ndarray]:
    """Return the strategy's market, and the weights that each day's orders aim for."""
    samples = predictor.samples
    table = samples.table
    names = [name for name in ("date", "market_cap") if name in scored.column_names]
    frame = scored.select(names).to_pandas(date_as_object=False).assign(end_row=end_rows)
    sections = CrossSections(frame["date"])
    score = sections.rank(scored["score"].to_numpy())
    if options.sectors and not options.neutral and predictor.settings.is_given("sectors"):
        console.warn("--sectors changes positions only with --neutral.")
    sectors = find_sectors(options.sectors, table, end_rows, are_needed=True) if options.neutral else None
    if sectors:
        frame["sector"] = sectors.of_samples
        score = WithinSectors(sections, sectors.of_samples.codes).rank(score.values)
        for note in sectors.notes + sectors.doubts:
            console.warn(note)

    weighting = predictor.weighting
    if is_portfolio_loss(predictor.first.options["model.loss"]) and weighting != BY_SCORE:
        console.warn("the model was trained for weights in proportion to its scores, and these options give others.")
    if weighting == BY_VALUE and "market_cap" not in frame:
        raise UserError("--weighting=value needs a market cap, and the data has none. Choose equal or score.")
    index = index_of(options, table)
    market = market_for(table, end_rows, samples.options.price_limits, index, held["stock"])
    holding = holding_of_fund(Holding(market, samples.options.label_lag), options, index, frame)
    sort = checked_sort(options, sections.stocks)
    candidates = Candidates.among(frame, sections, holding_for(weighting, holding, sections.dates), sort, weighting)
    if candidates is None:
        raise UserError(f"No date has the {sort.least_stocks} stocks that a portfolio needs. Lower --groups or --top.")
    policy = _policy(predictor, options, candidates, score, dates)
    notes = [note_on_weighting(options, own_weighting(predictor.first.options)), candidates.note_on_cash(score)]
    for note in filter(None, [*notes, *(index.notes if isinstance(index, IndexFile) else ())]):
        console.warn(note)

    if predictor.starts_from_holdings and len(sections.dates) == 1:
        weights = np.zeros(len(market.stocks))
        weights[np.searchsorted(market.stocks, held["stock"])] = held["weight"]
        planned = np.zeros(market.level.shape)
        planned[candidates.schedule.days[0] - market.first_day] = policy(0, weights)
        return market, planned
    traded_in = candidates.holding.market
    if not holding.has_returns_by_period:  # its latest rows have no forward return yet, which stops no order
        traded_in = traded_in.on_paper()
    return market, simulate(traded_in, candidates.schedule, policy, in_detail=True).planned


def _policy(
    predictor: Predictor, options: PredictOptions, candidates: Candidates, score: Ranked, dates: Dates
) -> Policy:
    """Return the policy, and say what it does."""
    holding = candidates.holding
    sort = candidates.sort
    count = holding.table.period.count
    cost_bps = planned_cost_bps(options, trained_for_cost_bps(predictor.first.options))
    scales = None
    if candidates.weighting == OPTIMAL:
        members = predictor.checkpoints_by_first_date(replace(dates, start=f"{candidates.sections.dates[0]:%F}"))
        scales = scales_by_date({start: scale_of_model(predictor.settings, each, options) for start, each in members})
        scale = f"the default scale of {DEFAULT_SCALE} basis points, as no validation is at hand"
        if scales is not None:
            scale = f"the scale of {scales.iloc[-1]:g} basis points that validation chose"
        stocks = f"optimal for {cost_bps:g} basis points a trade, with {scale}"
    elif candidates.weighting == BY_SCORE:
        stocks = "weighted by score"
    else:
        stocks = f"the {sort.top} stocks" if sort.top else f"one of {sort.groups} groups"
        stocks += f" {'at the top' if holding.fund.benchmark else 'at each end'}, {candidates.weighting}-weighted"
    kind = f"long only against {holding.fund.benchmark.name}" if holding.fund.benchmark else "long-short"
    summed = "" if holding.is_rebalanced else f", summed over the portfolios of the last {count(holding.periods)}"
    when = f"the close {count(holding.lag)} after the date" if holding.lag else "the date's own close"
    console.item(
        "Positions", f"{kind}: {stocks}. `weight` is a share of all the money{summed}. The backtest trades at {when}."
    )
    return policy_of(candidates, score, DEFAULT_SCALE if scales is None else scales, cost_bps)


def _shares(weights: np.ndarray, capital: float, prices: np.ndarray) -> np.ndarray:
    return np.where(weights == 0, 0, weights * capital / prices)


def _orders(
    weights: np.ndarray,
    held: np.ndarray,
    prices: np.ndarray,
    market: Market,
    cells: tuple[np.ndarray, np.ndarray],
    options: PredictOptions,
) -> np.ndarray:
    """Return the orders in shares, and tell of those that are cut down or that have no price."""
    assert options.capital
    wanted = _shares(weights, options.capital, prices)
    most = market.liquidity.most_ordered[cells] / prices if market.liquidity else np.full(len(prices), np.inf)
    orders = orders_in_lots(wanted, held, options.lot, most)
    cut = np.count_nonzero(np.abs(wanted - held) > most + options.lot)
    if cut:
        console.warn(f"{cut:,} orders are cut down to {SHARE_OF_VOLUME:.0%} of their stock's usual volume.")
    if np.isnan(orders).any():
        console.warn(f"{np.isnan(orders).sum():,} positions have no price, so their `shares` and `order` are blank.")
    lost = np.abs(weights[(held + orders == 0) & (np.abs(wanted) < options.lot)]).sum()
    if lost > _NOTABLE_SHARE * np.abs(weights).sum():
        share = f"{lost / np.abs(weights).sum():.0%} of the positions, by value, are under half a lot, and are not held"
        console.warn(f"{share}. That money stays in cash, unless you give more --capital or a smaller --lot.")
    return orders


def _predictions_for(
    places: np.ndarray, stocks: np.ndarray, days: np.ndarray, scored: pa.Table, table: Table
) -> pa.Table:
    """Return these rows of `scored`. A place of -1 gives a row that has only its id and its date."""
    predictions = scored.take(pa.array(places, mask=places < 0))
    ids = pa.array(table.ids, scored["id"].type).take(stocks)
    dates = pa.array(table.calendar[days])
    return predictions.set_column(0, "id", ids).set_column(1, "date", dates)


def _with_closed(predictions: pa.Table, closed: pd.DataFrame) -> pa.Table:
    """Add a row that closes each of these holdings, which have none among the predictions."""
    if closed.empty:
        return predictions
    names = ", ".join(closed["id"][:_MOST_NAMES])
    console.warn(f"{len(closed):,} stocks that you hold have no score on that date, and are closed: {names}.")
    ids = pa.array(closed["id"].tolist(), pa.string())
    if pa.types.is_integer(predictions["id"].type) and closed["id"].str.fullmatch(r"[1-9]\d{0,17}").all():
        ids = ids.cast(predictions["id"].type)
    columns = {
        "id": ids,
        "date": pa.repeat(predictions["date"][0], len(closed)),
        "weight": np.zeros(len(closed)),
        "trade": -closed["weight"].to_numpy(),
    }
    if "order" in predictions.column_names:
        columns |= {"shares": np.zeros(len(closed)), "order": -closed["shares"].to_numpy()}
    predictions = predictions.set_column(0, "id", predictions["id"].cast(ids.type))
    return pa.concat_tables([predictions, pa.table(columns)], promote_options="default")
