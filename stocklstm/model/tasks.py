"""What the model predicts. A task owns the head's width, the loss, the metrics and the columns of `predict`."""

from typing import Protocol

import numpy as np
import torch
from torch.nn import functional

from stocklstm.model.metrics import ClassMetrics, EpochMetrics, RegressionMetrics


class Task(Protocol):
    """`outputs` is the head's [samples, width] in float32, and `labels` is [samples], with -1 or NaN for padding."""

    width: int
    metric_names: tuple[str, ...]

    def summed_loss(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor: ...

    def new_metrics(self) -> EpochMetrics: ...

    def predictions(self, outputs: torch.Tensor) -> torch.Tensor:
        """The outputs in a form that an ensemble can average, such as class probabilities."""

    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of `predict`. One is `score`, by which the report ranks stocks."""


class Classification(Task):
    metric_names = ("loss", "accuracy", "mcc")

    def __init__(self, classes: int) -> None:
        self.width = classes

    def summed_loss(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(outputs, labels, ignore_index=-1, reduction="sum")

    def new_metrics(self) -> EpochMetrics:
        return ClassMetrics(self.width)

    def predictions(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.softmax(dim=1)

    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        probabilities = {f"p_{i}": column for i, column in enumerate(predictions.T)}
        return probabilities | {"score": predictions[:, -1] - predictions[:, 0]}


class Regression(Task):
    """The head works in units of the target's typical size, so that one learning rate suits any horizon."""

    width = 1
    metric_names = ("loss", "r2")

    def __init__(self, scale: float, loss: str) -> None:
        self._scale, self._is_huber = scale, loss == "huber"

    def summed_loss(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        errors = torch.where(labels.isnan(), 0, outputs[:, 0] - labels / self._scale)
        if self._is_huber:  # doubled, so that it equals the squared loss for small errors
            return 2 * functional.huber_loss(errors, torch.zeros_like(errors), reduction="sum")
        return errors.square().sum()

    def new_metrics(self) -> EpochMetrics:
        return RegressionMetrics(self._scale)

    def predictions(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs * self._scale

    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        return {"score": predictions[:, 0]}
