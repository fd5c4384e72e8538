"""Samples/s of the shipped configs on a price file, in turns with the commit of --before."""

import statistics
from dataclasses import dataclass

import pandas as pd

from benchmarks.bench import BEFORE, NOW, Bench, python_module
from benchmarks.host import HOST_WORKERS
from benchmarks.tables import table
from benchmarks.turns import Ratio, ratio, take_turns

FEW_STOCKS = 40


@dataclass(frozen=True)
class Recipes:
    samples_per_second: dict[str, float]
    times_before: dict[str, Ratio]

    def markdown(self) -> str:
        rows = []
        for name, rate in self.samples_per_second.items():
            gain = self.times_before.get(name)
            against = (f"{gain.median:.2f}", f"{gain.low:.2f} to {gain.high:.2f}") if gain else ("", "")
            rows.append((name, f"{rate:,.0f}", *against))
        return table(("config", "samples/s", "times before", "quartiles"), rows)


def recipes(bench: Bench, rounds: int = 21, seconds: float = 0.5) -> Recipes:
    prices = pd.read_csv(bench.prices, dtype=str, keep_default_na=False)
    stocks = prices.iloc[:, 0]
    few = bench.work / "few_stocks.csv"
    prices[stocks.isin(stocks.unique()[:FEW_STOCKS])].to_csv(few, index=False)
    del prices, stocks
    cases = {
        "`rank.yaml`": ("rank", bench.prices),
        "`cpu.yaml`": ("cpu", bench.prices),
        f"`v100.yaml` on {FEW_STOCKS} stocks": ("v100", few),
        "`v100.yaml`": ("v100", bench.prices),
    }
    found = Recipes({}, {})
    for case, (config, path) in cases.items():
        commands = {
            name: python_module(
                HOST_WORKERS,
                "real_steps",
                *bench.options(bench.common_config(config), f"--data.cache_dir={bench.cache / name}", path=path),
            )
            for name in bench.sources
        }
        rates = take_turns(commands, rounds, seconds, bench.work, bench.sources)
        found.samples_per_second[case] = statistics.median(rates[NOW])
        if BEFORE in rates:
            found.times_before[case] = ratio(rates[NOW], rates[BEFORE])
    return found
