"""StockLSTM joins a network, a head and an objective."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from stocklstm.config.options import ModelOptions
from stocklstm.errors import UserError
from stocklstm.hardware.memory import keep_freed_memory, require_room_for_weights
from stocklstm.metrics import EpochMetrics
from stocklstm.model.arguments import complete_hparams, known_options, loading_checkpoint, options_in
from stocklstm.model.batch import Batch, ScoredBatch, require_time_major
from stocklstm.model.head import build_head, count_head_weights
from stocklstm.model.networks.base import DataSizes, padded_features
from stocklstm.model.networks.choice import choose_network
from stocklstm.model.networks.fused.choice import Kernel
from stocklstm.model.schedule import ScheduledModule
from stocklstm.objectives import Objective, choose_objective, is_portfolio_loss
from stocklstm.storage import stamp

_TIME_MAJOR = "StockLSTM takes time-major input, [days, batch, features]"


class StockLSTM(ScheduledModule):
    """An LSTM, or another network, that predicts a stock's forward return from its recent days.

    It takes the `model.` keys of a config, which docs/options.md explains. `num_features`, `num_classes` (1 for a rank
    or a return), `look_back`, `longest_sequence` and `target_scale` come from the data module, unless the first two are
    given. Inputs are time-major: [days, batch, features].
    """

    head: nn.Sequential

    # Programs may pass these by position, so their order is fixed. Any other option arrives in `options`.
    def __init__(
        self,
        hidden_size: int = ModelOptions.hidden_size,
        num_layers: int = ModelOptions.num_layers,
        dropout: float = ModelOptions.dropout,
        head_sizes: Sequence[int] = ModelOptions.head_sizes,
        layout: str = ModelOptions.layout,
        pad_features_to: int = ModelOptions.pad_features_to,
        learning_rate: float = ModelOptions.learning_rate,
        weight_decay: float = ModelOptions.weight_decay,
        schedule: str | None = ModelOptions.schedule,
        num_features: int | None = None,
        num_classes: int | None = None,
        kernel: str = ModelOptions.kernel,
        network: str = ModelOptions.network,
        loss: str = ModelOptions.loss,
        head_activation: str = ModelOptions.head_activation,
        look_back: int | None = None,
        longest_sequence: int | None = None,
        target_scale: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        # save_hyperparameters reads the arguments from these local variables, so the two must keep their names.
        head_sizes = list(head_sizes)
        options = known_options(options)
        self.save_hyperparameters()
        self.hparams["schedule"] = self.hparams["schedule"] or "constant"
        self.network = choose_network(options_in(self.hparams))
        self.hparams.update(complete_hparams(self.hparams, self.network.options))

        # The kernel is chosen for this size, if it is set, so that a short last micro-batch does not switch kernels.
        self.micro_batch_size: int | None = None
        # The state of the data module used in training. Any later one must take its scaler and order of features.
        self._trained_data: dict[str, Any] | None = None
        if num_features and num_classes:
            self._build()

    @classmethod
    def load_from_checkpoint(cls, *args: Any, **kwargs: Any) -> Any:
        """As Lightning's. A network of your own must be named again, with `network=`."""
        with loading_checkpoint(network_is_given="network" in kwargs):
            return super().load_from_checkpoint(*args, **kwargs)

    def setup(self, stage: str) -> None:
        """A model that was not given the data's sizes gets them here, and only then has weights."""
        data = self._stock_data()
        if self._trained_data and data is not None:
            data.use_fitted_state(self._trained_data)
        if not hasattr(self, "head"):
            if data is None:
                raise UserError("StockLSTM needs a StockDataModule, or the arguments num_features and num_classes.")
            self.hparams.update(data.model_arguments())
            self._build()
        keep_freed_memory()

    def _stock_data(self) -> Any:
        """The trainer's StockDataModule, or None. Found by its methods, since the model does not import the data."""
        data = getattr(self.trainer, "datamodule", None)
        return data if hasattr(data, "use_fitted_state") else None

    def _build(self) -> None:
        """Make all that depends on the data's sizes, which `hparams` holds by then."""
        hparams = self.hparams
        network = self.network
        options = network.options
        _require_window_for_blocks(options, hparams["look_back"])
        sizes = DataSizes(int(hparams["num_features"]), hparams["look_back"], hparams["longest_sequence"])
        objective = choose_objective(
            options.loss, int(hparams["num_classes"]), hparams["target_scale"], options.cost_bps
        )
        head_weights = count_head_weights(options.hidden_size, objective.width, options)
        require_room_for_weights(options.ensemble * (network.count_weights(sizes) + head_weights))

        # The first network and its head are the model's own, so that their weights have the same names in any run.
        if options.ensemble > 1:
            self.others = nn.ModuleList(nn.Module() for _ in range(options.ensemble - 1))
        for member in self.members:
            module = network.build(sizes)
            member.add_module(network.attribute, module)
            member.head = build_head(network.output_width(module, sizes), objective.width, options)
        self.objective = objective
        self.train_scores = objective.new_metrics()
        self.val_scores = objective.new_metrics()
        self.test_scores = objective.new_metrics()

    @property
    def task(self) -> Objective:
        """Another name for `objective`."""
        return self.objective

    @property
    def state_width(self) -> int:
        return self.network.state_width * self.network.options.ensemble

    @property
    def members(self) -> list[Any]:
        """Of the ensemble. Each holds a network and its `head`."""
        return [self, *getattr(self, "others", ())]

    def _network_module(self, member: Any = None) -> nn.Module:
        return getattr(member or self, self.network.attribute)

    def kernel_for(self, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        return self.network.kernel(self._network_module(), device_type, dtype, sequences)

    def batch_flops(self, batch: Batch) -> int:
        """The FLOPs of this batch's matrix products: for each use of a weight, two forward and four backward."""
        days, sequences, features = batch.x.shape
        per_day = self.network.weights_per_day(self._network_module(), features)
        per_label = sum(layer.weight.numel() for layer in self.head if isinstance(layer, nn.Linear))
        return 6 * len(self.members) * (days * sequences * per_day + batch.y.numel() * per_label)

    def forward(self, x: torch.Tensor, scored: int = 1) -> torch.Tensor:
        """[days, batch, features] to the head's outputs on the last `scored` days, [scored, batch, width].

        An ensemble gives one output, whose prediction is the mean of its members'.
        """
        self._check_shape(x, scored)
        return self._mean([self._outputs_of(member, x, scored) for member in self.members])

    def _outputs_of(self, member: Any, x: torch.Tensor, scored: int) -> torch.Tensor:
        states = self.network.run(self._network_module(member), x, scored, self.micro_batch_size)
        if states.dtype == torch.float64:  # a user's network may give that to a head in float32
            states = states.to(member.head[-1].weight.dtype)
        return member.head(functional.dropout(states, self.hparams["dropout"], self.training))

    def _mean(self, outputs: list[torch.Tensor]) -> torch.Tensor:
        if len(outputs) == 1:
            return outputs[0]
        return self.objective.mean_output(torch.stack(outputs).float())

    def _check_shape(self, x: torch.Tensor, scored: int) -> None:
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return
        features = self.hparams["num_features"]
        if x.dim() != 3 or x.shape[2] not in (features, padded_features(features, self.network.options)):
            raise UserError(f"{_TIME_MAJOR}, with {features} features, and got {list(x.shape)}.")
        if not self._trained_data:
            return
        look_back = self._trained_data["options"]["look_back"]
        looks_batch_first = x.shape[1] == look_back and len(x) != look_back - 1 + scored
        if looks_batch_first:
            cause = f"It was trained on {look_back} days, and got {list(x.shape)}"
            fix = "If this is batch-first, pass x.transpose(0, 1)."
            warnings.warn(f"{_TIME_MAJOR}. {cause}. {fix}", stacklevel=5)  # the line that called the model

    def summed_loss(self, batch: Batch, scores: EpochMetrics | None = None) -> torch.Tensor:
        """The loss summed over the batch's labels. The batch is also counted into `scores`."""
        require_time_major(batch)
        objective = self.objective.at_step(self.global_step)
        if self.training and self.network.options.ensemble > 1:
            # Each member learns from its own loss. On the loss of their mean, they would only be one wider network.
            outputs = [self._outputs_of(member, batch.x, len(batch.y)).float() for member in self.members]
            loss = torch.stack([objective.summed_loss(ScoredBatch(each, batch)) for each in outputs]).mean()
            scored = ScoredBatch(self._mean([each.detach() for each in outputs]), batch)
        else:
            scored = ScoredBatch(self(batch.x, len(batch.y)).float(), batch)
            loss = objective.summed_loss(scored)
        if scores is not None:
            scores.add(scored.flat_outputs, scored.flat_labels, loss.detach())
        return loss

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        return self.summed_loss(batch, self.train_scores) * batch.weight

    def validation_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        return self.ranking_scores(batch, self.val_scores)

    def test_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        return self.ranking_scores(batch, self.test_scores)

    def ranking_scores(self, batch: Batch, metrics: EpochMetrics | None = None) -> torch.Tensor:
        """The `score` of `predict`, shaped like the labels. The batch is also counted into `metrics`."""
        require_time_major(batch)
        scored = ScoredBatch(self(batch.x, len(batch.y)).float(), batch)
        if metrics is not None and not self.objective.is_for_portfolio:
            metrics.add(scored.flat_outputs, scored.flat_labels, self.objective.summed_loss(scored))
        predictions: Any = self.objective.predictions(scored.flat_outputs)
        score: Any = self.objective.columns(predictions)["score"]
        return score.view(batch.y.shape)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> torch.Tensor:
        """Class probabilities as [samples, classes], or forecasts as [samples, 1], in the order of the table's rows."""
        wanted = getattr(batch, "wanted", None)
        if wanted is None:
            outputs = self(batch.x)[0]
        else:
            by_sequence = self(batch.x, len(wanted)).transpose(0, 1)
            outputs = by_sequence[wanted.T]
        return self.objective.predictions(outputs.float())

    def on_train_start(self) -> None:
        super().on_train_start()
        self.network.check_for_training(is_new=self.global_step == 0)
        for module in map(self._network_module, self.members):
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()  # cuDNN wants them in one block of memory
        data = self._stock_data()
        if data is not None:
            self._trained_data = data.state_dict()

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
        if period != "train" and self.objective.is_for_portfolio:
            return  # no batch gives that loss. `fit`, `validate` and `test` log it, from all scores.
        values = scores.compute()
        self.require_finite(float(values["loss"]))
        self.log_dict({f"{period}_{name}": value for name, value in values.items()}, batch_size=1, sync_dist=True)

    def require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise UserError(
                f"The loss stopped being finite ({loss}) by step {self.global_step}. Lower --model.learning_rate, set "
                "--trainer.gradient_clip_val=1, scale with --data.scaling=robust, or try --trainer.precision=32-true."
            )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._trained_data = checkpoint.get("StockDataModule")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(stamp("checkpoint"))


def _require_window_for_blocks(options: ModelOptions, look_back: int | None) -> None:
    """In a block of dates, a network with a memory would learn from earlier days that it is never scored with."""
    if is_portfolio_loss(options.loss) and look_back == 1 and options.network not in ("mlp", "linear"):
        raise UserError("--model.loss=sharpe with a look_back of 1 needs --model.network=mlp or linear.")
