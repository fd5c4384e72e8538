"""The fused kernel alone: against a large matrix product, and what `auto` chooses against torch's kernel."""

import statistics
from typing import Any

from benchmarks.bench import WORKER, Bench
from benchmarks.turns import ratio, take_turns

# Days, sequences, features, units, layers, scored days and threads (0 for all cores).
EXACT, SHARED = (21, 1024, 36, 72, 3, 1, 0), (62, 264, 36, 72, 3, 42, 0)
SHAPES = [
    EXACT,
    SHARED,
    (21, 1024, 36, 72, 3, 1, 1),
    (21, 8, 36, 72, 3, 1, 0),
    (21, 8, 36, 72, 3, 1, 1),
    (21, 8, 36, 8, 3, 1, 0),
    (21, 1024, 36, 8, 3, 1, 0),
    (21, 32, 36, 128, 3, 1, 0),
    (21, 96, 36, 192, 3, 1, 0),
    (21, 8, 36, 512, 3, 1, 0),
    (21, 256, 1, 72, 3, 1, 0),
    (21, 256, 400, 72, 3, 1, 0),
    (240, 99, 1, 25, 1, 1, 0),
]


def kernel(bench: Bench) -> dict[str, Any]:
    if bench.accelerator != "cpu":
        return {}
    commands = {
        name: [*WORKER, "kernel_alone", *map(str, shape)] for name, shape in (("exact", EXACT), ("shared", SHARED))
    }
    rates = take_turns(commands | {"matmul": [*WORKER, "matmul", "cpu", "32-true"]}, 21, 0.4, bench.work)
    return {
        "matmul_gflops": statistics.median(rates["matmul"]) / 1e9,
        "share_of_matmul": {name: ratio(rates[name], rates["matmul"])["median"] for name in commands},
        "auto": bench.call("auto_against_torch"),
    }
