"""The half of StockLSTM that updates the weights: the optimizer, its learning rate and the clipping of gradients."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import nn

from stocklstm import console
from stocklstm.errors import UserError
from stocklstm.model.optimizer import AdamW

WARM_UP_SHARE = 0.05


def scheduled_rate(schedule: str, peak: float, step: int, total_steps: float) -> float:
    """The learning rate at this step. It keeps no state, so a resumed run follows its current options and length."""
    if schedule == "constant":
        return peak
    warm_up_steps = math.ceil(WARM_UP_SHARE * total_steps)
    if step < warm_up_steps:
        return peak * (step + 1) / warm_up_steps
    share_done = (step - warm_up_steps) / max(1, total_steps - warm_up_steps)
    if schedule == "linear":
        return peak * (1 - share_done)
    return peak * ((1 + math.cos(math.pi * share_done)) / 2)


class ScheduledModule(LightningModule):
    """It reads `learning_rate`, `weight_decay` and `schedule` from `hparams`, where Lightning's Tuner changes them."""

    def __init__(self) -> None:
        super().__init__()
        # Both are settled when training starts.
        self._total_steps = 0.0
        self._sets_learning_rate = True

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return AdamW(self.parameters(), self.hparams["learning_rate"], self.hparams["weight_decay"])

    def on_train_start(self) -> None:
        trainer = self.trainer
        has_schedule = self.hparams["schedule"] != "constant"
        if has_schedule and trainer.max_epochs == -1 and trainer.max_steps == -1:
            raise UserError("A schedule needs an end. Set --trainer.max_epochs, or --model.schedule=constant.")
        self._total_steps = trainer.estimated_stepping_batches
        # A subclass's own optimizer or scheduler keeps its own learning rate.
        has_our_optimizer = all(isinstance(each, AdamW) for each in trainer.optimizers)
        self._sets_learning_rate = has_our_optimizer and not trainer.lr_scheduler_configs
        if has_schedule and not self._sets_learning_rate:
            console.warn("model.schedule is not used, since the model has its own optimizer or scheduler.")

    def learning_rate_at(self, step: int) -> float:
        return scheduled_rate(self.hparams["schedule"], self.hparams["learning_rate"], step, self._total_steps)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """The weight decay is set too, or a resumed optimizer would keep its checkpoint's."""
        if not self._sets_learning_rate:
            return
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate_at(self.global_step)
            group["weight_decay"] = self.hparams["weight_decay"]

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Any = None,
    ) -> None:
        """Lightning refuses to clip for a fused optimizer under mixed precision, as its gradients are still scaled."""
        if not gradient_clip_val:
            return
        loss_scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if loss_scaler:
            loss_scaler.unscale_(optimizer)
        if gradient_clip_algorithm == GradClipAlgorithmType.VALUE:
            nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        else:
            nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)
