"""What a run has done so far: its position, its epochs' scores, its best validation and its patience."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from stocklstm import console
from stocklstm.model.module import StockLSTM
from stocklstm.run_store.run import Run
from stocklstm.storage import stamp, write_json, write_text
from stocklstm.timing.step_timer import StepTimer
from stocklstm.training.callbacks.ranking import RankingScores
from stocklstm.training.monitor import Monitor


@dataclass
class Progress:
    epoch: int = 0  # whole epochs done
    epoch_first_step: int = 0
    validated_step: int = 0
    validation: dict[str, Any] = field(default_factory=dict)  # this epoch's latest
    rows: list[dict[str, Any]] = field(default_factory=list)  # of metrics.csv
    best: dict[str, Any] | None = None
    waits: int = 0  # validations since the best
    may_stop: bool = False  # min_epochs and min_steps had been reached at the latest validation


class Limits(NamedTuple):
    """Where training ends. Each is infinite if it is not set."""

    epochs: float
    steps: float


def limits_in(options: dict[str, Any]) -> Limits:
    def limit(key: str) -> float:
        return math.inf if options[key] in (None, -1) else options[key]

    return Limits(limit("trainer.max_epochs"), limit("trainer.max_steps"))


class RunRecord(Callback):
    """Keeps the run's `Progress`, and stops early: in a resume, Lightning's EarlyStopping ignores a new patience."""

    state_key = "RunRecord"  # checkpoints hold its state under this name

    def __init__(self, options: dict[str, Any], timer: StepTimer, monitor: Monitor, ranking: RankingScores) -> None:
        self.options = options
        self.monitor = monitor
        self.ranking = ranking
        self.progress = Progress()
        self._timer = timer
        self._restored_sums: dict[str, torch.Tensor] = {}  # the training metrics of an epoch that was interrupted

    @property
    def columns(self) -> list[str]:
        """The columns of metrics.csv."""
        names = self._model.objective.metric_names
        scores = [f"{period}_{name}" for period in ("train", "val") for name in names]
        return ["epoch", "step", *scores, "wall_seconds", *self._ranking_columns]

    @property
    def _ranking_columns(self) -> list[str]:
        return [f"val_{name}" for name in self.ranking.names]

    @property
    def out_of_patience(self) -> bool:
        patience = self.options["patience"]
        return self.progress.may_stop and patience is not None and self.progress.waits >= patience

    @property
    def limits(self) -> Limits:
        return limits_in(self.options)

    def is_complete(self, step: int) -> bool:
        """False for a run that something else has ended, such as trainer.max_time."""
        return self.progress.epoch >= self.limits.epochs or step >= self.limits.steps or self.out_of_patience

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        assert isinstance(module, StockLSTM)
        self._model = module

    def state_dict(self) -> dict[str, Any]:
        """The training metrics are summed over the ranks, so that a run can resume on another number of them."""
        strategy = self._model.trainer.strategy
        own_sums: dict[str, Any] = self._model.train_scores.metric_state
        sums = {name: strategy.reduce(value.clone(), reduce_op="sum").cpu() for name, value in own_sums.items()}
        return {"options": self.options, "progress": asdict(self.progress), "train_scores": sums}

    def restore(self, state: dict[str, Any], step: int) -> None:
        """Called before the trainer starts, since whether it starts at all depends on the state."""
        self.progress = Progress(**state["progress"])
        self.progress.may_stop = self._has_minimum(self.progress.epoch, step)  # the user may have changed the minimum
        self._restored_sums = state["train_scores"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for name, total in self._restored_sums.items():
            # The ranks' sums are added up again later, so only one of them may start from the total.
            own = total.clone() if trainer.is_global_zero else torch.zeros_like(total)
            if module.device.type == "mps" and own.is_floating_point():
                own = own.float()  # Apple's GPUs have no float64
            setattr(module.train_scores, name, own.to(module.device))

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # so that Lightning validates the last weights

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        progress = self.progress
        progress.validation = self._validation_scores()
        progress.validated_step = trainer.global_step
        if progress.best is None or self.monitor.cost(progress.validation) < self.monitor.cost(progress.best):
            progress.best = {"epoch": progress.epoch, "step": trainer.global_step, **progress.validation}
            progress.best["tied_share"] = self.ranking.tied_share
            progress.waits = 0
        else:
            progress.waits += 1

        epochs_done = progress.epoch + 1 if trainer.is_last_batch else progress.epoch
        progress.may_stop = self._has_minimum(epochs_done, trainer.global_step)
        if self.out_of_patience:
            trainer.should_stop = True

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        progress = self.progress
        row = {
            "epoch": progress.epoch,
            "step": trainer.global_step,
            **self._scores("train"),
            **progress.validation,
            "wall_seconds": round(self._timer.summary()["wall_seconds"]["total"], 3),
        }
        progress.rows[progress.epoch :] = [row]  # an epoch that max_steps cut short is replaced when it is continued
        self._show(row)

        steps_in_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        if trainer.global_step - progress.epoch_first_step == steps_in_epoch:
            progress.epoch += 1
            progress.epoch_first_step = trainer.global_step
            progress.validation = {}

    def _has_minimum(self, epochs: int, steps: int) -> bool:
        min_epochs = self.options["trainer.min_epochs"] or 0
        min_steps = self.options["trainer.min_steps"] or 0
        return epochs >= min_epochs and steps >= min_steps

    def _scores(self, period: str) -> dict[str, float]:
        scores = getattr(self._model, f"{period}_scores").compute()
        return {f"{period}_{name}": float(scores[name]) for name in self._model.objective.metric_names}

    def _validation_scores(self) -> dict[str, float | None]:
        """None for what is undefined, since JSON has no NaN."""
        of_batches = {} if self._model.objective.is_for_portfolio else self._scores("val")
        of_ranking = {f"val_{name}": value for name, value in self.ranking.values.items()}
        return {**of_batches, **{name: None if math.isnan(value) else value for name, value in of_ranking.items()}}

    def _show(self, row: dict[str, Any]) -> None:
        names = [*self._model.objective.shown_metrics, *self._ranking_columns]
        parts = [f"{name} {row[name]:.4f}" for name in names if row.get(name) is not None]
        best = self.progress.best
        if best is not None and best["step"] == row["step"]:
            parts.append("(best)")
        console.item(f"Epoch {row['epoch']}", "  ".join(parts))


@dataclass(frozen=True)
class RunFiles:
    """A run's folder, with all that its metrics.csv and summary.json are written from."""

    run: Run
    record: RunRecord
    timer: StepTimer
    facts: dict[str, Any]  # the part of the summary that does not change during the run

    def write(self, status: str) -> dict[str, Any]:
        """metrics.csv and summary.json are rewritten from the record, so a resume leaves no gap and no repeat."""
        progress = self.record.progress
        metrics = pd.DataFrame(progress.rows, columns=self.record.columns)
        write_text(self.run.folder / "metrics.csv", metrics.to_csv(index=False, lineterminator="\n"))
        summary = {
            **stamp("run"),
            "status": status,
            "epochs": len(progress.rows),
            "monitor": self.record.monitor.name,
            "best": progress.best or _best_without_validation(progress),
            **self.facts,
            **self.timer.summary(),
        }
        write_json(self.run.folder / "summary.json", summary)
        return summary


def _best_without_validation(progress: Progress) -> dict[str, Any]:
    """The latest epoch stands in for the best."""
    latest = len(progress.rows) - 1 if progress.rows else None
    return {"epoch": latest, "val_loss": None}
