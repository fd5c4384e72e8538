"""`stocklstm report` and `stocklstm.report`: find out what was given, and judge its predictions."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm.config.assignments import Source
from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.data.store.frames import store_frame
from stocklstm.errors import UserError
from stocklstm.python_calls import Overrides, settings_of_call, with_scored_data
from stocklstm.report import sources
from stocklstm.report.factor_files import read_factors
from stocklstm.report.judging import Report, Subject, judge
from stocklstm.run_store.folds import is_study, stored_folds
from stocklstm.run_store.run import find_run
from stocklstm.storage import plain, read_json

PathLike = str | os.PathLike


def report(
    run: PathLike | pd.DataFrame,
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
        options: start, end, groups, top, costs, factors, against, importance and output, as on the command line.
    """
    with tempfile.TemporaryDirectory() as scratch:
        values = _option_values(options, Path(scratch))
        if isinstance(run, pd.DataFrame):  # its file is temporary, so the report cannot go beside it
            values.setdefault("output", "dataframe-report")
        settings = settings_of_call("report", None, overrides).with_values(values, Source.PYTHON)
        return make_report(Path(_as_path(run, Path(scratch))), with_scored_data(settings, data))


def _option_values(options: dict[str, Any], scratch: Path) -> dict[str, Any]:
    """The options that were given. A DataFrame in place of a file is written into `scratch`."""
    declared = ReportOptions.declared()
    values = {}
    for name, given in options.items():
        if name not in declared:
            raise UserError(f"report has no option {name!r}. It takes: {', '.join(declared)}.")
        if given is None:
            continue
        value = plain(given)
        if declared[name].names_files:
            files = value if isinstance(value, list) else [value]
            value = [_as_path(file, scratch) for file in files]
        values[name] = value
    return values


def _as_path(file: PathLike | pd.DataFrame, scratch: Path) -> str:
    if isinstance(file, pd.DataFrame):
        return store_frame(file, scratch)
    return os.fspath(file)


def make_report(path: Path, settings: Settings) -> Report:
    """`path` is a run, a walk-forward or a file of scores."""
    options = settings.own_options(ReportOptions)
    # A bad date or factor file is refused before the slow work.
    start = iso_date("start", options.start)
    iso_date("end", options.end)
    factors = read_factors(options.factors)

    path = path.expanduser()
    if path.is_file():
        if options.importance:
            raise UserError(f"{path}: --importance needs a model, and this is a file. Give a run.")
        subject = _file_of_scores(path, settings)
    elif is_study(path):
        options = _with_studys_options(options, path)
        subject = _walk_forward(path, settings)
    else:
        subject = _run(path, settings, start)
    return judge(subject, settings, options, factors)


def _file_of_scores(path: Path, settings: Settings) -> Subject:
    folder = path.with_name(f"{path.stem}-report")
    return Subject(sources.of_file(path, settings), title=path.name, config="", folder=folder)


def _walk_forward(folder: Path, settings: Settings) -> Subject:
    predictions = sources.of_walk_forward(stored_folds(folder), settings)
    config = (folder / "base.yaml").read_text(encoding="utf-8")
    return Subject(predictions, title=folder.resolve().name, config=config, folder=folder)


def _run(path: Path, settings: Settings, start: str | None) -> Subject:
    run = find_run(path)
    predictions = sources.of_run(run, settings, start)
    name_and_version = "/".join(run.folder.resolve().parts[-2:])
    config = (run.folder / "config.yaml").read_text(encoding="utf-8")
    return Subject(predictions, title=name_and_version, config=config, folder=run.folder)


def _with_studys_options(options: ReportOptions, folder: Path) -> ReportOptions:
    """A walk-forward keeps its own costs and sort, unless others are given. --groups or --top replaces both."""
    stored = read_json(folder / "study.json", "study").get("report", {})
    if not options.costs:
        options = replace(options, costs=stored.get("costs", []))
    if not options.groups and not options.top:
        options = replace(options, groups=stored.get("groups"), top=stored.get("top"))
    return options
