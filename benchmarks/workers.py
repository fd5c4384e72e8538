"""stocklstm's side of the benchmarks, one function a process: python -m benchmarks.workers NAME [ARGUMENT ...]."""

import json
import sys
import time
from itertools import count, repeat
from typing import Any

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.baselines import Network, WalkedWindows, turn_on
from benchmarks.host_workers import TakeTurns
from stocklstm import StepTimer, StockLSTM
from stocklstm.common.lightning_internals import simple_profiler
from stocklstm.config.parsing import parse_settings
from stocklstm.data.windows import splits
from stocklstm.data.windows.planner import Planner
from stocklstm.hardware import memory
from stocklstm.hardware.memory import keep_freed_memory
from stocklstm.training import assembly
from stocklstm.training.fit import train
from stocklstm.training.validate import evaluate

BARE_TRAINER: dict[str, Any] = {
    "devices": 1,
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
}


def fit(*args: str) -> None:
    """The real `stocklstm fit`, with its default logging, profiler and timer."""
    train(
        parse_settings("fit", [*args, "--trainer.max_epochs=1000", "--trainer.limit_val_batches=0"]),
        extras=[TakeTurns()],
    )


def fit_streamed(*args: str) -> None:
    """As if the panel did not fit on the GPU."""
    memory.panel_fits = lambda *_: False
    fit(*args)


def bare(*args: str) -> None:
    """The same batches, model and optimizer, with no Lightning, metrics or logging."""
    settings = parse_settings("fit", args)
    data = assembly.load_data(settings)
    accelerator = assembly.accelerator_for(settings)
    placement = assembly.placement_for(settings, accelerator, data)
    dtype = placement.dtype
    model = assembly.make_model(settings, data).to(placement.device)
    sequences = placement.micro_batch_size(data, model, data.labels_per_sequence)
    planner = Planner(
        data.samples,
        data.samples.status == splits.TRAIN,
        data.labels_per_sequence,
        data.batch_size,
        sequences,
    )
    plan = model.objective.training_plan(planner)
    windows = data.windows(model.device, dtype)
    optimizer = model.configure_optimizers()
    scaler = torch.amp.GradScaler(accelerator, enabled=placement.precision == "16-mixed")
    turn = turn_on(accelerator)
    samples = 0
    keep_freed_memory()
    for epoch in count():
        for micro_batches, batch in enumerate(windows.batches(plan.epoch(np.random.default_rng(epoch))), start=1):
            with torch.autocast(accelerator, enabled=dtype != torch.float32):
                loss = model.summed_loss(batch) * (batch.weight / plan.micro_batches)
            scaler.scale(loss).backward()
            samples += batch.num_samples
            if micro_batches % plan.micro_batches == 0:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                turn.step(samples)
                samples = 0


def matmul(accelerator: str, precision: str) -> None:
    """Its "samples" are FLOPs."""
    size = 8192 if accelerator == "cuda" else 2048
    matrix = torch.randn(size, size, device=accelerator).to(memory.input_dtype(precision, accelerator))
    product = matrix @ matrix
    turn = turn_on(accelerator)
    while True:
        torch.mm(matrix, matrix, out=product)
        turn.step(2 * size**3)


def kernel_alone(precision: str, *shape: str) -> None:
    """The LSTM's forward and backward pass. Its "samples" are the FLOPs of its products; the data gets no gradient."""
    from stocklstm.model.kernel.lstm import fused_lstms

    days, batch, features, hidden, layers, scored, _ = map(int, shape)
    lstm = torch.nn.LSTM(features, hidden, layers)
    x = torch.randn(days, batch, features)
    turn = turn_on("cpu")
    gradient = torch.randn(1, scored, batch, hidden)
    keep_freed_memory()
    while True:
        fused_lstms([lstm], x, scored, bf16=precision == "bf16").backward(gradient)
        turn.step(2 * days * batch * 4 * hidden * (2 * features + 3 * (2 * layers - 1) * hidden))


