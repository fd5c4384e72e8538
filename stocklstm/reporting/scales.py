"""Give the model and each opponent the optimiser's scale that its own validation chose."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stocklstm.config.commands import PositionOptions
from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.forecasters import Forecaster
from stocklstm.evaluation.tasks import task_of
from stocklstm.reporting.kept_baselines import baselines_for, hash_of_baselines
from stocklstm.reporting.predictions import Predictions, read_run
from stocklstm.runs.run import Run
from stocklstm.trading.optimiser import scales_by_date
from stocklstm.training.forecast_scale import Scales, chosen_scales, scale_of_model


def with_its_scales(forecaster: Forecaster, predictions: Predictions, options: PositionOptions) -> Forecaster:
    """Return a run or a walk-forward with its scales. A file of scores has no validation, and gets none."""
    scales = {
        start: scale_of_model(predictions.settings, [read_run(run) for run in runs], options)
        for start, runs in _runs_by_first_date(predictions).items()
    }
    return replace(forecaster, scales=scales_by_date(scales))


def baselines_with_scales(predictions: Predictions, options: PositionOptions) -> Sequence[Forecaster]:
    baselines = task_of(predictions.samples.table).baselines

    def scores(samples: Samples, end_rows: np.ndarray) -> dict[str, np.ndarray]:
        ((columns, _),) = baselines_for(samples, [end_rows], samples)
        by_key = {each.key: each.score(pd.DataFrame(columns)) for each in baselines}
        return {key: score.to_numpy() for key, score in by_key.items() if score is not None}

    chosen: dict[str, Scales] = {
        start: chosen_scales(predictions.settings, read_run(runs[0]), options, hash_of_baselines(), scores)
        for start, runs in _runs_by_first_date(predictions).items()
    }
    return [
        replace(each, scales=scales_by_date({start: scales.get(each.key) for start, scales in chosen.items()}))
        for each in baselines
    ]


def _runs_by_first_date(predictions: Predictions) -> dict[str, list[Run]]:
    if predictions.folds:
        return {fold.dates["test_start"]: list(fold.runs.values()) for fold in predictions.folds}
    return {str(predictions.samples.table.calendar[0]): predictions.runs} if predictions.runs else {}
