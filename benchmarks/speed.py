"""Samples/s against the baselines and the peers, and what Lightning and the timer cost."""

import statistics
import sys
from typing import Any

from benchmarks.bench import WORKER, Bench
from benchmarks.turns import ratio, take_turns
from stocklstm.hardware.devices import choose_precision
from stocklstm.hardware.machine import this_machine

EXACT, FP32 = "--data.labels_per_sequence=1", "--trainer.precision=32-true"
PEERS = ("Qlib", "Darts", "NeuralForecast", "PyTorch Forecasting")


def speed(bench: Bench, rounds: int = 15, seconds: float = 0.5, variants: bool = False) -> dict[str, Any]:
    """A GPU always gets the `variants`: the choices that bear on cuDNN and on the bus."""
    device, on_gpu = bench.accelerator, bench.accelerator == "cuda"
    precision = choose_precision(None, device, this_machine()).value
    exact = [*WORKER, "fit", *bench.options("v100", EXACT, *([] if on_gpu else ["--data.batch_size=4096"]))]
    shared = [*WORKER, "fit", *bench.options("v100")]
    baseline = [sys.executable, "-m", "benchmarks.baselines"]
    commands = {"per-sample": [*baseline, "per-sample", str(bench.arrays), device]}
    commands |= {
        name: [bench.peers, "-m", "benchmarks.peers.loops", name, str(bench.arrays), device]
        for name in PEERS
        if bench.peers
    }
    commands |= {
        "exact, fp32": [*exact, FP32],
        "exact, mixed": exact,
        "plain": [*baseline, "plain", str(bench.arrays), device],
        "shared, mixed": shared,
        "shared, fp32": [*shared, FP32],
    }
    if precision == "32-true":
        del commands["exact, mixed"], commands["shared, mixed"]
    if on_gpu or variants:
        commands["shared, packed"] = [*shared, "--model.layout=packed", "--model.kernel=torch"]
        commands["shared, unpadded"] = [*shared, "--model.pad_features_to=1", "--model.kernel=torch"]
        commands["shared, streamed"] = [*WORKER, "fit_streamed", *bench.options("v100")]
    rates = take_turns(commands, rounds, seconds, bench.work)
    return {
        "mixed": precision,
        "loops": {
            name: {"samples_per_second": statistics.median(each), **ratio(each, rates["plain"])}
            for name, each in rates.items()
        },
    }


def overhead(bench: Bench) -> dict[str, Any]:
    commands = {name: [*WORKER, name, *bench.options("v100")] for name in ("fit", "bare")}
    rates = take_turns(commands, 60, 0.3, bench.work)
    empty = take_turns(
        {name: [*WORKER, "empty_steps", bench.accelerator, name] for name in ("timed", "untimed")}, 30, 0.1, bench.work
    )
    cost = statistics.median(
        1 / timed - 1 / untimed for timed, untimed in zip(empty["timed"], empty["untimed"], strict=True)
    )
    default = bench.call("run", *bench.options("v100", "--trainer.max_steps=10", "--trainer.limit_val_batches=0"))
    settings = default["settings"]
    micro_batches = -(-settings["batch_size"] // (settings["labels_per_sequence"] * settings["micro_batch_size"]))
    return {
        "bare_over_fit": ratio(rates["bare"], rates["fit"]),
        "timer_microseconds": 1e6 * cost,
        "timer_share": micro_batches * cost / default["step_seconds"]["p50"],
    }
