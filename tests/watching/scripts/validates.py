"""Validation has a slow loader, and forgets torch.no_grad."""

import time

import torch
from torch.utils.data import DataLoader


def slowly(rows):
    time.sleep(0.02)  # planted
    return torch.stack(rows)


net = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters(), 0.01)
for _ in range(4):
    net.train()
    for x in DataLoader(torch.randn(20, 3), 4):
        net(x).sum().backward()
        optimizer.step()
    net.eval()
    losses = [net(x).sum().item() for x in DataLoader(torch.randn(10, 3), 1, collate_fn=slowly)]
