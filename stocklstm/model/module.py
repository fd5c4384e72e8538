"""StockLSTM, which joins a network, a head, an objective and an optimizer."""

from __future__ import annotations

import math
import warnings
from contextvars import ContextVar
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import nn
from torch.nn import functional

from stocklstm.common import console
from stocklstm.common.errors import UserError, must_be_named, suggestion
from stocklstm.common.storage import plain, stamp
from stocklstm.config.options import ModelOptions
from stocklstm.config.options.model import is_portfolio_loss
from stocklstm.hardware.memory import keep_freed_memory, require_room_for_weights
from stocklstm.model.custom_network import CustomNetwork
from stocklstm.model.kernel.choice import Kernel
from stocklstm.model.metrics import EpochMetrics
from stocklstm.model.networks import (
    BUILT_IN,
    Network,
    build_head,
    count_head_weights,
    cpu_compute_dtype,
    fits_fused_kernel,
    lone_linear_layer,
    run_fused,
)
from stocklstm.model.objectives import ScoredBatch, choose_objective
from stocklstm.model.optimizer import AdamW, scheduled_rate

if TYPE_CHECKING:
    from stocklstm.data.batches.batch import Batch

_TIME_MAJOR = "StockLSTM takes time-major input, [days, batch, features]"
# The keywords that the user gave to `load_from_checkpoint`, while it runs. Lightning does not tell the constructor
# that its other arguments come from a checkpoint.
_given_on_loading: ContextVar[set[str] | None] = ContextVar("given_on_loading", default=None)


