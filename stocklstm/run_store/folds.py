"""The runs in a walk-forward's folder."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from stocklstm import console
from stocklstm.config.commands import PositionOptions
from stocklstm.config.side_files import path_of
from stocklstm.errors import UserError
from stocklstm.run_store.run import Run
from stocklstm.storage import read_json

TEST_PREDICTIONS = "test_predictions.parquet"  # in each run's folder

SomeOptions = TypeVar("SomeOptions", bound=PositionOptions)


@dataclass(frozen=True)
class Fold:
    dates: dict[str, str]  # train_start, val_start, test_start and test_end
    runs: dict[int, Run]  # by seed


def is_study(folder: Path) -> bool:
    return (folder / "study.json").exists()


def with_studys_options(options: SomeOptions, is_given: Callable[[str], bool], folder: Path) -> SomeOptions:
    """A walk-forward keeps its portfolios' options, unless others are given. --groups or --top replaces both."""
    stored: dict[str, Any] = read_json(folder / "study.json", "study").get("report", {})
    given = {each.name for each in fields(options) if is_given(each.name)}
    if given & {"groups", "top"}:
        given |= {"groups", "top"}
    if options.weighting == "score":
        given |= {"top", "buffer"}
    if given & {"top", "buffer"} and stored.get("weighting") == "score":
        given.add("weighting")
    kept = {each.name: stored[each.name] for each in fields(options) if each.name in stored.keys() - given}
    missing = [path for path in map(path_of, kept.get("factors", [])) if not Path(path).exists()]
    if missing:
        console.warn(f"{missing[0]}: the study's factors are gone, so alphas are missing. Give them with --factors.")
        del kept["factors"]
    return replace(options, **kept)


def trials_of_sweep(run: Run) -> int | None:
    """How many trials were begun in the sweep that the run belongs to, if it belongs to one."""
    path = run.folder.resolve().parent.parent / "trials.json"
    return len(read_json(path, "trials")["trials"]) if path.exists() else None


def fold_name(number: int, seed: int) -> str:
    return f"fold_{number}_seed_{seed}"


def stored_folds(folder: Path) -> list[Fold]:
    """A walk-forward's folds, with the runs of those seeds for which every fold has finished."""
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
