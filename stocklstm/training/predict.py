"""The bodies of `stocklstm predict` and `stocklstm.predict`."""

import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from stocklstm import console
from stocklstm.config.assignments import Source
from stocklstm.config.commands import PositionOptions, PredictOptions
from stocklstm.config.settings import Settings
from stocklstm.data.outcomes import LabelFacts, as_frame
from stocklstm.data.overview import short_history_warning
from stocklstm.data.read.sources import find_sources
from stocklstm.errors import UserError
from stocklstm.python_calls import Overrides, own_values, settings_of_call, with_scored_data
from stocklstm.run_store.folds import with_studys_options
from stocklstm.spreadsheets import escape_formulas
from stocklstm.storage import atomic_file
from stocklstm.training.positions import with_positions
from stocklstm.training.predicted_dates import Dates, check_coverage
from stocklstm.training.predictor import Predictor

CheckpointPath = str | os.PathLike
_WRITERS = {".parquet": pq.ParquetWriter, ".csv": pyarrow.csv.CSVWriter}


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
    options = settings.own_options(PredictOptions)
    if (settings.data.test_start or settings.data.val_start) and not options.start:
        console.say("Split dates do not limit `predict`; --start and --end do.")
    output = Path(options.output).expanduser()
    if output.suffix.lower() not in _WRITERS:
        raise UserError(f"--output is {options.output!r}. Give a name that ends in .parquet or .csv.")
    if not options.ckpt_path:
        raise UserError("`stocklstm predict` needs a trained model. Give --ckpt_path: a .ckpt file or a run folder.")

    predictor = Predictor(settings, options.ckpt_path)
    _refuse_to_replace_input(output, predictor.samples.table.source)
    with closing(_tables(predictor)) as tables:
        rows = _write(tables, output, LabelFacts.of(predictor.samples))
    meanings = predictor.meanings
    console.say(f"{output}: {rows:,} predictions from {len(meanings)} checkpoint(s); {meanings[0]}.")


def _tables(predictor: Predictor) -> Generator[pa.Table, None, None]:
    settings = predictor.settings
    options = settings.own_options(PredictOptions)
    has_positions = bool(options.positions or options.current)
    if not has_positions:
        _refuse_options_of_positions(settings)
    dates = Dates.of(options, predictor.samples.table)
    check_coverage(predictor.samples, dates, is_traded=has_positions and not options.end)
    short_history = short_history_warning(
        predictor.samples, predictor.first.fitted, dates.days(predictor.samples.table).start
    )
    if short_history:
        console.warn(short_history)
    if has_positions and predictor.study:
        options = with_studys_options(options, settings.is_given, predictor.study)
    if has_positions:
        yield with_positions(predictor, dates, options)
    else:
        yield from (scored.table for scored in predictor.scored(dates))


def _refuse_options_of_positions(settings: Settings) -> None:
    """A config may hold them for `report`."""
    given = [name for name in PositionOptions.declared() if settings.is_given(name)]
    for name in given:
        if not settings.origin_of(name).file:
            raise UserError(f"--{name} says how positions are formed. Add --positions, or remove it.")
    if given:
        console.warn(f"without --positions, `stocklstm predict` does not use {', '.join(given)}.")


def _refuse_to_replace_input(output: Path, source: str) -> None:
    if not output.exists():
        return
    inputs, _ = find_sources(source)
    if any(output.samefile(each.path) for each in inputs):
        raise UserError(f"{output}: that is the input. Give another --output.")


def _write(tables: Iterator[pa.Table], output: Path, label: LabelFacts) -> int:
    """Returns the number of rows."""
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
