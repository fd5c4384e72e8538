"""No loader. Each step is followed by slow work that has nothing to do with the model."""

import time

import torch

weights, data = torch.nn.Linear(3, 1), torch.randn(20, 7, 3)
optimizer = torch.optim.SGD(weights.parameters(), 0.01)
for step in range(20):
    weights(data[step]).sum().backward()
    optimizer.step()
    time.sleep(0.02)  # planted
    with torch.no_grad():
        weights(data[0, :1])
