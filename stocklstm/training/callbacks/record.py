"""What a run has done so far: its position, its epochs' scores, its best validation and its patience."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from stocklstm import console
from stocklstm.model.module import StockLSTM
from stocklstm.run_store.run import Run
from stocklstm.storage import stamp, write_json, write_text
from stocklstm.timing.step_timer import StepTimer


@dataclass
class Progress:
    epoch: int = 0  # whole epochs done
    epoch_first_step: int = 0
    validated_step: int = 0
    validation: dict[str, float] = field(default_factory=dict)  # this epoch's latest
    rows: list[dict[str, float]] = field(default_factory=list)  # of metrics.csv
    best: dict[str, float] | None = None
    waits: int = 0  # validations since the best
    may_stop: bool = False  # min_epochs and min_steps had been reached at the latest validation


class RunRecord(Callback):
    """Early stopping lives here, not in Lightning's callback, whose saved patience would override the user's."""

    state_key = "RunRecord"  # checkpoints hold its state under this name

    def __init__(self, options: dict[str, Any], timer: StepTimer) -> None:
        self.options, self._timer = options, timer
        self.progress = Progress()
        self._scores_so_far: dict[str, torch.Tensor] = {}

    @property
    def out_of_patience(self) -> bool:
        patience = self.options["patience"]
        return self.progress.may_stop and patience is not None and self.progress.waits >= patience

    @property
    def limits(self) -> list[float]:
        return limits_in(self.options)

    def is_complete(self, step: int) -> bool:
        """False for a run that something else has ended, such as trainer.max_time."""
        return self.progress.epoch >= self.limits[0] or step >= self.limits[1] or self.out_of_patience

    def _has_minimum(self, epochs: int, steps: int) -> bool:
        return epochs >= (self.options["trainer.min_epochs"] or 0) and steps >= (self.options["trainer.min_steps"] or 0)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        assert isinstance(module, StockLSTM)
        self._model = module
        scores = [f"{period}_{name}" for period in ("train", "val") for name in module.objective.metric_names]
        self.columns = ["epoch", "step", *scores, "wall_seconds"]  # of metrics.csv

    def state_dict(self) -> dict[str, Any]:
        total = self._model.trainer.strategy.reduce
        sums: dict[str, Any] = self._model.train_scores.metric_state
        scores = {name: total(value.clone(), reduce_op="sum").cpu() for name, value in sums.items()}
        return {"options": self.options, "progress": asdict(self.progress), "train_scores": scores}

    def restore(self, state: dict[str, Any], step: int) -> None:
        """Called before the trainer starts, since whether it starts at all depends on the state."""
        self.progress, self._scores_so_far = Progress(**state["progress"]), state["train_scores"]
        self.progress.may_stop = self._has_minimum(self.progress.epoch, step)  # the user may have changed it

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for name, total in self._scores_so_far.items():
            narrow = module.device.type == "mps" and total.is_floating_point()
            share = total * trainer.is_global_zero  # the sum over all ranks goes to the first
            setattr(module.train_scores, name, (share.float() if narrow else share).to(module.device))

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # so that Lightning validates the last weights

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        progress = self.progress
        progress.validation, progress.validated_step = self._scores("val"), trainer.global_step
        if progress.best is None or progress.validation["val_loss"] < progress.best["val_loss"]:
            progress.best = {"epoch": progress.epoch, "step": trainer.global_step, **progress.validation}
            progress.waits = 0
        else:
            progress.waits += 1
        progress.may_stop = self._has_minimum(progress.epoch + trainer.is_last_batch, trainer.global_step)
        trainer.should_stop |= self.out_of_patience

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        progress = self.progress
        row = {"epoch": progress.epoch, "step": trainer.global_step, **self._scores("train"), **progress.validation}
        row["wall_seconds"] = round(self._timer.summary()["wall_seconds"]["total"], 3)
        progress.rows[progress.epoch :] = [row]  # an epoch that max_steps cut short is replaced when it is continued
        shown = self._model.objective.shown_metrics
        scores = "  ".join(f"{key} {row[key]:.4f}" for key in shown if key in row)
        is_best = progress.best is not None and progress.best["step"] == trainer.global_step
        console.item(f"Epoch {progress.epoch}", f"{scores}{'  (best)' if is_best else ''}")
        steps = -(-trainer.num_training_batches // trainer.accumulate_grad_batches)
        if trainer.global_step - progress.epoch_first_step == steps:
            progress.epoch, progress.epoch_first_step, progress.validation = progress.epoch + 1, trainer.global_step, {}

    def _scores(self, period: str) -> dict[str, float]:
        scores = getattr(self._model, f"{period}_scores").compute()
        return {f"{period}_{name}": float(scores[name]) for name in self._model.objective.metric_names}


def limits_in(options: dict[str, Any]) -> list[float]:
    """The most epochs and the most steps."""
    limits = options["trainer.max_epochs"], options["trainer.max_steps"]
    return [math.inf if limit in (None, -1) else limit for limit in limits]


@dataclass(frozen=True)
class RunFiles:
    run: Run
    record: RunRecord
    timer: StepTimer
    facts: dict[str, Any]  # the part of the summary that does not change during the run

    def write(self, status: str) -> dict[str, Any]:
        """metrics.csv and summary.json are rewritten from the record, so a resume leaves no gap and no repeat."""
        progress = self.record.progress
        metrics = pd.DataFrame(progress.rows, columns=self.record.columns)
        write_text(self.run.folder / "metrics.csv", metrics.to_csv(index=False, lineterminator="\n"))
        best: Any = progress.best or {"epoch": len(progress.rows) - 1 if progress.rows else None, "val_loss": None}
        summary = stamp("run") | {"status": status, "epochs": len(progress.rows), "best": best}
        summary |= self.facts | self.timer.summary()
        write_json(self.run.folder / "summary.json", summary)
        return summary
