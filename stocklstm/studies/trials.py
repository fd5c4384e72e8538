"""One trial of a sweep: what is recorded of it, how it is trained, and when it is pruned."""

import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import Callback, Trainer

from stocklstm.common.errors import DataUnavailable, OutOfMemory, UserError
from stocklstm.common.storage import read_json, stamp, write_json
from stocklstm.config.migrations import upgrade_trial
from stocklstm.runs.run import Busy
from stocklstm.studies.study_folder import Study
from stocklstm.training.callbacks.record import RunRecord
from stocklstm.training.monitor import Monitor

TRIALS_BEFORE_PRUNING = 3


@dataclass(frozen=True)
class Trial:
    """One set of searched values and its results, as trials.json holds them."""

    number: int
    values: dict[str, Any]
    status: Literal["running", "finished", "pruned", "failed"] = "running"
    losses: list[float | None] = field(default_factory=list)  # of the best checkpoint so far, at each validation
    pruned: bool = False  # it has been told to stop, though it may still be running
    error: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # by phase, once it has ended well
    samples_per_second: float | None = None
    val_labels: int | None = None
    can_retry: bool = False  # it ran out of memory, so it is tried again when the sweep continues
    monitor: str = "loss"
    scores: list[float | None] = field(default_factory=list)  # as `losses`, of a monitor other than the loss

    @property
    def name(self) -> str:
        return f"trial_{self.number}"

    @property
    def val_loss(self) -> float | None:
        return self.losses[-1] if self.status in ("finished", "pruned") else None

    @property
    def best(self) -> dict[str, float | None]:
        """The figures of its best checkpoint by their keys, the monitor's first. None unless it has ended well."""
        score = self.scores[-1] if self.scores and self.val_loss is not None else None
        return {Monitor(self.monitor).key: score} | {"val_loss": self.val_loss}

    @property
    def costs(self) -> list[float]:
        """The monitored metric at each validation, signed so that lower is better."""
        monitor = Monitor(self.monitor)
        return [monitor.cost({monitor.key: value}) for value in self.scores or self.losses]


def read_trials(study: Study) -> list[Trial]:
    path = study.folder / "trials.json"
    if not path.exists():
        return []
    return [Trial(**upgrade_trial(each)) for each in read_json(path, "trials")["trials"]]


def write_trials(study: Study, trials: list[Trial]) -> None:
    write_json(study.folder / "trials.json", stamp("trials") | {"trials": [asdict(trial) for trial in trials]})


def progress_file(study: Study, trial: Trial) -> Path:
    """Return the file of a running trial's losses so far. Each has its own, since trials may run in other processes."""
    return study.folder / f"{trial.name}.json"


def run_trial(study: Study, trial: Trial, split: dict[str, Any], finished_costs: list[list[float]]) -> Trial:
    """Train or continue a trial, and return it as it ended. It is pruned against `finished_costs`."""
    path = progress_file(study, trial)
    if path.exists():
        trial = Trial(**upgrade_trial(read_json(path, "trial")["trial"]))

    def save(progress: Trial) -> None:
        write_json(path, stamp("trial") | {"trial": asdict(progress)})

    pruner = _Pruner(trial, finished_costs, save)
    try:
        summary = study.train(trial.name, trial.values | split, [pruner]).summary
        if not pruner.trial.losses:
            raise UserError("it ended before its first validation.")
    except Exception as error:  # whatever one trial's options break, the others go on
        if _is_no_fault_of_the_trial(error):
            raise  # it stays open, and the same command continues it
        return _failed(pruner.trial, error)
    return _ended(pruner.trial, summary)


def _is_no_fault_of_the_trial(error: Exception) -> bool:
    return isinstance(error, Busy | DataUnavailable) or isinstance(error.__cause__ or error, OSError)


def _failed(trial: Trial, error: Exception) -> Trial:
    message = " ".join(str(error).split())[:300] or repr(error)
    return replace(trial, status="failed", error=message, can_retry=isinstance(error, OutOfMemory))


def _ended(trial: Trial, summary: dict[str, Any]) -> Trial:
    wall = summary["wall_seconds"]
    logging = summary["step_share"]["logging"] * wall["train"]
    return replace(
        trial,
        status="pruned" if trial.pruned else "finished",
        samples_per_second=summary["samples_per_second"],
        val_labels=summary["data"]["labels"]["val"],
        seconds={
            "train": wall["train"] - logging,
            "validation": wall["validation"],
            "logging": logging,
            "setup": wall["setup"] + wall["teardown"],
            "checkpoint": wall["checkpoint"],
        },
    )


class _Pruner(Callback):
    """Stops a trial whose best validation is worse than the median of the finished trials' at the same validation."""

    state_key = "_Pruner"  # checkpoints hold its state under this name

    def __init__(self, trial: Trial, finished_costs: list[list[float]], save: Callable[[Trial], None]) -> None:
        self.trial = trial
        self._finished_costs = finished_costs
        self._save = save
        self._validations = 0

    def state_dict(self) -> dict[str, Any]:
        return {"validations": self._validations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._validations = state_dict["validations"]

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        record = next(each for each in trainer.callbacks if isinstance(each, RunRecord))  # type: ignore[attr-defined]
        best = record.progress.best
        assert best is not None
        trial = self.trial
        kept = self._validations  # any later ones were lost in an interruption
        trial = replace(trial, losses=[*trial.losses[:kept], best["val_loss"]])
        if trial.monitor != "loss":
            trial = replace(trial, scores=[*trial.scores[:kept], best.get(Monitor(trial.monitor).key)])
        pruned = trial.pruned or self._is_behind(trial.costs[-1])
        self.trial = replace(trial, pruned=pruned)
        self._validations += 1
        trainer.should_stop |= pruned
        self._save(self.trial)

    def _is_behind(self, best: float) -> bool:
        """Tell whether this cost is worse than the median at this validation.

        Only trials that went on after it count, since stopping at the last one would save nothing.
        """
        at = self._validations
        rivals = [costs[at] for costs in self._finished_costs if len(costs) > at + 1]
        return len(rivals) >= TRIALS_BEFORE_PRUNING and best > statistics.median(rivals)
