"""The loops to measure against, in torch alone: python -m benchmarks.baselines NAME ARRAYS DEVICE."""

import sys
from collections.abc import Iterable
from itertools import count

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.turns import Turn

LOOK_BACK, BATCH = 21, 1024


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(36, 72, 3, batch_first=True), nn.Linear(72, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x)[0][:, -1])


class WalkedWindows(Dataset):
    """The original script's method: each sample is found by walking the list of stocks."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        cuts = arrays["starts"][1:-1]
        self.stocks = list(zip(np.split(arrays["x"], cuts), np.split(arrays["y"], cuts), strict=True))

    def __len__(self) -> int:
        return sum(max(0, len(x) - LOOK_BACK) for x, _ in self.stocks)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        for x, y in self.stocks:
            samples = max(0, len(x) - LOOK_BACK)
            if index < samples:
                return torch.tensor(x[index : index + LOOK_BACK]), torch.tensor(y[index + LOOK_BACK])
            index -= samples
        raise IndexError(index)


def per_sample(arrays: dict[str, np.ndarray], device: str) -> Iterable[tuple[torch.Tensor, torch.Tensor]]:
    """Shuffled, so that any stretch of batches costs what an epoch in file order does on average."""
    return (batch for _ in count() for batch in DataLoader(WalkedWindows(arrays), BATCH, shuffle=True))


def plain(arrays: dict[str, np.ndarray], device: str) -> Iterable[tuple[torch.Tensor, torch.Tensor]]:
    """One gather for each batch, in fp32 and batch_first, with the default allocator."""
    x, y, end_rows = (torch.from_numpy(arrays[name]).to(device) for name in ("x", "y", "end_rows"))
    offsets = torch.arange(1 - LOOK_BACK, 1, device=device)
    return (
        (x[rows[:, None] + offsets], y[rows + 1])
        for _ in count()
        for rows in end_rows[torch.randperm(len(end_rows))].split(BATCH)
    )


def turn_on(device: str) -> Turn:
    return Turn(torch.cuda.synchronize) if device == "cuda" else Turn()


def main(name: str, path: str, device: str) -> None:
    network, turn = Network().to(device), turn_on(device)
    optimizer = torch.optim.Adam(network.parameters(), 0.001)
    for x, y in {"plain": plain, "per-sample": per_sample}[name](dict(np.load(path)), device):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x.to(device)), y.to(device)).backward()
        optimizer.step()
        turn.step(len(y))


if __name__ == "__main__":
    main(*sys.argv[1:])
