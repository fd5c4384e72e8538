"""The bodies of `stocklstm predict` and `stocklstm.predict`."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from stocklstm import console
from stocklstm.config.commands import PredictOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.data.read.sources import find_sources
from stocklstm.errors import UserError
from stocklstm.python_calls import Overrides, settings_of_call, with_scored_data
from stocklstm.run_store.folds import Fold, is_study, stored_folds
from stocklstm.spreadsheets import escape_formulas
from stocklstm.storage import atomic_file
from stocklstm.training.scoring import as_frame, scored_tables
from stocklstm.training.trained import Trained, ensemble

CheckpointPath = str | os.PathLike
OnLoad = Callable[[list[Trained]], None]  # called with each ensemble once it is loaded, before it scores
_WRITERS = {".parquet": pq.ParquetWriter, ".csv": pyarrow.csv.CSVWriter}
_END_OF_TIME = "9999"  # later than any ISO date


@dataclass(frozen=True)
class _Dates:
    """The first and the last date to score, as ISO text. None leaves that side open."""

    start: str | None
    end: str | None

    @classmethod
    def of(cls, start: object, end: object) -> "_Dates":
        return cls(iso_date("start", start), iso_date("end", end))

    def overlap(self, first: str, stop: str) -> bool:
        """Whether any of these dates is on or after `first`, and before `stop`."""
        return (self.start or "") < stop and first <= (self.end or _END_OF_TIME)


def predict(
    checkpoint: CheckpointPath | Sequence[CheckpointPath],
    data: str | os.PathLike | pd.DataFrame | None = None,
    *,
    start: object = None,
    end: object = None,
    overrides: Overrides = None,
) -> pd.DataFrame:
    """Return a row for each window: id, date, class probabilities, score, and the outcome where it is known.

    Args:
        checkpoint: A run, a run folder or a .ckpt file; a list of them, which are averaged; or a walk-forward.
        data: A file, folder, glob or DataFrame. Default: the data that it was trained on.
        start: The first date to score.
        end: The last date to score.
        overrides: Other options, as for `fit`.
    """
    checkpoints = [checkpoint] if isinstance(checkpoint, str | os.PathLike) else checkpoint
    ckpt_paths = [os.fspath(each) for each in checkpoints]
    settings = with_scored_data(settings_of_call("predict", None, overrides), data)
    return as_frame(_tables(settings, ckpt_paths, _Dates.of(start, end), lambda members: None))


def write_predictions(settings: Settings) -> None:
    options = settings.own_options(PredictOptions)
    if (settings.data.test_start or settings.data.val_start) and not options.start:
        console.say("Split dates do not limit `predict`; --start and --end do.")
    output = Path(options.output).expanduser()
    if output.suffix.lower() not in _WRITERS:
        raise UserError(f"--output is {options.output!r}. Give a name that ends in .parquet or .csv.")
    if not options.ckpt_path:
        raise UserError("`stocklstm predict` needs a trained model. Give --ckpt_path: a .ckpt file or a run folder.")
    meanings: list[str] = []  # of the columns, as each checkpoint that is used tells it

    def on_load(members: list[Trained]) -> None:
        _refuse_to_replace_input(output, members[0].data.samples.table.source)
        meanings.extend(_meaning_of_columns(member) for member in members)

    with closing(_tables(settings, options.ckpt_path, _Dates.of(options.start, options.end), on_load)) as tables:
        rows = _write(tables, output)
    console.say(f"{output}: {rows:,} predictions from {len(meanings)} checkpoint(s); {meanings[0]}.")


def _meaning_of_columns(member: Trained) -> str:
    return member.model.objective.words(member.data.options.target, member.saved.fitted.classes).columns


def _refuse_to_replace_input(output: Path, source: str) -> None:
    if not output.exists():
        return
    inputs, _ = find_sources(source)
    if any(output.samefile(each.path) for each in inputs):
        raise UserError(f"{output}: that is the input. Give another --output.")


def _write(tables: Iterator[pa.Table], output: Path) -> int:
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
                writer = stack.enter_context(_WRITERS[suffix](file, table.schema))
            writer.write_table(table)
            rows += len(table)
    if escaped_cells:
        cause = f"{escaped_cells:,} cells start like a formula, so they got an apostrophe"
        console.warn(f"{cause}. Parquet would not add it.")
    return rows


def _tables(
    settings: Settings, ckpt_paths: list[str], dates: _Dates, on_load: OnLoad
) -> Generator[pa.Table, None, None]:
    paths = [Path(path).expanduser() for path in ckpt_paths]
    studies = [path for path in paths if is_study(path)]
    if studies and len(paths) > 1:
        raise UserError(f"{studies[0]}: a walk-forward cannot be averaged with other checkpoints. Give it alone.")
    if studies:
        yield from _by_latest_fold(settings, stored_folds(studies[0]), dates, on_load)
        return
    with ensemble(settings, ckpt_paths) as members:
        on_load(members)
        yield from scored_tables(members, _common_end_rows(members, dates))


def _by_latest_fold(settings: Settings, folds: list[Fold], dates: _Dates, on_load: OnLoad) -> Iterator[pa.Table]:
    """Each date is scored by the latest fold that had not seen it."""
    starts = [fold.dates["test_start"] for fold in folds]
    stops = [*starts[1:], _END_OF_TIME]
    if dates.start is None or dates.start < starts[0]:
        console.say(f"Every model has seen the dates before {starts[0]}, so those get no prediction.")
    scored = 0
    for fold, first, stop in zip(folds, starts, stops, strict=True):
        if not dates.overlap(first, stop):
            continue
        with ensemble(settings, [str(run.folder) for run in fold.runs.values()]) as members:
            on_load(members)
            table = members[0].data.samples.table
            end_rows = _common_end_rows(members, dates)
            day = table.index["day"][end_rows]
            end_rows = end_rows[(day >= table.day_from(first)) & (day < table.day_from(stop))]
            scored += len(end_rows)
            yield from scored_tables(members, end_rows)
    if not scored:
        cause = f"No window ends on or after {starts[0]}, the first date that a fold had not seen"
        raise UserError(f"{cause}. Give later dates.")


def _common_end_rows(members: list[Trained], dates: _Dates) -> np.ndarray:
    by_member = [member.data.samples.all_end_rows(dates.start, dates.end) for member in members]
    common = reduce(partial(np.intersect1d, assume_unique=True), by_member)
    left_out = max(map(len, by_member)) - len(common)
    if left_out:
        console.warn(f"{left_out:,} windows are left out, since not every checkpoint can score them.")
    return common
