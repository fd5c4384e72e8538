"""Log the training loss every few steps without making the host wait for the device."""

from collections import deque
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from stocklstm.model.module import StockLSTM


def _is_on_gpu(loss: torch.Tensor) -> bool:
    return loss.is_cuda


class LossLog(Callback):
    """A logged step's loss is copied to the host in the background, and written once it has arrived."""

    def __init__(self, every: int) -> None:
        self._every = every
        self._losses: list[torch.Tensor] = []
        self._step = 0
        self._copies: deque[tuple[int, torch.Tensor, torch.cuda.Event | None]] = deque()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        if self._every and self._step % self._every == 0:
            self._losses.append(outputs["loss"])  # already divided by the number of micro-batches
        if trainer.global_step > self._step:
            if self._losses:
                loss = torch.stack(self._losses).sum()
                copy = loss.to("cpu", non_blocking=_is_on_gpu(loss))
                copied = torch.cuda.current_stream().record_event() if _is_on_gpu(loss) else None
                self._copies.append((self._step, copy, copied))
            self._losses, self._step = [], trainer.global_step
            self.write(trainer, wait=False)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.write(trainer, wait=True)

    def write(self, trainer: Trainer, wait: bool) -> None:
        model = trainer.lightning_module
        assert isinstance(model, StockLSTM)
        while self._copies:
            step, loss, copied = self._copies[0]
            if copied is not None and not copied.query():
                if not wait:
                    return
                copied.synchronize()
            self._copies.popleft()
            model.require_finite(float(loss))
            for logger in trainer.loggers:
                logger.log_metrics({"step_loss": float(loss), "learning_rate": model.learning_rate_at(step)}, step)
