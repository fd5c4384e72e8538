"""`stocklstm walk-forward`: refit period by period, and judge the joined out-of-sample predictions."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stocklstm import console
from stocklstm.config.commands import JobOptions, PortfolioOptions, ReportOptions, WalkForwardOptions
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import absolute, with_path_changed
from stocklstm.data.outcomes import LabelFacts
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.sectors import find_sectors
from stocklstm.errors import UserError
from stocklstm.evaluation.holdings import require_possible_hold
from stocklstm.hardware.memory import release_freed_memory
from stocklstm.python_calls import ConfigSource, Overrides, settings_of_call
from stocklstm.report import sources
from stocklstm.report.factor_files import read_factors
from stocklstm.report.judging import Report, Subject, judge
from stocklstm.report.predictions import Predictions
from stocklstm.run_store.folds import Fold, fold_name
from stocklstm.run_store.run import Run
from stocklstm.storage import atomic_file
from stocklstm.studies.fold_dates import FoldDates, plan_folds, trainable_folds
from stocklstm.studies.jobs import results_of
from stocklstm.studies.study import Study, as_it_was_begun, open_study
from stocklstm.training.assembly import load_data
from stocklstm.training.fit import stops_as_interrupts
from stocklstm.training.monitor import Monitor, choose_monitor


@dataclass(frozen=True)
class _FinishedRun:
    fold: int
    seed: int
    run: Run


def walk_forward(config: ConfigSource = None, overrides: Overrides = None) -> Report:
    """Do all that `stocklstm walk-forward` does, and return the report. The arguments are those of `fit`."""
    with stops_as_interrupts():
        return run_walk_forward(settings_of_call("walk-forward", config, overrides))


def run_walk_forward(settings: Settings) -> Report:
    options = settings.own_options(WalkForwardOptions)
    if options.test_days and settings.is_given("folds"):
        raise UserError("--test_days sets the number of folds. Remove --folds; --data.test_end ends the last.")
    factors = read_factors(options.factors)  # so that a bad file is refused before the work

    settings = as_it_was_begun(settings)
    samples = load_data(settings).samples
    planned = plan_folds(samples.table, samples.options, options)
    fold_dates, samples = trainable_folds(planned, samples.options, options)
    show_data(samples, data_facts(samples))
    # So that these too are refused before the work.
    find_sectors(options.sectors, samples.table, np.arange(1), options.neutral)
    require_possible_hold(samples.table, options.hold)
    choose_monitor(settings.run.monitor, samples)  # for its warning, since the folds train in silence
    seeds = list(dict.fromkeys(options.seeds)) or [int(settings.run.seed_everything)]

    # The study records these, so that a later `stocklstm report` on its folder forms the same portfolios.
    recorded = _portfolio_options(options)
    with open_study(settings, samples, {"the folds": fold_dates}, report=recorded) as study:
        folds = _train_folds(study, fold_dates, seeds, options)
        predictions = sources.of_walk_forward(folds, study.scoring)
        _write_predictions(predictions, study.folder / "predictions.parquet")
        release_freed_memory()
        subject = Subject(predictions, title=study.folder.name, config=settings.as_yaml(), folder=study.folder)
        return judge(subject, study.scoring, ReportOptions(**recorded), factors)


def _portfolio_options(options: PortfolioOptions) -> dict[str, Any]:
    """With absolute paths, so that they are found from any folder."""
    values = {name: getattr(options, name) for name in PortfolioOptions.declared()}
    values["factors"] = [with_path_changed(entry, absolute) for entry in options.factors]
    values["sectors"] = options.sectors and with_path_changed(options.sectors, absolute)
    return values


def _write_predictions(predictions: Predictions, path: Path) -> None:
    frame = predictions.frame.drop(columns="end_row").assign(period="test")
    frame.attrs = LabelFacts.of(predictions.samples).as_attributes()
    with atomic_file(path) as file:
        frame.to_parquet(file, index=False)


def _train_folds(study: Study, fold_dates: list[FoldDates], seeds: list[int], options: JobOptions) -> list[Fold]:
    """Train each fold with each seed. With several jobs, the runs finish in any order."""
    tasks = (
        partial(_train_fold, study, number, dates, seed) for number, dates in enumerate(fold_dates) for seed in seeds
    )
    runs = {}
    with closing(results_of(tasks, options, study.folder)) as results:
        for finished in results:
            runs[finished.fold, finished.seed] = finished.run
            _show_fold(finished, fold_dates[finished.fold])
    return [Fold(dates, {seed: runs[number, seed] for seed in seeds}) for number, dates in enumerate(fold_dates)]


def _train_fold(study: Study, number: int, dates: FoldDates, seed: int) -> _FinishedRun:
    """Train, or continue, and store the test period's predictions in the run's folder."""
    split = {f"data.{key}": date for key, date in dates.items()}
    run = study.train(fold_name(number, seed), {**split, "seed_everything": seed})
    sources.of_fold(run, study.scoring)
    return _FinishedRun(number, seed, run)


def _show_fold(finished: _FinishedRun, dates: FoldDates) -> None:
    summary = finished.run.summary
    best = summary["best"]
    outcome = "no validation" if best["val_loss"] is None else Monitor(summary["monitor"]).text(best)
    period = f"test {dates['test_start']} to {dates['test_end']}"
    console.item(f"Fold {finished.fold}", f"seed {finished.seed}: {period}, {outcome}")
