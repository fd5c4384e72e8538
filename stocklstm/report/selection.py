"""Choose the samples that a report judges: by date, by filter, and by what its rivals score too."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import path_of
from stocklstm.data.sectors import find_sectors
from stocklstm.errors import UserError
from stocklstm.evaluation.forecasters import Forecaster
from stocklstm.report.filters import Filters
from stocklstm.report.predictions import Predictions
from stocklstm.report.rivals import with_rivals
from stocklstm.user_files import data_name

_NEARLY_ALL = 0.9  # of the samples. A rival with a longer window lacks a few.
_THIN_SHARE = 0.1
_NEARBY_DATES = 47  # a month of days on either side


@dataclass(frozen=True)
class Selection:
    frame: pd.DataFrame  # as `evaluate` takes it
    rivals: list[Forecaster]
    filters: Filters
    part: str | None  # a name for the dates and filters, if they leave out some of the test
    sectors: str | None  # where those came from
    notes: list[str]


def select(predictions: Predictions, settings: Settings, options: ReportOptions) -> Selection:
    samples = predictions.samples
    table = samples.table
    notes = list(predictions.notes)
    filters = Filters.of(settings, samples)

    frame = _between_dates(predictions.frame, options)
    names = [f"{frame['date'].min():%F}_to_{frame['date'].max():%F}"] if len(frame) < len(predictions.frame) else []
    frame = frame.assign(**table.traits(frame["end_row"].to_numpy(), ["price", "traded_value"]))
    frame = filters.select(frame, samples, notes)
    names += [_as_name(name, value) for name, value in filters.added.items()]

    if predictions.is_of_other_data:
        names.insert(0, data_name(samples.options.path))

    common = with_rivals(frame, table, settings, options)
    if len(common.frame) < _NEARLY_ALL * len(frame):
        names.append(_as_name("against", common.rivals[0].name))
    notes += common.notes
    frame = _without_thin_dates(common.frame, notes)
    sectors = find_sectors(options.sectors, table, frame["end_row"].to_numpy(), are_needed=options.neutral)
    if sectors:
        frame = frame.assign(sector=sectors.of_samples)
        notes += sectors.notes
    return Selection(frame, common.rivals, filters, "_".join(names) or None, sectors.source if sectors else None, notes)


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
    """Every date counts alike, so a few stocks that are scored on dates of their own would outweigh the market."""
    stocks = frame["date"].value_counts().sort_index()
    nearby = stocks.rolling(_NEARBY_DATES, center=True, min_periods=1).max()
    thin = stocks[stocks < _THIN_SHARE * nearby]
    if thin.empty:
        return frame
    notes.append(
        f"{len(thin):,} dates, with {thin.sum():,} samples, are left out: they have under {_THIN_SHARE:.0%} of the "
        f"stocks of a date near them. The first is {thin.index[0]:%F}."
    )
    return frame[~frame["date"].isin(thin.index)]


def _as_name(name: str, value: object) -> str:
    """For a folder, such as min_price_30."""
    if value is True:
        return name
    text = Path(path_of(value)).stem if isinstance(value, str | dict) else f"{value:g}"
    return re.sub(r"[^\w.-]", "_", f"{name}_{text}")
