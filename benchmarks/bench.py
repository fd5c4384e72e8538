"""What all sections share: the input files, a work folder, and a way to run a process while watching its memory."""

import io
import json
import math
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.turns import ROOT, environment
from stocklstm import StockDataModule
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample

WORKERS = "benchmarks.workers"
NO_VALIDATION = "--trainer.limit_val_batches=0"
# The keys of `Bench.sources`.
NOW = "now"
BEFORE = "before"

_DEFAULT_MARKET = Market(stocks=700, days=4200)


def python_module(module: str, *args: object, python: Path | None = None) -> list[str]:
    return [str(python or sys.executable), "-m", module, *map(str, args)]


@dataclass(frozen=True)
class Finished:
    """A process that has ended."""

    seconds: float
    peak_gb: float  # its resident memory, with that of its children
    own_gb: float  # the same without mapped files
    output: str

    @property
    def result(self) -> dict[str, Any]:
        """What a worker returned, which it prints as JSON on its last line."""
        return json.loads(self.output.splitlines()[-1])


@dataclass(frozen=True)
class Bench:
    work: Path
    accelerator: str
    given_features: Path | None = None
    given_prices: Path | None = None
    dates: Sequence[str] | None = None  # where validation and the test start
    markets: Sequence[Path] = ()  # configs, each with a real market's files and split dates
    peers: Path | None = None  # the Python that has them installed
    before: str | None = None  # a commit to compare with

    @cached_property
    def features(self) -> Path:
        return self.given_features or self.synthetic("synthetic.csv", _DEFAULT_MARKET, "features")

    @cached_property
    def prices(self) -> Path:
        return self.given_prices or self.synthetic("synthetic_prices.csv.gz", _DEFAULT_MARKET, "ciz")

    @cached_property
    def arrays(self) -> Path:
        """The feature file, scaled, as NumPy arrays for the baselines and the peers."""
        data = StockDataModule(self.features, cache_dir=self.cache)
        samples = data.load()
        path = self.work / "arrays.npz"
        np.savez(
            path,
            x=data.windows().panel.numpy(),
            y=samples.table.index["label"].clip(0).astype(np.int64),
            end_rows=samples.end_rows("train"),
            starts=samples.table.stock_starts,
        )
        return path

    @cached_property
    def sources(self) -> dict[str, Path]:
        """The folder of each stocklstm to measure. What runs on an earlier one may use only the public interface."""
        if self.before is None:
            return {NOW: ROOT}
        return {BEFORE: _checkout(self.before, self.work / f"source_{self.before}"), NOW: ROOT}

    @property
    def cache(self) -> Path:
        return self.work / "cache"

    @property
    def log(self) -> Path:
        """What the latest processes wrote to standard error."""
        return self.work / "workers.log"

    @property
    def split(self) -> list[str]:
        if self.dates is None:
            return []
        val_start, test_start = self.dates
        return [f"--data.val_start={val_start}", f"--data.test_start={test_start}"]

    def common_config(self, name: str) -> str:
        """A shipped config that gives all `sources` the same work. Only the oldest one's is sure to open in all."""
        oldest = self.sources.get(BEFORE, ROOT)
        return str(oldest / "configs" / f"{name}.yaml")

    def options(self, config: str, *more: str, path: Path | None = None) -> list[str]:
        """The options of a command on `path`, or else on the feature file."""
        return [
            f"--config={config}",
            f"--data.path={path or self.features}",
            f"--data.cache_dir={self.cache}",
            f"--trainer.accelerator={self.accelerator}",
            *more,
        ]

    def synthetic(self, name: str, market: Market, layout: str) -> Path:
        path = self.work / name
        if not path.exists():
            write_sample(path, market, layout)
        return path

    def worker(self, function: str, *args: object) -> Finished:
        """Call a function of benchmarks/workers.py in a process of its own."""
        return self.run(WORKERS, function, *args)

    def run(
        self, module: str, *args: object, source: Path = ROOT, python: Path | None = None, most_gb: float = math.inf
    ) -> Finished:
        """Run `python -m MODULE ARGS` in the work folder, with the stocklstm that is in `source`."""
        command = python_module(module, *args, python=python)
        output = self.work / "worker.out"
        peak_bytes = 0
        own_bytes = 0
        started = time.perf_counter()
        with output.open("w") as out, self.log.open("w") as log:
            process = psutil.Popen(command, stdout=out, stderr=log, cwd=self.work, env=environment(source))
            while process.poll() is None:
                with suppress(psutil.Error):  # it may end at any moment
                    # `fit` converts in a second process, which maps the same libraries.
                    of_children = sum(map(_unmapped_bytes, process.children()))
                    peak_bytes = max(peak_bytes, process.memory_info().rss + of_children)
                    own_bytes = max(own_bytes, _unmapped_bytes(process) + of_children)
                if peak_bytes > 1e9 * most_gb:
                    for each in [*process.children(recursive=True), process]:
                        each.kill()
                    raise SystemExit(f"`{' '.join(command)}` took over {most_gb} GB")
                time.sleep(0.05)
        seconds = time.perf_counter() - started
        if process.returncode:
            raise SystemExit(f"`{' '.join(command)}` ended with status {process.returncode}; see {self.log}")
        return Finished(seconds, peak_bytes / 1e9, own_bytes / 1e9, output.read_text(errors="replace"))


def _unmapped_bytes(process: psutil.Process) -> int:
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)  # known on Linux only


def _checkout(commit: str, folder: Path) -> Path:
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", commit, "stocklstm", "configs"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder
