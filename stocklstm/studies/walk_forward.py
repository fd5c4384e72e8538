"""`stocklstm walk-forward`: refit period by period, and judge the joined out-of-sample predictions."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise, product

from stocklstm import console
from stocklstm.config.commands import JobOptions, ReportOptions, WalkForwardOptions
from stocklstm.config.options import DataOptions
from stocklstm.config.settings import Settings
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.table import Table
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.python_calls import ConfigSource, Overrides, settings_of_call
from stocklstm.research import predictions
from stocklstm.research.factors import read_factors
from stocklstm.research.report import Report, judge
from stocklstm.run_store.folds import Fold, fold_name
from stocklstm.run_store.run import Run
from stocklstm.storage import atomic_file
from stocklstm.studies.jobs import results_of
from stocklstm.studies.study import Study, as_it_was_begun, open_study
from stocklstm.training.assembly import load_data
from stocklstm.training.fit import stops_as_interrupts

FoldDates = dict[str, str]
_MOST_FOLDS = 1000


def walk_forward(config: ConfigSource = None, overrides: Overrides = None) -> Report:
    """Do all that `stocklstm walk-forward` does, and return the report. The arguments are those of `fit`."""
    with stops_as_interrupts():
        return run_walk_forward(settings_of_call("walk-forward", config, overrides))


def run_walk_forward(settings: Settings) -> Report:
    options = settings.own_options(WalkForwardOptions)
    settings = as_it_was_begun(settings)
    samples = load_data(settings).samples
    table, seeds = samples.table, list(dict.fromkeys(options.seeds)) or [int(settings.run.seed_everything)]
    if options.test_days and settings.is_given("folds"):
        raise UserError("--test_days sets the number of folds. Remove --folds; --data.test_end ends the last.")
    if options.factors:
        read_factors(options.factors, [])  # so that a bad file is refused before the work
    folds = plan_folds(table, samples.options, options)
    for fold in reversed(folds[:]):  # check all folds before training; in reverse, so that the first is shown below
        samples = Samples(replace(samples.options, **fold))  # type: ignore[arg-type]
        if not samples.counts["test"] and options.test_days and fold is folds[-1] and len(folds) > 1:
            folds.pop()  # the file's last dates have no label yet
            continue
        if not samples.counts["test"] and samples.counts["val"]:
            fix = "Lower --folds."
            raise UserError(f"{table.source}: the fold from {fold['test_start']} has no labelled sample. {fix}")
        samples.require_for_training()
    show_data(samples, data_facts(samples))

    shown = {key: getattr(options, key) for key in ("groups", "top", "costs")}
    with open_study(settings, samples, {"the folds": folds}, report=shown) as study:
        runs = _run_folds(study, folds, seeds, options)
        trained = [Fold(dates, {seed: runs[number, seed] for seed in seeds}) for number, dates in enumerate(folds)]
        found = predictions.of_walk_forward(trained, study.scoring)
        with atomic_file(study.folder / "predictions.parquet") as file:
            found.frame.drop(columns="end_row").to_parquet(file, index=False)
        judging = ReportOptions(**shown, factors=options.factors)
        return judge(found, study.folder, study.folder.name, settings.as_yaml(), study.scoring, judging)


def plan_folds(table: Table, data: DataOptions, options: WalkForwardOptions) -> list[FoldDates]:
    """Each fold's split dates. The data module purges between them, as in any run."""
    if data.split == "none" or not table.dates:
        raise UserError(f"{table.source}: walk-forward needs dates. Set --data.split=date, and --data.date_column.")
    if options.val_days and data.val_start:
        raise UserError("--val_days and --data.val_start both set the validation period. Remove one of them.")
    first = table.day_from(data.train_start) if data.train_start else 0
    stop = table.day_after(data.test_end) if data.test_end else len(table.dates)
    test = (
        table.day_from(data.test_start)
        if data.test_start
        else first + (options.train_days or int(0.6 * (stop - first)))
    )
    earliest, first = first, test - options.train_days if options.train_days else first
    val = table.day_from(data.val_start) if data.val_start else test - (options.val_days or (test - first) // 6)
    count = -((test - stop) // options.test_days) if options.test_days else options.folds
    if not earliest <= first < val < test <= stop - max(1, count):
        span = f"The file has {table.period.count(len(table.dates))}, from {table.dates[0]} to {table.dates[-1]}"
        fix = (
            "lower --train_days or --val_days"
            if options.train_days or options.val_days
            else "set --data.val_start and --data.test_start"
        )
        raise UserError(f"{table.source}: no room for {max(1, count)} folds. {span}; {fix}.")
    if count > _MOST_FOLDS:
        raise UserError(
            f"That makes {count:,} folds, and the limit is {_MOST_FOLDS:,}. Raise --test_days, or lower --folds."
        )
    starts = [test + (i * options.test_days if options.test_days else (stop - test) * i // count) for i in range(count)]
    return [
        {
            "train_start": table.dates[first + (start - test if options.window == "rolling" else 0)],
            "val_start": table.dates[val + start - test],
            "test_start": table.dates[start],
            "test_end": table.dates[end - 1],
        }
        for start, end in pairwise([*starts, stop])
    ]


def _run_folds(
    study: Study, folds: list[FoldDates], seeds: list[int], options: JobOptions
) -> dict[tuple[int, int], Run]:
    """The runs by fold and seed."""
    tasks = (
        partial(_run_fold, study, number, folds[number], seed) for number, seed in product(range(len(folds)), seeds)
    )
    runs = {}
    with closing(results_of(tasks, options, study.folder)) as results:
        for number, seed, run in results:
            runs[number, seed], loss = run, run.summary["best"]["val_loss"]
            period = f"test {folds[number]['test_start']} to {folds[number]['test_end']}"
            outcome = "no validation" if loss is None else f"val_loss {loss:.4f}"
            console.item(f"Fold {number}", f"seed {seed}: {period}, {outcome}")
    return runs


def _run_fold(study: Study, number: int, fold: FoldDates, seed: int) -> tuple[int, int, Run]:
    """Train, or continue, and store the test period's predictions in the run's folder."""
    run = study.train(
        fold_name(number, seed), {f"data.{key}": date for key, date in fold.items()} | {"seed_everything": seed}
    )
    predictions.fold_predictions(run, study.scoring)
    return number, seed, run
