"""`stocklstm sweep`: search config keys on the validation period alone."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.common.spreadsheets import csv_bytes
from stocklstm.common.storage import write_bytes, write_text
from stocklstm.config.commands import SweepOptions
from stocklstm.config.settings import Settings
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.windows.samples import Samples
from stocklstm.runs.run import newest_run
from stocklstm.studies.jobs import results_of
from stocklstm.studies.search import Propose, plan_search
from stocklstm.studies.study_folder import Study, first_checkpoint, is_reread, open_study, with_stored_values
from stocklstm.studies.trials import Trial, progress_file, read_trials, run_trial, write_trials
from stocklstm.training.assembly import load_data
from stocklstm.training.fit import stops_as_interrupts
from stocklstm.training.monitor import Monitor, choose_monitor
from stocklstm.training.python_calls import ConfigSource, Overrides, settings_of_call

Split = dict[str, str | None]  # data.val_start and data.test_start


@dataclass(frozen=True)
class Sweep:
    """A finished sweep, as `sweep` returns it. A notebook shows its table of trials, and it can be used as a path."""

    folder: Path
    best: dict[str, Any]  # the searched keys' values in the best trial; best.yaml in `folder` is its whole config
    tables: dict[str, pd.DataFrame] = field(repr=False)  # "trials", best first

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        return self.tables["trials"].to_html(index=False, na_rep="")


@inputs.of_one_command()
def sweep(config: ConfigSource = None, overrides: Overrides = None) -> Sweep:
    """Search options, as `stocklstm sweep` does, and return the trials. The arguments are those of `fit`."""
    with stops_as_interrupts():
        return run_sweep(settings_of_call("sweep", config, overrides))


def run_sweep(settings: Settings) -> Sweep:
    settings = with_stored_values(settings)
    options = settings.own_options(SweepOptions)
    count, propose = plan_search(options, seed=int(settings.run.seed_everything))
    samples = load_data(settings).samples  # converts once; every trial then maps the same table
    samples.require("train", "val")
    show_data(samples, data_facts(samples))
    monitor = choose_monitor(settings.run.monitor, samples)
    split = _split_for_all_trials(settings, samples)

    plan = {"search": options.search, "method": options.method}
    with open_study(settings, samples, plan, ["trials.csv", "best.yaml"]) as study:
        trials = _run_trials(study, count, propose, split, monitor, options)
        if any(trial.can_retry for trial in trials):
            console.warn("some trials ran out of memory. To try them again, lower --jobs or --data.micro_batch_size.")
        return _conclude(study, trials, split)


def _split_for_all_trials(settings: Settings, samples: Samples) -> Split:
    """Return the split dates that all trials share."""
    dates = samples.dates
    earlier = first_checkpoint(settings) if is_reread(settings, samples) else None
    if earlier:  # today's table may have another default split, and the trials must stay comparable
        console.item("Note", "Our reading has changed, not your file, since the sweep began. Later trials get today's.")
        dates = earlier.fitted.dates
    return {f"data.{name}": dates[name] for name in ("val_start", "test_start")}


def _run_trials(
    study: Study, count: int, propose: Propose, split: Split, monitor: Monitor, options: SweepOptions
) -> list[Trial]:
    trials = [_reviewed(study, trial, split) for trial in read_trials(study)]

    def tasks() -> Iterator[Callable[[], Trial]]:
        """Yield a task for each unfinished trial, proposing it only when a worker is free."""
        for number in range(count):
            if number == len(trials):
                trials.append(Trial(number, propose(trials), monitor=monitor.name))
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
            console.item(f"Trial {trial.number}", f"{_values_text(trial)}: {trial.status}, {outcome}")
    return trials


def _reviewed(study: Study, trial: Trial, split: Split) -> Trial:
    """Reopen a stored trial if it can be retried, and fail it if it was validated on other dates."""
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
    """Write trials.csv and best.yaml, and show the trials."""
    best_first = _ranked(trials)
    best = best_first[0]
    table = _trials_table(best_first)
    write_bytes(study.folder / "trials.csv", csv_bytes(table))
    if best.val_loss is None:
        fix = f"The first: {trials[0].error} Mend it, and give a new --name."
        raise UserError(f"{study.folder}: every trial failed. {fix}")
    _show_trials(best_first)

    # With these dates, a walk-forward on the best config starts its tests after the period that chose it.
    best_settings = study.settings_with(split | best.values | {"name": None})
    write_text(study.folder / "best.yaml", best_settings.as_yaml())
    console.item("Best", f"trial {best.number}: {_values_text(best)}")
    console.path_item("Saved", f"best.yaml and trials.csv in {study.folder}")
    typed_values = pd.DataFrame([trial.values for trial in best_first])
    return Sweep(study.folder, best.values, {"trials": table.assign(**typed_values)})


def _ranked(trials: list[Trial]) -> list[Trial]:
    """Order the trials by the monitor, best first. Those that failed come last."""
    with_loss = [trial for trial in trials if trial.val_loss is not None]
    without_loss = [trial for trial in trials if trial.val_loss is None]
    return sorted(with_loss, key=lambda trial: trial.costs[-1]) + without_loss


def _trials_table(trials: list[Trial]) -> pd.DataFrame:
    """Return a row for each trial, in the given order. The searched values are text, as trials.csv holds them."""
    rows = [_row(trial, {key: str(value) for key, value in trial.values.items()}) for trial in trials]
    table = pd.DataFrame(rows).astype(dict.fromkeys(trials[0].best, float))
    return table.assign(error=[trial.error for trial in trials])


def _show_trials(trials: list[Trial]) -> None:
    rows = [_row(trial, {key: _short(value) for key, value in trial.values.items()}) for trial in trials]
    names = list(rows[0])  # the best trial has every column
    header = [name.replace("_seconds", " s").replace("samples_per_second", "samples/s") for name in names]
    cells = [[_cell(name, row.get(name)) for name in names] for row in rows]
    console.say(f"\n{console.table(header, cells, text_columns=2)}\n")

    sample_counts = {trial.val_labels for trial in trials if trial.val_labels}
    if len(sample_counts) > 1:
        console.warn(
            f"the trials' losses are not on the same samples: their validation periods hold {min(sample_counts):,} to "
            f"{max(sample_counts):,}, as a longer window needs more history. Read small differences as ties."
        )


def _values_text(trial: Trial) -> str:
    return ", ".join(f"{key}={_short(value)}" for key, value in trial.values.items())


def _row(trial: Trial, values: dict[str, str]) -> dict[str, Any]:
    return {
        "trial": trial.number,
        "status": trial.status,
        **values,
        **trial.best,
        "samples_per_second": trial.samples_per_second,
        **{f"{phase}_seconds": seconds for phase, seconds in trial.seconds.items()},
    }


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if name.startswith("val_"):
        return f"{value:.4f}"
    if name == "samples_per_second":
        return f"{value:,.0f}"
    if name.endswith("_seconds") and isinstance(value, float):
        return f"{value:.1f}"
    return str(value)


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
