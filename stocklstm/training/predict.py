"""`stocklstm predict` and `stocklstm.predict`: check what is asked for, and write or return the predictions."""

import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.common.spreadsheets import escape_formulas
from stocklstm.common.storage import atomic_file
from stocklstm.config.assignments import Source
from stocklstm.config.commands import PositionOptions, PredictOptions
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import path_of
from stocklstm.data.outcomes import LabelFacts, as_frame
from stocklstm.data.overview import short_history_warning
from stocklstm.data.windows import splits
from stocklstm.data.windows.samples import Samples
from stocklstm.ingest.table import Table
from stocklstm.training.predictor import Dates, Predictor
from stocklstm.training.python_calls import Overrides, own_values, settings_of_call, with_scored_data

CheckpointPath = str | os.PathLike
_WRITERS = {".parquet": pq.ParquetWriter, ".csv": pyarrow.csv.CSVWriter}
_DATES_TO_COMPARE = 5
_LEAST_SHARE_OF_STOCKS = 0.9  # of those on the dates before


@inputs.of_one_command()
def predict(
    checkpoint: CheckpointPath | Sequence[CheckpointPath],
    data: str | os.PathLike | pd.DataFrame | None = None,
    *,
    start: object = None,
    end: object = None,
    overrides: Overrides = None,
    **options: Any,
) -> pd.DataFrame:
    """Return a row for each window: id, date, class probabilities, score, the outcome where it is known, and period.

    Args:
        checkpoint: A run, a run folder or a .ckpt file; a list of them, which are averaged; or a walk-forward.
        data: A file, folder, glob or DataFrame. Default: the data that it was trained on.
        start: The first date to score, or "last" for the data's last.
        end: The last date to score.
        overrides: Other options, as for `fit`.
        options: positions, current, and those that form the positions, such as top, as on the command line.
    """
    for name in options.keys() & {"ckpt_path", "output"}:
        raise UserError(f"predict has no option {name!r}. It takes a checkpoint, and returns a DataFrame.")
    checkpoints = [checkpoint] if isinstance(checkpoint, str | os.PathLike) else checkpoint
    dates = {name: str(date) for name, date in (("start", start), ("end", end)) if date is not None}
    with tempfile.TemporaryDirectory() as scratch:
        values = own_values("predict", options | dates, Path(scratch))
        settings = settings_of_call("predict", None, overrides).with_values(values, Source.PYTHON)
        predictor = Predictor(with_scored_data(settings, data), [os.fspath(each) for each in checkpoints])
        frame = as_frame(_tables(predictor))
    frame.attrs = LabelFacts.of(predictor.samples).as_attributes()
    return frame


def write_predictions(settings: Settings) -> None:
    """Do `stocklstm predict`, which writes to --output."""
    options = settings.own_options(PredictOptions)
    if (settings.data.test_start or settings.data.val_start) and not options.start:
        console.say("Split dates do not limit `predict`; --start and --end do.")
    output = Path(options.output).expanduser()
    if output.suffix.lower() not in _WRITERS:
        raise UserError(f"--output is {options.output!r}. Give a name that ends in .parquet or .csv.")
    if not options.ckpt_path:
        raise UserError("`stocklstm predict` needs a trained model. Give --ckpt_path: a .ckpt file or a run folder.")

    inputs.declare_outputs([output])
    predictor = Predictor(settings, options.ckpt_path)
    with closing(_tables(predictor)) as tables:
        rows = _write(tables, output, LabelFacts.of(predictor.samples))
    meanings = predictor.meanings
    console.say(f"{output}: {rows:,} predictions from {len(meanings)} checkpoint(s); {meanings[0]}.")


def _tables(predictor: Predictor) -> Generator[pa.Table, None, None]:
    """Yield the predictions in parts, or in one with their positions."""
    settings = predictor.settings
    options = predictor.options
    has_positions = predictor.has_positions
    if not has_positions:
        _refuse_options_of_positions(settings)
    samples = predictor.samples
    dates = Dates.of(options, samples.table)
    _check_coverage(samples, dates, is_traded=has_positions and not options.end)
    dates = _with_enough_history(predictor, dates, options)
    if has_positions:
        from stocklstm.training.positions import with_positions  # it loads Numba

        yield with_positions(predictor, dates)
    else:
        yield from (table for _, table in predictor.scored(dates))