class StockLSTM(LightningModule):
    """An LSTM, or another network, that predicts a stock's forward return from its recent days.

    It takes the `model.` keys of a config as keywords, which docs/options.md explains. `num_features`, `num_classes`
    (1 for a rank or a return), `look_back`, `longest_sequence`, `target_scale` and `set_of_features` come from the data
    module, unless the first two are given. Inputs are time-major: [days, batch, features].
    """

    head: nn.Sequential

    def __init__(
        self,
        *,
        num_features: int | None = None,
        num_classes: int | None = None,
        look_back: int | None = None,
        longest_sequence: int | None = None,
        target_scale: float | None = None,
        set_of_features: list[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        options = _with_defaults(options)
        self.save_hyperparameters()  # it reads `options` from this frame, and a subclass's arguments from theirs
        self.hparams.update({name: plain(value) for name, value in self.hparams.items()})  # for `weights_only`
        self.hparams["schedule"] = self.hparams["schedule"] or "constant"
        self._options = ModelOptions(**{name: self.hparams[name] for name in options})
        _require_named_by_user(self._options.network)

        # The kernel is chosen for this size, if it is set, so that a short last micro-batch does not switch kernels.
        self.micro_batch_size: int | None = None
        # The state of the data module used in training. Any later one must take its scaler and order of features.
        self._trained_data: dict[str, Any] | None = None
        self.label_losses: torch.Tensor | None = None  # of the latest batch of a validation or test
        # Both are settled when training starts.
        self._total_steps = 0.0
        self._sets_learning_rate = True
        if num_features and num_classes:
            self._build()

    @classmethod
    def load_from_checkpoint(cls, *args: Any, **kwargs: Any) -> Any:
        """Load a model as Lightning does. A network of your own must be named again, with `network=`."""
        token = _given_on_loading.set(set(kwargs))
        try:
            return super().load_from_checkpoint(*args, **kwargs)
        finally:
            _given_on_loading.reset(token)

    def setup(self, stage: str) -> None:
        """Build a model that was not given the data's sizes. Only then does it have weights."""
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
        """Return the trainer's StockDataModule, or None. It is known by a method, as the model imports no data."""
        data = getattr(self.trainer, "datamodule", None)
        return data if hasattr(data, "use_fitted_state") else None

    def _build(self) -> None:
        """Build the networks, heads, objective and metrics from the data's sizes."""
        hparams = self.hparams
        options = self._options
        _require_window_for_blocks(options, hparams["look_back"])
        kind = BUILT_IN.get(options.network, CustomNetwork)
        features = int(hparams["num_features"])
        network = kind(options, features, hparams["look_back"], hparams["longest_sequence"])
        self.member_columns = _columns_of_members(options, hparams["set_of_features"] or [""] * features)
        self._networks = [
            network
            if len(columns) == features
            else kind(options, len(columns), network.look_back, network.longest_sequence)
            for columns in self.member_columns
        ]
        objective = choose_objective(
            options.loss, int(hparams["num_classes"]), hparams["target_scale"], options.cost_bps
        )
        head_weights = count_head_weights(options.hidden_size, objective.width, options)
        require_room_for_weights(options.ensemble * (network.count_weights() + head_weights))

        # The first network and its head are the model's own, so that their weights have the same names in any run.
        if options.ensemble > 1:
            self.others = nn.ModuleList(nn.Module() for _ in range(options.ensemble - 1))
        for member, own, columns in zip(self.members, self._networks, self.member_columns, strict=True):
            module = own.build()
            member.add_module(own.attribute, module)
            member.head = build_head(own.output_width(module), objective.width, options)
            if columns[-1] >= len(columns):  # they are not simply the first ones
                member.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.network = network
        self.objective = objective
        self.train_scores = objective.new_metrics()
        self.val_scores = objective.new_metrics()
        self.test_scores = objective.new_metrics()

    @property
    def state_width(self) -> int:
        """The values that one day of one sequence has over all layers and members. It sizes micro-batches."""
        return self._options.hidden_size * self._options.num_layers * self._options.ensemble

    @property
    def members(self) -> list[Any]:
        """The members of the ensemble. Each holds a network and its `head`."""
        return [self, *getattr(self, "others", ())]

    def _network_module(self, member: Any = None) -> nn.Module:
        return getattr(member or self, self.network.attribute)

    def kernel_for(self, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        """Return the kernel of all members. It is the fused one only if that suits each."""
        kernels = [
            self.network.kernel(self._network_module(each), device_type, dtype, sequences) for each in self.members
        ]
        return next((kernel for kernel in kernels if kernel.name != "fused"), kernels[0])

    def batch_flops(self, batch: Batch) -> int:
        """Count the FLOPs of the batch's matrix products: for each use of a weight, two forward and four back."""
        days, sequences, _ = batch.x.shape
        pairs = zip(self._networks, self.members, strict=True)
        per_day = sum(own.weights_per_day(self._network_module(member), own.features) for own, member in pairs)
        per_label = sum(layer.weight.numel() for layer in self.head if isinstance(layer, nn.Linear))
        return 6 * (days * sequences * per_day + len(self.members) * batch.y.numel() * per_label)

    # The forward pass and the steps

    def forward(self, x: torch.Tensor, scored: int = 1) -> torch.Tensor:
        """Map [days, batch, features] to the head's outputs on the last `scored` days, [scored, batch, width].

        An ensemble gives one output, whose prediction is the mean of its members'.
        """
        self._check_shape(x, scored)
        return self._mean(self._outputs_of_members(x, scored))

    def _outputs_of_members(self, x: torch.Tensor, scored: int) -> torch.Tensor:
        """Return [members, scored, batch, width]."""
        members = self.members
        if self.network.may_be_fused and fits_fused_kernel(x, scored):
            dtype = cpu_compute_dtype(next(self._network_module().parameters()))
            if self.kernel_for("cpu", dtype, self.micro_batch_size or x.shape[1]).name == "fused":
                return self._fused_outputs(members, x, scored, dtype)
        pairs = zip(members, self._networks, strict=True)
        states = (self._states_of(member, network, x, scored) for member, network in pairs)
        return _stacked(list(map(self._through_head, members, states)))

    def _fused_outputs(self, members: list[Any], x: torch.Tensor, scored: int, dtype: torch.dtype) -> torch.Tensor:
        lstms = list(map(self._network_module, members))
        pairs = zip(self._networks, self.member_columns, strict=True)
        columns = [range(x.shape[2]) if network is self.network else own for network, own in pairs]
        heads = [lone_linear_layer(member.head) for member in members]
        if all(heads) and not (self.training and self.hparams["dropout"]):
            return run_fused(lstms, heads, columns, x, scored, dtype)
        return _stacked(list(map(self._through_head, members, run_fused(lstms, [], columns, x, scored, dtype))))

    def _states_of(self, member: Any, network: Network, x: torch.Tensor, scored: int) -> torch.Tensor:
        if network is not self.network:
            x = x.index_select(2, member.columns) if hasattr(member, "columns") else x[..., : network.features]
        return network.run(self._network_module(member), x, scored)

    def _through_head(self, member: Any, states: torch.Tensor) -> torch.Tensor:
        if states.dtype == torch.float64:  # a user's network may give that to a head in float32
            states = states.to(member.head[-1].weight.dtype)
        return member.head(functional.dropout(states, self.hparams["dropout"], self.training))

    def _mean(self, outputs: torch.Tensor) -> torch.Tensor:
        if self._options.ensemble == 1:
            return outputs.squeeze(0)
        return self.objective.mean_output(outputs.float())

    def _check_shape(self, x: torch.Tensor, scored: int) -> None:
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return
        features = self.hparams["num_features"]
        if x.dim() != 3 or x.shape[2] not in (features, self.network.padded_features):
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
        """Return the loss summed over the batch's labels, and count the batch into `scores`."""
        _require_time_major(batch)
        objective = self.objective.at_step(self.global_step)
        if self.training and self._options.ensemble > 1:
            # Each member learns from its own loss. On the loss of their mean, they would only be one wider network.
            outputs = self._outputs_of_members(batch.x, len(batch.y)).float()
            loss = objective.loss_of_members(outputs, batch)
            scored = ScoredBatch(self._mean(outputs.detach()), batch)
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
        """Return the `score` of `predict`, shaped like the labels, and count the batch into `metrics`."""
        _require_time_major(batch)
        scored = ScoredBatch(self(batch.x, len(batch.y)).float(), batch)
        if metrics is not None and not self.objective.is_for_portfolio:
            metrics.add(scored.flat_outputs, scored.flat_labels, self.objective.summed_loss(scored))
            self.label_losses = self.objective.label_losses(scored)
        predictions: Any = self.objective.predictions(scored.flat_outputs)
        score: Any = self.objective.columns(predictions)["score"]
        return score.view(batch.y.shape)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> torch.Tensor:
        """Return class probabilities as [samples, classes], or forecasts as [samples, 1], in the table's order."""
        wanted = getattr(batch, "wanted", None)
        if wanted is None:
            outputs = self(batch.x)[0]
        else:
            by_sequence = self(batch.x, len(wanted)).transpose(0, 1)
            outputs = by_sequence[wanted.T]
        return self.objective.predictions(outputs.float())

    # Lightning's hooks

    def on_train_start(self) -> None:
        self._start_schedule()
        self._networks[0].check_for_training(is_new=self.global_step == 0)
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

    # The optimizer. Its options are read from `hparams`, where Lightning's Tuner changes them.

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return AdamW(self.parameters(), self.hparams["learning_rate"], self.hparams["weight_decay"])

    def _start_schedule(self) -> None:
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
        """Set the learning rate. The weight decay is set too, or a resumed optimizer would keep its old one."""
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
        """Unscale and clip the gradients, which Lightning refuses to do for a fused optimizer in mixed precision."""
        if not gradient_clip_val:
            return
        loss_scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if loss_scaler:
            loss_scaler.unscale_(optimizer)
        if gradient_clip_algorithm == GradClipAlgorithmType.VALUE:
            nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        else:
            nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """Return every `model.` option by name, and refuse an unknown one.

    An unknown one in a checkpoint is dropped instead, since a subclass may have saved it.
    """
    defaults = {each.name: each.default for each in fields(ModelOptions)}
    unknown = [name for name in options if name not in defaults]
    if unknown and _given_on_loading.get() is None:
        raise UserError(f"StockLSTM has no option {unknown[0]!r}.{suggestion(unknown[0], list(defaults))}")
    return {name: plain(options.get(name, default)) for name, default in defaults.items()}


def _columns_of_members(options: ModelOptions, set_of_features: list[str]) -> list[list[int]]:
    """Return the features that each member reads. One whose sets the data lacks reads all."""
    everything = list(range(len(set_of_features)))
    if not options.member_sets or options.ensemble == 1:
        return [everything] * options.ensemble
    by_sets = [[place for place in everything if set_of_features[place] in ("", *sets)] for sets in options.member_sets]
    return [by_sets[number % len(by_sets)] or everything for number in range(options.ensemble)]


def _require_named_by_user(network: str) -> None:
    """Refuse a class path that only a checkpoint names, since importing it would run code."""
    given = _given_on_loading.get()
    if network not in BUILT_IN and given is not None and "network" not in given:
        raise UserError(f"This checkpoint: {must_be_named(network)}, or network= in Python.")


def _require_window_for_blocks(options: ModelOptions, look_back: int | None) -> None:
    """Refuse a network with a memory where a block would teach it earlier days that it is never scored with."""
    if is_portfolio_loss(options.loss) and look_back == 1 and options.network not in ("mlp", "linear"):
        raise UserError("--model.loss=sharpe with a look_back of 1 needs --model.network=mlp or linear.")


def _stacked(outputs: list[torch.Tensor]) -> torch.Tensor:
    """Stack without copying a single one."""
    return torch.stack(outputs) if len(outputs) > 1 else outputs[0].unsqueeze(0)


def _require_time_major(batch: Batch) -> None:
    """Refuse what a plain DataLoader gives, which is a list of batch-first tensors."""
    if isinstance(batch, list | tuple) or batch.y.shape[1:] != batch.x.shape[1:2]:
        wanted = "an object with x as [days, batch, features], y as [scored days, batch], and a weight"
        raise UserError(f"StockLSTM is time-major: a batch is {wanted}. StockDataModule serves those.")
