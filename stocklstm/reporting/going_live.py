"""The report on the days since a model went live: what its test, or else its validation, led one to expect of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.commands import ReportOptions
from stocklstm.config.settings import Settings
from stocklstm.evaluation.evaluate import Evaluation, evaluate
from stocklstm.evaluation.live import live_against_expected
from stocklstm.reporting.predictions import Predictions, read_run, scored
from stocklstm.reporting.selection import select
from stocklstm.trading.funds import index_of, market_for
from stocklstm.trading.holding import Holding
from stocklstm.training.forecast_scale import samples_of_training, validation_rows


def since_going_live(
    predictions: Predictions, evaluation: Evaluation, settings: Settings, notes: list[str]
) -> pd.DataFrame | None:
    """Return the table `live`, if a run is judged on dates after all of its own."""
    if len(predictions.runs) != 1 or predictions.folds or not predictions.samples.is_new_data:
        return None
    run = predictions.runs[0]
    saved = read_run(run)
    dates = saved.fitted.dates
    last_date = min(filter(None, [dates["test_end"], run.summary["data"]["last_date"]]))
    since = str(np.datetime64(last_date) + 1)
    if evaluation.sections.dates[-1] < pd.Timestamp(since):
        return None

    period = "test" if dates["test_start"] else "validation"
    missing = "Nothing says what to expect of the dates since the model went live"
    samples = samples_of_training(predictions.settings, saved)
    if samples is None:
        notes.append(f"{missing}, as it had no validation, or its training data is not at hand.")
        return None
    try:
        with console.muted(keep_progress=True):
            end_rows = (
                samples.judged_rows(dates["test_start"], last_date) if period == "test" else validation_rows(samples)
            )
            earlier = replace(
                predictions, frame=scored(predictions.settings, saved, samples, end_rows), samples=samples
            )
            table = live_against_expected(evaluation, since, _evaluated_alike(earlier, evaluation, settings), period)
    except UserError as error:
        notes.append(f"{missing}, as its {period} cannot be judged in the same way. {error}")
        return None
    if table is None:
        notes.append(f"{missing}, as its {period} is too short.")
    return table


def _evaluated_alike(earlier: Predictions, live: Evaluation, settings: Settings) -> Evaluation:
    options = replace(settings.own_options(ReportOptions), start=None, end=None, against=[])
    frame = select(earlier, settings, options).frame
    samples = earlier.samples
    index = index_of(options, samples.table)
    market = market_for(samples.table, frame["end_row"].to_numpy(), samples.options.price_limits, index)
    holding = Holding(market, samples.options.label_lag)
    return evaluate(frame, holding, [live.model], options, trained_for_cost_bps=live.trained_for_cost_bps, index=index)
