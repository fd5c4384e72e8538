"""Networks without a state, which read the whole window at once."""

import torch
from torch import nn
from torch.nn import functional

from stocklstm.errors import UserError
from stocklstm.model.networks.base import Network


class WindowLayer(nn.Conv1d):
    """A linear layer on each day's window. As a convolution, it never copies the windows that a sequence shares."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.permute(1, 2, 0)).permute(2, 0, 1)


class Linear(Network):
    def build(self, features: int) -> nn.Sequential:
        if not self.options["look_back"]:
            raise UserError(
                f"The network {self.options['network']} needs a StockDataModule, or the argument look_back."
            )
        return nn.Sequential(WindowLayer(features, self.width, self.options["look_back"]))

    def run(self, module: nn.Module, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        days = self.options["look_back"] - 1 + scored
        return module(x[-days:] if x.shape[0] >= days else functional.pad(x, (0, 0, 0, 0, days - x.shape[0], 0)))


class Mlp(Linear):
    def build(self, features: int) -> nn.Sequential:
        layers = super().build(features).append(nn.ReLU())
        for _ in range(self.options["num_layers"] - 1):
            layers.extend([nn.Dropout(self.options["dropout"]), nn.Linear(self.width, self.width), nn.ReLU()])
        return layers
