"""A GRU, in torch's kernel."""

import torch
from torch import nn
from torch.nn import functional

from stocklstm.model.networks.base import Network


class Gru(Network):
    attribute = "gru"

    def build(self, features: int) -> nn.GRU:
        return nn.GRU(**self.recurrent_shape(features))

    def run(self, module: nn.GRU, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        return module(functional.pad(x, (0, module.input_size - x.shape[2])))[0][-scored:]
