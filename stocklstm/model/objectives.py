"""What a model is trained for. `data.target` and `model.loss` together choose the objective.

To add one, subclass `Objective`, list it at the end of this file, and add its loss to the choices of `model.loss`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from stocklstm.common.errors import UserError
from stocklstm.config.options.model import DEFAULT_COST_BPS, DEFAULT_LOSS
from stocklstm.model.metrics import ClassMetrics, EpochMetrics, RegressionMetrics, StepMetrics
from stocklstm.model.portfolio_loss import net_sharpe

if TYPE_CHECKING:
    from stocklstm.data.batches.batch import Batch, Block
    from stocklstm.data.windows.planner import EpochPlan, Planner

_NO_CLASS = -1  # the label of a place that is not scored
_STEPS_TO_FULL_COST = 50
_LEAST_PROBABILITY = 1e-30  # keeps its log finite


class ScoredBatch:
    """The head's outputs for a micro-batch, with their labels. It is all that a loss sees."""

    def __init__(self, outputs: torch.Tensor, batch: Batch) -> None:
        self._batch = batch
        self.outputs = outputs  # [scored days, sequences, width], in float32
        self.labels = batch.y  # [scored days, sequences]
        # The same with a row for each label. The metrics read these too, so they are made only once.
        self.flat_outputs = outputs.flatten(-3, -2)
        self.flat_labels = batch.y.view(-1)

    @property
    def block(self) -> Block | None:
        """The grid of dates and stocks. Only a training batch of `Planner.blocks_of_dates` has one."""
        return getattr(self._batch, "block", None)

    def dates(self) -> torch.Tensor:
        """Return the last day of each label's window, as its place in the table's calendar."""
        return self._batch.dates()

    def stocks(self) -> torch.Tensor:
        """Return each label's stock, as its place in the table's ids."""
        return self._batch.stocks()


@dataclass(frozen=True)
class OutputWords:
    """The words in which the commands describe a model's outputs."""

    columns: str  # `predict`: what its columns mean
    head: str  # `import`: what the head is taken to give
    needed_width: str  # `import`: why a head of another width is refused
    predictions: str  # `export`: the shape and the meaning of the exported model's output
    onnx_name: str  # `export`: the name of that output
    plain_code: str  # `export`: the Python to append to the head's output, once the scale is in its weights


