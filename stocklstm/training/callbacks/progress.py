"""The progress bar and the log of the training loss. Neither makes the host wait for the device."""

from collections import deque
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm import tqdm

from stocklstm.common import console
from stocklstm.model.module import StockLSTM


class ProgressBar(Callback):
    """Shows one bar at a time, which opens with a phase's first batch."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        self._advance(f"Epoch {trainer.current_epoch}", trainer.num_training_batches, index)

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        self._advance("Validating", sum(trainer.num_val_batches), index)

    def on_test_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        self._advance("Testing", sum(trainer.num_test_batches), index)

    def _advance(self, description: str, total: float, index: int) -> None:
        if self._bar is None:
            # The bar starts at `index`, since an epoch may continue after a resume or a validation.
            self._bar = console.progress(description, total, " batches", initial=index, unit_scale=False, delay=0.5)
        self._bar.update()

    def _close(self, *args: Any, **kwargs: Any) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    on_validation_start = _close
    on_validation_end = _close
    on_train_epoch_end = _close
    on_test_end = _close
    on_exception = _close


class LossLog(Callback):
    """Logs the loss every few steps. It is copied to the host in the background, and written once it has arrived."""

    def __init__(self, every: int) -> None:
        self._every = every  # 0 logs no step
        self._step = 0
        self._micro_batch_losses: list[torch.Tensor] = []  # of the current step, if it is one to log
        # The losses on their way to the host: the step, the copy, and the event of its arrival if it is not done yet.
        self._copies: deque[tuple[int, torch.Tensor, torch.cuda.Event | None]] = deque()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        if self._every and self._step % self._every == 0:
            self._micro_batch_losses.append(outputs["loss"])
        if trainer.global_step > self._step:
            self._end_step(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.write(trainer, wait=True)

    def write(self, trainer: Trainer, wait: bool) -> None:
        """Log the losses that have arrived or, with `wait`, all of them."""
        model = trainer.lightning_module
        assert isinstance(model, StockLSTM)
        while self._copies:
            step, copy, arrival = self._copies[0]
            if arrival is not None and not arrival.query():
                if not wait:
                    return
                arrival.synchronize()
            self._copies.popleft()
            loss = float(copy)
            model.require_finite(loss)
            for logger in trainer.loggers:
                logger.log_metrics({"step_loss": loss, "learning_rate": model.learning_rate_at(step)}, step)

    def _end_step(self, trainer: Trainer) -> None:
        if self._micro_batch_losses:
            # Lightning has divided each by the number of micro-batches, so their sum is the step's loss.
            loss = torch.stack(self._micro_batch_losses).sum()
            self._copies.append((self._step, *_start_copy(loss)))
            self._micro_batch_losses = []
        self._step = trainer.global_step
        self.write(trainer, wait=False)


def _start_copy(loss: torch.Tensor) -> tuple[torch.Tensor, torch.cuda.Event | None]:
    """Start to copy a loss to the host. Return the copy and, from a GPU, the event of its arrival."""
    if not _is_on_gpu(loss):
        return loss.to("cpu"), None
    return loss.to("cpu", non_blocking=True), torch.cuda.current_stream(loss.device).record_event()


def _is_on_gpu(loss: torch.Tensor) -> bool:
    return loss.is_cuda
