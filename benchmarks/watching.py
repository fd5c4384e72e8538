"""What `stocklstm.watch` adds to a step of a plain loop."""

import statistics
import time
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stocklstm
from benchmarks.bench import Bench
from stocklstm.timing.watching import hooks, sampler

ROUNDS, WARM_UP, STEPS = 150, 4, 50
BATCH_SIZE = 18  # for a step of about 10 ms
# A watch begins with frequent samples, and counts `.item()` calls. Short rounds can only be told to skip that.
STAGES = {
    "the first steps": [],
    "from then on": [
        mock.patch.object(sampler, "INTERVAL_SECONDS", sampler.INTERVAL_SECONDS[-1:]),
        mock.patch.object(hooks, "READ_STEPS", 1),
    ],
}


def watching(bench: Bench) -> dict[str, Any]:
    torch.set_num_threads(1)
    model = nn.ModuleList([nn.LSTM(36, 72, 3, batch_first=True), nn.Linear(72, 3), nn.CrossEntropyLoss()])
    optimizer, samples = torch.optim.Adam(model.parameters()), BATCH_SIZE * (WARM_UP + STEPS)
    loader = DataLoader(TensorDataset(torch.randn(samples, 21, 36), torch.randint(3, (samples,))), BATCH_SIZE)
    seconds: dict[str | None, list[float]] = {stage: [] for stage in ("the first steps", None, "from then on")}
    for number in range(ROUNDS):
        for stage in list(seconds)[:: -1 if number % 2 else 1]:
            with ExitStack() as stack:
                for context in [*STAGES[stage], stocklstm.watch(report=False)] if stage else []:
                    stack.enter_context(context)
                seconds[stage].append(_step_seconds(model, optimizer, loader))
    pairs = {stage: list(zip(seconds[None], seconds[stage], strict=True)) for stage in STAGES}
    return {
        stage: {
            "step_ms": 1000 * statistics.median(seconds[None]),
            "added_ms": 1000 * statistics.median(watched - plain for plain, watched in each),
            "ratio": statistics.median(watched / plain for plain, watched in each),
        }
        for stage, each in pairs.items()
    }


def _step_seconds(model: nn.ModuleList, optimizer: torch.optim.Optimizer, loader: DataLoader) -> float:
    lstm, head, criterion = model
    for step, (x, y) in enumerate(loader):
        if step == WARM_UP:
            start = time.perf_counter()
        optimizer.zero_grad()
        loss = criterion(head(lstm(x.to("cpu"))[0][:, -1]), y)
        loss.backward()
        optimizer.step()
        loss.item()
    return (time.perf_counter() - start) / STEPS
