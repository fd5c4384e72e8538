"""What each recipe and each of its opponents reaches on a price file, in two test periods."""

import json
import shutil
from dataclasses import astuple, dataclass
from statistics import mean
from typing import Any

from benchmarks.bench import Bench
from benchmarks.tables import table

SEEDS = (0, 1, 2)
CONFIGS = ("rank", "trade", "cpu")
VALIDATION_YEARS = 2
TEST_YEARS = 4
OPPONENTS = ("boosted trees", "ridge regression", "short-term reversal", "momentum")


@dataclass(frozen=True)
class Figures:
    rank_ic: float
    net_sharpe: float  # of the score-weighted portfolio, after 10 basis points
    turnover: float
    seconds: float | None = None  # of the whole `fit`, with the table cached


@dataclass(frozen=True)
class Learning:
    periods: dict[str, dict[str, Figures]]  # by test period and by forecaster

    def markdown(self) -> str:
        header = ["forecaster"]
        rows: dict[str, list[str]] = {}
        for period, by_name in self.periods.items():
            header += [f"{period}: rank IC", "net Sharpe", "turnover", "`fit`, s"]
            for name, found in by_name.items():
                seconds = "" if found.seconds is None else f"{found.seconds:.0f}"
                cells = [f"{found.rank_ic:.4f}", f"{found.net_sharpe:.2f}", f"{found.turnover:.0%}", seconds]
                rows.setdefault(name, [name]).extend(cells)
        return table(header, rows.values())


def learning(bench: Bench) -> Learning:
    """The two test periods are the file's last years."""
    prepared = bench.run("stocklstm", "prepare", *bench.options("rank", path=bench.prices), "--json")
    last_year = int(json.loads(prepared.output)["last_date"][:4])
    first_years = (last_year + 1 - 2 * TEST_YEARS, last_year + 1 - TEST_YEARS)
    return Learning({f"{year} to {year + TEST_YEARS - 1}": _tested_from(bench, year) for year in first_years})


def _tested_from(bench: Bench, year: int) -> dict[str, Figures]:
    split = [
        f"--data.val_start={year - VALIDATION_YEARS}-01-01",
        f"--data.test_start={year}-01-01",
        f"--data.test_end={year + TEST_YEARS - 1}-12-31",
    ]
    figures = {}
    opponents = {}
    for config in CONFIGS:
        by_seed = []
        for seed in SEEDS:
            seconds, evaluation = _fit_and_report(bench, config, [*split, f"--seed_everything={seed}"])
            by_seed.append(_figures_of("LSTM", evaluation, seconds))
            if config == "rank":
                opponents = {name: _figures_of(name, evaluation) for name in OPPONENTS}
        figures[f"`{config}.yaml`"] = Figures(*map(mean, zip(*map(astuple, by_seed), strict=True)))
    return figures | opponents


def _fit_and_report(bench: Bench, config: str, options: list[str]) -> tuple[float, dict[str, Any]]:
    folder = bench.work / "learning"
    shutil.rmtree(folder, ignore_errors=True)
    place = [f"--trainer.default_root_dir={folder}", "--name=run"]
    fit = bench.run("stocklstm", "fit", *bench.options(config, *options, *place, path=bench.prices))
    bench.run("stocklstm", "report", folder / "run", f"--output={folder / 'report'}")
    return fit.seconds, json.loads((folder / "report" / "evaluation.json").read_text(encoding="utf-8"))


def _figures_of(name: str, evaluation: dict[str, Any], seconds: float | None = None) -> Figures:
    (ic,) = (row for row in evaluation["ic"] if row["forecaster"] == name)
    (portfolio,) = (row for row in evaluation["portfolios"] if (row["forecaster"], row["weighting"]) == (name, "score"))
    return Figures(ic["rank_ic"], portfolio["sharpe_net_10bps"], portfolio["turnover"], seconds)
