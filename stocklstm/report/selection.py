"""Choose the samples that a report judges: by date, by filter, and by what its rivals score too."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.data.sectors import find_sectors
from stocklstm.errors import UserError
from stocklstm.evaluation.forecasters import Forecaster
from stocklstm.report.filters import Filters
from stocklstm.report.predictions import Predictions
from stocklstm.report.rivals import with_rivals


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

    common = with_rivals(frame, table, settings, options)
    frame = common.frame
    notes += common.notes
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


def _as_name(name: str, value: object) -> str:
    """For a folder, such as min_price_30."""
    if value is True:
        return name
    text = Path(value).stem if isinstance(value, str) else f"{value:g}"
    return re.sub(r"[^\w.-]", "_", f"{name}_{text}")
