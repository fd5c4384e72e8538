"""What a model is trained for. `data.target` chooses the labels, and with `model.loss` it chooses the objective.

To add one, subclass `Target` or `Objective` and list it at the end of this file. The options take their choices from
those lists, and `--help` must not wait for torch, so torch is imported only inside the methods that need it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from stocklstm.errors import UserError, require_one_of

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from stocklstm.data.table import Table
    from stocklstm.data.windows.planner import EpochPlan, Planner
    from stocklstm.data.windows.targets import Outcomes
    from stocklstm.metrics import EpochMetrics
    from stocklstm.model.batch import ScoredBatch

DEFAULT_LOSS = "squared"
DEFAULT_COST_BPS = 10.0
_STEPS_TO_FULL_COST = 50
_LEAST_PROBABILITY = 1e-30  # keeps its log finite


class Target(ABC):
    """What the labels are. It needs no model, so the data can be prepared without one."""

    name: ClassVar[str]  # the value of `data.target`
    has_classes: ClassVar[bool] = False  # whether the table's label column holds classes, or else returns
    padding: ClassVar[float] = math.nan  # stands for a label that is missing, or that is not to be scored

    @abstractmethod
    def values(self, outcomes: Outcomes) -> np.ndarray:
        """The label of each row of the table."""

    def scale(self, outcomes: Outcomes, stop_day: int) -> float:
        """The labels' typical size before that day. The head works in units of it."""
        return 1.0

    def require_suitable(self, table: Table, from_checkpoint: bool) -> None:  # noqa: B027
        """Refuse a table that cannot have such labels. One that is read for a trained model may need no labels."""


class Classes(Target):
    name = "classes"
    has_classes = True
    padding = -1

    def values(self, outcomes: Outcomes) -> np.ndarray:
        return outcomes.classes()


class Rank(Target):
    name = "rank"

    def values(self, outcomes: Outcomes) -> np.ndarray:
        return outcomes.ranked(outcomes.returns())

    def require_suitable(self, table: Table, from_checkpoint: bool) -> None:
        has_enough_stocks = len(table.ids) > 1 or from_checkpoint
        if not table.dates or not has_enough_stocks:
            raise UserError(f"{table.source}: ranks need dates, and several stocks. Set --data.target=return.")


class Return(Target):
    name = "return"

    def values(self, outcomes: Outcomes) -> np.ndarray:
        return outcomes.returns()

    def scale(self, outcomes: Outcomes, stop_day: int) -> float:
        """Returns grow with the horizon. In these units, one learning rate suits any horizon."""
        return outcomes.typical_size(outcomes.returns(), stop_day)


@dataclass(frozen=True)
class OutputWords:
    """What the commands say about a model's outputs."""

    columns: str  # `predict`: what its columns mean
    head: str  # `import`: what the head is taken to give
    needed_width: str  # `import`: why a head of another width is refused
    predictions: str  # `export`: the shape and the meaning of the exported model's output
    onnx_name: str  # `export`: the name of that output
    plain_code: str  # `export`: the Python to append to the head's output, once the scale is in its weights