def auto_against_torch(precision: str, rounds: str = "15") -> dict[str, Any]:
    """For each shape, the kernel that `auto` chooses and its speed against torch's, in passes that alternate."""
    from benchmarks.kernel import SHAPES

    def seconds(model: StockLSTM, x: torch.Tensor, scored: int) -> float:
        started = time.perf_counter()
        with torch.set_grad_enabled(model.training), torch.autocast("cpu", enabled=precision == "bf16"):
            out = model(x, scored)
        if model.training:
            out.sum().backward()
        return time.perf_counter() - started

    keep_freed_memory()
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    rows = []
    cores = torch.get_num_threads()
    for shape in SHAPES:
        days, batch, features, hidden, layers, scored, threads = shape
        torch.set_num_threads(threads or cores)
        options = {"num_features": features, "num_classes": 3}
        models = [
            StockLSTM(hidden_size=hidden, num_layers=layers, kernel=kernel, **options) for kernel in ("torch", "auto")
        ]
        row = {
            "shape": [*shape[:5], threads or cores],
            "kernel": models[1].kernel_for("cpu", dtype, batch).name,
        }
        x = torch.randn(days, batch, features).to(dtype)
        for work in ("training", "scoring"):
            times = [
                [seconds(each.train(work == "training"), x, scored) for each in models] for _ in range(int(rounds) + 1)
            ]
            row[work] = float(np.median([theirs / ours for theirs, ours in times]))
        rows.append(row)
    return {"rows": rows}


class Wrapped(lightning.LightningModule):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def training_step(self, batch: Any) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def empty_steps(accelerator: str, timed: str) -> None:
    """Steps of almost no work, with and without StepTimer. The difference is the timer's whole cost."""
    callbacks = [StepTimer(), TakeTurns()] if timed == "timed" else [TakeTurns()]
    trainer = lightning.Trainer(
        accelerator=accelerator, max_epochs=-1, callbacks=callbacks, profiler=simple_profiler(None), **BARE_TRAINER
    )
    trainer.fit(Wrapped(torch.nn.Linear(1, 2)), repeat((torch.ones(1, 1), torch.zeros(1).long())))


def per_sample_verdict(accelerator: str, arrays: str) -> dict[str, Any]:
    timer = StepTimer(report=False)
    loader = DataLoader(WalkedWindows(dict(np.load(arrays))), 1024, shuffle=True)
    lightning.Trainer(accelerator=accelerator, max_steps=20, callbacks=[timer], **BARE_TRAINER).fit(
        Wrapped(Network()), loader
    )
    return timer.summary()


def run(*args: str) -> dict[str, Any]:
    """A whole `fit`: its summary and curve, and the seconds from the imports to the end of its first step."""
    started = time.perf_counter()
    first: list[float] = []

    class FirstStep(lightning.Callback):
        def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
            if trainer.global_step == 1 and not first:
                first.append(time.perf_counter() - started)

    finished = train(parse_settings("fit", args), started, [FirstStep()])
    curve = json.loads(finished.metrics.to_json(orient="records"))
    return finished.summary | {"first_step_seconds": first[0], "curve": curve, "folder": str(finished.folder.resolve())}


def validate(*args: str) -> dict[str, Any]:
    return evaluate(parse_settings("validate", args), "val")


def test(*args: str) -> dict[str, Any]:
    return evaluate(parse_settings("test", args), "test")


def convert(*args: str) -> dict[str, Any]:
    started = time.perf_counter()
    table = assembly.load_data(parse_settings("fit", args)).samples.table
    return {"seconds": time.perf_counter() - started, "rows": table.rows, "stocks": len(table.ids)}


def read_csv(path: str) -> dict[str, Any]:
    import pandas as pd

    started = time.perf_counter()
    pd.read_csv(path)
    return {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    worker = globals()[sys.argv[1]]
    result = worker(*sys.argv[2:])
    print(f"\n{json.dumps(result)}")
