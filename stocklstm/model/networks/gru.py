"""A GRU, in torch's kernel."""

import torch
from torch import nn
from torch.nn import functional

from stocklstm.model.networks.base import DataSizes, Network, recurrent_arguments


class Gru(Network):
    attribute = "gru"

    def build(self, sizes: DataSizes) -> nn.GRU:
        return nn.GRU(**recurrent_arguments(sizes, self.options))

    def run(self, module: nn.GRU, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        padded = functional.pad(x, (0, module.input_size - x.shape[2]))
        outputs, _ = module(padded)
        return outputs[-scored:]
