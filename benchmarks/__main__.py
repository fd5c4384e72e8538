"""Measure everything in docs/benchmarks.md and print its tables. It takes about two hours on two cores."""

import argparse
import json
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.calibration import calibration
from benchmarks.host import host
from benchmarks.jobs import job, walk_forward
from benchmarks.kernel import kernel
from benchmarks.learning import learning
from benchmarks.runs import conversion, default_run
from benchmarks.scale import all_crsp, scale
from benchmarks.speed import overhead, speed
from benchmarks.tables import markdown, save_chart
from benchmarks.watching import watching
from stocklstm.data.synthetic.market import Market
from stocklstm.hardware.devices import choose_accelerator
from stocklstm.hardware.machine import this_machine
from stocklstm.storage import write_json, write_text

SECTIONS = {
    section.__name__: section
    for section in (
        speed,
        kernel,
        job,
        walk_forward,
        host,
        overhead,
        default_run,
        conversion,
        learning,
        scale,
        all_crsp,
        calibration,
        watching,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--features", type=Path, help="a feature file with 36 features; default: a synthetic one")
    parser.add_argument(
        "--dates",
        nargs=2,
        metavar=("VAL", "TEST"),
        help="where validation and the test start, for `learning` and `job`",
    )
    parser.add_argument("--prices", type=Path, help="a price file for the whole jobs; default: a synthetic one")
    parser.add_argument("--before", default="9daac8e", help="the commit to compare them with; default: %(default)s")
    parser.add_argument("--peers", type=Path, metavar="PYTHON", help="a Python with benchmarks/peers/requirements.txt")
    parser.add_argument(
        "--only", nargs="*", choices=SECTIONS, default=list(SECTIONS), help="earlier results of the others are kept"
    )
    parser.add_argument("--accelerator", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work", help="for data, runs and results")
    args, machine = parser.parse_args(), this_machine()

    args.work.mkdir(parents=True, exist_ok=True)
    accelerator = choose_accelerator(args.accelerator, machine, on_sample=False).value
    dates = [f"--data.val_start={args.dates[0]}", f"--data.test_start={args.dates[1]}"] if args.dates else []
    peers, prices = args.peers and str(args.peers.absolute()), args.prices and args.prices.resolve()
    bench = Bench(args.work.resolve(), Path(), dates, accelerator, peers, args.before, prices)
    bench.features = (
        args.features.resolve() if args.features else bench.synthetic("synthetic.csv", Market(700, 4200), "features")
    )
    path = bench.work / f"results_{accelerator}.json"
    for name in args.only:
        print(name, flush=True)
        measured = {name: SECTIONS[name](bench)}
        write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | measured)

    results = json.loads(path.read_text())
    device = machine.gpu.name if accelerator == "cuda" and machine.gpu else f"{machine.cores} cores of an {machine.cpu}"
    if "speed" in results:
        save_chart(results["speed"], device, bench.work / "speed.png")
    write_text(bench.work / "tables.md", markdown(results) + "\n")
    print(f"\n{device}, torch {machine.torch}\n\n{markdown(results)}")


main()
