"""Measure everything in docs/benchmarks.md and print its tables. It takes two to three hours on two cores."""

import argparse
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.accuracy import Accuracy, accuracy
from benchmarks.bench import Bench
from benchmarks.calibration import calibration, sizes
from benchmarks.host import host
from benchmarks.jobs import job, walk_forward
from benchmarks.kernel import kernel
from benchmarks.markets import earning, ranking
from benchmarks.morning import morning
from benchmarks.overhead import overhead
from benchmarks.own_parts import own_parts
from benchmarks.recipes import recipes
from benchmarks.runs import conversion, default_run
from benchmarks.scale import all_crsp, scale
from benchmarks.speed import Speed, speed
from benchmarks.tables import ErrorRates
from benchmarks.watching import watching
from stocklstm.common.storage import write_json, write_text
from stocklstm.hardware.devices import choose_accelerator
from stocklstm.hardware.machine import Machine, this_machine

# Each section returns a dataclass of its figures, whose `markdown()` gives its tables.
SECTIONS: dict[str, Callable[[Bench], Any]] = {
    "accuracy": accuracy,
    "speed": speed,
    "recipes": recipes,
    "kernel": kernel,
    "job": job,
    "walk_forward": walk_forward,
    "host": host,
    "own_parts": own_parts,
    "overhead": overhead,
    "default_run": default_run,
    "conversion": conversion,
    "morning": morning,
    "ranking": ranking,
    "earning": earning,
    "scale": scale,
    "all_crsp": all_crsp,
    "calibration": lambda bench: ErrorRates(calibration(bench)),
    "sizes": sizes,
    "watching": watching,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--features", type=_absolute, help="a feature file with 36 features; default: a synthetic one")
    parser.add_argument("--prices", type=_absolute, help="a price file for the whole jobs; default: a synthetic one")
    parser.add_argument(
        "--dates",
        nargs=2,
        metavar=("VAL", "TEST"),
        help="where validation and the test start, for `job`",
    )
    parser.add_argument(
        "--markets", nargs="*", type=_absolute, default=[], help="configs that each give a market's files and split"
    )
    parser.add_argument(
        "--peers", type=_absolute, metavar="PYTHON", help="a Python with benchmarks/peers/requirements.txt"
    )
    parser.add_argument(
        "--only", nargs="*", choices=SECTIONS, default=list(SECTIONS), help="earlier results of the others are kept"
    )
    parser.add_argument("--accelerator", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument(
        "--work", type=_absolute, default=Path(__file__).parent / "work", help="the folder for data, runs and results"
    )
    parser.add_argument(
        "--before",
        metavar="COMMIT",
        help="for developers: `recipes`, `job`, `walk_forward`, `host` and `ranking` are compared with this commit",
    )
    return parser.parse_args()


def _absolute(word: str) -> Path:
    """Workers run in another folder. Links are kept, since a virtual environment's Python is one."""
    return Path(word).absolute()


def device_name(machine: Machine, accelerator: str) -> str:
    if accelerator == "cuda" and machine.gpu:
        return machine.gpu.name
    return f"{machine.cores} cores of an {machine.cpu}"


def measure(name: str, bench: Bench, folder: Path, device: str) -> None:
    """Run one section, and store its figures and its tables in `folder`."""
    print(name, flush=True)
    figures = SECTIONS[name](bench)
    write_json(folder / f"{name}.json", asdict(figures))
    write_text(folder / f"{name}.md", f"## {name}\n\n{figures.markdown()}\n")
    if isinstance(figures, Speed | Accuracy):
        figures.save_chart(device, bench.work / f"{name}.png")


def main() -> None:
    args = parse_arguments()
    machine = this_machine()
    accelerator = choose_accelerator(args.accelerator, machine, on_sample=False).value
    device = device_name(machine, accelerator)
    bench = Bench(
        args.work,
        accelerator,
        given_features=args.features,
        given_prices=args.prices,
        dates=args.dates,
        markets=args.markets,
        peers=args.peers,
        before=args.before,
    )

    results = bench.work / f"results_{accelerator}"
    results.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        if name == "kernel" and accelerator != "cpu":  # the fused kernel runs only on a CPU
            continue
        measure(name, bench, results, device)

    pages = [results / f"{name}.md" for name in SECTIONS]
    tables = "\n".join(page.read_text(encoding="utf-8") for page in pages if page.exists())
    write_text(bench.work / "tables.md", tables)
    print(f"\n{device}, torch {machine.torch}\n\n{tables}")


if __name__ == "__main__":
    main()
