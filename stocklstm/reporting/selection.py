"""Choose the samples that a report judges: by date, by filter, and by what its rivals score too."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.common.user_files import data_name
from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import SideOptions, path_of
from stocklstm.data.outcomes import NO_ROW, LabelFacts, same_rows
from stocklstm.evaluation.forecasters import MODEL_KEY, Forecaster
from stocklstm.evaluation.tasks import task_of
from stocklstm.ingest.side_files.sectors import find_sectors
from stocklstm.ingest.table import Table
from stocklstm.reporting.filters import Filters
from stocklstm.reporting.predictions import Predictions, of_run, of_walk_forward
from stocklstm.reporting.scales import with_its_scales
from stocklstm.reporting.score_files import read_scores, require_same_period
from stocklstm.runs.folds import is_study, name_of_trial, stored_folds
from stocklstm.runs.run import Run, find_run
from stocklstm.trading.policies import OPTIMAL, main_weighting

_NEARLY_ALL = 0.9  # of the samples. A rival with a longer window lacks a few.
_THIN_SHARE = 0.1
_RECENT_DATES = 24  # a month of days. Later dates have no say, since nobody knew of them.


@dataclass(frozen=True)
class Selection:
    """The samples that are judged, and how they were chosen."""

    frame: pd.DataFrame  # as `evaluate` takes it
    rivals: list[Forecaster]
    filters: Filters
    part: str | None  # a name for the dates and filters, if they leave out some of the test
    sectors: str | None  # where the sectors came from
    notes: list[str]
    doubts: list[str]  # about the model's run, its rivals' and the report's own side files


def select(predictions: Predictions, settings: Settings, options: ReportOptions) -> Selection:
    samples = predictions.samples
    table = samples.table
    notes = list(predictions.notes)
    doubts = list(predictions.doubts)
    filters = Filters.of(settings, samples)

    frame = _between_dates(predictions.frame, options)
    names = [f"{frame['date'].min():%F}_to_{frame['date'].max():%F}"] if len(frame) < len(predictions.frame) else []
    frame = frame.assign(**table.traits(frame["end_row"].to_numpy(), ["price", "traded_value", "exchange"]))
    frame = filters.select(frame, samples, notes, doubts)
    names += [_as_name(name, value) for name, value in filters.added.items()]

    if predictions.is_of_other_data:
        names.insert(0, data_name(samples.options.path))

    is_optimised = main_weighting(options, predictions.model.weighting) == OPTIMAL
    common, rivals = _with_rivals(frame, table, settings, options, is_optimised, notes, doubts)
    if len(common) < _NEARLY_ALL * len(frame):
        names.append(_as_name("against", rivals[0].name))
    frame = _without_thin_dates(common, notes)
    sectors = find_sectors(options.sectors, table, frame["end_row"].to_numpy(), are_needed=options.neutral)
    if sectors:
        frame = frame.assign(sector=sectors.of_samples)
        notes += sectors.notes + sectors.doubts
        doubts += sectors.doubts if options.neutral else []  # otherwise they bear on one table, and not on the answer
    source = sectors.source if sectors else None
    return Selection(frame, rivals, filters, "_".join(names) or None, source, notes, doubts)


def _between_dates(frame: pd.DataFrame, options: ReportOptions) -> pd.DataFrame:
    if not options.start and not options.end:
        return frame
    first = frame["date"].min()
    last = frame["date"].max()
    start = iso_date("start", options.start) or first
    end = iso_date("end", options.end) or last
    frame = frame[frame["date"].between(start, end)]
    if frame.empty:
        raise UserError(f"No test sample lies between --start and --end. The test runs from {first:%F} to {last:%F}.")
    return frame


def _without_thin_dates(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop the dates that have few stocks. Every date counts alike, so those few would outweigh the market."""
    stocks = frame["date"].value_counts().sort_index()
    nearby = stocks.rolling(_RECENT_DATES, min_periods=1).max()
    thin = stocks[stocks < _THIN_SHARE * nearby]
    if thin.empty:
        return frame
    notes.append(
        f"{len(thin):,} dates, with {thin.sum():,} samples, are left out: they have under {_THIN_SHARE:.0%} of the "
        f"stocks of a date shortly before. The first is {thin.index[0]:%F}."
    )
    return frame[~frame["date"].isin(thin.index)]


