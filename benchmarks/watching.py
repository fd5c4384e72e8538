"""What `stocklstm.watch` adds to a step of a plain loop."""

import statistics
import time
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stocklstm
from benchmarks.bench import Bench

ROUNDS, STEPS = 150, 20
BATCH_SIZES = (1, 32)  # the first has so little arithmetic that the cost stands out from the noise


def watching(bench: Bench) -> dict[str, Any]:
    torch.set_num_threads(1)
    results = {}
    for size in BATCH_SIZES:
        lstm = nn.LSTM(36, 72, 3, batch_first=True) if size > 1 else nn.LSTM(36, 4, batch_first=True)
        model = nn.ModuleList([lstm, nn.Linear(lstm.hidden_size, 3), nn.CrossEntropyLoss()])
        optimizer = torch.optim.Adam(model.parameters())
        loader = DataLoader(TensorDataset(torch.randn(size * STEPS, 21, 36), torch.randint(3, (size * STEPS,))), size)
        pairs = []
        for number in range(ROUNDS):
            order = (False, True) if number % 2 else (True, False)
            seconds = {is_watched: _step_seconds(model, optimizer, loader, is_watched) for is_watched in order}
            pairs.append((seconds[False], seconds[True]))
        results[f"batch of {size}"] = {
            "step_ms": 1000 * statistics.median(plain for plain, _ in pairs),
            "added_ms": 1000 * statistics.median(watched - plain for plain, watched in pairs),
            "ratio": statistics.median(watched / plain for plain, watched in pairs),
        }
    return results


def _step_seconds(
    model: nn.ModuleList, optimizer: torch.optim.Optimizer, loader: DataLoader, is_watched: bool
) -> float:
    lstm, head, criterion = model
    with stocklstm.watch(report=False) if is_watched else nullcontext():
        start = time.perf_counter()
        for x, y in loader:
            optimizer.zero_grad()
            loss = criterion(head(lstm(x.to("cpu"))[0][:, -1]), y)
            loss.backward()
            optimizer.step()
            loss.item()
        return (time.perf_counter() - start) / STEPS
