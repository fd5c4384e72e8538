"""Read a study's folder: a walk-forward's folds and stored options, and the number of a sweep's trials."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.storage import read_json
from stocklstm.config.commands import PositionOptions
from stocklstm.config.migrations import upgrade_study
from stocklstm.config.side_files import path_of
from stocklstm.runs.run import Run

TEST_PREDICTIONS = "test_predictions.parquet"  # in each run's folder
_WITHOUT_A_SORT = ("score", "optimal")

SomeOptions = TypeVar("SomeOptions", bound=PositionOptions)


@dataclass(frozen=True)
class Fold:
    """One period of a walk-forward, with its run for each seed."""

    dates: dict[str, str]  # train_start, val_start, test_start and test_end
    runs: dict[int, Run]  # by seed


def is_study(folder: Path) -> bool:
    return (folder / "study.json").exists()


def with_studys_options(options: SomeOptions, is_given: Callable[[str], bool], folder: Path) -> SomeOptions:
    """Fill in the portfolio options that a walk-forward stored, unless others are given.

    Either of --groups and --top replaces both.
    """
    stored: dict[str, Any] = upgrade_study(read_json(folder / "study.json", "study"))["report"]
    given = {each.name for each in fields(options) if is_given(each.name)}
    if given & {"groups", "top"}:
        given |= {"groups", "top"}
    if options.weighting in _WITHOUT_A_SORT:
        given |= {"top", "buffer", "hold"} if options.weighting == "optimal" else {"top", "buffer"}
    if given & {"top", "buffer"} and stored.get("weighting") in _WITHOUT_A_SORT:
        given.add("weighting")
    if "hold" in given and stored.get("weighting") == "optimal":
        given.add("weighting")
    if given & {"long_only", "benchmark"}:
        given |= {"borrow_bps"} if options.is_long_only else {"benchmark"}
    kept = {each.name: stored[each.name] for each in fields(options) if each.name in stored.keys() - given}
    missing = [path for path in map(path_of, kept.get("factors", [])) if not Path(path).exists()]
    if missing:
        console.warn(f"{missing[0]}: the study's factors are gone, so alphas are missing. Give them with --factors.")
        del kept["factors"]
    return replace(options, **kept)


def trials_of_sweep(run: Run) -> int | None:
    """Return how many trials were begun in the run's sweep, or None if it belongs to none."""
    return len(_trials_beside(run)) or None


def sharpes_of_sweep(run: Run) -> list[float]:
    """Return the validation Sharpe ratio of each trial in the run's sweep that measured one."""
    folders = [_sweep_folder(run) / f"trial_{trial['number']}" for trial in _trials_beside(run)]
    runs = [Run(folder) for folder in folders]
    sharpes = [each.summary["best"].get("val_sharpe") for each in runs if (each.folder / "summary.json").exists()]
    return [sharpe for sharpe in sharpes if sharpe is not None]


def name_of_trial(run: Run) -> str | None:
    """Return a trial's values of the options that differ within its sweep, or None for any other run."""
    trials = _trials_beside(run)
    own = [trial["values"] for trial in trials if f"trial_{trial['number']}" == run.folder.resolve().parent.name]
    if not own:
        return None
    differing = [key for key, value in own[0].items() if any(trial["values"].get(key) != value for trial in trials)]
    return ", ".join(f"{key.rpartition('.')[2]} {own[0][key]:{_format(own[0][key])}}" for key in differing) or None


def _trials_beside(run: Run) -> list[dict[str, Any]]:
    path = _sweep_folder(run) / "trials.json"
    return read_json(path, "trials")["trials"] if path.exists() else []


def _sweep_folder(run: Run) -> Path:
    return run.folder.resolve().parent.parent


def _format(value: Any) -> str:
    return ".3g" if isinstance(value, float) else ""


def fold_name(number: int, seed: int) -> str:
    return f"fold_{number}_seed_{seed}"


def stored_folds(folder: Path) -> list[Fold]:
    """Return a walk-forward's folds, with the runs of those seeds for which every fold has finished."""
    planned = read_json(folder / "study.json", "study")["options"].get("the folds")
    if planned is None:
        raise UserError(f"{folder}: this is a sweep, which writes its own results. Give a run inside it.")
    runs_by_seed = {
        seed: [Run(folder / fold_name(number, seed)) for number in range(len(planned))] for seed in _seeds_begun(folder)
    }
    finished = {seed: runs for seed, runs in runs_by_seed.items() if all(map(_has_ended, runs))}
    if not finished:
        raise UserError(f"{folder}: this walk-forward has not finished. Run its command again to continue it.")
    return [
        Fold(dates, {seed: runs[number] for seed, runs in finished.items()}) for number, dates in enumerate(planned)
    ]


def _seeds_begun(folder: Path) -> list[int]:
    matches = [re.fullmatch(r"fold_0_seed_(\d+)", path.name) for path in folder.iterdir()]
    return sorted(int(match[1]) for match in matches if match)


def _has_ended(run: Run) -> bool:
    if not run.best_checkpoint.exists() or not (run.folder / "summary.json").exists():
        return False
    # A fold that trainer.max_time stopped has ended too, once it has been scored.
    return run.summary["status"] == "finished" or (run.folder / TEST_PREDICTIONS).exists()
