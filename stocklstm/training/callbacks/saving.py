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

from stocklstm.common.errors import Stopped
from stocklstm.common.lightning_internals import batches_completed
from stocklstm.common.storage import writing
from stocklstm.config.options import RunOptions
from stocklstm.hardware import slurm
from stocklstm.runs.checkpoints import write_checkpoint
from stocklstm.runs.run import Run, event_sizes
from stocklstm.training.callbacks.progress import LossLog
from stocklstm.training.callbacks.record import RunRecord

# What a rank asks for between two steps is one of these, or the number of a signal, which means "save and stop".
# The ranks follow the highest request, and the numbers of the signals that we handle are higher than both.
_GO_ON = 0
_SAVE_AND_GO_ON = 1


class Saver(Checkpoint):
    """Saves checkpoints, and turns a signal into a save and a stop.

    last.ckpt is saved just before a step begins. By then Lightning has logged all that belongs to the one before.
    """

    state_key = "Saver"  # checkpoints hold its state under this name

    def __init__(self, run: Run, record: RunRecord, losses: LossLog, options: RunOptions) -> None:
        self._run = run
        self._record = record
        self._losses = losses
        self._options = options
        self._stop_signal: int | None = None
        self._first_step = 0  # of this process, which may have resumed
        self._host_group: Any = None  # with several ranks, the group in which they agree to save
        self._saved_at = time.monotonic()
        self._has_unsaved_epoch = False
        self._event_sizes: dict[str, int] = {}  # a resume cuts TensorBoard's files back to these

    def state_dict(self) -> dict[str, Any]:
        return {"events": self._event_sizes}

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if threading.current_thread() is threading.main_thread():  # no other thread may handle signals
            # `explained_failures` puts the earlier handlers back when training ends.
            signal.signal(signal.SIGINT, self._on_signal)
            signal.signal(signal.SIGTERM, self._on_signal)
            slurm.listen()
        if trainer.world_size > 1:
            # gloo runs on the hosts, so agreeing before every step never waits for a GPU.
            self._host_group = torch.distributed.new_group(backend="gloo")

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._first_step = trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        begins_step = index % trainer.accumulate_grad_batches == 0
        if begins_step:
            self._save_if_asked(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if _can_resume_from_validation(trainer):
            self._save_if_asked(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        best = self._record.progress.best
        is_new_best = best is not None and best["step"] == trainer.global_step
        if is_new_best and not trainer.sanity_checking:
            _save(trainer, self._run.best_checkpoint)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._has_unsaved_epoch = True
        best_checkpoint = self._run.best_checkpoint
        if self._record.progress.best is None:  # with nothing validated, the latest epoch counts as the best
            _save(trainer, best_checkpoint)
        if self._options.keep_every_epoch:
            _save(trainer, best_checkpoint.with_name(f"epoch_{trainer.current_epoch:03}.ckpt"))

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save_last(trainer, final_status(trainer, self._record))
        # A signal in the last step is too late to stop this run, but a sweep must not start another.
        if self._stop_signal and trainer.world_size == 1:
            raise Stopped(self._stop_signal)

    def _on_signal(self, number: int, frame: object) -> None:
        is_second_ctrl_c = number == signal.SIGINT and self._stop_signal == signal.SIGINT
        if is_second_ctrl_c and not torch.distributed.is_initialized():
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a third one does not wait for the save
        self._stop_signal = number

    def _save_if_asked(self, trainer: Trainer) -> None:
        self._notice_slurm_time_limit(trainer)
        request = self._highest_of_all_ranks(self._own_request())
        if request == _GO_ON:
            return
        if request == _SAVE_AND_GO_ON:
            self._save_last(trainer, "running")
            return
        self._save_last(trainer, "stopped")
        raise Stopped(request)

    def _notice_slurm_time_limit(self, trainer: Trainer) -> None:
        """Stop for Slurm's time limit, but only after a step, or a job that starts slowly could requeue for ever."""
        if slurm.time_is_short.is_set() and trainer.global_step > self._first_step and not self._stop_signal:
            self._stop_signal = slurm.TIME_LIMIT

    def _own_request(self) -> int:
        if self._stop_signal:
            return self._stop_signal
        seconds_unsaved = time.monotonic() - self._saved_at
        if self._has_unsaved_epoch or seconds_unsaved >= 60 * self._options.checkpoint_minutes:
            return _SAVE_AND_GO_ON
        return _GO_ON

    def _highest_of_all_ranks(self, request: int) -> int:
        """Return the highest of the ranks' requests.

        All ranks must save together, though a signal may reach only one of them and their clocks differ.
        """
        if self._host_group is None:
            return request
        highest = torch.tensor(request)
        torch.distributed.all_reduce(highest, torch.distributed.ReduceOp.MAX, self._host_group)
        return int(highest)

    def _save_last(self, trainer: Trainer, status: str) -> None:
        with self._record.timer.phase("checkpoint"):
            self._losses.write(trainer, wait=True)
            if trainer.is_global_zero:
                _flush_tensorboard(trainer, self._run.folder)
                self._event_sizes = event_sizes(self._run.folder)
                # Before the checkpoint, so that a finished one always has its summary.
                self._record.write(self._run.folder, status)
            _save(trainer, self._run.last_checkpoint)
        self._saved_at = time.monotonic()
        self._has_unsaved_epoch = False


def _can_resume_from_validation(trainer: Trainer) -> bool:
    """Return whether a checkpoint saved during this validation could be resumed."""
    batches_done = batches_completed(trainer)
    ends_epoch = batches_done == trainer.num_training_batches
    is_between_steps = ends_epoch or batches_done % trainer.accumulate_grad_batches == 0
    return is_between_steps and not trainer.sanity_checking and trainer.global_step != trainer.max_steps


def _flush_tensorboard(trainer: Trainer, folder: Path) -> None:
    with writing(folder):
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.flush()


def _save(trainer: Trainer, path: Path) -> None:
    model: Any = trainer.lightning_module
    # Weights that are not finite must not replace the last good checkpoint. One such weight spoils the sum.
    sum_of_weights = sum(weights.detach().sum() for weights in model.parameters())
    model.require_finite(float(sum_of_weights))
    trainer.save_checkpoint(path, weights_only=False)


def final_status(trainer: Trainer, record: RunRecord) -> str:
    """Return the summary's `status` for a run that the trainer has ended."""
    if is_out_of_time(trainer) and not record.is_complete(trainer.global_step):
        return "stopped"
    return "finished"


def is_out_of_time(trainer: Trainer) -> bool:
    """Return whether trainer.max_time is used up."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    seconds_left = [callback.time_remaining() for callback in callbacks if isinstance(callback, Timer)]
    return any(seconds is not None and seconds <= 0 for seconds in seconds_left)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes a checkpoint whole or not at all.

    Lightning's own writer goes through $TMPDIR, which is not atomic, and it hides permission errors.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))
