"""Small loops and models for the tests of `watch`."""

import json
import time
from pathlib import Path

import fake_clock
import torch
from torch import nn
from torch.utils.data import Dataset

import stocklstm
import stocklstm.cli

TRAIN = """
net = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for x in loader:
    net(x).sum().backward()
    optimizer.step()
"""


class Slow(Dataset):
    def __init__(self, length, seconds):
        self.length = length
        self.seconds = seconds

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.seconds(index))
        return torch.ones(1)


def train(net, batches, forward=None):
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for x in batches:
        optimizer.zero_grad()
        (forward or net)(x).sum().backward()
        optimizer.step()


def watched(net, batches, forward=None, **limits):
    """Watch the training on a fake clock, and return the summary."""
    with fake_clock.installed(), stocklstm.watch(**limits) as timer:
        train(net, batches, forward)
    return timer.summary()


def summary_of(command, *words):
    text = command("watch", "--output=out", *words)
    return json.loads(Path("out/summary.json").read_text()), " ".join(text.split())


class Plain(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.rnn = nn.LSTM(2, 4, batch_first=batch_first)
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.rnn(x)[0])
