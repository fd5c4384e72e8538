"""Networks without a state, which read the whole window at once."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from stocklstm.errors import UserError
from stocklstm.model.networks.base import DataSizes, Network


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

    def build(self, sizes: DataSizes) -> nn.Sequential:
        if not sizes.look_back:
            raise UserError(f"The network {self.options.network} needs a StockDataModule, or the argument look_back.")
        return nn.Sequential(WindowLayer(sizes.features, self.options.hidden_size, sizes.look_back))

    def run(self, module: Any, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        needed_days = module[0].look_back - 1 + scored
        missing_days = needed_days - x.shape[0]
        if missing_days > 0:
            return module(functional.pad(x, (0, 0, 0, 0, missing_days, 0)))  # zeros before the first day
        return module(x[-needed_days:])


class Mlp(Linear):
    """The same first layer, and further linear layers up to `num_layers`. A ReLU follows each."""

    def build(self, sizes: DataSizes) -> nn.Sequential:
        width = self.options.hidden_size
        layers = super().build(sizes).append(nn.ReLU())
        for _ in range(self.options.num_layers - 1):
            layers.extend([nn.Dropout(self.options.dropout), nn.Linear(width, width), nn.ReLU()])
        return layers
