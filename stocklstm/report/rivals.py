"""`--against`: other runs, walk-forwards and files of scores as further forecasters."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import SideOptions
from stocklstm.data.finding_rows import NO_ROW, same_rows
from stocklstm.data.outcomes import LabelFacts
from stocklstm.data.table import Table
from stocklstm.errors import UserError
from stocklstm.evaluation.forecasters import MODEL_KEY, Forecaster
from stocklstm.evaluation.tasks import task_of
from stocklstm.report import sources
from stocklstm.report.file_source import require_same_period, scores_reader
from stocklstm.report.predictions import Predictions
from stocklstm.report.score_files import read_scores
from stocklstm.run_store.folds import is_study, stored_folds
from stocklstm.run_store.run import find_run

# Released programs find the rivals' columns in `Report.predictions` as rival8, rival9, ..., so the count starts here.
_FIRST_KEY_NUMBER = 8


@dataclass(frozen=True)
class CommonSamples:
    frame: pd.DataFrame  # the samples that the model and every rival score, with the rivals' columns
    rivals: list[Forecaster]
    notes: list[str]


@dataclass(frozen=True)
class _Rival:
    forecaster: Forecaster
    columns: pd.DataFrame  # its forecasts, by the end rows of our table


def with_rivals(frame: pd.DataFrame, table: Table, settings: Settings, options: ReportOptions) -> CommonSamples:
    """Add each rival's forecasts to `frame`, and keep only the samples that all of them score."""
    rivals = []
    notes: list[str] = []
    for number, entry in enumerate(options.against, start=_FIRST_KEY_NUMBER):
        file = SideOptions.of("against", entry)
        path = Path(file.path).expanduser()
        key = f"rival{number}"
        if path.is_dir():
            theirs = _predictions_in(path, settings, iso_date("start", options.start))
            require_same_period(path, LabelFacts.of(theirs.samples), table)
            rival = _from_model(key, _folder_name(path), theirs, frame, table)
        else:
            require_same_period(path, LabelFacts.in_file(path), table)
            scores = read_scores(scores_reader(file, settings), table, frame["end_row"].to_numpy())
            rival = _Rival(Forecaster(key, path.stem), scores.by_end_row["score"].to_frame(key))
            notes += scores.notes

        common = frame.join(rival.columns, on="end_row", how="inner")
        if common.empty:
            raise UserError(
                f"{path}: it has no test sample in common with this report. Give one on the same stocks and dates."
            )
        if len(common) < len(frame):
            samples = f"{len(common):,} of {len(frame):,} samples"
            notes.append(f"Every figure is of the {samples} that {rival.forecaster.name} scores too.")
        rivals.append(rival.forecaster)
        frame = common
    return CommonSamples(frame, rivals, notes)


def _predictions_in(folder: Path, settings: Settings, start: str | None) -> Predictions:
    if is_study(folder):
        return sources.of_walk_forward(stored_folds(folder), settings)
    return sources.of_run(find_run(folder), settings, start, baselines=False)


def _folder_name(folder: Path) -> str:
    """`version_0` alone would not say which run it is."""
    if folder.name.startswith("version_"):
        return "/".join(folder.resolve().parts[-2:])
    return folder.resolve().name


def _from_model(key: str, name: str, predictions: Predictions, frame: pd.DataFrame, table: Table) -> _Rival:
    """A model that predicts the same labels as ours is compared by its loss too. Any other only ranks stocks."""
    theirs = _by_our_end_rows(predictions, table, frame["end_row"].to_numpy())
    task = task_of(table)
    has_same_labels = False
    if task_of(predictions.samples.table) == task and predictions.model.predicts_target:
        our_labels = frame.set_index("end_row")[task.column]
        has_same_labels = bool(np.allclose(theirs[task.column], our_labels[theirs.index]))
    columns = theirs.filter(regex=task.forecast_columns) if has_same_labels else theirs[["score"]]

    def under_own_key(column: str) -> str:
        return key if column == "score" else key + column.removeprefix(MODEL_KEY)

    return _Rival(Forecaster(key, name, predicts_target=has_same_labels), columns.rename(columns=under_own_key))


def _by_our_end_rows(predictions: Predictions, table: Table, end_rows: np.ndarray) -> pd.DataFrame:
    """Their samples that we have too, matched by stock and date, since their table may have other rows."""
    theirs = predictions.frame
    rows = same_rows(table, end_rows, predictions.samples.table, theirs["end_row"].to_numpy())
    is_matched = (rows != NO_ROW) & ~pd.Index(rows).duplicated()
    return theirs[is_matched].set_axis(rows[is_matched])
