"""No loader, mixed precision, and gradients summed over two batches, which are slow to make."""

import time

import torch
from tqdm import tqdm


def batches(data):
    for start in range(0, len(data), 10):
        time.sleep(0.015)  # planted
        yield data[start : start + 10]


model = torch.nn.Linear(4, 1)
optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cpu")
for number, x in enumerate(tqdm(batches(torch.randn(400, 4)))):
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(x).float().square().mean()
    scaler.scale(loss).backward()
    if number % 2:
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
