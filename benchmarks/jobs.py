"""Whole commands on a price file, from the process's start to the last file written, against an earlier commit."""

import shutil
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.bench import Bench
from benchmarks.turns import ROOT
from stocklstm import Run

ROUNDS = 3
LONG_WINDOWS = ["--data.look_back=240", "--data.features=[ret_1]", "--data.horizon=1"]
LONG_WINDOWS += ["--model.num_layers=1", "--model.hidden_size=25"]


def job(bench: Bench) -> dict[str, Any]:
    """`fit`, then `report`. Each starts with no cache, so the conversion counts."""
    sources, folder = _sources(bench), bench.work / "job"
    bench.call("auto_against_torch", 0)  # compiles the kernel, which happens once on a machine
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in sources}
    for number in range(ROUNDS):
        for name in list(sources)[:: -1 if number % 2 else 1]:
            run, call = folder / name / "run/version_0", partial(bench.call, source=sources[name])
            fit = bench.command("fit", *_fresh(bench, folder / name), *bench.dates, source=sources[name])
            report = bench.command("report", run, source=sources[name])
            rounds[name].append(
                {
                    "seconds": fit["seconds"] + report["seconds"],
                    "peak_gb": max(fit["peak_gb"], report["peak_gb"]),
                    "scoring_seconds": call(run, module="benchmarks.scoring")["seconds"],
                    "val_loss": Run(run).summary["best"]["val_loss"],
                }
            )
    checkpoint = f"--ckpt_path={folder / 'now/run'}"
    losses = {
        way: bench.call("validate", checkpoint, f"--data.scoring={way}")["val_loss"] for way in ("exact", "shared")
    }
    return _compared(rounds) | {"val_loss_by_scoring": losses}


def walk_forward(bench: Bench) -> dict[str, Any]:
    """The earlier commit takes so long that it runs once, between two runs of this one."""
    sources, rounds = _sources(bench), {"before": [], "now": []}
    for name in ("now", "before", "now"):
        options = _fresh(bench, bench.work / "walk_forward" / name)
        rounds[name].append(bench.command("walk-forward", *options, *LONG_WINDOWS, source=sources[name]))
    return _compared(rounds | {"before": rounds["before"] * 2})


def _compared(rounds: dict[str, list[dict[str, float]]]) -> dict[str, Any]:
    pairs = list(zip(rounds["before"], rounds["now"], strict=True))
    medians = {name: {key: median(each[key] for each in runs) for key in runs[0]} for name, runs in rounds.items()}
    timed = [key for key in rounds["now"][0] if key.endswith("seconds")]
    return medians | {"sooner": {key: median(before[key] / now[key] for before, now in pairs) for key in timed}}


def _fresh(bench: Bench, folder: Path) -> list[str]:
    shutil.rmtree(folder, ignore_errors=True)
    places = [f"--data.cache_dir={folder / 'cache'}", f"--trainer.default_root_dir={folder}", "--name=run"]
    return bench.options("cpu", *places, path=bench.prices)


def _sources(bench: Bench) -> dict[str, Path]:
    return {"before": bench.source_before, "now": ROOT}
