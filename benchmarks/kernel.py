"""The fused kernel alone: against a large matrix product, and what `auto` chooses against torch's kernel."""

import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.bench import WORKERS, Bench, python_module
from benchmarks.tables import one_below_another, table
from benchmarks.turns import ratio, take_turns
from stocklstm.hardware.machine import this_machine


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
SHARED = Shape(days=62, sequences=288, scored_days=42)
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


WINDOWS = {"exact": EXACT, "shared": SHARED}


@dataclass(frozen=True)
class KernelSpeed:
    matmul_gflops: float  # in fp32
    # Each is by precision.
    share_of_matmul: dict[str, dict[str, float]]  # for exact and for shared windows
    auto_against_torch: dict[str, list[dict[str, Any]]]  # the rows of the worker of that name

    def markdown(self) -> str:
        matmul = f"share of a large fp32 product's {self.matmul_gflops:,.0f} GFLOP/s"
        shares = [
            (f"{precision}, {windows} windows", f"{share:.0%}")
            for precision, by_windows in self.share_of_matmul.items()
            for windows, share in by_windows.items()
        ]
        return one_below_another(table(("the kernel alone", matmul), shares), self._against_torch())

    def _against_torch(self) -> str:
        header = ["days", "sequences", "features", "units", "layers", "threads"]
        lines = [list(row["shape"]) for row in self.auto_against_torch["fp32"]]
        for precision, rows in self.auto_against_torch.items():
            header += [f"{precision}: `auto` is", "training", "scoring"]
            for line, row in zip(lines, rows, strict=True):
                line += [row["kernel"], f"{row['training']:.2f}", f"{row['scoring']:.2f}"]
        return table(header, lines)


def kernel(bench: Bench) -> KernelSpeed:
    precisions = ["fp32", "bf16"] if this_machine().native_bf16 else ["fp32"]
    commands = {"matmul": python_module(WORKERS, "matmul", "cpu", "32-true")}
    for precision in precisions:
        for windows, shape in WINDOWS.items():
            commands[f"{precision} {windows}"] = python_module(WORKERS, "kernel_alone", precision, *shape)
    flops = take_turns(commands, 21, 0.4, bench.work)

    def shares(precision: str) -> dict[str, float]:
        return {windows: ratio(flops[f"{precision} {windows}"], flops["matmul"]).median for windows in WINDOWS}

    return KernelSpeed(
        matmul_gflops=statistics.median(flops["matmul"]) / 1e9,
        share_of_matmul={precision: shares(precision) for precision in precisions},
        auto_against_torch={each: bench.worker("auto_against_torch", each).result["rows"] for each in precisions},
    )
