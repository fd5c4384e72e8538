"""What the user of a watch should know beside the verdict."""

from pathlib import Path

from stocklstm.timing.watching.inside.lines import READ_STEPS
from stocklstm.timing.watching.inside.recording import Record
from stocklstm.timing.watching.projection import Projection

_LEAST_SECONDS = 1.0  # a shorter set-up or teardown is not worth a note
_LEAST_RISE = 0.03  # of a step


def notes(record: Record, projection: Projection | None) -> list[str]:
    return [
        *_on_order(record, projection),
        *_on_worker_start(record, projection),
        *_on_reads(record),
        *_on_samples(record),
        *_on_setup(record, projection),
        *_on_teardown(record),
    ]


def _on_order(record: Record, projection: Projection | None) -> list[str]:
    epoch = record["epoch"]
    if not epoch or not epoch["is_ordered"]:
        return []
    least_rise = _LEAST_RISE * record["timing"]["step_seconds"]["mean"]
    probe = epoch["probe"]
    if probe and projection and projection.added_input_seconds > least_rise:
        return [
            f"The cost of an item rises with its index: {1000 * probe['seen_seconds']:.2f} ms in the part that was "
            f"seen, and {1000 * probe['mean_seconds']:.2f} ms over the whole dataset. The verdict, the epoch and the "
            "hot lines allow for that; the first table does not."
        ]
    early, late = epoch["rising_waits"] or (0, 0)
    if late - early > least_rise:
        rise = f"The wait for a batch rises as the epoch goes on, from {1000 * early:,.1f} to {1000 * late:,.1f} ms."
        return [f"{rise} Later ones may take longer still." if projection else rise]
    if projection and not probe:
        return ["The loader is not shuffled, and only its start was seen. Later batches may cost more."]
    return []


def _on_worker_start(record: Record, projection: Projection | None) -> list[str]:
    seconds = record["worker_start_seconds"] / (record["settings"].get("num_workers") or 1)
    if not projection or not seconds:
        return []
    when = "once" if record["settings"].get("persistent_workers") else "in each epoch, without persistent_workers=True"
    return [f"The projection leaves out the {seconds:.1f} s that the workers take to start, {when}."]


def _on_reads(record: Record) -> list[str]:
    steps = record["timing"]["steps"]
    if steps <= 2:  # too few to tell a habit
        return []
    counted_steps = min(steps, READ_STEPS) - 1  # a read after the last of them is not counted
    found = []
    for file, number, method, calls in record["reads"]:
        if calls >= 0.9 * counted_steps:
            call = "float()" if method == "__float__" else f".{method}()"
            found.append(
                f"{Path(file).name}:{number} calls {call} on each step. On a GPU, that makes the host wait for all "
                "queued work. Add up tensors on the device, and read them once an epoch."
            )
    return found


def _on_samples(record: Record) -> list[str]:
    if record["is_count_sure"] or not record["timing"]["samples"]:
        return []
    return ["Samples/s is a guess: a batch counts as the length of its first tensor. Go by the time of a step."]


def _on_setup(record: Record, projection: Projection | None) -> list[str]:
    wall = record["timing"]["wall_seconds"]
    setup = wall["setup"] - record["import_seconds"]
    if not record["is_cut_short"] or projection or not wall["train"] or setup < max(_LEAST_SECONDS, wall["train"]):
        return []
    return [f"The set-up took {setup:.1f} s without imports. It is not judged, since the run's length is unknown."]


def _on_teardown(record: Record) -> list[str]:
    wall = record["timing"]["wall_seconds"]
    if wall["teardown"] <= max(_LEAST_SECONDS, 0.3 * (wall["total"] - record["import_seconds"])):
        return []
    return [f"{wall['teardown']:.1f} s came after the last step. The verdict is on the training alone."]
