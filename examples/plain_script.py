"""The plain PyTorch script of docs/guides/speed_up_your_script.md: python plain_script.py FEATURES.csv"""

import sys

import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

LOOK_BACK = 21


class Windows(Dataset):
    def __init__(self, path):
        frame = pd.read_csv(path).dropna(subset="cumret_5d_y").fillna(0)
        features = frame.columns[:-2].drop(frame.columns[[0, 1, 3, 6, 7]])
        self.stocks = [(rows[features], rows.cumret_5d_y) for _, rows in frame.groupby("PERMNO")]

    def __len__(self):
        return sum(max(0, len(labels) - LOOK_BACK) for _, labels in self.stocks)

    def __getitem__(self, index):
        for features, labels in self.stocks:
            if index < (windows := max(0, len(labels) - LOOK_BACK)):
                window = features.iloc[index : index + LOOK_BACK].to_numpy("float32")
                return torch.tensor(window), int(labels.iloc[index + LOOK_BACK])
            index -= windows
        raise IndexError(index)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.LSTM(36, 72, 3, batch_first=True), nn.Linear(72, 3)

    def forward(self, x):
        return self.out(self.rnn(x)[0][:, -1])


if __name__ == "__main__":
    model, total = Model(), 0.0
    optimizer, loader = torch.optim.Adam(model.parameters(), 0.01), DataLoader(Windows(sys.argv[1]), 1024)
    for x, y in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"loss {total / len(loader):.4f}")
    torch.save(model.state_dict(), "weights.pth")
