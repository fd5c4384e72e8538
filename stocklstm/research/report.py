"""`stocklstm report`: judge out-of-sample predictions, and write the page."""

import html
import os
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.config.assignments import Source
from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.data.store.frames import store_frame
from stocklstm.errors import UserError
from stocklstm.python_calls import Overrides, settings_of_call, with_scored_data
from stocklstm.research import predictions
from stocklstm.research.evaluation import Evaluation, evaluate_predictions
from stocklstm.research.factors import read_factors
from stocklstm.research.forecasters import BASELINES
from stocklstm.research.holdings import Holding
from stocklstm.research.importance import loss_increases
from stocklstm.research.page import write_report
from stocklstm.research.predictions import Predictions
from stocklstm.research.rivals import with_rival
from stocklstm.run_store.folds import is_study, stored_folds
from stocklstm.run_store.run import find_run
from stocklstm.storage import plain, read_json
from stocklstm.training.trained import ensemble

PathLike = str | os.PathLike


@dataclass(frozen=True)
class Report:
    """What `report` and `walk_forward` return. A notebook shows it as the page. It can be used as a path."""

    folder: Path
    answer: dict[str, Any]
    notes: list[str] = field(repr=False)
    method: dict[str, Any] = field(repr=False)
    tables: dict[str, pd.DataFrame] = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)  # the samples that were judged
    page: str = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 45rem; border: 0"  # in a frame, the page's styles leave the notebook alone
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'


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
    for name in options.keys() - ReportOptions.declared().keys():
        raise UserError(f"report has no option {name!r}. It takes: {', '.join(ReportOptions.declared())}.")
    options = {name: plain(value) for name, value in options.items() if value is not None}
    with tempfile.TemporaryDirectory() as scratch:

        def as_path(item: Any) -> str:
            return store_frame(item, Path(scratch)) if isinstance(item, pd.DataFrame) else os.fspath(item)

        for name, value in options.items():
            if ReportOptions.declared()[name].names_files:
                items = value if isinstance(value, list) else [value]
                options[name] = [as_path(item) for item in items]
        if isinstance(run, pd.DataFrame):
            options.setdefault("output", "dataframe-report")
        settings = settings_of_call("report", None, overrides).with_values(options, Source.PYTHON)
        return make_report(Path(as_path(run)), with_scored_data(settings, data))


def make_report(path: Path, settings: Settings) -> Report:
    options = settings.own_options(ReportOptions)
    start, _ = iso_date("start", options.start), iso_date("end", options.end)
    if options.factors:
        read_factors(options.factors, [])  # so that a bad file is refused before the work
    path = path.expanduser()
    if path.is_file():
        if options.importance:
            raise UserError(f"{path}: --importance needs a model, and this is a file. Give a run.")
        folder = path.with_name(f"{path.stem}-report")
        return judge(predictions.of_file(path, settings), folder, path.name, "", settings, options)
    if is_study(path):
        stored = read_json(path / "study.json", "study").get("report", {})
        is_sorted_anew = options.groups or options.top
        kept = {
            key: value
            for key, value in stored.items()
            if not getattr(options, key) and (key == "costs" or not is_sorted_anew)
        }
        found = predictions.of_walk_forward(stored_folds(path), settings)
        config = (path / "base.yaml").read_text(encoding="utf-8")
        return judge(found, path, path.resolve().name, config, settings, replace(options, **kept))
    run = find_run(path)
    found, config = predictions.of_run(run, settings, start), (run.folder / "config.yaml").read_text(encoding="utf-8")
    return judge(found, run.folder, "/".join(run.folder.resolve().parts[-2:]), config, settings, options)


def judge(
    found: Predictions, folder: Path, title: str, config: str, settings: Settings, options: ReportOptions
) -> Report:
    frame, notes, forecasters = _between(found.frame, options), [*found.notes], [found.model, *BASELINES]
    for path in options.against:
        frame = with_rival(frame, found, Path(path).expanduser(), settings, options, forecasters, notes)
    holding = Holding(found.samples.table, found.samples.options.label_lag)
    evaluation = evaluate_predictions(frame, holding, options, forecasters)
    evaluation.notes[:0] = notes
    evaluation.method |= {"scoring": found.scoring, "target": found.samples.options.target}
    if found.folds:
        alone = replace(options, factors=[])
        by_seed = {
            seed: evaluate_predictions(frame.assign(**own), holding, alone, [found.model])
            if len(found.by_seed) > 1
            else evaluation
            for seed, own in found.by_seed.items()
        }
        evaluation.tables |= {"folds": _folds(found), "seeds": _spread(by_seed)}
    if options.importance:
        evaluation.tables["importance"], evaluation.method["importance_samples"] = _importance(found, frame, settings)
        if fixed := evaluation.tables["importance"].query("loss_increase == 0").feature.tolist():
            evaluation.notes.append(
                f"Importance cannot be measured for what is the same for all stocks: {', '.join(fixed)}."
            )
    folder = Path(options.output).expanduser() if options.output else folder
    page = write_report(folder, title, evaluation, found, config)
    judged = frame.drop(columns="end_row").reset_index(drop=True)
    return Report(folder, evaluation.answer, evaluation.notes, evaluation.method, evaluation.tables, judged, page)


def _between(frame: pd.DataFrame, options: ReportOptions) -> pd.DataFrame:
    first, last = frame.date.min(), frame.date.max()
    frame = frame[frame.date.between(iso_date("start", options.start) or first, iso_date("end", options.end) or last)]
    if frame.empty:
        raise UserError(f"No test sample lies between --start and --end. The test runs from {first:%F} to {last:%F}.")
    return frame


def _importance(found: Predictions, frame: pd.DataFrame, settings: Settings) -> tuple[pd.DataFrame, int]:
    """Each run is measured on its own dates."""
    spans = [
        (run, fold.dates["test_start"], fold.dates["test_end"]) for fold in found.folds for run in fold.runs.values()
    ]
    sums: list[pd.Series] = []
    samples = 0
    for run, first, last in spans or [(found.runs[0], frame.date.min(), frame.date.max())]:
        if len(end_rows := frame.end_row[frame.date.between(first, last)].to_numpy()):
            with ensemble(settings, [str(run.folder)]) as (trained,):
                increases, count = loss_increases(trained, np.sort(end_rows), 1 / len(found.runs))
            sums, samples = [*sums, increases], samples + count
    means = (pd.concat(sums, axis=1).sum(axis=1) / samples).sort_values(ascending=False)
    return means.rename_axis("feature").reset_index(name="loss_increase"), samples


def _folds(found: Predictions) -> pd.DataFrame:
    return pd.DataFrame(
        {"fold": number, "seed": seed, **fold.dates, "val_loss": run.summary["best"]["val_loss"]}
        for number, fold in enumerate(found.folds)
        for seed, run in fold.runs.items()
    ).astype({"val_loss": float})


def _spread(by_seed: dict[int, Evaluation]) -> pd.DataFrame:
    def measures(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
        wanted = {"forecasts": ("log_loss", "mcc", "r2"), "ic": ("rank_ic",), "portfolios": ("annual_return", "sharpe")}
        return {key: tables[name][key][0] for name in wanted for key in wanted[name] if key in tables.get(name, ())}

    each = pd.DataFrame({str(seed): measures(judged.tables) for seed, judged in by_seed.items()}).T
    summary = each.agg(["mean", "std"]).rename({"std": "standard deviation"})
    return pd.concat([each, summary] if len(each) > 1 else [each]).rename_axis("seed").reset_index()
