"""What a step costs the host, which is what limits a GPU: `fit` with the model's arithmetic taken out."""

import statistics
from dataclasses import dataclass

from benchmarks.bench import BEFORE, NOW, Bench, python_module
from benchmarks.tables import measures
from benchmarks.turns import ratio, take_turns

HOST_WORKERS = "benchmarks.host_workers"
# Two sequences and eight units leave the gather, the head and the optimizer next to nothing to compute.
SMALL = ["--data.batch_size=84", "--model.hidden_size=8", "--model.kernel=torch", "--threads=1"]


@dataclass(frozen=True)
class HostCost:
    steps_per_second: dict[str, list[float]]  # by source, in each round
    operations: dict[str, float]  # by source

    def markdown(self) -> str:
        results = {"the host's cost of a step": self._cost_of(NOW)}
        if BEFORE in self.operations:
            times_sooner = ratio(self.steps_per_second[NOW], self.steps_per_second[BEFORE]).median
            results["the same before"] = f"{self._cost_of(BEFORE)}; {times_sooner:.2f} times as long"
        return measures(results)

    def _cost_of(self, source: str) -> str:
        milliseconds = 1000 / statistics.median(self.steps_per_second[source])
        return f"{milliseconds:.2f} ms and {self.operations[source]:.0f} operations"


def host(bench: Bench) -> HostCost:
    options = bench.options(bench.common_config("v100"), *SMALL)
    commands = {name: python_module(HOST_WORKERS, "hollow_steps", *options) for name in bench.sources}
    steps_per_second = take_turns(commands, 31, 0.2, bench.work, bench.sources)
    operations = {
        name: bench.run(HOST_WORKERS, "operations", *options, source=source).result["operations"]
        for name, source in bench.sources.items()
    }
    return HostCost(steps_per_second, operations)
