"""`stocklstm report` and `stocklstm.report`: find out what was given, and judge its predictions."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm import console
from stocklstm.config.assignments import Source
from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import Entry, SideOptions
from stocklstm.errors import UserError
from stocklstm.evaluation.alphas import Factors
from stocklstm.python_calls import Overrides, as_path, own_values, settings_of_call, with_scored_data
from stocklstm.report import sources, unused_options
from stocklstm.report.factor_files import read_factors
from stocklstm.report.file_source import of_file
from stocklstm.report.judging import Report, Subject, judge
from stocklstm.run_store.checkpoints import StoredCheckpoint, best_of
from stocklstm.run_store.folds import is_study, stored_folds, trials_of_sweep, with_studys_options
from stocklstm.run_store.run import Run, find_run

PathLike = str | os.PathLike


def report(
    run: PathLike | pd.DataFrame | dict[str, Any],
    data: PathLike | pd.DataFrame | None = None,
    *,
    overrides: Overrides = None,
    **options: Any,
) -> Report:
    """Do all that `stocklstm report` does, and return the report.

    Args:
        run: A run, a walk-forward, their folder, or a file or DataFrame of predictions.
        data: As --data.path: a file, folder, glob or DataFrame. Default: the data that it was trained on.
        overrides: Other options, as for `fit`.
        options: Those of the command line, such as start, top, hold, costs, factors, against and output.
    """
    with tempfile.TemporaryDirectory() as scratch:
        values = own_values("report", options, Path(scratch))
        if isinstance(
            run.get("path") if isinstance(run, dict) else run, pd.DataFrame
        ):  # its file is temporary, so the report cannot go beside it
            values.setdefault("output", "dataframe-report")
        settings = settings_of_call("report", None, overrides).with_values(values, Source.PYTHON)
        return make_report(as_path(run, Path(scratch)), with_scored_data(settings, data))


def make_report(given: Entry, settings: Settings) -> Report:
    """`given` is a run, a walk-forward, or a file of scores, which may have keys as any side file."""
    options = settings.own_options(ReportOptions)
    # A bad date or factor file is refused before the slow work.
    start = iso_date("start", options.start)
    iso_date("end", options.end)
    factors = read_factors(options.factors)

    file = SideOptions.of("scores", given)
    path = Path(file.path).expanduser()
    if path.is_file():
        if options.importance:
            raise UserError(f"{path}: --importance needs a model, and this is a file. Give a run.")
        settings = unused_options.for_a_file(settings)
        subject = Subject(
            of_file(file, settings), title=path.name, config="", folder=path.with_name(f"{path.stem}-report")
        )
    elif is_study(path):
        folds = stored_folds(path)
        options = with_studys_options(options, settings.is_given, path)
        factors = factors or _remembered_factors(options)
        first_run = next(iter(folds[0].runs.values()))
        settings = unused_options.for_a_run(settings, _checkpoint_of(first_run))
        config = (path / "base.yaml").read_text(encoding="utf-8")
        subject = Subject(sources.of_walk_forward(folds, settings), path.resolve().name, config, path)
    else:
        run = find_run(path)
        options = replace(options, trials=options.trials or trials_of_sweep(run))
        settings = unused_options.for_a_run(settings, _checkpoint_of(run))
        name_and_version = "/".join(run.folder.resolve().parts[-2:])
        predictions = sources.of_run(run, settings, start)
        subject = Subject(
            predictions, name_and_version, (run.folder / "config.yaml").read_text(encoding="utf-8"), run.folder
        )
    return judge(subject, settings, options, factors)


def _remembered_factors(options: ReportOptions) -> Factors | None:
    factors = read_factors(options.factors)
    return replace(factors, were_asked_for=False) if factors else None


def _checkpoint_of(run: Run) -> StoredCheckpoint:
    _ = run.summary  # a folder that is no run is told by this first
    with console.muted():  # any warning comes when it is scored
        return best_of(run, with_weights=False)
