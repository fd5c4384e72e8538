"""StockLSTM joins a network, a head, a task and an optimizer."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import fields
from itertools import pairwise
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import nn
from torch.nn import functional

from stocklstm import console
from stocklstm.config.options import ModelOptions
from stocklstm.errors import UserError
from stocklstm.hardware.memory import keep_freed_memory, require_room_for_weights
from stocklstm.metrics import EpochMetrics
from stocklstm.model.batch import Batch, ScoredBatch, require_time_major
from stocklstm.model.networks.base import Network
from stocklstm.model.networks.custom import Custom, named_by_checkpoint
from stocklstm.model.networks.feed_forward import Linear, Mlp
from stocklstm.model.networks.fused.choice import Kernel
from stocklstm.model.networks.gru import Gru
from stocklstm.model.networks.lstm import Lstm
from stocklstm.model.optimizer import AdamW
from stocklstm.objectives import Objective, choose_objective
from stocklstm.storage import plain, stamp

WARM_UP_SHARE = 0.05
_NETWORKS: dict[str, type[Network]] = {"lstm": Lstm, "gru": Gru, "mlp": Mlp, "linear": Linear}
ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "gelu": nn.GELU, "elu": nn.ELU}
ACTIVATIONS |= {"tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "none": nn.Identity}
SCHEDULES = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


class StockLSTM(LightningModule):
    """An LSTM, or another network, that predicts a stock's forward return from its recent days.

    It takes the `model.` keys of a config, which docs/options.md explains. `num_features`, `num_classes` (1 for a rank
    or a return), `look_back`, `longest_sequence` and `target_scale` come from the data module, unless the first two are
    given. Inputs are time-major: [days, batch, features].
    """

    def __init__(
        self,
        hidden_size: int = 72,
        num_layers: int = 3,
        dropout: float = 0.0,
        head_sizes: Sequence[int] = (),
        layout: Literal["dense", "packed"] = "dense",
        pad_features_to: int = 8,
        learning_rate: float = 0.003,
        weight_decay: float = 0.0,
        schedule: Literal["constant", "linear", "cosine"] | None = "constant",
        num_features: int | None = None,
        num_classes: int | None = None,
        kernel: Literal["auto", "fused", "torch"] = "auto",
        network: str = "lstm",
        loss: Literal["squared", "huber"] = "squared",
        head_activation: str = "relu",
        look_back: int | None = None,
        longest_sequence: int | None = None,
        target_scale: float | None = None,
    ) -> None:
        super().__init__()
        head_sizes, schedule = list(head_sizes), schedule or "constant"
        self.save_hyperparameters()
        self.hparams.update({name: plain(value) for name, value in self.hparams.items()})
        ModelOptions(**{each.name: self.hparams[each.name] for each in fields(ModelOptions)})  # it checks the values
        self.network: Network = _NETWORKS.get(network, Custom)(self.hparams)
        # `prepare_kernel` sets it, so that a short last micro-batch does not switch to another kernel.
        self.micro_batch_size: int | None = None
        self._total_steps, self._sets_learning_rate = 0.0, True
        # The state of the data module used in training. Any later one must take its scaler and order of features.
        self._trained_data: dict[str, Any] | None = None
        if num_features and num_classes:
            self._build()

    @classmethod
    def load_from_checkpoint(cls, *args: Any, **kwargs: Any) -> Any:
        """As Lightning's. A network of your own must be named again, with `network=`."""
        token = named_by_checkpoint.set("network" not in kwargs)
        try:
            return super().load_from_checkpoint(*args, **kwargs)
        finally:
            named_by_checkpoint.reset(token)

    def _stock_data(self) -> Any:
        """The trainer's StockDataModule, or None. Found by its methods, since the model does not import the data."""
        data = getattr(self.trainer, "datamodule", None)
        return data if hasattr(data, "use_fitted_state") else None

    def setup(self, stage: str) -> None:
        data = self._stock_data()
        if self._trained_data and data is not None:
            data.use_fitted_state(self._trained_data)
        if not hasattr(self, "head"):
            if data is None:
                raise UserError("StockLSTM needs a StockDataModule, or the arguments num_features and num_classes.")
            self.hparams.update(data.model_arguments())
            self._build()
        keep_freed_memory()

    def _build(self) -> None:
        options = self.hparams
        features, classes = int(options["num_features"]), int(options["num_classes"])
        self.objective = choose_objective(options["loss"], classes, options["target_scale"])
        sizes = [self.network.width, *options["head_sizes"], self.task.width]
        require_room_for_weights(self.network.count_weights(features) + sum(map(math.prod, pairwise(sizes))))
        self.add_module(self.network.attribute, self.network.build(features))
        sizes[0] = self.network.width  # a user's module shows its width only once it is built
        layers = [
            layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), ACTIVATIONS[options["head_activation"]]())
        ]
        self.head = nn.Sequential(*layers[:-1])
        self.train_scores, self.val_scores, self.test_scores = (self.task.new_metrics() for _ in range(3))

    @property
    def task(self) -> Objective:
        """Another name for `objective`."""
        return self.objective

    @property
    def state_width(self) -> int:
        return self.network.state_width

    def _network_module(self) -> nn.Module:
        return getattr(self, self.network.attribute)

    def forward(self, x: torch.Tensor, scored: int = 1) -> torch.Tensor:
        """[days, batch, features] to the logits of the last `scored` days, [scored, batch, classes]."""
        self._check_shape(x, scored)
        states = self.network.run(self._network_module(), x, scored, self.micro_batch_size)
        return self.head(functional.dropout(states, self.hparams["dropout"], self.training))

    def _check_shape(self, x: torch.Tensor, scored: int) -> None:
        features, wanted = self.hparams["num_features"], "StockLSTM takes time-major input, [days, batch, features]"
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return
        if x.dim() != 3 or x.shape[2] not in (features, features + -features % self.hparams["pad_features_to"]):
            raise UserError(f"{wanted}, with {features} features, and got {list(x.shape)}.")
        look_back = self._trained_data and self._trained_data["options"]["look_back"]
        if x.shape[1] == look_back and len(x) != look_back - 1 + scored:
            fix = "If this is batch-first, pass x.transpose(0, 1)."
            warnings.warn(f"{wanted}. It was trained on {look_back} days, and got {list(x.shape)}. {fix}", stacklevel=5)

    def kernel_for(self, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        return self.network.kernel(self._network_module(), device_type, dtype, sequences)

    def summed_loss(self, batch: Batch, scores: EpochMetrics | None = None) -> torch.Tensor:
        require_time_major(batch)
        scored = ScoredBatch(self(batch.x, len(batch.y)).float(), batch)
        loss = self.objective.summed_loss(scored)
        if scores is not None:
            scores.add(scored.flat_outputs, scored.flat_labels, loss.detach())
        return loss

    def batch_flops(self, batch: Batch) -> int:
        """The FLOPs of this batch's matrix products, forward and backward."""
        days, sequences, features = batch.x.shape
        per_day = self.network.weights_per_day(self._network_module(), features)
        per_label = sum(layer.weight.numel() for layer in self.head if isinstance(layer, nn.Linear))
        return 6 * (days * sequences * per_day + batch.y.numel() * per_label)

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        return self.summed_loss(batch, self.train_scores) * batch.weight

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.summed_loss(batch, self.val_scores)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.summed_loss(batch, self.test_scores)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> torch.Tensor:
        """Class probabilities as [samples, classes], or forecasts as [samples, 1], in the order of the table's rows."""
        wanted = getattr(batch, "wanted", None)
        logits = self(batch.x)[0] if wanted is None else self(batch.x, len(wanted)).transpose(0, 1)[wanted.T]
        return self.task.predictions(logits.float())

    def on_train_epoch_start(self) -> None:
        self.train_scores.reset()

    def on_validation_epoch_start(self) -> None:
        self.val_scores.reset()

    def on_test_epoch_start(self) -> None:
        self.test_scores.reset()

    def on_train_epoch_end(self) -> None:
        self._log_scores("train", self.train_scores)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val", self.val_scores)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", self.test_scores)

    def _log_scores(self, period: str, scores: EpochMetrics) -> None:
        values = scores.compute()
        self.require_finite(float(values["loss"]))
        self.log_dict({f"{period}_{name}": value for name, value in values.items()}, batch_size=1, sync_dist=True)

    def require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise UserError(
                f"The loss stopped being finite ({loss}) by step {self.global_step}. Lower --model.learning_rate, set "
                "--trainer.gradient_clip_val=1, scale with --data.scaling=robust, or try --trainer.precision=32-true."
            )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return AdamW(self.parameters(), self.hparams["learning_rate"], self.hparams["weight_decay"])

    def on_train_start(self) -> None:
        if isinstance(module := self._network_module(), nn.RNNBase):
            module.flatten_parameters()
        endless = self.trainer.max_epochs == -1 and self.trainer.max_steps == -1
        if endless and self.hparams["schedule"] != "constant":
            raise UserError("A schedule needs an end. Set --trainer.max_epochs, or --model.schedule=constant.")
        self._total_steps = self.trainer.estimated_stepping_batches
        # A subclass's own optimizer or scheduler keeps its own learning rate.
        is_ours = all(isinstance(each, AdamW) for each in self.trainer.optimizers)
        self._sets_learning_rate = is_ours and not self.trainer.lr_scheduler_configs
        if not self._sets_learning_rate and self.hparams["schedule"] != "constant":
            console.warn("model.schedule is not used, since the model has its own optimizer or scheduler.")
        if (data := self._stock_data()) is not None:
            self._trained_data = data.state_dict()

    def learning_rate_at(self, step: int) -> float:
        """A function of the step alone, so a resumed run follows its current options and length."""
        peak, schedule = self.hparams["learning_rate"], self.hparams["schedule"]
        if schedule == "constant":
            return peak
        warm_up = math.ceil(WARM_UP_SHARE * self._total_steps)
        if step < warm_up:
            return peak * (step + 1) / warm_up
        return peak * SCHEDULES[schedule]((step - warm_up) / max(1, self._total_steps - warm_up))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups if self._sets_learning_rate else ():
            group.update(lr=self.learning_rate_at(self.global_step), weight_decay=self.hparams["weight_decay"])

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Any = None,
    ) -> None:
        """Lightning refuses to clip for a fused optimizer under mixed precision, as its gradients are still scaled."""
        if not gradient_clip_val:
            return
        if scaler := getattr(self.trainer.precision_plugin, "scaler", None):
            scaler.unscale_(optimizer)
        by_value = gradient_clip_algorithm == GradClipAlgorithmType.VALUE
        (nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_)(self.parameters(), gradient_clip_val)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._trained_data = checkpoint.get("StockDataModule")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(stamp("checkpoint"))