@dataclass(frozen=True)
class Objective(ABC):
    """The batches, the loss and the metrics that a model trains with, and the meaning of its outputs."""

    loss: ClassVar[str]  # the value of `model.loss`
    has_classes: ClassVar[bool | None]  # it suits the targets whose `has_classes` is the same; None suits all
    # Its scores are weights and forecast nothing, and a validation's loss is minus their Sharpe ratio.
    is_for_portfolio: ClassVar[bool] = False
    metric_names: ClassVar[tuple[str, ...]]  # metrics.csv has each of these for training and for validation
    shown_metrics: ClassVar[tuple[str, ...]]  # the columns of metrics.csv that the terminal shows after an epoch

    num_classes: int  # 1 for a target without classes
    scale: float  # the labels' typical size, in units of which the head works
    cost_bps: float = DEFAULT_COST_BPS

    @property
    def width(self) -> int:
        """The number of the head's outputs."""
        return self.num_classes

    def training_plan(self, planner: Planner) -> EpochPlan:
        """Choose how the samples of an epoch are drawn into batches."""
        return planner.single_sequences()

    @abstractmethod
    def summed_loss(self, batch: ScoredBatch) -> Tensor:
        """Sum the loss over the labels that are not padding. The model divides it by their number in the step."""

    def loss_of_members(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the mean of `summed_loss` over the first axis of `outputs`, which has an ensemble's members."""
        return torch.stack([self.summed_loss(ScoredBatch(each, batch)) for each in outputs]).mean()

    def label_losses(self, batch: ScoredBatch) -> Tensor | None:
        """Return the terms of `summed_loss`, with 0 for padding, if it has such. They show a validation's noise."""
        return None

    def at_step(self, step: int) -> Objective:
        """Return the objective to train on at this step."""
        return self

    def mean_output(self, outputs: Tensor) -> Tensor:
        """Turn [networks, ..., width] into the one output whose prediction is the mean of theirs."""
        return outputs.mean(dim=0)

    @abstractmethod
    def new_metrics(self) -> EpochMetrics: ...

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """Turn the head's [samples, width] into what several models can average, such as probabilities."""

    @abstractmethod
    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of `predict`. One is `score`, by which the report ranks stocks."""

    @abstractmethod
    def words(self, target: str, classes: Sequence[object]) -> OutputWords: ...


class CrossEntropy(Objective):
    loss = DEFAULT_LOSS  # classes have only this loss, so the default of `model.loss` selects it, despite its name
    has_classes = True
    metric_names = ("loss", "accuracy", "mcc")
    shown_metrics = ("train_loss", "val_loss", "val_accuracy", "val_mcc")

    def summed_loss(self, batch: ScoredBatch) -> Tensor:
        return cross_entropy(batch.flat_outputs, batch.flat_labels, ignore_index=_NO_CLASS, reduction="sum")

    def label_losses(self, batch: ScoredBatch) -> Tensor:
        return cross_entropy(batch.flat_outputs, batch.flat_labels, ignore_index=_NO_CLASS, reduction="none")

    def mean_output(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1).mean(dim=0).clamp(min=_LEAST_PROBABILITY).log()

    def new_metrics(self) -> EpochMetrics:
        return ClassMetrics(self.num_classes)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.T.softmax(dim=0).T  # over so few neighbours in memory, it would take many times as long

    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        probabilities = {f"p_{i}": column for i, column in enumerate(predictions.T)}
        return {**probabilities, "score": predictions[:, -1] - predictions[:, 0]}

    def words(self, target: str, classes: Sequence[object]) -> OutputWords:
        return OutputWords(
            columns=", ".join(f"p_{i} for {value!r}" for i, value in enumerate(classes)),
            head=f"logits of the classes {list(classes)}",
            needed_width=f"the data has {self.num_classes} classes",
            predictions=f"[batch, {self.num_classes}]: the probabilities of the classes {list(classes)}.",
            onnx_name="probabilities",
            plain_code=".softmax(1)",
        )


class SquaredError(Objective):
    loss = DEFAULT_LOSS
    has_classes = False
    metric_names = ("loss", "r2")
    shown_metrics = ("train_loss", "val_loss", "val_r2")

    def errors(self, batch: ScoredBatch) -> Tensor:
        """Return the errors in units of the scale, with 0 for padding."""
        labels = batch.flat_labels
        return torch.where(labels.isnan(), 0, batch.flat_outputs.squeeze(-1) - labels / self.scale)

    def loss_of_members(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Take all members at once, since the labels broadcast over them."""
        return self.summed_loss(ScoredBatch(outputs, batch)) / len(outputs)

    def summed_loss(self, batch: ScoredBatch) -> Tensor:
        return self.errors(batch).square().sum()

    def label_losses(self, batch: ScoredBatch) -> Tensor:
        return self.errors(batch).square()

    def new_metrics(self) -> EpochMetrics:
        return RegressionMetrics(self.scale)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale

    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        return {"score": predictions[:, 0]}

    def words(self, target: str, classes: Sequence[object]) -> OutputWords:
        return OutputWords(
            columns=f"score is the predicted {target}",
            head=f"the predicted {target}",
            needed_width="a rank or a return needs one",
            predictions=f"[batch, 1]: the predicted {target}.",
            onnx_name="prediction",
            plain_code="",
        )


class Huber(SquaredError):
    loss = "huber"

    def summed_loss(self, batch: ScoredBatch) -> Tensor:
        """Return twice Huber's loss, so that it equals the squared error where errors are small."""
        errors = self.errors(batch)
        return 2 * torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="sum")

    def label_losses(self, batch: ScoredBatch) -> Tensor:
        errors = self.errors(batch)
        return 2 * torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


class NetSharpe(Objective):
    """Minus the Sharpe ratio after costs of holding stocks in proportion to their scores."""

    loss = "sharpe"
    has_classes = None
    is_for_portfolio = True
    metric_names = ("loss",)
    shown_metrics = ("train_loss", "val_loss")

    @property
    def width(self) -> int:
        return 1

    def training_plan(self, planner: Planner) -> EpochPlan:
        return planner.blocks_of_dates()

    def at_step(self, step: int) -> Objective:
        """Raise the costs from nothing over the first steps.

        Charging full costs from the first step would reward any steady ranking, even one that loses.
        """
        return replace(self, cost_bps=self.cost_bps * min(1.0, step / _STEPS_TO_FULL_COST))

    def summed_loss(self, batch: ScoredBatch) -> Tensor:
        """Return the loss of the whole block. A block is one step, and its plan does not have the loss divided."""
        if batch.block is None:
            raise UserError("--model.loss=sharpe needs the batches of a StockDataModule's training loader.")
        return -net_sharpe(batch.outputs[..., 0], batch.block, self.cost_bps)

    def new_metrics(self) -> EpochMetrics:
        return StepMetrics()

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale

    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        return {"score": predictions[:, 0]}

    def words(self, target: str, classes: Sequence[object]) -> OutputWords:
        meaning = "less its date's mean, is in proportion to the stock's weight"
        return OutputWords(
            columns=f"score, {meaning}",
            head="a score",
            needed_width="a score needs one",
            predictions=f"[batch, 1]: a score that, {meaning}.",
            onnx_name="score",
            plain_code="",
        )


ALL_OBJECTIVES: tuple[type[Objective], ...] = (CrossEntropy, SquaredError, Huber, NetSharpe)


def choose_objective(loss: str, num_classes: int, scale: float | None, cost_bps: float = DEFAULT_COST_BPS) -> Objective:
    """Return the objective that has this loss and suits the target."""
    has_classes = num_classes > 1
    for objective in ALL_OBJECTIVES:
        if objective.loss == loss and objective.has_classes in (has_classes, None):
            return objective(num_classes, scale or 1.0, cost_bps)
    suited = "a rank or a return" if has_classes else "classes"
    raise UserError(f"--model.loss is for {suited}. Remove it, or set --data.target.")
