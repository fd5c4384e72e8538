"""Record what a run has done so far, and resume it exactly from that record."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from stocklstm.common import console
from stocklstm.common.lightning_internals import rewrite_loop_counters, set_batches_done, set_logged_step
from stocklstm.common.storage import stamp, write_json, write_text
from stocklstm.model.module import StockLSTM
from stocklstm.runs.checkpoints import StoredCheckpoint
from stocklstm.timing.step_timer import StepTimer
from stocklstm.training.monitor import ByDate, Monitor, RankingScores, is_clear_lead

_SEED_MULTIPLIER = 2654435761  # Knuth's multiplicative hash, which puts neighbouring seeds far apart


@dataclass
class Progress:
    """A run's position, its epochs' scores, its best validation and its patience. Checkpoints store it."""

    epoch: int = 0  # whole epochs done
    epoch_first_step: int = 0
    validated_step: int = 0
    validation: dict[str, Any] = field(default_factory=dict)  # this epoch's latest
    rows: list[dict[str, Any]] = field(default_factory=list)  # of metrics.csv
    # That of best.ckpt. If an earlier one has a better figure, it is under "leader" in this.
    best: dict[str, Any] | None = None
    best_by_date: ByDate = field(default_factory=dict)  # the monitor's figure. Earlier releases stored none.
    leader_by_date: ByDate = field(default_factory=dict)
    waits: int = 0  # validations since the leader
    may_stop: bool = False  # min_epochs and min_steps had been reached at the latest validation


class RunRecord(Callback):
    """Keeps the run's `Progress`, writes it to the run's folder, and stops early.

    Lightning's EarlyStopping would not do: in a resume, it ignores a new patience.
    """

    state_key = "RunRecord"  # checkpoints hold its state under this name

    def __init__(self, options: dict[str, Any], timer: StepTimer, monitor: Monitor, ranking: RankingScores) -> None:
        self.options = options
        self.monitor = monitor
        self.ranking = ranking
        self.progress = Progress()
        self.timer = timer
        self.facts: dict[str, Any] = {}  # the part of the summary that does not change once training has begun
        self._restored_sums: dict[str, torch.Tensor] = {}  # the training metrics of an epoch that was interrupted

    @property
    def _ranking_columns(self) -> list[str]:
        return [f"val_{name}" for name in self.ranking.names]

    @property
    def out_of_patience(self) -> bool:
        patience = self.options["patience"]
        return self.progress.may_stop and patience is not None and self.progress.waits >= patience

    def is_complete(self, step: int) -> bool:
        """Return whether the run has reached a limit or stopped early. trainer.max_time does not complete a run."""
        has_all_epochs = self.progress.epoch >= _limit(self.options, "trainer.max_epochs")
        return has_all_epochs or self.has_all_steps(step) or self.out_of_patience

    def has_trained(self) -> bool:
        return self.timer.summary()["steps"] > 0

    def has_all_steps(self, step: int) -> bool:
        return step >= _limit(self.options, "trainer.max_steps")

    def is_longer_than(self, saved: StoredCheckpoint) -> bool:
        """Return whether the limit of epochs or of steps has been raised since the checkpoint."""
        keys = ("trainer.max_epochs", "trainer.max_steps")
        return any(_limit(self.options, key) > _limit(saved.options, key) for key in keys)

    def restore(self, saved: StoredCheckpoint) -> None:
        """Take over the checkpoint's progress. Call it before the trainer starts, since it decides whether to start."""
        state = saved.progress
        assert state is not None
        self.progress = Progress(**state["progress"])
        self.progress.may_stop = self._has_minimum(self.progress.epoch, saved.step)  # the minimum may have changed
        if self.is_longer_than(saved):
            self.progress.waits = 0
        self._restored_sums = state["train_scores"]

    def write(self, folder: Path, status: str) -> dict[str, Any]:
        """Write metrics.csv and summary.json, and return the summary.

        Both are written whole from the record, so a resume leaves no gap and no repeat.
        """
        rows = self.progress.rows
        names = self._model.objective.metric_names
        scores = [f"{period}_{name}" for period in ("train", "val") for name in names]
        metrics = pd.DataFrame(rows, columns=["epoch", "step", *scores, "wall_seconds", *self._ranking_columns])
        write_text(folder / "metrics.csv", metrics.to_csv(index=False, lineterminator="\n"))

        latest_epoch = {"epoch": len(rows) - 1 if rows else None, "val_loss": None}  # the best, if none was validated
        summary = {
            **stamp("run"),
            "status": status,
            "epochs": len(rows),
            "monitor": self.monitor.name,
            "best": self.progress.best or latest_epoch,
            **self.facts,
            **self.timer.summary(),
        }
        write_json(folder / "summary.json", summary)
        return summary

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        assert isinstance(module, StockLSTM)
        self._model = module

    def state_dict(self) -> dict[str, Any]:
        """Return the state. The training metrics are summed over the ranks, so a run can resume on another number."""
        strategy = self._model.trainer.strategy
        own_sums: dict[str, Any] = self._model.train_scores.metric_state
        sums = {name: strategy.reduce(value.clone(), reduce_op="sum").cpu() for name, value in own_sums.items()}
        return {"options": self.options, "progress": asdict(self.progress), "train_scores": sums}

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
        self._choose_best(trainer.global_step)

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
            "wall_seconds": round(self.timer.summary()["wall_seconds"]["total"], 3),
        }
        progress.rows[progress.epoch :] = [row]  # an epoch that max_steps cut short is replaced when it is continued
        self._show(row)

        steps_in_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        if trainer.global_step - progress.epoch_first_step >= steps_in_epoch:  # more, if a resume has fewer samples
            progress.epoch += 1
            progress.epoch_first_step = trainer.global_step
            progress.validation = {}

    def _choose_best(self, step: int) -> None:
        """Keep the latest validation if it has the best figure or, with a decaying rate, is not clearly behind.

        The later weights have then taken smaller steps, so they hold less of the last batches' noise.
        """
        progress = self.progress
        cost = self.monitor.cost
        latest = {"epoch": progress.epoch, "step": step, **progress.validation, "tied_share": self.ranking.tied_share}
        by_date = self.ranking.by_date.get(self.monitor.name, {})
        best = progress.best
        if best is None or cost(latest) < cost(best.get("leader", best)):
            progress.best = latest
            progress.best_by_date = progress.leader_by_date = by_date
            progress.waits = 0
            return
        progress.waits += 1
        if self._model.hparams["schedule"] == "constant":
            return

        def is_clearly_behind(earlier: dict[str, Any], its_by_date: ByDate) -> bool:
            return is_clear_lead(cost(latest) - cost(earlier), its_by_date, by_date, self.ranking.overlap)

        leader = best.get("leader", best)
        # It is compared with the leader too, or a slide in small steps would never be stopped.
        has_slid = cost(latest) > cost(best) and is_clearly_behind(leader, progress.leader_by_date)
        if not has_slid and not is_clearly_behind(best, progress.best_by_date):
            progress.best = latest | {"leader": leader}
            progress.best_by_date = by_date

    def _has_minimum(self, epochs: int, steps: int) -> bool:
        min_epochs = self.options["trainer.min_epochs"] or 0
        min_steps = self.options["trainer.min_steps"] or 0
        return epochs >= min_epochs and steps >= min_steps

    def _scores(self, period: str) -> dict[str, float]:
        scores = getattr(self._model, f"{period}_scores").compute()
        return {f"{period}_{name}": float(scores[name]) for name in self._model.objective.metric_names}

    def _validation_scores(self) -> dict[str, float | None]:
        """Return the validation's figures, with None for an undefined one, since JSON has no NaN."""
        of_batches = {} if self._model.objective.is_for_portfolio else self._scores("val")
        of_ranking = {f"val_{name}": value for name, value in self.ranking.values.items()}
        return {**of_batches, **{name: None if math.isnan(value) else value for name, value in of_ranking.items()}}

    def _show(self, row: dict[str, Any]) -> None:
        names = [*self._model.objective.shown_metrics, *self._ranking_columns]
        parts = [f"{name} {row[name]:.4f}" for name in names if row.get(name) is not None]
        best = self.progress.best
        if best is not None and best["step"] == row["step"]:
            parts.append("(best, within noise)" if "leader" in best else "(best)")
        console.item(f"Epoch {row['epoch']}", "  ".join(parts))


