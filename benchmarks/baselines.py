"""The loops to measure against, in torch alone: python -m benchmarks.baselines NAME ARRAYS DEVICE.

ARRAYS is the file of `Bench.arrays`: the features `x` and the labels `y` of all rows, the row at which each stock
`starts`, and the `end_rows` of the training windows.
"""

import sys
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.turns import Turn

LOOK_BACK = 21
FEATURES = 36
UNITS = 72
LAYERS = 3
CLASSES = 3
BATCH_SIZE = 1024

Arrays = dict[str, np.ndarray]
WindowsAndLabels = tuple[torch.Tensor, torch.Tensor]


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(FEATURES, UNITS, LAYERS, batch_first=True)
        self.head = nn.Linear(UNITS, CLASSES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outputs, _ = self.lstm(x)
        return self.head(outputs[:, -1])


class WalkedWindows(Dataset):
    """The original script's method: each sample is found by walking the list of stocks."""

    def __init__(self, arrays: Arrays) -> None:
        cuts = arrays["starts"][1:-1]
        self.stocks = list(zip(np.split(arrays["x"], cuts), np.split(arrays["y"], cuts), strict=True))

    def __len__(self) -> int:
        return sum(max(0, len(x) - LOOK_BACK) for x, _ in self.stocks)

    def __getitem__(self, index: int) -> WindowsAndLabels:
        for x, y in self.stocks:
            samples = max(0, len(x) - LOOK_BACK)
            if index < samples:
                return torch.tensor(x[index : index + LOOK_BACK]), torch.tensor(y[index + LOOK_BACK])
            index -= samples
        raise IndexError(index)


def per_sample(arrays: Arrays, device: str) -> Iterator[WindowsAndLabels]:
    """Shuffled, so that any stretch of batches costs what an epoch in file order does on average."""
    loader = DataLoader(WalkedWindows(arrays), BATCH_SIZE, shuffle=True)
    while True:
        yield from loader


def plain(arrays: Arrays, device: str) -> Iterator[WindowsAndLabels]:
    """One gather for each batch, in fp32 and batch_first, with the default allocator."""
    x = torch.from_numpy(arrays["x"]).to(device)
    y = torch.from_numpy(arrays["y"]).to(device)
    end_rows = torch.from_numpy(arrays["end_rows"]).to(device)
    offsets = torch.arange(1 - LOOK_BACK, 1, device=device)
    while True:
        shuffled = end_rows[torch.randperm(len(end_rows))]
        for rows in shuffled.split(BATCH_SIZE):
            yield x[rows[:, None] + offsets], y[rows + 1]


LOADERS = {"plain": plain, "per-sample": per_sample}


def turn_on(device: str) -> Turn:
    """A GPU must finish its queued work before the clock is read."""
    return Turn(torch.cuda.synchronize) if device == "cuda" else Turn()


def main(name: str, path: str, device: str) -> None:
    network = Network().to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.001)
    batches = LOADERS[name](dict(np.load(path)), device)
    turn = turn_on(device)
    for x, y in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(x.to(device)), y.to(device))
        loss.backward()
        optimizer.step()
        turn.step(len(y))


if __name__ == "__main__":
    main(*sys.argv[1:])
