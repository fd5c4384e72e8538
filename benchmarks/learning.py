"""What the shipped configs reach, and how soon shared windows reach the best loss of exact ones."""

from statistics import mean, stdev
from typing import Any

from benchmarks.bench import Bench

SEEDS = (0, 1, 2)
# The best setting found for exact windows.
EXACT = {"data.labels_per_sequence": 1, "data.batch_size": 4096, "model.learning_rate": 0.006, "trainer.max_epochs": 1}
EXACT |= {"data.scoring": "exact"}
CONTENDERS = {"exact": ("cpu", EXACT), "cpu.yaml": ("cpu", {}), "v100.yaml": ("v100", {})}


def learning(bench: Bench) -> dict[str, Any]:
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in CONTENDERS}
    bench.call("run", *bench.options("cpu", *bench.dates, "--trainer.max_steps=1", "--trainer.limit_val_batches=0"))
    for seed in SEEDS:
        for name, (config, options) in CONTENDERS.items():
            changes = [f"--{key}={value}" for key, value in options.items()]
            run = bench.call("run", *bench.options(config, *bench.dates, *changes, f"--seed_everything={seed}"))
            if name == "exact":  # it validates on one date in five, and the losses must be of the same samples
                loss = bench.call("validate", f"--ckpt_path={run['folder']}", "--data.val_stride=1")["val_loss"]
                run["best"]["val_loss"] = run["curve"][0]["val_loss"] = loss
            if name != "v100.yaml":
                run |= bench.call("test", *bench.options(config, f"--ckpt_path={run['folder']}"))
            runs[name].append(run)
    target = mean(min(row["val_loss"] for row in run["curve"]) for run in runs["exact"])
    return {name: _figures(seeds, target) for name, seeds in runs.items()}


def _figures(seeds: list[dict[str, Any]], target: float) -> dict[str, Any]:
    """One seed's loss is too noisy to time, so the time is that of the seeds' mean curve."""
    epochs = range(1, min(len(run["curve"]) for run in seeds) + 1)
    best_by = {n: mean(min(row["val_loss"] for row in run["curve"][:n]) for run in seeds) for n in epochs}
    reached = next((n for n in epochs if best_by[n] <= target), None)
    tests = [run["test_loss"] for run in seeds if "test_loss" in run]
    return {
        "val_loss": [run["best"]["val_loss"] for run in seeds],
        "test_loss": {"mean": mean(tests), "deviation": stdev(tests)} if tests else None,
        "seconds": mean(run["wall_seconds"]["total"] for run in seeds),
        "seconds_to_target": reached and mean(run["curve"][reached - 1]["wall_seconds"] for run in seeds),
    }
