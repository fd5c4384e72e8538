"""`stocklstm sweep`: search config keys on validation loss alone."""

import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from lightning.pytorch import Callback, Trainer

from stocklstm import console
from stocklstm.config.commands import SweepOptions
from stocklstm.config.files import flattened
from stocklstm.config.parser import Config
from stocklstm.data.overview import data_facts, show_data
from stocklstm.errors import DataUnavailable, UserError
from stocklstm.run_store.run import Busy, newest_run
from stocklstm.spreadsheets import write_csv
from stocklstm.storage import read_json, stamp, write_json, write_text
from stocklstm.studies.jobs import results_of
from stocklstm.studies.search import Trial, ask_optuna, check_space, grid
from stocklstm.studies.study import Study, load_study_data, open_study
from stocklstm.training.arguments import ConfigSource, Overrides, arguments
from stocklstm.training.fit import stops_as_interrupts

TRIALS_BEFORE_PRUNING = 3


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
        return run_sweep(Config(arguments(config, overrides), "sweep"))


def run_sweep(config: Config) -> Sweep:
    options = config.section(SweepOptions)
    space = flattened(options.search)
    check_space(space, options.method)
    for key in space:
        config.require_known(key, "--search: ")
    samples = load_study_data(config)  # converts once; every trial then maps the same table
    samples.require("train", "val")
    show_data(samples, data_facts(samples))
    combinations = grid(space) if options.method == "grid" else []
    total = min(options.trials or len(combinations), len(combinations)) if combinations else options.trials or 20

    with open_study(config, samples, {"search": space, "method": options.method}) as study:
        path = study.folder / "trials.json"
        trials = [Trial(**each) for each in read_json(path, "trials")["trials"]] if path.exists() else []

        # Fixed for all trials, since a searched key such as data.train_start would move the default split.
        split = {f"data.{key}": samples.dates[key] for key in ("val_start", "test_start")}
        for trial in trials:
            _review(study, trial, samples.dates)

        def save() -> None:
            write_json(path, stamp("trials") | {"trials": [asdict(trial) for trial in trials]})

        def tasks() -> Iterator[Callable[[], Trial]]:
            for number in range(total):
                if number == len(trials):
                    seed = int(config["seed_everything"])
                    values = combinations[number] if combinations else ask_optuna(space, trials, seed)
                    trials.append(Trial(number, values))
                    save()
                if trials[number].status == "running":
                    finished = [each.losses for each in trials if each.status == "finished" and options.prune]
                    yield partial(_run_trial, study, trials[number], split, finished)

        with closing(results_of(tasks(), options, study.folder)) as results:
            for trial in results:
                trials[trial.number] = trial
                save()
                _progress_file(study, trial).unlink(missing_ok=True)
                outcome = f"{trial.status}, {trial.error or f'val_loss {trial.losses[-1]:.4f}'}"
                console.item(f"Trial {trial.number}", f"{_words(trial.values)}: {outcome}")
        if any((trial.error or "").startswith("Out of memory") for trial in trials):
            console.warn("some trials ran out of memory. To try them again, lower --jobs or --data.micro_batch_size.")
        return _conclude(study, trials, split)


def _review(study: Study, trial: Trial, dates: dict[str, str | None]) -> None:
    """Look again at a trial from before the sweep was interrupted."""
    if re.search("^Out of memory|: no such file", trial.error or ""):  # there may be room now, or the file is back
        trial.status, trial.error = "running", None
    elif trial.seconds and (run := newest_run(study.folder / f"trial_{trial.number}")):
        used = run.summary["data"]["split"]
        if any(used[key] != dates[key] for key in ("val_start", "test_start")):
            trial.status, trial.seconds, trial.losses = "failed", {}, []
            trial.error = (
                f"it was validated from {used['val_start']}, so its loss is not comparable. Give a new --name."
            )