def _as_name(name: str, value: object) -> str:
    """Return a filter as part of a folder's name, such as min_price_30."""
    if value is True:
        return name
    text = Path(path_of(value)).stem if isinstance(value, str | dict) else f"{value:g}"
    return re.sub(r"[^\w.-]", "_", f"{name}_{text}")


def _with_rivals(
    frame: pd.DataFrame,
    table: Table,
    settings: Settings,
    options: ReportOptions,
    is_optimised: bool,
    notes: list[str],
    doubts: list[str],
) -> tuple[pd.DataFrame, list[Forecaster]]:
    """Add the forecasts of each rival of --against, and keep only the samples that all of them score."""
    rivals = []
    for number, entry in enumerate(options.against, start=1):
        file = SideOptions.of("against", entry)
        path = Path(file.path).expanduser()
        key = f"rival{number}"
        if path.is_dir():
            theirs = _predictions_in(path, settings, iso_date("start", options.start))
            require_same_period(path, LabelFacts.of(theirs.samples), table)
            rival, columns = _from_model(key, _folder_name(path), theirs, frame, table)
            doubts += theirs.doubts
            rival = with_its_scales(rival, theirs, options) if is_optimised else rival
        else:
            require_same_period(path, LabelFacts.in_file(path), table)
            scores = read_scores(file, settings, table, frame["end_row"].to_numpy())
            rival = Forecaster(key, path.stem)
            columns = scores.by_end_row["score"].to_frame(key)
            notes += scores.notes

        common = frame.join(columns, on="end_row", how="inner")
        if common.empty:
            raise UserError(
                f"{path}: it has no test sample in common with this report. Give one on the same stocks and dates."
            )
        if len(common) < len(frame):
            samples = f"{len(common):,} of {len(frame):,} samples"
            notes.append(f"Every figure is of the {samples} that {rival.name} scores too.")
        rivals.append(rival)
        frame = common
    return frame, rivals


def _predictions_in(folder: Path, settings: Settings, start: str | None) -> Predictions:
    if is_study(folder):
        return of_walk_forward(stored_folds(folder), settings)
    return of_run(find_run(folder), settings, start, baselines=False)


def _folder_name(folder: Path) -> str:
    """Return a rival's name: for a sweep's trial, what sets it apart.

    That of another run has two parts, since `version_0` alone would not say which it is.
    """
    trial = None if is_study(folder) else name_of_trial(Run(folder))
    if trial:
        return trial
    if folder.name.startswith("version_"):
        return "/".join(folder.resolve().parts[-2:])
    return folder.resolve().name


def _from_model(
    key: str, name: str, predictions: Predictions, frame: pd.DataFrame, table: Table
) -> tuple[Forecaster, pd.DataFrame]:
    """Return a run or a walk-forward as a rival, with its forecasts by the end rows of our table.

    A model that predicts the same labels as ours is compared by its loss too. Any other only ranks stocks.
    """
    theirs = _by_our_end_rows(predictions, table, frame["end_row"].to_numpy())
    task = task_of(table)
    has_same_labels = False
    if task_of(predictions.samples.table) == task and predictions.model.predicts_target:
        our_labels = frame.set_index("end_row")[task.column]
        has_same_labels = bool(np.allclose(theirs[task.column], our_labels[theirs.index], equal_nan=True))
    columns = theirs.filter(regex=task.forecast_columns) if has_same_labels else theirs[["score"]]

    def under_own_key(column: str) -> str:
        return key if column == "score" else key + column.removeprefix(MODEL_KEY)

    return Forecaster(key, name, predicts_target=has_same_labels), columns.rename(columns=under_own_key)


def _by_our_end_rows(predictions: Predictions, table: Table, end_rows: np.ndarray) -> pd.DataFrame:
    """Return their samples that we have too, matched by stock and date, since their table may have other rows."""
    theirs = predictions.frame
    rows = same_rows(table, end_rows, predictions.samples.table, theirs["end_row"].to_numpy())
    is_matched = (rows != NO_ROW) & ~pd.Index(rows).duplicated()
    return theirs[is_matched].set_axis(rows[is_matched])
