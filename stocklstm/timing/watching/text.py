"""The summary of a watch, as it is printed."""

from collections.abc import Mapping
from typing import Any

from stocklstm import console
from stocklstm.timing.display import timing_text, verdict_text
from stocklstm.timing.watching.inside.recording import Record
from stocklstm.timing.watching.line_costs import place
from stocklstm.timing.watching.model_costs import modules_table

_PRINTED_LINES = 5


def watch_text(summary: Mapping[str, Any], record: Record) -> str:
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
