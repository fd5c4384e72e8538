"""`predict --positions`: each stock's weight in the strategy that the report tests, and the trades that reach it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from stocklstm import console
from stocklstm.config.commands import PredictOptions
from stocklstm.data.current_holdings import Current, read_current
from stocklstm.data.sectors import find_sectors
from stocklstm.data.table import Table
from stocklstm.errors import UserError
from stocklstm.evaluation.book import target_weights
from stocklstm.evaluation.cross_sections import CrossSections
from stocklstm.evaluation.holdings import Holding, require_possible_hold
from stocklstm.evaluation.weights import (
    BY_SCORE,
    BY_VALUE,
    Candidates,
    WithinSectors,
    checked_sort,
    main_weighting,
)
from stocklstm.objectives import is_portfolio_loss
from stocklstm.training.predicted_dates import Dates
from stocklstm.training.predictor import Predictor


def with_positions(predictor: Predictor, dates: Dates, options: PredictOptions) -> pa.Table:
    """The predictions with `weight`, and perhaps `trade`. A stock that is held and has no score gets a row too."""
    table = predictor.samples.table
    if not table.dates:
        raise UserError(f"{table.source}: --positions needs dates. Name them with --data.date_column.")
    require_possible_hold(table, options.hold)
    days = dates.days(table)
    if options.current and len(days) > 1:
        raise UserError(f"--current gives one date's trades, and {len(days):,} dates are asked for. Add --start=last.")
    current = read_current(options.current, table) if options.current else None
    predictor.samples.all_end_rows(dates.start, dates.end)  # it refuses dates without a window

    chunks = list(predictor.scored(_with_earlier_dates(predictor, dates, options)))
    scored = pa.concat_tables(chunk.table for chunk in chunks)
    scored_rows = np.concatenate([chunk.end_rows for chunk in chunks])
    weights = _weights(predictor, scored, scored_rows, options)

    rows = np.union1d(scored_rows, weights.index[weights != 0])
    day = table.index["day"][rows]
    rows = rows[(day >= days.start) & (day < days.stop)]
    predictions = _predictions_for(rows, scored, scored_rows, table)
    predictions = predictions.append_column("weight", pa.array(weights[rows].to_numpy()))
    if current is None:
        return predictions
    return _with_trades(predictions, table.stock_of(rows), current)


def _with_earlier_dates(predictor: Predictor, dates: Dates, options: PredictOptions) -> Dates:
    """Earlier portfolios are still open. With a buffer each depends on the one before, back to the test's start."""
    if dates.start is None:
        return dates
    table = predictor.samples.table
    first_day = table.day_from(dates.start) - ((options.hold or table.horizon) - 1)
    if options.buffer:
        first_day = min(first_day, table.day_after(predictor.first.fitted.seen_until or dates.start))
    return replace(dates, start=str(table.calendar[max(first_day, 0)]))


def _weights(predictor: Predictor, scored: pa.Table, end_rows: np.ndarray, options: PredictOptions) -> pd.Series:
    """By the table's row."""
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
        score = WithinSectors(sections, sectors.of_samples.codes).rank(score.values)
        for note in sectors.notes:
            console.warn(note)

    is_for_portfolio = is_portfolio_loss(predictor.first.options["model.loss"])
    weighting = main_weighting(options, is_for_portfolio)
    if is_for_portfolio and weighting != BY_SCORE:
        console.warn("the model was trained for weights in proportion to its scores, and these options sort instead.")
    if weighting == BY_VALUE and "market_cap" not in frame:
        raise UserError("--weighting=value needs a market cap, and the data has none. Choose equal or score.")
    holding = replace(Holding.of(table, samples.options.label_lag, end_rows), hold=options.hold)
    sort = checked_sort(options, _stocks_by_tested_date(predictor))
    candidates = Candidates.among(frame, sections, holding, sort, weighting)
    if candidates is None:
        raise UserError(f"No date has the {sort.least_stocks} stocks that a portfolio needs. Lower --groups or --top.")
    console.item("Positions", _rule_in_words(candidates))
    return pd.Series(target_weights(candidates, score), holding.paths.rows)


def _stocks_by_tested_date(predictor: Predictor) -> np.ndarray:
    """The report's default number of groups depends on these, and must not depend on the dates that are asked for."""
    table = predictor.samples.table
    stocks = np.bincount(table.index["day"][predictor.samples.all_end_rows()])
    unseen = stocks[table.day_after(predictor.first.fitted.seen_until or table.calendar[0]) :]
    return unseen[unseen > 0] if unseen.any() else stocks[stocks > 0]


def _rule_in_words(candidates: Candidates) -> str:
    holding = candidates.holding
    sort = candidates.sort
    count = holding.table.period.count
    sides = f"the {sort.top} highest and lowest scores" if sort.top else f"the top and bottom of {sort.groups} groups"
    stocks = (
        "all stocks, weighted by score"
        if candidates.weighting == BY_SCORE
        else f"{sides}, {candidates.weighting}-weighted"
    )
    return (
        f"{stocks}. `weight` is a share of all the money, summed over the portfolios of the last "
        f"{count(holding.periods)}. The backtest trades to it at the close {count(holding.lag)} after the date."
    )


def _predictions_for(rows: np.ndarray, scored: pa.Table, scored_rows: np.ndarray, table: Table) -> pa.Table:
    """A row that was not scored has only its id and its date."""
    places = pd.Index(scored_rows).get_indexer(rows)
    predictions = scored.take(pa.array(places, mask=places < 0))
    ids = pa.array(table.ids, scored["id"].type).take(table.stock_of(rows))
    dates = pa.array(table.calendar[table.index["day"][rows]])
    return predictions.set_column(0, "id", ids).set_column(1, "date", dates)


def _with_trades(predictions: pa.Table, stocks: np.ndarray, current: Current) -> pa.Table:
    """What is held now, and has no row among the predictions, is closed."""
    trades = predictions["weight"].to_numpy() - current.weights_of(stocks)
    predictions = predictions.append_column("trade", pa.array(trades))
    closed = current.apart_from(stocks)
    if closed.empty:
        return predictions
    names = ", ".join(closed["id"][:10])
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
    predictions = predictions.set_column(0, "id", predictions["id"].cast(ids.type))
    return pa.concat_tables([predictions, pa.table(columns)], promote_options="default")
