"""Decide when to save: after each epoch, every few minutes, at a new best, and when asked to stop."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, Timer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO

from stocklstm.config.options import RunOptions
from stocklstm.errors import Stopped
from stocklstm.hardware import slurm
from stocklstm.lightning_internals import batches_completed
from stocklstm.run_store.checkpoints import write_checkpoint
from stocklstm.run_store.run import event_sizes
from stocklstm.storage import writing
from stocklstm.training.callbacks.loss_log import LossLog
from stocklstm.training.callbacks.record import RunFiles, RunRecord

_SAVE_IS_DUE = 1  # a request to save and go on. It is below every signal number, so a request to stop wins.


def is_out_of_time(trainer: Trainer) -> bool:
    hooks = trainer.callbacks  # type: ignore[attr-defined]
    left = [hook.time_remaining() for hook in hooks if isinstance(hook, Timer)]
    return any(seconds is not None and seconds <= 0 for seconds in left)


def final_status(trainer: Trainer, record: RunRecord) -> str:
    return "stopped" if is_out_of_time(trainer) and not record.is_complete(trainer.global_step) else "finished"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through $TMPDIR, which is not atomic, and it hides permission errors."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))


class Saver(Checkpoint):
    """last.ckpt is saved just before a step begins. By then Lightning has logged all that belongs to the one before."""

    state_key = "Saver"  # checkpoints hold its state under this name

    def __init__(self, files: RunFiles, losses: LossLog, options: RunOptions) -> None:
        self._files, self._losses, self._options = files, losses, options
        self._signal = self._first_step = 0
        self._hosts: Any = None
        self._saved_at = time.monotonic()
        self._epoch_ended = False
        self._events: dict[str, int] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"events": self._events}

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._on_signal)  # `explained_failures` puts the earlier ones back
            slurm.listen()
        if trainer.world_size > 1:
            self._hosts = torch.distributed.new_group(backend="gloo")  # ranks agree to save without a GPU sync

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._first_step = trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        if index % trainer.accumulate_grad_batches == 0:
            self._save_if_asked(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self._can_resume_from_validation(trainer):
            self._save_if_asked(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        best = self._files.record.progress.best
        if best and best["step"] == trainer.global_step and not trainer.sanity_checking:
            self._save(trainer, self._files.run.best_checkpoint)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._epoch_ended = True
        best = self._files.run.best_checkpoint
        if self._files.record.progress.best is None:
            self._save(trainer, best)
        if self._options.keep_every_epoch:
            self._save(trainer, best.with_name(f"epoch_{trainer.current_epoch:03}.ckpt"))

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save_last(trainer, final_status(trainer, self._files.record))
        if self._signal and trainer.world_size == 1:  # too late to stop this run, but a sweep must not start another
            raise Stopped(self._signal)

    def _on_signal(self, number: int, frame: object) -> None:
        if self._signal == number == signal.SIGINT and not torch.distributed.is_initialized():
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a third Ctrl-C does not wait for the save
        self._signal = number

    def _can_resume_from_validation(self, trainer: Trainer) -> bool:
        """False in the sanity check, in the middle of a step, and in the validation that ends a run at max_steps."""
        done = batches_completed(trainer)
        between_steps = done % trainer.accumulate_grad_batches == 0 or done == trainer.num_training_batches
        return between_steps and not trainer.sanity_checking and trainer.global_step != trainer.max_steps

    def _save_if_asked(self, trainer: Trainer) -> None:
        due = self._epoch_ended or time.monotonic() - self._saved_at >= 60 * self._options.checkpoint_minutes
        if slurm.time_is_short.is_set() and trainer.global_step > self._first_step:  # or it could requeue for ever
            self._signal = self._signal or slurm.TIME_LIMIT or 0
        request = self._signal or (_SAVE_IS_DUE if due else 0)
        if self._hosts:  # a signal may reach one rank only, and clocks differ
            strongest = torch.tensor(request)
            torch.distributed.all_reduce(strongest, torch.distributed.ReduceOp.MAX, self._hosts)
            request = int(strongest)
        if request:
            self._save_last(trainer, "running" if request == _SAVE_IS_DUE else "stopped")
        if request > _SAVE_IS_DUE:
            raise Stopped(request)

    def _save_last(self, trainer: Trainer, status: str) -> None:
        with self._files.timer.phase("checkpoint"):
            self._losses.write(trainer, wait=True)
            if trainer.is_global_zero:
                with writing(self._files.run.folder):
                    for logger in trainer.loggers:
                        if isinstance(logger, TensorBoardLogger):
                            logger.experiment.flush()
                self._events = event_sizes(self._files.run.folder)
                self._files.write(status)  # first, so that a finished checkpoint always has its summary
            self._save(trainer, self._files.run.last_checkpoint)
        self._saved_at, self._epoch_ended = time.monotonic(), False

    def _save(self, trainer: Trainer, path: Path) -> None:
        model: Any = trainer.lightning_module
        # Weights that are not finite must not replace the last good checkpoint.
        model.require_finite(float(sum(weights.detach().sum() for weights in model.parameters())))
        trainer.save_checkpoint(path, weights_only=False)
