"""Continue a run exactly where it stopped, from its own record. That holds even if the micro-batch size changes."""

from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from stocklstm.lightning_internals import rewrite_loop_counters, set_batches_done, set_logged_step
from stocklstm.training.callbacks.record import RunRecord


class ExactResume(Callback):
    def __init__(self, record: RunRecord, seed: int) -> None:
        self._record, self._seed = record, seed

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        progress, step = self._record.progress, checkpoint["global_step"]
        mid_epoch = step > progress.epoch_first_step
        rewrite_loop_counters(checkpoint, progress.epoch, mid_epoch, mid_epoch and progress.validated_step != step)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        progress, steps = self._record.progress, trainer.global_step - self._record.progress.epoch_first_step
        done = min(steps * trainer.accumulate_grad_batches, int(trainer.num_training_batches))
        set_batches_done(trainer, progress.epoch, done)
        # If the run stopped before a validation, that comes first, and is logged under the step that it follows.
        set_logged_step(trainer, trainer.global_step - (done > 0))
        if module.device.type == "cuda":  # once: each reseeding makes cuDNN rebuild its dropout state
            torch.cuda.manual_seed(self._seed_at(trainer))

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        if index % trainer.accumulate_grad_batches == 0:
            set_logged_step(trainer, trainer.global_step)
            # Dropout depends on the step alone, so no generator's state has to be saved.
            torch.default_generator.manual_seed(self._seed_at(trainer))

    def _seed_at(self, trainer: Trainer) -> int:
        """The CPU generator keeps only 32 bits of a seed, so the parts are mixed into those."""
        return (self._seed * 2654435761 + trainer.global_step * trainer.world_size + trainer.global_rank + 1) % 2**32
