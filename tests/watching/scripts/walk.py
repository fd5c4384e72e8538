"""Each sample is slow to find, as when a dataset walks a list of stocks. Usage: walk.py WORKERS"""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Windows(Dataset):
    def __init__(self):
        self.rows = torch.randn(8, 3)

    def __len__(self):
        return 160

    def __getitem__(self, index):
        time.sleep(0.002)  # planted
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
