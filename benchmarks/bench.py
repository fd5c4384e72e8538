"""What all sections share: the input file, a work folder, and a way to run a worker while watching its memory."""

import io
import json
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.turns import ROOT, environment
from stocklstm import StockDataModule
from stocklstm.data.synthetic.files import write_sample
from stocklstm.data.synthetic.market import Market

WORKER = [sys.executable, "-m", "benchmarks.workers"]


@dataclass
class Bench:
    work: Path
    features: Path
    dates: list[str]  # options that fix the split for the learning benchmarks
    accelerator: str
    peers: str | None  # the Python that has them installed
    before: str  # the commit that whole jobs are compared with
    given_prices: Path | None

    def options(self, config: str, *more: str, path: Path | None = None) -> list[str]:
        place = [f"--data.path={path or self.features}", f"--data.cache_dir={self.work / 'cache'}"]
        return [f"--config={config}", *place, f"--trainer.accelerator={self.accelerator}", *more]

    def call(self, *args: object, source: Path = ROOT, module: str = WORKER[-1]) -> dict[str, Any]:
        """A worker's result, with its peak resident memory in GB: `peak_gb` in all, `own_gb` without mapped files."""
        measured = self._watch([sys.executable, "-m", module, *map(str, args)], source)
        return measured | json.loads((self.work / "worker.out").read_text().splitlines()[-1])

    def command(self, *args: object, source: Path = ROOT) -> dict[str, float]:
        """The seconds and the peak memory of `stocklstm ...`."""
        return self._watch([sys.executable, "-m", "stocklstm", *map(str, args)], source)

    def _watch(self, command: list[str], source: Path) -> dict[str, float]:
        started, peak, own = time.perf_counter(), 0, 0
        with (self.work / "worker.out").open("w") as out, (self.work / "workers.log").open("w") as log:
            worker = psutil.Popen(command, stdout=out, stderr=log, cwd=self.work, env=environment(source))
            while worker.poll() is None:
                with suppress(psutil.Error):
                    memory = worker.memory_info()
                    peak, own = max(peak, memory.rss), max(own, memory.rss - getattr(memory, "shared", 0))
                time.sleep(0.1)
        if worker.returncode:
            raise subprocess.CalledProcessError(worker.returncode, f"{command}; see {self.work / 'workers.log'}")
        return {"seconds": time.perf_counter() - started, "peak_gb": peak / 1e9, "own_gb": own / 1e9}

    @cached_property
    def source_before(self) -> Path:
        folder = self.work / f"source_{self.before}"
        if not folder.exists():
            archive = subprocess.check_output(["git", "archive", self.before, "stocklstm", "configs"], cwd=ROOT)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(folder, filter="data")
        return folder

    @cached_property
    def prices(self) -> Path:
        return self.given_prices or self.synthetic("synthetic_prices.csv.gz", Market(700, 4200), "ciz")

    def synthetic(self, name: str, market: Market, layout: str) -> Path:
        path = self.work / name
        if not path.exists():
            write_sample(path, market, layout)
        return path

    @cached_property
    def arrays(self) -> Path:
        """The feature file, scaled, as NumPy arrays for the baselines and the peers."""
        data = StockDataModule(self.features, cache_dir=self.work / "cache")
        table, path = data.load().table, self.work / "arrays.npz"
        labels = table.index["label"].clip(0).astype(np.int64)
        np.savez(
            path,
            x=data.windows().panel.numpy(),
            y=labels,
            end_rows=data.samples.end_rows("train"),
            starts=table.stock_starts,
        )
        return path
