"""Log the training loss every few steps without making the host wait for the device."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from stocklstm.model.module import StockLSTM


@dataclass(frozen=True)
class _LossCopy:
    """A step's loss on its way to the host."""

    step: int
    loss: torch.Tensor
    arrival: torch.cuda.Event | None  # None if the copy was complete at once

    def has_arrived(self) -> bool:
        return self.arrival is None or self.arrival.query()

    def value(self) -> float:
        """Waits for the copy if it has not arrived."""
        if self.arrival is not None and not self.arrival.query():
            self.arrival.synchronize()
        return float(self.loss)


def _is_on_gpu(loss: torch.Tensor) -> bool:
    return loss.is_cuda


def _start_copy(step: int, loss: torch.Tensor) -> _LossCopy:
    if not _is_on_gpu(loss):
        return _LossCopy(step, loss.to("cpu"), arrival=None)
    on_host = loss.to("cpu", non_blocking=True)
    return _LossCopy(step, on_host, arrival=torch.cuda.current_stream(loss.device).record_event())


class LossLog(Callback):
    """A logged step's loss is copied to the host in the background, and written once it has arrived."""

    def __init__(self, every: int) -> None:
        self._every = every  # 0 logs no step
        self._step = 0
        self._micro_batch_losses: list[torch.Tensor] = []  # of the current step, if it is one to log
        self._copies: deque[_LossCopy] = deque()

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
        while self._copies and (wait or self._copies[0].has_arrived()):
            copy = self._copies.popleft()
            loss = copy.value()
            model.require_finite(loss)
            for logger in trainer.loggers:
                logger.log_metrics({"step_loss": loss, "learning_rate": model.learning_rate_at(copy.step)}, copy.step)

    def _end_step(self, trainer: Trainer) -> None:
        if self._micro_batch_losses:
            # Lightning has divided each by the number of micro-batches, so their sum is the step's loss.
            loss = torch.stack(self._micro_batch_losses).sum()
            self._copies.append(_start_copy(self._step, loss))
            self._micro_batch_losses = []
        self._step = trainer.global_step
        self.write(trainer, wait=False)