def _with_enough_history(predictor: Predictor, dates: Dates, options: PredictOptions) -> Dates:
    """Leave out the first dates of a new file, whose long features are still blank, unless --start names one."""
    table = predictor.samples.table
    days = dates.days(table)
    shortfall_from = partial(short_history_warning, predictor.samples, predictor.first.fitted)
    shortfall = shortfall_from(days.start)
    if not shortfall or not days:
        return dates
    if options.start and options.start.lower() != "last":
        console.warn(shortfall)
        return dates
    first_whole_day = next((day for day in days if not shortfall_from(day)), None)
    all_the_same = f"--start={table.calendar[days.start]}"
    if first_whole_day is None:
        fix = f"To score them all the same, give {all_the_same}."
        raise UserError(f"{table.source}: none of these dates has enough history. {shortfall} {fix}")
    start = str(table.calendar[first_whole_day])
    console.warn(
        f"The dates before {start} get no prediction, since the longest features need more history and would be fed "
        f"as blank. Give a file that begins earlier, or score them all the same with {all_the_same}."
    )
    return replace(dates, start=start)


def _check_coverage(samples: Samples, dates: Dates, is_traded: bool) -> None:
    """Tell of dates that get no prediction, and of a last date that lacks many stocks. Trading on that is refused."""
    table = samples.table
    if not table.dates or not dates.days(table):
        return
    days = dates.days(table)
    _tell_of_empty_dates(samples, days)
    cause = _half_loaded(table) if days.stop == len(table.dates) else None
    if cause and is_traded:
        fix = f"Load the rest. To trade on these stocks alone, add --end={table.dates[-1]}."
        raise UserError(f"{table.source}: {cause}, and positions would sell the others. {fix}")
    if cause:
        console.warn(f"{table.source}: {cause}. Its scores are among those stocks alone.")


def _tell_of_empty_dates(samples: Samples, days: range) -> None:
    table = samples.table
    windows = np.bincount(table.index["day"][samples.scored_status != splits.NO_WINDOW], minlength=len(table.calendar))
    empty = np.flatnonzero(windows == 0)
    empty = empty[(empty >= max(days.start, samples.options.look_back - 1)) & (empty < days.stop)]
    if not len(empty) or not (windows.any() or table.is_tail):
        return
    span = f"from {table.calendar[empty[0]]} to {table.calendar[empty[-1]]}"
    cause = "No stock passes the filters with a whole window there."
    if samples.options.universe:
        universe = path_of(samples.options.universe)
        cause = f"Check that the universe, {universe}, has members then, or give a newer --data.universe."
    message = f"{len(empty):,} of the data's dates, {span}, get no prediction. {cause}"
    if len(empty) == len(days):
        raise UserError(f"{table.source}: {message}")
    console.warn(message)


def _half_loaded(table: Table) -> str | None:
    """Say why the last date seems to be only partly loaded, if it does."""
    stocks = np.bincount(table.index["day"][table.index["traded"]], minlength=len(table.calendar))
    if len(stocks) < 2:
        return None
    usual = np.median(stocks[-1 - _DATES_TO_COMPARE : -1])
    if stocks[-1] >= min(_LEAST_SHARE_OF_STOCKS * usual, usual - 1):  # one stock may always leave
        return None
    counts = f"has {stocks[-1]:,} stocks where the dates before have {usual:,.0f}"
    return f"its last date, {table.calendar[-1]}, {counts}, so it may be only partly loaded"


def _refuse_options_of_positions(settings: Settings) -> None:
    """Refuse the options that form positions. Those in a config only get a warning, since it may serve `report` too."""
    given = [name for name in (*PositionOptions.declared(), "lot") if settings.is_given(name)]
    for name in given:
        if not settings.origin_of(name).file:
            raise UserError(f"--{name} says how positions are formed. Add --positions, or remove it.")
    if given:
        console.warn(f"without --positions, `stocklstm predict` does not use {', '.join(given)}.")


def _write(tables: Iterator[pa.Table], output: Path, label: LabelFacts) -> int:
    """Write the tables as one Parquet or CSV file, and return its number of rows."""
    suffix = output.suffix.lower()
    rows = 0
    escaped_cells = 0
    with ExitStack() as stack:
        writer = None
        for table in tables:
            if suffix == ".csv":
                table, cells = escape_formulas(table)
                escaped_cells += cells
            if writer is None:  # only now are the columns known
                file = stack.enter_context(atomic_file(output))
                writer = stack.enter_context(_WRITERS[suffix](file, table.schema.with_metadata(label.as_metadata())))
            writer.write_table(table)
            rows += len(table)
    if escaped_cells:
        cause = f"{escaped_cells:,} cells start like a formula, so they got an apostrophe"
        console.warn(f"{cause}. Parquet would not add it.")
    return rows
