"""Put Lightning's loops exactly where the run stopped. The only file that writes to their private state.

Lightning infers its place from counters that depend on the hook in which a checkpoint was saved, and on the
number of micro-batches, which changes with the machine. So they are rebuilt from the run's own record.
tests/test_resume.py pins every case.
"""

from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from stocklstm.training.record import RunRecord

_STAGES = ("ready", "started", "processed", "completed")


class ExactResume(Callback):
    def __init__(self, record: RunRecord, seed: int) -> None:
        self._record, self._seed = record, seed

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        progress, step = self._record.progress, checkpoint["global_step"]
        mid_epoch = step > progress.epoch_first_step
        loops = checkpoint["loops"]["fit_loop"]
        loops["epoch_progress"] = _counters(progress.epoch, progress.epoch, begun=mid_epoch)
        loops["epoch_loop.batch_progress"] = _counters(0, 0) | {"is_last_batch": False}
        # A validation that looks begun is run again if one is due. One that does not is passed over.
        owed = mid_epoch and progress.validated_step != step
        loops["epoch_loop.val_loop.batch_progress"] = _counters(0, 0, begun=owed) | {"is_last_batch": False}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        progress, loop = self._record.progress, trainer.fit_loop.epoch_loop
        batches = int(trainer.num_training_batches)
        done = min((trainer.global_step - progress.epoch_first_step) * trainer.accumulate_grad_batches, batches)
        loop.batch_progress.load_state_dict(
            _counters(progress.epoch * batches + done, done) | {"is_last_batch": done == batches}
        )
        # The step under which Lightning logs: a validation that is owed belongs to the step before.
        loop._batches_that_stepped = trainer.global_step - (done > 0)
        if module.device.type == "cuda":  # once: each reseeding makes cuDNN rebuild its dropout state
            torch.cuda.manual_seed(self._seed_at(trainer))

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        if index % trainer.accumulate_grad_batches == 0:
            trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step
            # Dropout depends on the step alone, so no generator's state has to be saved.
            torch.default_generator.manual_seed(self._seed_at(trainer))

    def _seed_at(self, trainer: Trainer) -> int:
        """The CPU generator keeps only 32 bits of a seed, so the parts are mixed into those."""
        return (self._seed * 2654435761 + trainer.global_step * trainer.world_size + trainer.global_rank + 1) % 2**32


def leave_signals_to_us(trainer: Trainer) -> None:
    """Lightning's handlers stop in the middle of a step, and under DDP its check for them waits for the GPU."""
    vars(trainer._signal_connector)["register_signal_handlers"] = lambda: None
    vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = lambda: None


def _counters(total: int, current: int, begun: bool = False) -> dict[str, Any]:
    def stages(count: int) -> dict[str, int]:
        return {stage: count + (begun and stage in _STAGES[:2]) for stage in _STAGES}

    return {"total": stages(total), "current": stages(current)}
