"""Choose, from the experiments, the changes that make training faster and leave what it learns alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stocklstm.doctor.experiments import Experiment
from stocklstm.doctor.trials import Bench
from stocklstm.doctor.variants import Speed, Variant

# The fields of Variant that change only speed, each with its config key.
_SPEED_KEYS = {
    "accelerator": "trainer.accelerator",
    "precision": "trainer.precision",
    "layout": "model.layout",
    "kernel": "model.kernel",
    "micro_batch_size": "data.micro_batch_size",
    "threads": "threads",
}


@dataclass(frozen=True)
class Tuning:
    changes: Mapping[str, Any] = field(default_factory=dict)  # by config key; none if nothing was faster
    speedup: float = 1.0
    is_complete: bool = True  # False if time ran out before the winners could be confirmed


def with_winners(base: Variant, experiments: Sequence[Experiment], speeds: Mapping[Variant, Speed]) -> Variant:
    """The base, with every change that clearly beat it and that affects only speed."""
    candidates = [each for each in experiments if each.varies in _SPEED_KEYS]
    winners = [each for each in candidates if speeds[each.variant].against(speeds[base]).is_faster]
    if not winners:
        return base
    # If another device wins, take only that change: the other experiments ran on the old device.
    for winner in winners:
        if winner.varies == "accelerator":
            return winner.variant
    winners.sort(key=lambda winner: speeds[winner.variant].rate)
    best_values = {winner.varies: winner.value for winner in winners}  # a faster value replaces a slower one
    # Another precision or micro-batch can bring another kernel with it, so build on the fastest variant as it ran.
    fastest = winners[-1].variant
    return replace(fastest, **best_values)


def confirm(bench: Bench, base: Variant, best: Variant, seconds: float, deadline: float) -> Tuning:
    """Time the winning changes together against the base again, since one of many experiments may win by luck."""
    if best == base:
        return Tuning()
    speeds = bench.run_rounds([base, best], seconds, deadline, "Confirming")
    if not all(speed.is_known for speed in speeds.values()):
        return Tuning(is_complete=False)
    comparison = speeds[best].against(speeds[base])
    if not comparison.is_faster:
        return Tuning()
    changed = [name for name in _SPEED_KEYS if getattr(best, name) != getattr(base, name)]
    return Tuning({_SPEED_KEYS[name]: getattr(best, name) for name in changed}, comparison.ratio)
