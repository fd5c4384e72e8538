"""Each sample is found by walking a list of stocks. Usage: walk.py WORKERS"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Windows(Dataset):
    def __init__(self):
        self.rows, self.stocks = torch.randn(8, 3), [1] * 40_000

    def __len__(self):
        return 160

    def __getitem__(self, index):
        index = sum(size for size in self.stocks if size > 0) - index  # planted
        return self.rows.clone(), index % 3


if __name__ == "__main__":
    torch.manual_seed(0)
    lstm, head = nn.LSTM(3, 8, 2, batch_first=True, dropout=0.1), nn.Linear(8, 3)
    optimizer, total = torch.optim.SGD([*lstm.parameters(), *head.parameters()], 0.1), 0.0
    for x, y in DataLoader(Windows(), 8, shuffle=True, num_workers=int(sys.argv[1])):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(head(lstm(x)[0][:, -1]), y)
        loss.backward()
        optimizer.step()
        total += loss.item()
    print("result", total.hex(), "lightning" in sys.modules)
