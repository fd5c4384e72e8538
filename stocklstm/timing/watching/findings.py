"""The summary of a watch: the verdict, with the lines and modules that it rests on."""

from typing import Any

from stocklstm.timing.facts import timing_facts
from stocklstm.timing.verdict import busy_warning, verdict
from stocklstm.timing.watching.advice import advice_for_line, script_advice
from stocklstm.timing.watching.inside.recording import Record
from stocklstm.timing.watching.line_costs import LineCost, line_costs, place, with_probed_input
from stocklstm.timing.watching.model_costs import costliest_module, module_shares, remedies
from stocklstm.timing.watching.notes import notes
from stocklstm.timing.watching.projection import Projection, as_judged, project

# The phases in which a verdict's line is looked for. Any other verdict has the name of its one phase.
# All of the backward pass is one line, which says nothing.
_PHASES_OF = {"compute": ("forward",), "overhead": ("other", "optimizer")}
_SAVED_LINES = 10
_LEAST_SHARE = 0.01  # of the time, for a line to be listed


def summarise(record: Record) -> dict[str, Any]:
    timing = record["timing"] | timing_facts(record["device"], record["precision"], record["settings"])
    timing["step_share"] = _with_hidden_phases(timing["step_share"], record["hidden_shares"])
    projection = project(record)
    judged = as_judged(timing, record, projection)
    model_remedies = remedies(record["modules"], record["precision"])
    found = verdict(judged, script_advice(timing, record, model_remedies))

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
    return timing | {
        "verdict": found | {"evidence": " ".join(evidence)},
        "projection": projection.as_dict() if projection else None,
        "hot_lines": [cost.as_dict() for cost in costs[:_SAVED_LINES] if cost.share >= _LEAST_SHARE],
        "modules": modules,
        "notes": notes(record, projection),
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
