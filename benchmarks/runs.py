"""Whole runs: the start, the wait for data, validation, memory, the verdicts, and the first conversion."""

import shutil
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from benchmarks.bench import Bench
from stocklstm.data.synthetic.market import Market

ROUNDS = 3


def default_run(bench: Bench) -> dict[str, Any]:
    files = {
        "100": bench.synthetic("100_stocks.parquet", Market(100, 5000), "ciz"),
        "30,000": bench.synthetic("30000_stocks.parquet", Market(30_000, 1000, lifetime=120), "ciz"),
    }
    short = ["--trainer.max_steps=30", "--trainer.limit_val_batches=0"]
    bench.call(
        "run", *bench.options("v100", "--trainer.max_steps=1", "--trainer.limit_val_batches=0")
    )  # fills the cache
    epochs, waits = [], {stocks: [] for stocks in files}
    for _ in range(ROUNDS):
        epochs.append(bench.call("run", *bench.options("v100", "--trainer.max_epochs=1")))
        for stocks, path in files.items():
            waits[stocks].append(bench.call("run", *bench.options("v100", *short, path=path))["step_share"]["input"])
    walls = [epoch["wall_seconds"] for epoch in epochs]
    per_sample = bench.call("per_sample_verdict", bench.accelerator, bench.arrays)
    original = bench.call("run", *bench.options("original", "--trainer.max_epochs=1", path=_forty_stocks(bench)))
    return {
        "first_step_seconds": median(epoch["first_step_seconds"] for epoch in epochs),
        "validation_share": median(wall["validation"] / (wall["train"] + wall["validation"]) for wall in walls),
        "input_share": {stocks: median(shares) for stocks, shares in waits.items()},
        "bound_by": sorted({epoch["verdict"]["bound_by"] for epoch in epochs}),
        "per_sample_bound_by": per_sample["verdict"]["bound_by"],
        "per_sample_input_share": per_sample["step_share"]["input"],
        "original_peak_gb": original["peak_gb"],
    }


def conversion(bench: Bench) -> dict[str, Any]:
    rounds = [(bench.call("read_csv", bench.features), first_conversion(bench, bench.features)) for _ in range(ROUNDS)]
    return {
        "file_gb": bench.features.stat().st_size / 1e9,
        "seconds": median(ours["seconds"] for _, ours in rounds),
        "over_read_csv": median(ours["seconds"] / theirs["seconds"] for theirs, ours in rounds),
        "peak_gb": max(ours["peak_gb"] for _, ours in rounds),
    }


def first_conversion(bench: Bench, path: Path) -> dict[str, Any]:
    forget(bench, path)
    return bench.call("convert", *bench.options("v100", path=path))


def forget(bench: Bench, path: Path) -> None:
    for table in (bench.work / "cache").glob(f"{path.stem}-*"):
        shutil.rmtree(table)


def _forty_stocks(bench: Bench) -> Path:
    head, path = pd.read_csv(bench.features, nrows=400_000), bench.work / "40_stocks.parquet"
    head[head.iloc[:, 0].isin(head.iloc[:, 0].unique()[:40])].to_parquet(path)
    return path
