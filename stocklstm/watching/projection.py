"""Project a watch that was cut short over the whole epoch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stocklstm.watching.inside.growth import RISE
from stocklstm.watching.inside.recording import Record

# A shorter set-up is never the verdict. Nobody knows how many epochs a watch has cut off, so that needs more.
_LEAST_SETUP_SECONDS = 1.0
_LEAST_SETUP_SECONDS_IF_CUT_SHORT = 5.0


@dataclass(frozen=True)
class Projection:
    """The length of a whole epoch, as estimated from its first batches."""

    seen_batches: int
    batches: int
    steps: float
    step_seconds: float  # the mean over the epoch
    added_input_seconds: float  # by which that passes the steps that were seen, since later items cost more

    @property
    def seconds(self) -> float:
        return self.steps * self.step_seconds

    def as_dict(self) -> dict[str, Any]:
        return {"seen_batches": self.seen_batches, "batches": self.batches, "epoch_seconds": self.seconds}


def project(record: Record) -> Projection | None:
    """Return the projection, or None if the epoch was seen whole or its length is unknown."""
    epoch = record["epoch"]
    if not record["is_cut_short"] or not epoch or not 0 < epoch["trained_batches"] < (epoch["batches"] or 0):
        return None
    batches_in_step = epoch["trained_batches"] / record["timing"]["steps"]
    added = _added_input_seconds(record, batches_in_step)
    step_seconds = record["timing"]["step_seconds"]["mean"] + added
    steps = epoch["batches"] / batches_in_step
    return Projection(epoch["trained_batches"], epoch["batches"], steps, step_seconds, added)


def has_rising_cost(record: Record) -> bool:
    """Tell whether the epoch's items cost clearly more, on average, than those that were seen."""
    probe = record["epoch"] and record["epoch"]["probe"]
    return bool(probe) and probe["mean_seconds"] >= RISE * probe["seen_seconds"]


def saw_several_epochs(record: Record) -> bool:
    """Tell whether training went on into a second epoch. It is taken to, if the epoch's length is unknown."""
    epoch = record["epoch"]
    return epoch["trained_batches"] > (epoch["batches"] or 0)


def as_judged(timing: Mapping[str, Any], record: Record, projection: Projection | None) -> dict[str, Any]:
    """Return the timings that the verdict judges: over the whole epoch, with only the set-up that can be mended."""
    wall = dict(timing["wall_seconds"])
    shares = dict(timing["step_share"])
    mean = timing["step_seconds"]["mean"] or wall["train"]  # the first step may not have ended
    if projection:
        scale = projection.steps / timing["steps"]
        wall["train"] = projection.seconds
        wall["validation"] *= scale
        wall["checkpoint"] *= scale
        shares = {phase: share * mean / projection.step_seconds for phase, share in shares.items()}
        shares["input"] += projection.added_input_seconds / projection.step_seconds
        mean = projection.step_seconds
    wall["setup"] = _mendable_setup(record, projection)
    wall["total"] = sum(seconds for part, seconds in wall.items() if part != "total")
    return {**timing, "wall_seconds": wall, "step_share": shares, "step_seconds": {"mean": mean}}


def _added_input_seconds(record: Record, batches_in_step: float) -> float:
    if not has_rising_cost(record):
        return 0.0
    probe = record["epoch"]["probe"]
    items = record["settings"]["batch_size"] * batches_in_step
    workers = record["settings"]["num_workers"]
    if workers:  # they work beside the step, and delay it only once they take longer
        return max(0.0, items * probe["mean_seconds"] / workers - record["timing"]["step_seconds"]["mean"])
    return items * (probe["mean_seconds"] - probe["seen_seconds"])


def _mendable_setup(record: Record, projection: Projection | None) -> float:
    """Return the seconds of set-up that the user could save.

    Nobody can mend the time that imports take. And a run of unknown length gives nothing to judge a set-up by.
    """
    wall = record["timing"]["wall_seconds"]
    if not wall["train"]:
        return wall["setup"]
    if record["is_cut_short"] and not projection:
        return 0.0
    least = _LEAST_SETUP_SECONDS_IF_CUT_SHORT if record["is_cut_short"] else _LEAST_SETUP_SECONDS
    setup = wall["setup"] - record["import_seconds"]
    return setup if setup >= least else 0.0