def _limit(options: dict[str, Any], key: str) -> float:
    return math.inf if options[key] in (None, -1) else options[key]


class ExactResume(Callback):
    """Continues a run exactly where it stopped, even if the micro-batch size has changed.

    Lightning counts its position in micro-batches. The run's record counts optimizer steps, which do not depend on that
    size, so Lightning's counters are set from the record.
    """

    def __init__(self, record: RunRecord, seed: int) -> None:
        self._record = record
        self._seed = seed

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        progress = self._record.progress
        step = checkpoint["global_step"]
        is_mid_epoch = step > progress.epoch_first_step
        is_validation_pending = is_mid_epoch and progress.validated_step != step
        rewrite_loop_counters(checkpoint, progress.epoch, is_mid_epoch, is_validation_pending)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        progress = self._record.progress
        steps_done = trainer.global_step - progress.epoch_first_step
        batches_done = min(steps_done * trainer.accumulate_grad_batches, int(trainer.num_training_batches))
        set_batches_done(trainer, progress.epoch, batches_done)

        # A run that stopped just before a validation begins with it, and logs it under the step that it follows.
        logged_step = trainer.global_step - 1 if batches_done > 0 else trainer.global_step
        set_logged_step(trainer, logged_step)

        # A GPU is seeded only here, since each seeding makes cuDNN rebuild its dropout state.
        if module.device.type == "cuda":
            torch.cuda.manual_seed(self._seed_of_step(trainer))

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        begins_step = index % trainer.accumulate_grad_batches == 0
        if begins_step:
            set_logged_step(trainer, trainer.global_step)
            # Dropout then depends on the step alone, so no generator's state has to be saved.
            torch.default_generator.manual_seed(self._seed_of_step(trainer))

    def _seed_of_step(self, trainer: Trainer) -> int:
        """Return a seed for this step on this rank, within the 32 bits that the CPU's generator keeps."""
        step_and_rank = trainer.global_step * trainer.world_size + trainer.global_rank + 1
        return (self._seed * _SEED_MULTIPLIER + step_and_rank) % 2**32
