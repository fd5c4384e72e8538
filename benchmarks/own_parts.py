"""What our training step and our AdamW save over Lightning's and torch's. Run as a module, it trains without one."""

import sys
from dataclasses import dataclass

from benchmarks.bench import Bench, python_module
from benchmarks.host import SMALL
from benchmarks.tables import table
from benchmarks.turns import Ratio, ratio, take_turns

_NONE = "none"
_STEP = "our step, by Lightning's loop"
_ADAMW = "our AdamW, by torch's fused one"


@dataclass(frozen=True)
class OwnParts:
    times_as_long: dict[str, dict[str, Ratio]]  # by the part that is replaced, and by the step

    def markdown(self) -> str:
        rows = [
            (part, step, f"{each.median:.2f}", f"{each.low:.2f} to {each.high:.2f}")
            for part, by_step in self.times_as_long.items()
            for step, each in by_step.items()
        ]
        return table(("replaced", "time of", "ratio", "quartiles"), rows)


def own_parts(bench: Bench) -> OwnParts:
    steps = {
        "the host's cost of a step": ["hollow_steps", *bench.options("v100", *SMALL)],
        "a step of `cpu.yaml`": ["real_steps", *bench.options("cpu", path=bench.prices)],
    }
    found = OwnParts({_STEP: {}, _ADAMW: {}})
    for step, words in steps.items():
        commands = {part: python_module("benchmarks.own_parts", part, *words) for part in (_NONE, _STEP, _ADAMW)}
        rates = take_turns(commands, 41, 0.2, bench.work)
        for part, by_step in found.times_as_long.items():
            by_step[step] = ratio(rates[_NONE], rates[part])
    return found


def _train_without(part: str, worker: str, *options: str) -> None:
    from benchmarks import host_workers
    from stocklstm.model.optimizer import AdamW
    from stocklstm.training.step import LeanStep

    if part == _STEP:
        del LeanStep.on_train_start
    if part == _ADAMW:
        del AdamW.step
    getattr(host_workers, worker)(*options)


if __name__ == "__main__":
    _train_without(*sys.argv[1:])
