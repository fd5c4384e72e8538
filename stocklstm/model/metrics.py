"""A task's metrics over an epoch, weighted by sample, with no wait for the device until they are read."""

from abc import abstractmethod

import torch
from torchmetrics import Metric
from torchmetrics.classification import MulticlassMatthewsCorrCoef


class EpochMetrics(Metric):
    """Its states are sums, which a checkpoint keeps. `compute` gives a value for each of the task's metric names."""

    @abstractmethod
    def add(self, outputs: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None: ...


class ClassMetrics(MulticlassMatthewsCorrCoef, EpochMetrics):
    """torchmetrics' own `update` synchronizes with the GPU. This one only adds to tensors on the device."""

    loss_sum: torch.Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes, validate_args=False)
        self.add_state("loss_sum", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, logits: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None:  # type: ignore[override]
        self.add(logits, labels, loss_sum)

    def add(self, logits: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None:
        """`update` without torchmetrics' slow wrapper."""
        cells = logits.argmax(dim=1).add_(labels.clamp(min=0), alpha=self.num_classes)
        self.confmat.view(-1).scatter_add_(0, cells, (labels >= 0).long())
        # A float32 sum loses digits over a long epoch. Apple's GPUs have no float64.
        total = self.loss_sum + (loss_sum if loss_sum.is_mps else loss_sum.double())
        vars(self).update(loss_sum=total, _computed=None, _update_count=self._update_count + 1)

    def compute(self) -> dict[str, torch.Tensor]:  # type: ignore[override]
        samples = self.confmat.sum()
        return {"loss": self.loss_sum / samples, "accuracy": self.confmat.trace() / samples, "mcc": super().compute()}


class RegressionMetrics(EpochMetrics):
    """R² is against a forecast of zero, since the mean return is too noisy to be an opponent."""

    sums: torch.Tensor  # the loss, the samples, the squared errors and the squared targets

    def __init__(self, scale: float) -> None:
        super().__init__()
        self._scale = scale
        self.add_state("sums", torch.zeros(4), dist_reduce_fx="sum")

    def update(self, outputs: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None:
        self.add(outputs, labels, loss_sum)

    def add(self, outputs: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None:
        targets = labels / self._scale
        errors = outputs.detach()[:, 0] - targets
        sums = torch.stack([loss_sum, (~labels.isnan()).sum(), errors.square().nansum(), targets.square().nansum()])
        total = self.sums + (sums if sums.is_mps else sums.double())
        vars(self).update(sums=total, _computed=None, _update_count=self._update_count + 1)

    def compute(self) -> dict[str, torch.Tensor]:
        return {"loss": self.sums[0] / self.sums[1], "r2": 1 - self.sums[2] / self.sums[3]}