class _Pruner(Callback):
    state_key = "_Pruner"  # checkpoints hold its state under this name

    def __init__(self, trial: Trial, finished: list[list[float]], save: Callable[[], None]) -> None:
        self._trial, self._finished, self._save = trial, finished, save
        self._validations = 0

    def state_dict(self) -> dict[str, Any]:
        return {"validations": self._validations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._validations = state_dict["validations"]

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        losses, at = self._trial.losses, self._validations
        losses[at:] = [min([*losses[:at], float(trainer.callback_metrics["val_loss"])])]
        self._validations += 1
        rivals = [other[at] for other in self._finished if len(other) > at + 1]  # those that trained past this point
        self._trial.pruned |= len(rivals) >= TRIALS_BEFORE_PRUNING and losses[-1] > statistics.median(rivals)
        trainer.should_stop |= self._trial.pruned
        self._save()


def _progress_file(study: Study, trial: Trial) -> Path:
    """A running trial's losses so far. Each has a file of its own, since trials may run in other processes."""
    return study.folder / f"trial_{trial.number}.json"


def _run_trial(study: Study, trial: Trial, split: dict[str, Any], finished: list[list[float]]) -> Trial:
    path = _progress_file(study, trial)
    if path.exists():
        trial = Trial(**read_json(path, "trial")["trial"])
    pruner = _Pruner(trial, finished, lambda: write_json(path, stamp("trial") | {"trial": asdict(trial)}))
    try:
        summary = study.train(f"trial_{trial.number}", trial.values | split, [pruner]).summary
        if not trial.losses:
            raise UserError("it ended before its first validation.")
    except Exception as error:  # whatever one trial's options break, the others go on
        if isinstance(error.__cause__ or error, OSError) or isinstance(error, Busy | DataUnavailable):
            raise  # not this trial's fault: it stays open, and the same command continues it
        trial.status, trial.error = "failed", " ".join(str(error).split())[:300] or type(error).__name__
        return trial
    wall, logging = summary["wall_seconds"], summary["step_share"]["logging"] * summary["wall_seconds"]["train"]
    trial.status, trial.samples_per_second = "pruned" if trial.pruned else "finished", summary["samples_per_second"]
    trial.val_labels = summary["data"]["labels"]["val"]
    trial.seconds = {"train": wall["train"] - logging, "validation": wall["validation"], "logging": logging}
    trial.seconds |= {"setup": wall["setup"] + wall["teardown"], "checkpoint": wall["checkpoint"]}
    return trial


def _conclude(study: Study, trials: list[Trial], split: dict[str, Any]) -> Sweep:
    rows = [
        {"trial": trial.number, "status": trial.status, **{key: str(value) for key, value in trial.values.items()}}
        | {"val_loss": trial.losses[-1] if trial.seconds else None, "samples_per_second": trial.samples_per_second}
        | {f"{phase}_seconds": seconds for phase, seconds in trial.seconds.items()}
        for trial in trials
    ]
    table = pd.DataFrame(rows).astype({"val_loss": float}).sort_values("val_loss", kind="stable")
    whole = table.assign(error=[trials[number].error for number in table.trial]).reset_index(drop=True)
    write_csv(whole, study.folder / "trials.csv")
    if table.val_loss.isna().all():
        fix = f"The first: {trials[0].error} Mend it, and give a new --name."
        raise UserError(f"{study.folder}: every trial failed. {fix}")
    shown = table.round({"val_loss": 4} | {name: 1 for name in table if name.endswith("_seconds")})
    shown["samples_per_second"] = table.samples_per_second.map("{:,.0f}".format, na_action="ignore")
    for key in trials[0].values:
        shown[key] = [_short(trials[number].values[key]) for number in table.trial]
    header = [name.replace("_seconds", " s").replace("samples_per_second", "samples/s") for name in table.columns]
    cells = shown.astype(object).where(shown.notna(), "").itertuples(index=False)
    console.say(f"\n{console.table(header, cells, text_columns=2)}\n")
    if len(counts := {trial.val_labels for trial in trials if trial.val_labels}) > 1:
        console.warn(
            f"the trials' losses are not on the same samples: their validation periods hold {min(counts):,} to "
            f"{max(counts):,}, as a longer window needs more history. Read small differences as ties."
        )
    best = trials[table.trial.iloc[0]]
    # With these dates, a walk-forward on the best config starts its tests after the period that chose it.
    chosen = split | best.values
    config = yaml.safe_load(Config(arguments(study.base_config, chosen)).as_yaml()) | {"name": None}
    write_text(study.folder / "best.yaml", yaml.safe_dump(config, sort_keys=False))
    console.item("Best", f"trial {best.number}: {_words(best.values)}")
    console.say(f"{'Saved':<11}best.yaml and trials.csv in {study.folder}")
    values = pd.DataFrame([trials[number].values for number in whole.trial])
    return Sweep(study.folder, best.values, {"trials": whole.assign(**values)})


def _words(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={_short(value)}" for key, value in values.items())


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
