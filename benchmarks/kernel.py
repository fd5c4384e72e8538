"""The fused kernel alone: against a large matrix product, and what `auto` chooses against torch's kernel."""

import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.bench import WORKERS, Bench, python_module
from benchmarks.tables import measures, one_below_another, table
from benchmarks.turns import ratio, take_turns


class Shape(NamedTuple):
    """The defaults are a batch of exact windows for the 3 x 72 LSTM."""

    days: int = 21
    sequences: int = 1024
    features: int = 36
    units: int = 72
    layers: int = 3
    scored_days: int = 1
    threads: int = 0  # 0 is all cores


EXACT = Shape()
SHARED = Shape(days=62, sequences=264, scored_days=42)
SHAPES = [
    EXACT,
    SHARED,
    Shape(threads=1),
    Shape(sequences=8),
    Shape(sequences=8, threads=1),
    Shape(sequences=8, units=8),
    Shape(units=8),
    Shape(sequences=32, units=128),
    Shape(sequences=96, units=192),
    Shape(sequences=8, units=512),
    Shape(sequences=256, features=1),
    Shape(sequences=256, features=400),
    Shape(days=240, sequences=99, features=1, units=25, layers=1),
]


@dataclass(frozen=True)
class KernelSpeed:
    matmul_gflops: float
    share_of_matmul: dict[str, float]  # for exact and for shared windows
    auto_against_torch: list[dict[str, Any]]  # the rows of the worker of that name

    def markdown(self) -> str:
        matmul = f"a large matrix product's {self.matmul_gflops:,.0f} GFLOP/s"
        shares = {
            f"the kernel alone, fp32, {windows} windows": f"{share:.0%} of {matmul}"
            for windows, share in self.share_of_matmul.items()
        }
        header = ("days", "sequences", "features", "units", "layers", "threads", "`auto` is", "training", "scoring")
        rows = [
            (*row["shape"], row["kernel"], f"{row['training']:.2f}", f"{row['scoring']:.2f}")
            for row in self.auto_against_torch
        ]
        return one_below_another(measures(shares), table(header, rows))


def kernel(bench: Bench) -> KernelSpeed:
    commands = {
        "exact": python_module(WORKERS, "kernel_alone", *EXACT),
        "shared": python_module(WORKERS, "kernel_alone", *SHARED),
        "matmul": python_module(WORKERS, "matmul", "cpu", "32-true"),
    }
    flops = take_turns(commands, 21, 0.4, bench.work)
    return KernelSpeed(
        matmul_gflops=statistics.median(flops["matmul"]) / 1e9,
        share_of_matmul={windows: ratio(flops[windows], flops["matmul"]).median for windows in ("exact", "shared")},
        auto_against_torch=bench.worker("auto_against_torch").result["rows"],
    )
