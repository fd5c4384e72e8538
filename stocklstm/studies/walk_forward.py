"""`stocklstm walk-forward`: refit period by period, and judge the joined out-of-sample predictions."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.common.storage import atomic_file
from stocklstm.config.commands import JobOptions, PortfolioOptions, ReportOptions, WalkForwardOptions
from stocklstm.config.options import DataOptions
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import absolute, with_path_changed
from stocklstm.data.outcomes import LabelFacts
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.windows.samples import Samples
from stocklstm.hardware.memory import release_freed_memory
from stocklstm.ingest.side_files.sectors import find_sectors
from stocklstm.ingest.table import Table
from stocklstm.reporting.command import Report, judge
from stocklstm.reporting.factor_files import read_factors
from stocklstm.reporting.output_files import report_files
from stocklstm.reporting.predictions import Predictions, of_fold, of_walk_forward
from stocklstm.runs.folds import Fold, fold_name
from stocklstm.runs.run import Run
from stocklstm.studies.jobs import results_of
from stocklstm.studies.study_folder import Study, is_reread, open_study, stored_options, with_stored_values
from stocklstm.trading.funds import index_of
from stocklstm.trading.holding import require_possible_hold
from stocklstm.training.assembly import load_data
from stocklstm.training.fit import stops_as_interrupts
from stocklstm.training.monitor import Monitor, choose_monitor
from stocklstm.training.python_calls import ConfigSource, Overrides, settings_of_call

_FOLD_OPTIONS = ("folds", "window", "train_days", "val_days", "test_days")
_THE_FOLDS = "the folds"  # among the study's recorded options, their dates
_MOST_FOLDS = 1000
_SHARE_BEFORE_FIRST_TEST = 0.6

FoldDates = dict[str, str]  # train_start, val_start, test_start and test_end


@inputs.of_one_command()
def walk_forward(config: ConfigSource = None, overrides: Overrides = None) -> Report:
    """Refit period by period, as `stocklstm walk-forward` does, and return the report.

    The arguments are those of `fit`.
    """
    with stops_as_interrupts():
        return run_walk_forward(settings_of_call("walk-forward", config, overrides))


def run_walk_forward(settings: Settings) -> Report:
    if settings["test_days"] and settings.is_given("folds"):
        raise UserError("--test_days sets the number of folds. Remove --folds; --data.test_end ends the last.")
    settings = with_stored_values(settings)
    options = settings.own_options(WalkForwardOptions)
    factors = read_factors(options.factors)  # so that a bad file is refused before the work
    fold_dates, samples = _choose_folds(settings, options)
    show_data(samples, data_facts(samples))
    # So that these too are refused before the work.
    find_sectors(options.sectors, samples.table, np.arange(1), options.neutral)
    require_possible_hold(samples.table, options.hold)
    index_of(options, samples.table)
    choose_monitor(settings.run.monitor, samples)  # for its warning, since the folds train in silence
    seeds = list(dict.fromkeys(options.seeds)) or [int(settings.run.seed_everything)]

    # The study records these, so that a later `stocklstm report` on its folder forms the same portfolios.
    recorded = _portfolio_options(options)
    plan = {key: settings[key] for key in _FOLD_OPTIONS} | {_THE_FOLDS: fold_dates}
    with open_study(settings, samples, plan, ["predictions.parquet", *report_files()], report=recorded) as study:
        folds = _train_folds(study, fold_dates, seeds, options)
        predictions = of_walk_forward(folds, study.scoring)
        _write_predictions(predictions, study.folder / "predictions.parquet")
        release_freed_memory()
        return judge(
            predictions,
            study.scoring,
            ReportOptions(**recorded),
            factors,
            title=study.folder.name,
            config=settings.as_yaml(),
            folder=study.folder,
        )


def _choose_folds(settings: Settings, options: WalkForwardOptions) -> tuple[list[FoldDates], Samples]:
    """Return the folds' dates and the first fold's samples. A study that continues keeps the dates that it stored."""
    samples = load_data(settings).samples
    planned, first = _trainable_folds(plan_folds(samples.table, samples.options, options), samples.options, options)
    stored = stored_options(settings).get(_THE_FOLDS, planned)
    if stored == planned:
        return planned, first

    # The same options give other dates if today's reading of the file has other days. That is no change of plan.
    is_users_plan = any(settings.is_users(key) for key in _FOLD_OPTIONS)
    has_moved_with_reading = len(stored) == len(planned) and is_reread(settings, samples)
    if is_users_plan and not has_moved_with_reading:
        return planned, first  # `open_study` refuses them, and names what has changed
    return stored, Samples(replace(samples.options, **stored[0]))


def plan_folds(table: Table, data: DataOptions, options: WalkForwardOptions) -> list[FoldDates]:
    """Cut the table's dates into folds. The data module purges between their periods, as in any run.

    In the arithmetic, a day is its position in the table's calendar.
    """
    if not table.dates:
        raise UserError(f"{table.source}: walk-forward needs dates. Name them with --data.date_column.")
    if data.split != "date":
        raise UserError(f"--data.split is {data.split}, and walk-forward cuts its own periods. Set --data.split=date.")
    if options.val_days and data.val_start:
        raise UserError("--val_days and --data.val_start both set the validation period. Remove one of them.")
    earliest = table.day_from(data.train_start) if data.train_start else 0
    stop = table.day_after(data.test_end) if data.test_end else len(table.dates)

    # The first fold. Each later one is this one, moved on.
    if data.test_start:
        test_start = table.day_from(data.test_start)
    else:
        test_start = earliest + (options.train_days or int(_SHARE_BEFORE_FIRST_TEST * (stop - earliest)))
    train_start = test_start - options.train_days if options.train_days else earliest
    if data.val_start:
        val_start = table.day_from(data.val_start)
    else:
        val_start = test_start - (options.val_days or (test_start - train_start) // 6)

    count = _fold_count(test_start, stop, options)
    if not earliest <= train_start < val_start < test_start <= stop - count:
        raise _no_room(table, count, options)
    if count > _MOST_FOLDS:
        raise UserError(
            f"That makes {count:,} folds, and the limit is {_MOST_FOLDS:,}. Raise --test_days, or lower --folds."
        )

    folds = []
    for start, end in pairwise([*_test_starts(test_start, stop, count, options), stop]):
        moved_by = start - test_start
        own_train_start = train_start + moved_by if options.window == "rolling" else train_start
        dates = {
            "train_start": table.dates[own_train_start],
            "val_start": table.dates[val_start + moved_by],
            "test_start": table.dates[start],
            "test_end": table.dates[end - 1],
        }
        folds.append(dates)
    return folds


def _fold_count(first_test: int, stop: int, options: WalkForwardOptions) -> int:
    if options.test_days:
        return max(1, len(range(first_test, stop, options.test_days)))
    return options.folds


def _test_starts(first_test: int, stop: int, count: int, options: WalkForwardOptions) -> list[int]:
    if options.test_days:  # the last test may be shorter
        return list(range(first_test, stop, options.test_days))
    return [first_test + (stop - first_test) * number // count for number in range(count)]


def _no_room(table: Table, count: int, options: WalkForwardOptions) -> UserError:
    calendar = table.calendar
    span = f"The file has {table.period.count(len(calendar))}, from {calendar[0]} to {calendar[-1]}"
    if options.train_days or options.val_days:
        fix = "lower --train_days or --val_days"
    else:
        fix = "set --data.val_start and --data.test_start"
    return UserError(f"{table.source}: no room for {count} folds. {span}; {fix}.")


def _trainable_folds(
    planned: list[FoldDates], data: DataOptions, options: WalkForwardOptions
) -> tuple[list[FoldDates], Samples]:
    """Check every fold before any is trained. Return those to train, and the first one's samples.

    With --test_days, the last folds may hold only the file's last dates, which have no label yet. They are dropped.
    """
    kept: list[FoldDates] = []
    for dates in reversed(planned):
        samples = Samples(replace(data, **dates))  # type: ignore[arg-type]
        has_test = samples.counts["test"] > 0
        may_be_dropped = options.test_days and not kept and dates is not planned[0]
        if not has_test and may_be_dropped:
            continue
        if not has_test and samples.counts["val"]:
            cause = f"the fold from {dates['test_start']} has no labelled sample"
            raise UserError(f"{samples.table.source}: {cause}. Lower --folds.")
        samples.require_for_training()
        kept.insert(0, dates)
    return kept, samples


def _portfolio_options(options: PortfolioOptions) -> dict[str, Any]:
    """Return the options of the portfolios, with absolute paths, so that their files are found from any folder."""
    values = {name: getattr(options, name) for name in PortfolioOptions.declared()}
    values["factors"] = [with_path_changed(entry, absolute) for entry in options.factors]
    values["sectors"] = options.sectors and with_path_changed(options.sectors, absolute)
    if options.benchmark_file:
        values["benchmark"] = with_path_changed(options.benchmark_file, absolute)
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
        for number, seed, run in results:
            runs[number, seed] = run
            _show_fold(number, fold_dates[number], seed, run)
    return [Fold(dates, {seed: runs[number, seed] for seed in seeds}) for number, dates in enumerate(fold_dates)]


def _train_fold(study: Study, number: int, dates: FoldDates, seed: int) -> tuple[int, int, Run]:
    """Train or continue a fold's run, keep its test predictions, and return it with its number and seed."""
    split = {f"data.{key}": date for key, date in dates.items()}
    run = study.train(fold_name(number, seed), {**split, "seed_everything": seed})
    of_fold(run, study.scoring)
    return number, seed, run


def _show_fold(number: int, dates: FoldDates, seed: int, run: Run) -> None:
    summary = run.summary
    best = summary["best"]
    outcome = "no validation" if best["val_loss"] is None else Monitor(summary["monitor"]).text(best)
    period = f"test {dates['test_start']} to {dates['test_end']}"
    console.item(f"Fold {number}", f"seed {seed}: {period}, {outcome}")
