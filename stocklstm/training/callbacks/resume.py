"""Continue a run exactly where it stopped, even if the micro-batch size has changed.

Lightning counts its position in micro-batches. The run's own record counts optimizer steps, which do not depend on
that size, so Lightning's counters are set from the record.
"""

from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from stocklstm.lightning_internals import rewrite_loop_counters, set_batches_done, set_logged_step
from stocklstm.training.callbacks.record import RunRecord

_SEED_MULTIPLIER = 2654435761  # Knuth's multiplicative hash, which puts neighbouring seeds far apart


class ExactResume(Callback):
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
        """A seed for each step on each rank, within the 32 bits that the CPU's generator keeps."""
        step_and_rank = trainer.global_step * trainer.world_size + trainer.global_rank + 1
        return (self._seed * _SEED_MULTIPLIER + step_and_rank) % 2**32
