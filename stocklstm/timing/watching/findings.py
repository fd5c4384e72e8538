"""The verdict on a watched script, with the lines that it rests on."""

import linecache
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stocklstm import console
from stocklstm.timing.display import timing_text
from stocklstm.timing.verdict import verdict
from stocklstm.timing.watching.advice import script_advice
from stocklstm.timing.watching.lines import READ_STEPS, Lines
from stocklstm.timing.watching.sampler import Line

# The phases behind a verdict. Any other verdict has the name of its one phase.
_PHASES_OF = {"compute": ("forward", "backward"), "overhead": ("other", "optimizer")}
_SAVED_LINES = 10
_PRINTED_LINES = 5
_LEAST_SHARE = 0.01  # of the time, for a line to be listed
# A shorter set-up or teardown is not reported. A watch of only a few steps exaggerates the set-up, so it needs more.
_LEAST_SECONDS = 1.0
_LEAST_SETUP_SECONDS_IF_CUT_SHORT = 5.0


@dataclass(frozen=True)
class _LineCost:
    line: Line
    shares: dict[str, float]  # of all the sampled time, by phase

    @property
    def share(self) -> float:
        return sum(self.shares.values())

    def share_in(self, *phases: str) -> float:
        return sum(self.shares.get(phase, 0.0) for phase in phases)

    def as_dict(self) -> dict[str, Any]:
        return {
            "file": self.line.file,
            "line": self.line.number,
            "function": self.line.function,
            "share": self.share,
            "phase": max(self.shares, key=lambda phase: self.shares[phase]),
        }


def with_findings(timing: dict[str, Any], lines: Lines, is_cut_short: bool) -> dict[str, Any]:
    """The timer's summary, corrected by what the samples show, and with `hot_lines` and `notes` added."""
    summary = timing | {"step_share": _with_hidden_phases(timing["step_share"], lines.hidden_shares())}
    wall = _with_mendable_setup(summary["wall_seconds"], lines.import_seconds, is_cut_short)
    found = verdict(summary | {"wall_seconds": wall}, script_advice(summary, lines.saw_workers))

    counts_setup = not summary["steps"] or found["bound_by"] == "setup"
    costs = _line_costs(lines, counts_setup)
    costliest = sorted(costs, key=lambda cost: cost.share, reverse=True)[:_SAVED_LINES]
    return summary | {
        "verdict": _with_costliest_line(found, costs),
        "hot_lines": [cost.as_dict() for cost in costliest if cost.share >= _LEAST_SHARE],
        "notes": [*_notes_on_reads(lines, timing["steps"]), *_notes_on_teardown(wall)],
    }


def findings_text(summary: Mapping[str, Any], backward_passes: int) -> str:
    parts = [timing_text(summary) if summary["steps"] else _never_trained(backward_passes)]
    if summary["hot_lines"]:
        parts.append(_hot_lines_table(summary["hot_lines"][:_PRINTED_LINES]))
    if summary["steps"]:
        parts.extend(console.labelled("Note", note) for note in summary["notes"])
    return "\n".join(parts)


def _with_hidden_phases(step_share: dict[str, float], hidden_shares: dict[str, float]) -> dict[str, float]:
    """Move out of "other" the parts of it that the samples show to be input or logging."""
    moved = {phase: part * step_share["other"] for phase, part in hidden_shares.items()}
    shares = {phase: share + moved.get(phase, 0.0) for phase, share in step_share.items()}
    return shares | {"other": max(0.0, step_share["other"] - sum(moved.values()))}


def _with_mendable_setup(wall: dict[str, float], import_seconds: float, is_cut_short: bool) -> dict[str, float]:
    """The run's seconds as the verdict is to see them. Nobody can mend the time that importing torch takes."""
    least = _LEAST_SETUP_SECONDS_IF_CUT_SHORT if is_cut_short else _LEAST_SECONDS
    setup = wall["setup"] - import_seconds
    if setup < least:
        setup = 0.0
    return wall | {"setup": setup, "total": wall["total"] - wall["setup"] + setup}


def _line_costs(lines: Lines, counts_setup: bool) -> list[_LineCost]:
    counted = {}
    for line, phases in lines.by_line().items():
        counted[line] = {phase: seconds for phase, seconds in phases.items() if counts_setup or phase != "setup"}
    total = sum(sum(phases.values()) for phases in counted.values()) or 1
    costs = []
    for line, phases in counted.items():
        if line and phases:
            costs.append(_LineCost(line, {phase: seconds / total for phase, seconds in phases.items()}))
    return costs


def _with_costliest_line(found: dict[str, Any], costs: list[_LineCost]) -> dict[str, Any]:
    """The verdict, naming the line that spends most in the phases that it blames."""
    phases = _PHASES_OF.get(found["bound_by"], (found["bound_by"],))
    involved = [cost for cost in costs if cost.share_in(*phases)]
    if not involved:
        return found
    worst = max(involved, key=lambda cost: cost.share_in(*phases))
    blame = f"Its costliest line is {_place(worst.line)}, with {worst.share_in(*phases):.0%} of the time."

    # A bigger batch is the usual remedy for overhead, but one costly line of plain Python has a better one.
    advice = found["advice"]
    is_plain_python = worst.share_in("other") > max(0.1, 0.8 * worst.share)
    if found["bound_by"] == "overhead" and is_plain_python:
        advice = "That line is outside the model's passes. Make it cheaper, or run it less often."
    return found | {"evidence": f"{found['evidence']} {blame}", "advice": advice}


def _notes_on_reads(lines: Lines, steps: int) -> list[str]:
    if steps <= 2:  # too few to tell a habit
        return []
    counted_steps = min(steps, READ_STEPS) - 1  # a read after the last of them is not counted
    notes = []
    for (file, number, method), calls in lines.reads.items():
        if calls >= 0.9 * counted_steps:
            call = "float()" if method == "__float__" else f".{method}()"
            notes.append(
                f"{Path(file).name}:{number} calls {call} on each step. On a GPU, that makes the host wait for all "
                "queued work. Add up tensors on the device, and read them once an epoch."
            )
    return notes


def _notes_on_teardown(wall: dict[str, float]) -> list[str]:
    if wall["teardown"] <= max(_LEAST_SECONDS, 0.3 * wall["total"]):
        return []
    return [f"{wall['teardown']:.1f} s came after the last step. The verdict is on the training alone."]


def _never_trained(backward_passes: int) -> str:
    made = f"{backward_passes:,} backward passes, but no" if backward_passes else "no backward pass and no"
    return console.labelled(
        "No steps",
        f"The script never trained: it made {made} step of a torch.optim optimizer. "
        "Training in another process or thread is not seen.",
    )


def _hot_lines_table(hot_lines: list[dict[str, Any]]) -> str:
    rows = []
    for hot in hot_lines:
        line = Line(hot["file"], hot["line"], hot["function"])
        rows.append((_place(line), _code(line), f"{hot['share']:.0%}"))
    return console.table(["hot line", "", "share"], rows, text_columns=2)


def _place(line: Line) -> str:
    place = f"{Path(line.file).name}:{line.number}"
    return place if line.function == "<module>" else f"{place} in {line.function}"


def _code(line: Line) -> str:
    code = linecache.getline(line.file, line.number).strip()
    return code if len(code) <= 60 else f"{code[:57]}..."
