"""Summarise the record of a watch: the verdict with the lines and modules that it rests on, as data and as text."""

from collections.abc import Mapping
from typing import Any

from stocklstm.common import console
from stocklstm.timing.display import timing_facts, timing_text, verdict_text
from stocklstm.timing.verdict import busy_warning, verdict
from stocklstm.watching.hot_spots import (
    LineCost,
    costliest_module,
    line_costs,
    module_shares,
    modules_table,
    place,
    with_probed_input,
)
from stocklstm.watching.inside.recording import Record
from stocklstm.watching.projection import Projection, as_judged, project
from stocklstm.watching.script_advice import advice_for_line, notes, script_advice, switch_advice

# The phases in which a verdict's line is looked for. Any other verdict has the name of its one phase.
# All of the backward pass is one line, which says nothing.
_PHASES_OF = {"compute": ("forward",), "overhead": ("other", "optimizer")}
_SAVED_LINES = 10
_LEAST_SHARE = 0.01  # of the time, for a line to be listed

_PRINTED_LINES = 5


def summarise(record: Record) -> dict[str, Any]:
    """Return the content of a watch's summary.json."""
    timing = record["timing"] | timing_facts(record["device"], record["precision"], record["settings"])
    timing["step_share"] = _with_hidden_phases(timing["step_share"], record["hidden_shares"])
    projection = project(record)
    judged = as_judged(timing, record, projection)
    found = verdict(judged, script_advice(timing, record))

    counts_setup = not timing["wall_seconds"]["train"] or found["bound_by"] == "setup"
    costs = line_costs(_lines(record, projection, judged), counts_setup)
    modules = module_shares(record["modules"])
    evidence = [_evidence(found, record, projection)]
    if found["bound_by"] == "compute" and modules:
        evidence.append(costliest_module(modules))
    phases = _PHASES_OF.get(found["bound_by"], (found["bound_by"],))
    worst = _costliest(costs, phases)
    if worst:
        where = " in the forward pass" if found["bound_by"] == "compute" else ""
        evidence.append(
            f"Its costliest line{where} is {place(worst.line)}, with {worst.share_in(*phases):.0%} of the time."
        )
        better_advice = advice_for_line(found["bound_by"], worst)
        if better_advice:
            found["advice"] = busy_warning(judged) + better_advice
    on_switches, switch_notes = switch_advice(record["switches"], found["bound_by"], timing["device"])
    found["advice"] = on_switches + found["advice"]
    return timing | {
        "verdict": found | {"evidence": " ".join(evidence)},
        "projection": projection.as_dict() if projection else None,
        "hot_lines": [cost.as_dict() for cost in costs[:_SAVED_LINES] if cost.share >= _LEAST_SHARE],
        "modules": modules,
        "switches": record["switches"],
        "notes": [*switch_notes, *notes(record, projection)],
    }


def _with_hidden_phases(step_share: dict[str, float], hidden_shares: dict[str, float]) -> dict[str, float]:
    """Move out of "other" the parts of it that the samples show to be another phase."""
    moved = {phase: part * step_share["other"] for phase, part in hidden_shares.items()}
    shares = {phase: share + moved.get(phase, 0.0) for phase, share in step_share.items()}
    return shares | {"other": max(0.0, step_share["other"] - sum(moved.values()))}


def _lines(record: Record, projection: Projection | None, judged: dict[str, Any]) -> list[Record]:
    if projection and projection.added_input_seconds and record["epoch"]["probe"]["lines"]:
        return with_probed_input(record["lines"], record["epoch"]["probe"]["lines"], judged["step_share"]["input"])
    return record["lines"]


def _evidence(found: dict[str, Any], record: Record, projection: Projection | None) -> str:
    if not record["timing"]["steps"] and record["timing"]["wall_seconds"]["train"]:
        return f"The first step was stopped before its end. Up to then: {found['evidence']}"
    if projection and found["bound_by"] == "setup":
        return f"If the run is one epoch: {found['evidence']} More epochs lower that share."
    if projection and (projection.added_input_seconds or found["bound_by"] in ("validation", "checkpoint")):
        return f"Projected over the epoch: {found['evidence']}"
    return found["evidence"]


def _costliest(costs: list[LineCost], phases: tuple[str, ...]) -> LineCost | None:
    involved = [cost for cost in costs if cost.share_in(*phases)]
    return max(involved, key=lambda cost: cost.share_in(*phases), default=None)


def watch_text(summary: Mapping[str, Any], record: Record) -> str:
    """Return the summary as it is printed."""
    if summary["steps"]:
        parts = [timing_text(summary)]
    elif record["is_cut_short"]:
        parts = [verdict_text(summary["verdict"])]
    else:
        parts = [_never_trained(record["backward_passes"])]
    if summary["projection"]:
        parts.append(_epoch_text(summary["projection"]))
    if summary["hot_lines"]:
        parts.append(_hot_lines_table(summary["hot_lines"][:_PRINTED_LINES]))
    if summary["modules"] and summary["verdict"]["bound_by"] == "compute":
        parts.append(modules_table(summary["modules"]))
    if summary["steps"]:
        parts.extend(console.labelled("Note", note) for note in summary["notes"])
    return "\n".join(parts)


def _never_trained(backward_passes: int) -> str:
    made = f"{backward_passes:,} backward passes, but no" if backward_passes else "no backward pass and no"
    cause = f"The script never trained: it made {made} update of its weights. Training in another process is not seen."
    return console.labelled("No steps", cause)


def _epoch_text(projection: Mapping[str, Any]) -> str:
    seen = projection["seen_batches"] / projection["batches"]
    share = f"{seen:.1%}" if seen >= 0.001 else "under 0.1%"
    batches = f"{projection['seen_batches']:,} of its {projection['batches']:,} batches ({share})"
    return console.labelled("Epoch", f"Projected to take {_duration(projection['epoch_seconds'])}, from {batches}.")


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _hot_lines_table(hot_lines: list[dict[str, Any]]) -> str:
    rows = [(place(line), _shortened(line["code"]), f"{line['share']:.0%}") for line in hot_lines]
    return console.table(["hot line", "", "share"], rows, text_columns=2)


def _shortened(code: str) -> str:
    return code if len(code) <= 60 else f"{code[:57]}..."
