"""StockLSTM: the network, its loss, its metrics and its optimizer."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, Protocol

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from stocklstm.allocator import keep_freed_memory
from stocklstm.errors import UserError, require_at_least, require_one_of
from stocklstm.fused.choice import KERNELS, Kernel, choose_kernel
from stocklstm.metrics import Scores
from stocklstm.optimizer import AdamW
from stocklstm.storage import plain, stamp

CHECKPOINT_VERSION = 1
WARM_UP_SHARE = 0.05
SCHEDULES = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}
SHAPE_KEYS = ("hidden_size", "num_layers", "head_sizes", "pad_features_to")


class Batch(Protocol):
    x: torch.Tensor  # [T, B, features]
    y: torch.Tensor  # [K, B], labels of the last K steps; -1 is padding
    weight: float
    wanted: torch.Tensor | None  # [K, B], the steps to predict; None for the last of each sequence


class StockLSTM(LightningModule):
    """An LSTM that classifies a stock's forward return from its recent days.

    Args:
        hidden_size: Units in each LSTM layer.
        num_layers: LSTM layers.
        dropout: Dropout between the LSTM layers and before the head.
        head_sizes: Hidden layers between the LSTM and the classes, such as [24,12,6].
        layout: Feed the LSTM a dense tensor or a PackedSequence. They choose different cuDNN kernels.
        pad_features_to: Add zero inputs up to a multiple of this, for tensor cores. 1 adds none.
        learning_rate: Adam's learning rate, at its peak if there is a schedule.
        weight_decay: Decoupled weight decay, as in AdamW.
        schedule: linear and cosine warm up over 5% of the steps, then decay to zero.
        num_features: Inputs a day. Default: taken from the data module.
        num_classes: Default: taken from the data module.
        kernel: What runs the LSTM on a CPU: our fused kernel or torch's. auto goes by the hardware and the shape.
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
    ) -> None:
        super().__init__()
        head_sizes, schedule = list(head_sizes), schedule or "constant"
        require_at_least(1, "model.", hidden_size=hidden_size, num_layers=num_layers, pad_features_to=pad_features_to)
        require_at_least(1, "model.", head_sizes=min(head_sizes, default=1))
        require_at_least(0, "model.", learning_rate=learning_rate, weight_decay=weight_decay)
        require_one_of("model.layout", layout, ("dense", "packed"))
        require_one_of("model.schedule", schedule, SCHEDULES)
        require_one_of("model.kernel", kernel, KERNELS)
        if not 0 <= dropout < 1:
            raise UserError(f"--model.dropout is {dropout}. Give a number from 0 to below 1.")
        self.save_hyperparameters()
        self.hparams.update({name: plain(value) for name, value in self.hparams.items()})
        self.state_width = int(hidden_size * num_layers)  # the data module sizes micro-batches by it
        self.sequences_per_pass: int | None = None  # if a run says so, a short batch does not switch the kernel
        self._total_steps = 0.0
        # The weights fit one scaler and one order of features, whichever data module they meet later.
        self._trained_data: dict[str, Any] | None = None
        if num_features and num_classes:
            self._build(int(num_features), int(num_classes))

    def _stock_data(self) -> Any:
        """The trainer's StockDataModule, or None. Found by its methods, since the model does not import the data."""
        data = getattr(self.trainer, "datamodule", None)
        return data if hasattr(data, "take_scaler") else None

    def setup(self, stage: str) -> None:
        data = self._stock_data()
        if self._trained_data and data is not None:
            data.take_scaler(self._trained_data)
        if not hasattr(self, "lstm"):
            if data is None:
                raise UserError("StockLSTM needs a StockDataModule, or the arguments num_features and num_classes.")
            self._build(data.num_features, data.num_classes)
        keep_freed_memory()

    def _build(self, num_features: int, num_classes: int) -> None:
        options = self.hparams
        options.update(num_features=num_features, num_classes=num_classes)
        inputs = num_features + -num_features % options["pad_features_to"]
        between = options["dropout"] if options["num_layers"] > 1 else 0.0
        self.lstm = nn.LSTM(inputs, options["hidden_size"], options["num_layers"], dropout=between)
        sizes = [options["hidden_size"], *options["head_sizes"], num_classes]
        layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
        self.head = nn.Sequential(*layers[:-1])
        self.train_scores, self.val_scores, self.test_scores = (Scores(num_classes) for _ in range(3))

    def forward(self, x: torch.Tensor, scored: int = 1) -> torch.Tensor:
        """[T, B, features] to the logits of the last `scored` steps, [scored, B, classes]."""
        if x.is_cpu and scored > 0 and self.hparams["kernel"] != "torch" and (dtype := self._fused_dtype(x)):
            # Imported here, so that a run on a GPU never loads Numba.
            from stocklstm.fused.lstm import HAS_BF16_DOT, fused_lstm

            states = fused_lstm(self.lstm, x, min(scored, len(x)), bf16=HAS_BF16_DOT and dtype == torch.bfloat16)
        else:
            states = self._torch_lstm(x)[-scored:]
        return self.head(functional.dropout(states, self.hparams["dropout"], self.training))

    def kernel_for(self, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        return choose_kernel(self.hparams["kernel"], self.lstm, device_type, dtype, sequences)

    def _fused_dtype(self, x: torch.Tensor) -> torch.dtype | None:
        """What the fused kernel is to compute in, or None if this input is for torch's."""
        if not _is_plain_input(x, self.lstm.input_size):
            return None
        dtype = next(self.lstm.parameters()).dtype
        if dtype == torch.float32 and torch.is_autocast_enabled("cpu"):
            dtype = torch.get_autocast_dtype("cpu")
        return dtype if self.kernel_for("cpu", dtype, self.sequences_per_pass or x.shape[1]).name == "fused" else None

    def _torch_lstm(self, x: torch.Tensor) -> torch.Tensor:
        steps, batch, features = x.shape
        if features < self.lstm.input_size:
            x = functional.pad(x, (0, self.lstm.input_size - features))
        if self.hparams["layout"] == "packed":
            # All sequences are equally long, so packing is a view. cuDNN wants the sizes on the CPU.
            packed = PackedSequence(x.reshape(steps * batch, -1), torch.full((steps,), batch, device="cpu"))
            return self.lstm(packed)[0].data.view(steps, batch, -1)
        return self.lstm(x)[0]

    def summed_loss(self, batch: Batch, scores: Scores | None = None) -> torch.Tensor:
        logits = self(batch.x, len(batch.y)).flatten(0, 1).float()
        labels = batch.y.view(-1)
        loss = functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
        if scores is not None:
            scores.add(logits, labels, loss.detach())
        return loss

    def batch_flops(self, batch: Batch) -> int:
        """Of the matrix products, forward and backward, without the padded inputs."""
        hidden, layers = self.lstm.hidden_size, self.lstm.num_layers
        per_day = 4 * hidden * (batch.x.shape[2] + (2 * layers - 1) * hidden)
        per_label = sum(layer.weight.numel() for layer in self.head if isinstance(layer, nn.Linear))
        return 6 * (batch.x.shape[0] * batch.x.shape[1] * per_day + batch.y.numel() * per_label)

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        return self.summed_loss(batch, self.train_scores) * batch.weight

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.summed_loss(batch, self.val_scores)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.summed_loss(batch, self.test_scores)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> torch.Tensor:
        """Class probabilities, [samples, classes], in the order of the table's rows."""
        wanted = getattr(batch, "wanted", None)
        logits = self(batch.x)[0] if wanted is None else self(batch.x, len(wanted)).transpose(0, 1)[wanted.T]
        return logits.float().softmax(dim=1)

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

    def _log_scores(self, period: str, scores: Scores) -> None:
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
        self.lstm.flatten_parameters()
        endless = self.trainer.max_epochs == -1 and self.trainer.max_steps == -1
        if endless and self.hparams["schedule"] != "constant":
            raise UserError("A schedule needs an end. Set --trainer.max_epochs, or --model.schedule=constant.")
        self._total_steps = self.trainer.estimated_stepping_batches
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
        for group in optimizer.param_groups:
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
        checkpoint.update(stamp("checkpoint", CHECKPOINT_VERSION))


def _is_plain_input(x: torch.Tensor, inputs: int) -> bool:
    """Tracing, export and torch.func cannot see into the fused kernel, and torch has the errors for a wrong shape."""
    transformed = torch.jit.is_tracing() or torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    return not transformed and x.dim() == 3 and x.numel() > 0 and x.shape[2] <= inputs
