"""A network maps [days, batch, features] to [days, batch, width]. A day's output must depend on no later day."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from stocklstm.model.networks.fused.choice import Kernel


class Network(ABC):
    """It builds a torch module and runs it. The model owns that module, so that its weights keep plain names."""

    attribute = "body"  # the model's name for the module, and so the prefix of its weights in a checkpoint

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self.width = int(options["hidden_size"])
        self.state_width = int(options["hidden_size"] * options["num_layers"])  # micro-batches are sized by it

    @abstractmethod
    def build(self, features: int) -> nn.Module: ...

    def recurrent_shape(self, features: int) -> dict[str, Any]:
        """The arguments of torch's LSTM and GRU."""
        options = self.options
        shape = {"input_size": features + -features % options["pad_features_to"], "hidden_size": options["hidden_size"]}
        return shape | {
            "num_layers": options["num_layers"],
            "dropout": options["dropout"] * (options["num_layers"] > 1),
        }

    def count_weights(self, features: int) -> int:
        """Before they are allocated, so that too many can be refused."""
        with torch.device("meta"):
            return sum(each.numel() for each in self.build(features).parameters())

    def run(self, module: Any, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        """The outputs of the last `scored` days."""
        return module(x)[-scored:]

    def kernel(self, module: nn.Module, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        return Kernel("torch", "the fused kernel runs only the LSTM" if self.options["kernel"] == "fused" else "")

    def weights_per_day(self, module: nn.Module, features: int) -> int:
        """The number of weights that one day of one sequence is multiplied by, for counting FLOPs."""
        return sum(weights.numel() for weights in module.parameters() if weights.dim() > 1)
