"""How the time of `predict --start last` grows with the years in a price file that is not in the cache."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.bench import NO_VALIDATION, Bench
from benchmarks.runs import ROUNDS
from benchmarks.tables import table
from stocklstm.ingest.column_names import BASIC_NAMES, simple_name

_RECENT_YEARS = 2


@dataclass(frozen=True)
class Timing:
    rows: int
    seconds: float  # of the whole command
    read_csv_seconds: float


@dataclass(frozen=True)
class Morning:
    by_file: dict[str, Timing]

    def markdown(self) -> str:
        rows = [
            (name, f"{each.rows:,}", f"{each.seconds:.1f}", f"{each.read_csv_seconds:.1f}")
            for name, each in self.by_file.items()
        ]
        return table(("file", "rows", "`predict --start last`, s", "`pandas.read_csv`, s"), rows)


def morning(bench: Bench) -> Morning:
    folder = bench.work / "morning"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    files = _files(bench, folder)
    briefly = ("--trainer.max_steps=5", NO_VALIDATION, f"--trainer.default_root_dir={folder / 'runs'}")
    bench.run("stocklstm", "fit", *bench.options("rank", *briefly, path=bench.prices))
    checkpoint = next(folder.glob("runs/**/*.ckpt"))

    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in files}
    for _ in range(ROUNDS):
        for name, (path, _) in files.items():
            shutil.rmtree(folder / "cache", ignore_errors=True)
            options = (f"--data.path={path}", f"--data.cache_dir={folder / 'cache'}", "--start=last")
            device = f"--trainer.accelerator={bench.accelerator}"
            ours = bench.run("stocklstm", "predict", f"--ckpt_path={checkpoint}", device, *options)
            seconds[name].append((ours.seconds, bench.worker("read_csv", path).result["seconds"]))
    medians = {name: [median(each) for each in zip(*pairs, strict=True)] for name, pairs in seconds.items()}
    return Morning({name: Timing(rows, *medians[name]) for name, (_, rows) in files.items()})


def _files(bench: Bench, folder: Path) -> dict[str, tuple[Path, int]]:
    """Write the price file's last years and all of them in one format, and return each file with its rows."""
    prices = pd.read_csv(bench.prices, dtype=str, keep_default_na=False)
    date = next(name for name in prices.columns if simple_name(name) in BASIC_NAMES["date"].split())
    year = prices[date].str[:4].astype(int)
    files = {}
    for years in (_RECENT_YEARS, year.nunique()):
        path = folder / f"{years}_years.csv"
        rows = prices[year > year.max() - years]
        rows.to_csv(path, index=False)
        files[f"the last {years} years"] = (path, len(rows))
    return files
