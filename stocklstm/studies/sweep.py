"""`stocklstm sweep`: search config keys on the validation period alone."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm import console
from stocklstm.config.commands import SweepOptions
from stocklstm.config.settings import Settings
from stocklstm.data.overview import data_facts, show_data
from stocklstm.errors import UserError
from stocklstm.python_calls import ConfigSource, Overrides, settings_of_call
from stocklstm.run_store.run import newest_run
from stocklstm.spreadsheets import write_csv
from stocklstm.storage import write_text
from stocklstm.studies.jobs import results_of
from stocklstm.studies.ranking import ranked, show_trials, trials_table, values_text
from stocklstm.studies.search import Search, search_of
from stocklstm.studies.study import Study, as_it_was_begun, open_study
from stocklstm.studies.trials import Trial, progress_file, read_trials, run_trial, write_trials
from stocklstm.training.assembly import load_data
from stocklstm.training.fit import stops_as_interrupts
from stocklstm.training.monitor import Monitor, choose_monitor

Split = dict[str, str | None]  # data.val_start and data.test_start


@dataclass(frozen=True)
class Sweep:
    """What `sweep` returns. A notebook shows it as the table of trials. It can be used as a path."""

    folder: Path
    best: dict[str, Any]  # the searched keys' values in the best trial; best.yaml in `folder` is its whole config
    tables: dict[str, pd.DataFrame] = field(repr=False)  # "trials", best first

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        return self.tables["trials"].to_html(index=False, na_rep="")


def sweep(config: ConfigSource = None, overrides: Overrides = None) -> Sweep:
    """Do all that `stocklstm sweep` does, and return its trials. The arguments are those of `fit`."""
    with stops_as_interrupts():
        return run_sweep(settings_of_call("sweep", config, overrides))


def run_sweep(settings: Settings) -> Sweep:
    options = settings.own_options(SweepOptions)
    search = search_of(options, seed=int(settings.run.seed_everything))
    settings = as_it_was_begun(settings)
    samples = load_data(settings).samples  # converts once; every trial then maps the same table
    samples.require("train", "val")
    show_data(samples, data_facts(samples))
    monitor = choose_monitor(settings.run.monitor, samples)
    # Fixed for all trials, since a searched key such as data.train_start would move the default split.
    split = {f"data.{name}": samples.dates[name] for name in ("val_start", "test_start")}

    with open_study(settings, samples, {"search": options.search, "method": options.method}) as study:
        trials = _run_trials(study, search, split, monitor, options)
        if any(trial.can_retry for trial in trials):
            console.warn("some trials ran out of memory. To try them again, lower --jobs or --data.micro_batch_size.")
        return _conclude(study, trials, split)


def _run_trials(study: Study, search: Search, split: Split, monitor: Monitor, options: SweepOptions) -> list[Trial]:
    trials = [_reviewed(study, trial, split) for trial in read_trials(study)]

    def tasks() -> Iterator[Callable[[], Trial]]:
        """Each is drawn when a worker is free, so it is proposed and pruned by the results so far."""
        for number in range(search.count):
            if number == len(trials):
                trials.append(Trial(number, search.next_values(trials), monitor=monitor.name))
                write_trials(study, trials)
            if trials[number].status == "running":
                finished_costs = [each.costs for each in trials if each.status == "finished"]
                yield partial(run_trial, study, trials[number], split, finished_costs if options.prune else [])

    with closing(results_of(tasks(), options, study.folder)) as results:
        for trial in results:
            trials[trial.number] = trial
            write_trials(study, trials)
            progress_file(study, trial).unlink(missing_ok=True)
            outcome = trial.error or monitor.text(trial.best)
            console.item(f"Trial {trial.number}", f"{values_text(trial)}: {trial.status}, {outcome}")
    return trials


def _reviewed(study: Study, trial: Trial, split: Split) -> Trial:
    """A stored trial is reopened if it can be retried, and fails if it was validated on other dates."""
    if trial.can_retry:
        return replace(trial, status="running", error=None, can_retry=False)
    run = newest_run(study.folder / trial.name)
    if trial.val_loss is None or run is None:
        return trial
    used = run.summary["data"]["split"]
    if all(used[key.removeprefix("data.")] == date for key, date in split.items()):
        return trial
    error = f"it was validated from {used['val_start']}, so its loss is not comparable. Give a new --name."
    return replace(trial, status="failed", seconds={}, losses=[], scores=[], error=error)


def _conclude(study: Study, trials: list[Trial], split: Split) -> Sweep:
    best_first = ranked(trials)
    best = best_first[0]
    table = trials_table(best_first)
    write_csv(table, study.folder / "trials.csv")
    if best.val_loss is None:
        fix = f"The first: {trials[0].error} Mend it, and give a new --name."
        raise UserError(f"{study.folder}: every trial failed. {fix}")
    show_trials(best_first)

    # With these dates, a walk-forward on the best config starts its tests after the period that chose it.
    best_settings = study.settings_with(split | best.values | {"name": None})
    write_text(study.folder / "best.yaml", best_settings.as_yaml())
    console.item("Best", f"trial {best.number}: {values_text(best)}")
    console.path_item("Saved", f"best.yaml and trials.csv in {study.folder}")
    typed_values = pd.DataFrame([trial.values for trial in best_first])
    return Sweep(study.folder, best.values, {"trials": table.assign(**typed_values)})
