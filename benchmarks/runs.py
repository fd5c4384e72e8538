"""Whole runs: the start, the wait for data, validation, memory, the verdicts, and the first conversion."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from benchmarks.bench import NO_VALIDATION, Bench, Finished
from benchmarks.tables import measures
from stocklstm.data.synthetic.market import Market

ROUNDS = 3
# The wait for data must not grow with the number of stocks.
FEW_AND_MANY_STOCKS = [Market(stocks=100, days=5000), Market(stocks=30_000, days=1000, lifetime=120)]


@dataclass(frozen=True)
class DefaultRun:
    input_share: dict[int, float]  # by the number of stocks
    validation_share: float
    first_step_seconds: float
    original_peak_gb: float
    verdicts: list[str]
    per_sample_verdict: str
    per_sample_input_share: float

    def markdown(self) -> str:
        waits = {
            f"waiting for data, {stocks:,} synthetic stocks": f"{share:.1%} of a step"
            for stocks, share in self.input_share.items()
        }
        per_sample = f"{self.per_sample_verdict} ({self.per_sample_input_share:.0%} of a step)"
        others = {
            "validation in a default epoch, on every date": f"{self.validation_share:.1%}",
            "a later start: from the imports to the first step's end": f"{self.first_step_seconds:.1f} s",
            "`original.yaml` on 40 stocks, peak memory": f"{self.original_peak_gb:.2f} GB",
            "verdict on a default epoch": ", ".join(self.verdicts),
            "verdict on the per-sample loader": per_sample,
        }
        return measures(waits | others)


@dataclass(frozen=True)
class Conversion:
    file_gb: float
    seconds: float
    times_read_csv: float
    peak_gb: float

    def markdown(self) -> str:
        result = f"{self.seconds:.1f} s, {self.times_read_csv:.2f} times `pandas.read_csv`, peak {self.peak_gb:.2f} GB"
        return measures({f"first conversion of the {self.file_gb:.2f} GB file": result})


def default_run(bench: Bench) -> DefaultRun:
    bench.worker("run", *bench.options("v100", "--trainer.max_steps=1", NO_VALIDATION))  # fills the cache
    epochs = []
    input_shares: dict[int, list[float]] = {market.stocks: [] for market in FEW_AND_MANY_STOCKS}
    for _ in range(ROUNDS):
        epochs.append(bench.worker("run", *bench.options("v100", "--trainer.max_epochs=1")).result)
        for market in FEW_AND_MANY_STOCKS:
            input_shares[market.stocks].append(_input_share(bench, market))
    per_sample = bench.worker("per_sample_verdict", bench.accelerator, bench.arrays).result
    original = bench.worker("run", *bench.options("original", "--trainer.max_epochs=1", path=_forty_stocks(bench)))
    return DefaultRun(
        input_share={stocks: median(shares) for stocks, shares in input_shares.items()},
        validation_share=median(_validation_share(epoch) for epoch in epochs),
        first_step_seconds=median(epoch["first_step_seconds"] for epoch in epochs),
        original_peak_gb=original.peak_gb,
        verdicts=sorted({epoch["verdict"]["bound_by"] for epoch in epochs}),
        per_sample_verdict=per_sample["verdict"]["bound_by"],
        per_sample_input_share=per_sample["step_share"]["input"],
    )


def conversion(bench: Bench) -> Conversion:
    conversions = []
    times_read_csv = []
    for _ in range(ROUNDS):
        read_csv = bench.worker("read_csv", bench.features)
        ours = first_conversion(bench, bench.features)
        conversions.append(ours)
        times_read_csv.append(ours.result["seconds"] / read_csv.result["seconds"])
    return Conversion(
        file_gb=bench.features.stat().st_size / 1e9,
        seconds=median(each.result["seconds"] for each in conversions),
        times_read_csv=median(times_read_csv),
        peak_gb=max(each.peak_gb for each in conversions),
    )


def first_conversion(bench: Bench, path: Path) -> Finished:
    remove_cached_tables(bench, path)
    return bench.worker("convert", *bench.options("v100", path=path))


def remove_cached_tables(bench: Bench, path: Path) -> None:
    for folder in bench.cache.glob(f"{path.stem}-*"):
        shutil.rmtree(folder)


def _input_share(bench: Bench, market: Market) -> float:
    path = bench.synthetic(f"{market.stocks}_stocks.parquet", market, "ciz")
    summary = bench.worker("run", *bench.options("v100", "--trainer.max_steps=30", NO_VALIDATION, path=path)).result
    return summary["step_share"]["input"]


def _validation_share(summary: dict[str, Any]) -> float:
    seconds = summary["wall_seconds"]
    return seconds["validation"] / (seconds["train"] + seconds["validation"])


def _forty_stocks(bench: Bench) -> Path:
    """The first stocks of the feature file, whose first column is the id."""
    first_rows = pd.read_csv(bench.features, nrows=400_000)
    ids = first_rows.iloc[:, 0]
    path = bench.work / "40_stocks.parquet"
    first_rows[ids.isin(ids.unique()[:40])].to_parquet(path)
    return path
