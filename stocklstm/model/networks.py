"""The built-in networks and the head.

A network maps [days, batch, features] to [days, batch, width], and a day's output must depend on no later day. To add
one, subclass `Network`, and list it in `BUILT_IN` and in the options' `NETWORKS`.
"""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from stocklstm.common.errors import UserError
from stocklstm.common.torch_internals import has_hooks, is_inside_torch_func
from stocklstm.config.options import ModelOptions
from stocklstm.model.kernel.choice import Kernel, choose_kernel


class Network(ABC):
    """The recipe for building and running a torch module. The model owns that module, so weights keep plain names."""

    attribute = "body"  # the model's name for the module, and so the prefix of its weights in a checkpoint
    may_be_fused = False

    def __init__(
        self, options: ModelOptions, features: int, look_back: int | None, longest_sequence: int | None
    ) -> None:
        """Keep the options and the data's sizes. The two counts of days are None without a data module."""
        self.options = options
        self.features = features
        self.look_back = look_back
        self.longest_sequence = longest_sequence

    @property
    def padded_features(self) -> int:
        """The inputs of a recurrent network: the features, and zeros up to a multiple of `pad_features_to`."""
        zeros = -self.features % self.options.pad_features_to
        return self.features + zeros

    @abstractmethod
    def build(self) -> nn.Module: ...

    def output_width(self, module: nn.Module) -> int:
        """Return the width that the head gets from a module that `build` gave."""
        return self.options.hidden_size

    def check_for_training(self, is_new: bool) -> None:  # noqa: B027
        """Refuse a network that may be scored but must not be trained. A run that is not new is only warned of."""

    def count_weights(self) -> int:
        """Count the weights without allocating them, so that too many can be refused."""
        with torch.device("meta"):
            return sum(each.numel() for each in self.build().parameters())

    def run(self, module: Any, x: torch.Tensor, scored: int) -> torch.Tensor:
        """Return the outputs of the last `scored` days."""
        return module(x)[-scored:]

    def kernel(self, module: nn.Module, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        """Return the kernel that runs it on micro-batches of this many sequences."""
        if self.options.kernel == "fused":
            return Kernel("torch", "the fused kernel runs only the LSTM")
        return Kernel("torch")

    def weights_per_day(self, module: nn.Module, features: int) -> int:
        """Count the weights that one day of one sequence is multiplied by, for counting FLOPs."""
        return sum(weights.numel() for weights in module.parameters() if weights.dim() > 1)

    def _recurrent_arguments(self) -> dict[str, Any]:
        """Return the arguments of torch's LSTM and GRU."""
        options = self.options
        return {
            "input_size": self.padded_features,
            "hidden_size": options.hidden_size,
            "num_layers": options.num_layers,
            "dropout": options.dropout if options.num_layers > 1 else 0.0,  # torch applies it only between layers
        }


class Lstm(Network):
    """An LSTM. `run` is by torch, and `run_fused` by our CPU kernel."""

    attribute = "lstm"
    may_be_fused = True

    def build(self) -> nn.LSTM:
        return nn.LSTM(**self._recurrent_arguments())

    def run(self, module: nn.LSTM, x: torch.Tensor, scored: int) -> torch.Tensor:
        days, batch, features = x.shape
        if features < module.input_size:
            x = functional.pad(x, (0, module.input_size - features))
        if self.options.layout == "packed":
            # All sequences are equally long, so packing is a view. cuDNN wants the sizes on the CPU.
            batch_sizes = torch.full((days,), batch, device="cpu")
            packed, _ = module(PackedSequence(x.reshape(days * batch, -1), batch_sizes))
            outputs = packed.data.view(days, batch, -1)
        else:
            outputs, _ = module(x)
        return outputs[-scored:]

    def kernel(self, module: nn.Module, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        return choose_kernel(self.options.kernel, module, device_type, dtype, sequences)

    def weights_per_day(self, module: nn.Module, features: int) -> int:
        """Count the weights of all gates, less those of the inputs that only pad the features."""
        width = self.options.hidden_size
        first_layer = 4 * width * (features + width)
        later_layer = 4 * width * (width + width)
        return first_layer + (self.options.num_layers - 1) * later_layer


def fits_fused_kernel(x: torch.Tensor, scored: int) -> bool:
    """Tell whether this call can use the fused kernel. Tracing, export and torch.func cannot see into it."""
    if torch.jit.is_tracing() or torch.compiler.is_compiling() or is_inside_torch_func():
        return False
    return x.is_cpu and scored > 0 and x.numel() > 0


def cpu_compute_dtype(weight: torch.Tensor) -> torch.dtype:
    if weight.dtype == torch.float32 and torch.is_autocast_enabled("cpu"):
        return torch.get_autocast_dtype("cpu")
    return weight.dtype


def run_fused(
    lstms: list[Any], heads: list[Any], columns: list[Any], x: torch.Tensor, scored: int, dtype: torch.dtype
) -> torch.Tensor:
    """Run all members in one call of the fused kernel. `heads` are linear layers for it to apply, or none."""
    # Imported here, so that a run on a GPU never loads Numba.
    from stocklstm.model.kernel.lstm import HAS_FAST_BF16, fused_lstms

    bf16 = HAS_FAST_BF16 and dtype == torch.bfloat16
    return fused_lstms(lstms, x, min(scored, len(x)), bf16, heads, columns)


def lone_linear_layer(head: nn.Module) -> nn.Linear | None:
    """Return a head's layer if that is all it is, with no hook that the fused kernel would skip."""
    if type(head) is not nn.Sequential or len(head) != 1:
        return None
    (layer,) = head
    if type(layer) is not nn.Linear or layer.bias is None:
        return None
    return None if has_hooks(head) or has_hooks(layer) else layer


class Gru(Network):
    """A GRU, run by torch."""

    attribute = "gru"

    def build(self) -> nn.GRU:
        return nn.GRU(**self._recurrent_arguments())

    def run(self, module: nn.GRU, x: torch.Tensor, scored: int) -> torch.Tensor:
        padded = functional.pad(x, (0, module.input_size - x.shape[2]))
        outputs, _ = module(padded)
        return outputs[-scored:]


class WindowLayer(nn.Conv1d):
    """A linear layer on each day's window. As a convolution, it never copies the windows that a sequence shares."""

    @property
    def look_back(self) -> int:
        return self.kernel_size[0]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        days_last = x.permute(1, 2, 0)  # [batch, features, days]
        return super().forward(days_last).permute(2, 0, 1)


class Linear(Network):
    """One linear layer on the window, with no activation."""

    def build(self) -> nn.Sequential:
        if not self.look_back:
            raise UserError(f"The network {self.options.network} needs a StockDataModule, or the argument look_back.")
        return nn.Sequential(WindowLayer(self.features, self.options.hidden_size, self.look_back))

    def run(self, module: Any, x: torch.Tensor, scored: int) -> torch.Tensor:
        needed_days = module[0].look_back - 1 + scored
        missing_days = needed_days - x.shape[0]
        if missing_days > 0:
            return module(functional.pad(x, (0, 0, 0, 0, missing_days, 0)))  # zeros before the first day
        return module(x[-needed_days:])


class Mlp(Linear):
    """A linear layer on the window, and further ones up to `num_layers`. A ReLU follows each."""

    def build(self) -> nn.Sequential:
        width = self.options.hidden_size
        layers = super().build().append(nn.ReLU())
        for _ in range(self.options.num_layers - 1):
            layers.extend([nn.Dropout(self.options.dropout), nn.Linear(width, width), nn.ReLU()])
        return layers


BUILT_IN: dict[str, type[Network]] = {"lstm": Lstm, "gru": Gru, "mlp": Mlp, "linear": Linear}


# The head

_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "none": nn.Identity,
}


def build_head(inputs: int, outputs: int, options: ModelOptions) -> nn.Sequential:
    """Build the linear layers from the network's outputs to the objective's. An activation lies between any two."""
    widths = [inputs, *options.head_sizes]
    head = nn.Sequential()
    for before, after in pairwise(widths):
        head.append(nn.Linear(before, after))
        head.append(_ACTIVATIONS[options.head_activation]())
    head.append(nn.Linear(widths[-1], outputs))
    return head


def count_head_weights(inputs: int, outputs: int, options: ModelOptions) -> int:
    """Count the head's weights without allocating them, so that too many can be refused."""
    widths = [inputs, *options.head_sizes, outputs]
    return sum(before * after for before, after in pairwise(widths))