@dataclass(frozen=True)
class Objective(ABC):
    """How a model learns its labels, and what its outputs mean."""

    loss: ClassVar[str]  # the value of `model.loss`
    has_classes: ClassVar[bool | None]  # it suits the targets whose `has_classes` is the same; None suits all
    # Its scores are weights and forecast nothing, and a validation's loss is minus their Sharpe ratio.
    is_for_portfolio: ClassVar[bool] = False
    metric_names: ClassVar[tuple[str, ...]]  # metrics.csv has each of these for training and for validation
    shown_metrics: ClassVar[tuple[str, ...]]  # the columns of metrics.csv that the terminal shows after an epoch

    num_classes: int  # 1 for a target without classes
    scale: float  # from `Target.scale`
    cost_bps: float = DEFAULT_COST_BPS

    @property
    def width(self) -> int:
        """The number of the head's outputs."""
        return self.num_classes

    def training_plan(self, planner: Planner) -> EpochPlan:
        """How the samples of an epoch are drawn into batches."""
        return planner.single_sequences()

    @abstractmethod
    def summed_loss(self, batch: ScoredBatch) -> Tensor:
        """The sum over the labels that are not padding. The model divides it by their number in the whole step."""

    def at_step(self, step: int) -> Objective:
        """What it trains on at this step."""
        return self

    def mean_output(self, outputs: Tensor) -> Tensor:
        """[networks, ..., width] as the one output whose prediction is the mean of theirs."""
        return outputs.mean(dim=0)

    @abstractmethod
    def new_metrics(self) -> EpochMetrics: ...

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """The head's [samples, width] in a form that several models can be averaged in, such as probabilities."""

    @abstractmethod
    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of `predict`. One is `score`, by which the report ranks stocks."""

    @abstractmethod
    def words(self, target: str, classes: Sequence[object]) -> OutputWords: ...


class CrossEntropy(Objective):
    loss = DEFAULT_LOSS  # classes have only this loss, so the default of `model.loss` selects it, despite its name
    has_classes = True
    metric_names = ("loss", "accuracy", "mcc")
    shown_metrics = ("train_loss", "val_loss", "val_accuracy", "val_mcc")

    def summed_loss(self, batch: ScoredBatch) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(batch.flat_outputs, batch.flat_labels, ignore_index=Classes.padding, reduction="sum")

    def mean_output(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1).mean(dim=0).clamp(min=_LEAST_PROBABILITY).log()

    def new_metrics(self) -> EpochMetrics:
        from stocklstm.metrics import ClassMetrics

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
        """In units of the scale, and 0 for padding."""
        import torch

        labels = batch.flat_labels
        return torch.where(labels.isnan(), 0, batch.flat_outputs[:, 0] - labels / self.scale)

    def summed_loss(self, batch: ScoredBatch) -> Tensor:
        return self.errors(batch).square().sum()

    def new_metrics(self) -> EpochMetrics:
        from stocklstm.metrics import RegressionMetrics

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
        """Doubled, so that it equals the squared error where errors are small."""
        import torch

        errors = self.errors(batch)
        return 2 * torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="sum")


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
        """Costs rise from nothing at first. At once, they would reward any steady ranking, even one that loses."""
        return replace(self, cost_bps=self.cost_bps * min(1.0, step / _STEPS_TO_FULL_COST))

    def summed_loss(self, batch: ScoredBatch) -> Tensor:
        """Of the whole block, which is a step: its plan does not have it divided."""
        from stocklstm.portfolio_loss import net_sharpe

        if batch.block is None:
            raise UserError("--model.loss=sharpe needs the batches of a StockDataModule's training loader.")
        return -net_sharpe(batch.outputs[..., 0], batch.block, self.cost_bps)

    def new_metrics(self) -> EpochMetrics:
        from stocklstm.metrics import StepMetrics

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


ALL_TARGETS: tuple[Target, ...] = (Classes(), Rank(), Return())
ALL_OBJECTIVES: tuple[type[Objective], ...] = (CrossEntropy, SquaredError, Huber, NetSharpe)

TARGETS: tuple[str, ...] = tuple(target.name for target in ALL_TARGETS)
LOSSES: tuple[str, ...] = tuple(dict.fromkeys(objective.loss for objective in ALL_OBJECTIVES))


def target_named(name: str) -> Target:
    require_one_of("data.target", name, TARGETS)
    return ALL_TARGETS[TARGETS.index(name)]


def is_portfolio_loss(loss: str) -> bool:
    return any(objective.loss == loss and objective.is_for_portfolio for objective in ALL_OBJECTIVES)


def choose_objective(loss: str, num_classes: int, scale: float | None, cost_bps: float = DEFAULT_COST_BPS) -> Objective:
    has_classes = num_classes > 1
    for objective in ALL_OBJECTIVES:
        if objective.loss == loss and objective.has_classes in (has_classes, None):
            return objective(num_classes, scale or 1.0, cost_bps)
    suited = "a rank or a return" if has_classes else "classes"
    raise UserError(f"--model.loss is for {suited}. Remove it, or set --data.target.")
