"""What `stocklstm.watch` adds to a step of a plain loop."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from unittest import mock

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stocklstm
from benchmarks.baselines import CLASSES, FEATURES, LOOK_BACK, Network
from benchmarks.bench import Bench
from benchmarks.tables import table
from benchmarks.turns import order_in_round, ratio
from stocklstm.watching.inside import hooks, modules, sampler

ROUNDS = 60
WARM_UP_STEPS = 4
TIMED_STEPS = 50
BATCH_SIZE = 44  # for a step of about 10 ms


@dataclass(frozen=True)
class WatchCost:
    """The seconds of a step in each round."""

    unwatched: list[float]
    watched: dict[str, list[float]]  # by the stage of the watch

    def markdown(self) -> str:
        step_ms = 1000 * statistics.median(self.unwatched)
        rows = []
        for stage, watched in self.watched.items():
            rounds = zip(watched, self.unwatched, strict=True)
            added_ms = 1000 * statistics.median(slower - plain for slower, plain in rounds)
            rows.append((stage, f"{step_ms:.3f}", f"{added_ms:.3f}", f"{ratio(watched, self.unwatched).median:.3f}"))
        return table(("watched loop", "step, ms", "added, ms", "times unwatched"), rows)


def watching(bench: Bench) -> WatchCost:
    torch.set_num_threads(1)
    network = Network()
    optimizer = torch.optim.Adam(network.parameters())
    samples = BATCH_SIZE * (WARM_UP_STEPS + TIMED_STEPS)
    windows = TensorDataset(torch.randn(samples, LOOK_BACK, FEATURES), torch.randint(CLASSES, (samples,)))
    loader = DataLoader(windows, BATCH_SIZE)

    contexts = {
        "the first steps": lambda: stocklstm.watch(report=False),
        "unwatched": nullcontext,
        "from then on": _settled_watch,
    }
    seconds: dict[str, list[float]] = {stage: [] for stage in contexts}
    for number in range(ROUNDS):
        for stage in order_in_round(contexts, number):
            with contexts[stage]():
                seconds[stage].append(_step_seconds(network, optimizer, loader))
    unwatched = seconds.pop("unwatched")
    return WatchCost(unwatched, watched=seconds)


@contextmanager
def _settled_watch() -> Iterator[None]:
    """A watch begins with frequent samples, counts `.item()` calls, and times modules. A round is over before that."""
    with (
        mock.patch.object(sampler, "INTERVAL_SECONDS", sampler.INTERVAL_SECONDS[-1:]),
        mock.patch.object(hooks, "READ_STEPS", 1),
        mock.patch.object(modules, "MEASURED_STEPS", ()),
        stocklstm.watch(report=False),
    ):
        yield


def _step_seconds(network: Network, optimizer: torch.optim.Optimizer, loader: DataLoader) -> float:
    """The loop makes each kind of call that a watch hooks, `.to` and `.item` included."""
    criterion = nn.CrossEntropyLoss()
    for step, (x, y) in enumerate(loader):
        if step == WARM_UP_STEPS:
            started = time.perf_counter()
        optimizer.zero_grad()
        loss = criterion(network(x.to("cpu")), y)
        loss.backward()
        optimizer.step()
        loss.item()
    return (time.perf_counter() - started) / TIMED_STEPS
