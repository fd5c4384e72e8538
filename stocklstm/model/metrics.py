"""An objective's metrics over an epoch, weighted by sample, with no wait for the device until they are read."""

from abc import abstractmethod

import torch
from torchmetrics import Metric
from torchmetrics.classification import MulticlassMatthewsCorrCoef


class EpochMetrics(Metric):
    """Metrics whose states are sums, which a checkpoint keeps. `compute` gives each of the objective's metrics."""

    @abstractmethod
    def add(self, outputs: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None:
        """Count [samples, width] outputs and their labels. It is `update` without torchmetrics' slow wrapper."""

    def add_to_state(self, name: str, amount: torch.Tensor) -> None:
        """Add to one sum, and note the update as torchmetrics' wrapper would. Call it once in each `add`."""
        # A float32 sum loses digits over a long epoch, but Apple's GPUs have no float64.
        if not amount.is_mps:
            amount = amount.double()
        attributes = vars(self)  # setting them here skips nn.Module's slow __setattr__
        attributes[name] = attributes[name] + amount
        self.note_update()

    def note_update(self) -> None:
        attributes = vars(self)
        attributes["_computed"] = None
        attributes["_update_count"] += 1

    def like_sum(self, name: str) -> torch.Tensor:
        """Return a tensor that can hold this sum, also once `add_to_state` has widened it."""
        state = getattr(self, name)
        return torch.empty_like(state, dtype=torch.float64 if state.is_floating_point() else None)


class ClassMetrics(MulticlassMatthewsCorrCoef, EpochMetrics):
    """The loss, accuracy and MCC. It only adds to tensors on the device, where torchmetrics would wait for it."""

    loss_sum: torch.Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes, validate_args=False)
        self.add_state("loss_sum", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, logits: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None:  # type: ignore[override]
        self.add(logits, labels, loss_sum)

    def add(self, logits: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None:
        # A sample's cell in the flattened confusion matrix is label * classes + prediction.
        # Padding adds 0 to a cell, since picking out the real labels would make the host wait.
        cells = logits.argmax(dim=1).add_(labels.clamp(min=0), alpha=self.num_classes)
        is_real = labels >= 0
        self.confmat.view(-1).scatter_add_(0, cells, is_real.long())
        self.add_to_state("loss_sum", loss_sum)

    def compute(self) -> dict[str, torch.Tensor]:  # type: ignore[override]
        samples = self.confmat.sum()
        return {
            "loss": self.loss_sum / samples,
            "accuracy": self.confmat.trace() / samples,
            "mcc": super().compute(),
        }


class RegressionMetrics(EpochMetrics):
    """The loss and R². R² is against a forecast of zero, since the mean return is too noisy to be a baseline."""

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
        samples = (~labels.isnan()).sum()
        squared_errors = errors.square().nansum()
        squared_targets = targets.square().nansum()
        self.add_to_state("sums", torch.stack([loss_sum, samples, squared_errors, squared_targets]))

    def compute(self) -> dict[str, torch.Tensor]:
        loss_sum, samples, squared_errors, squared_targets = self.sums
        return {"loss": loss_sum / samples, "r2": 1 - squared_errors / squared_targets}


class StepMetrics(EpochMetrics):
    """The mean of a loss that belongs to a whole step, and not to its samples."""

    sums: torch.Tensor  # the loss and the steps

    def __init__(self) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(2), dist_reduce_fx="sum")

    def update(self, outputs: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None:
        self.add(outputs, labels, loss_sum)

    def add(self, outputs: torch.Tensor, labels: torch.Tensor, loss_sum: torch.Tensor) -> None:
        self.add_to_state("sums", torch.stack([loss_sum, torch.ones_like(loss_sum)]))

    def compute(self) -> dict[str, torch.Tensor]:
        loss_sum, steps = self.sums
        return {"loss": loss_sum / steps}
