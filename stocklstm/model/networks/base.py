"""A network maps [days, batch, features] to [days, batch, width]. A day's output must depend on no later day."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from stocklstm.config.options import ModelOptions
from stocklstm.model.networks.fused.choice import Kernel


@dataclass(frozen=True)
class DataSizes:
    """What a network must know of the data. The two counts of days are None if the user gave no data module."""

    features: int
    look_back: int | None
    longest_sequence: int | None


class Network(ABC):
    """It builds a torch module and runs it. The model owns that module, so that its weights keep plain names."""

    attribute = "body"  # the model's name for the module, and so the prefix of its weights in a checkpoint

    def __init__(self, options: ModelOptions) -> None:
        self.options = options

    @property
    def state_width(self) -> int:
        """The values that one day of one sequence has over all layers. Micro-batches are sized by it."""
        return self.options.hidden_size * self.options.num_layers

    @abstractmethod
    def build(self, sizes: DataSizes) -> nn.Module: ...

    def output_width(self, module: nn.Module, sizes: DataSizes) -> int:
        """The width that the head gets from a module that `build` gave."""
        return self.options.hidden_size

    def check_for_training(self, is_new: bool) -> None:  # noqa: B027
        """Refuse a network that may be scored but must not be trained. A run that is not new is only warned of."""

    def count_weights(self, sizes: DataSizes) -> int:
        """Without allocating them, so that too many can be refused."""
        with torch.device("meta"):
            return sum(each.numel() for each in self.build(sizes).parameters())

    def run(self, module: Any, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        """The outputs of the last `scored` days."""
        return module(x)[-scored:]

    def kernel(self, module: nn.Module, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        """Which kernel `run` uses on micro-batches of this many sequences."""
        if self.options.kernel == "fused":
            return Kernel("torch", "the fused kernel runs only the LSTM")
        return Kernel("torch")

    def weights_per_day(self, module: nn.Module, features: int) -> int:
        """The number of weights that one day of one sequence is multiplied by, for counting FLOPs."""
        return sum(weights.numel() for weights in module.parameters() if weights.dim() > 1)


def padded_features(features: int, options: ModelOptions) -> int:
    """The inputs of a recurrent network: the features, and zeros up to a multiple of `pad_features_to`."""
    zeros = -features % options.pad_features_to
    return features + zeros


def recurrent_arguments(sizes: DataSizes, options: ModelOptions) -> dict[str, Any]:
    """The arguments of torch's LSTM and GRU."""
    return {
        "input_size": padded_features(sizes.features, options),
        "hidden_size": options.hidden_size,
        "num_layers": options.num_layers,
        "dropout": options.dropout if options.num_layers > 1 else 0.0,  # torch applies it only between layers
    }
