"""The verdict on a watched script, in its own terms."""

import linecache
from collections import Counter
from pathlib import Path
from typing import Any

from stocklstm import console
from stocklstm.timing.display import timing_text
from stocklstm.timing.verdict import verdict
from stocklstm.timing.watching.lines import READ_STEPS, Lines
from stocklstm.timing.watching.sampler import Line

_PHASES_OF = {"compute": {"forward", "backward"}, "overhead": {"other", "optimizer"}}
_SHOWN_LINES, _LEAST_SHARE = 10, 0.01
_LEAST_SETUP_SECONDS = 1.0
_LEAST_SETUP_SECONDS_IF_CUT_SHORT = 5.0


def add_findings(summary: dict[str, Any], lines: Lines, is_cut_short: bool) -> None:
    shares = summary["step_share"]
    moved = {phase: part * shares["other"] for phase, part in lines.between_calls().items()}
    shares.update({phase: shares[phase] + part for phase, part in moved.items()})
    shares["other"] = max(0.0, shares["other"] - sum(moved.values()))
    # Nobody can mend the time that importing torch takes, and a short trial exaggerates the rest of the set-up.
    wall = dict(summary["wall_seconds"])
    own_setup = max(0.0, wall["setup"] - lines.import_seconds)
    own_setup *= own_setup >= (_LEAST_SETUP_SECONDS_IF_CUT_SHORT if is_cut_short else _LEAST_SETUP_SECONDS)
    wall |= {"setup": own_setup, "total": wall["total"] - wall["setup"] + own_setup}
    found = summary["verdict"] = verdict(summary | {"wall_seconds": wall}, _advice(summary, lines.saw_workers))

    by_line = lines.by_line()
    for phases in by_line.values() if summary["steps"] and found["bound_by"] != "setup" else ():
        phases.pop("setup", None)
    total = sum(phases.total() for phases in by_line.values()) or 1
    users = {line: phases for line, phases in by_line.items() if line and phases}
    summary["hot_lines"] = [
        {"file": line[0], "line": line[1], "function": line[2], "share": phases.total() / total, "phase": _main(phases)}
        for line, phases in sorted(users.items(), key=lambda item: -item[1].total())[:_SHOWN_LINES]
        if phases.total() >= _LEAST_SHARE * total
    ]
    blamed = _PHASES_OF.get(found["bound_by"], {found["bound_by"]})
    guilt = {line: sum(phases[phase] for phase in blamed) / total for line, phases in users.items()}
    if any(guilt.values()):
        line = max(guilt, key=lambda each: guilt[each])
        found["evidence"] += f" Its costliest line is {_place(line)}, with {guilt[line]:.0%} of the time."
        if found["bound_by"] == "overhead" and users[line]["other"] > max(0.1 * total, 0.8 * users[line].total()):
            found["advice"] = "That line is outside the model's passes. Make it cheaper, or run it less often."
    summary["notes"] = [
        f"{Path(file).name}:{line} calls {'float()' if name == '__float__' else f'.{name}()'} on each step. On a "
        "GPU, that makes the host wait for all queued work. Add up tensors on the device, and read them once an epoch."
        for (file, line, name), calls in lines.reads.items()
        if summary["steps"] > 2 and calls >= 0.9 * (min(summary["steps"], READ_STEPS) - 1)
    ]
    if wall["teardown"] > max(_LEAST_SETUP_SECONDS, 0.3 * wall["total"]):
        summary["notes"].append(
            f"{wall['teardown']:.1f} s came after the last step. The verdict is on the training alone."
        )


def findings_text(summary: dict[str, Any], backward_passes: int) -> str:
    rows = [
        (
            _place((each["file"], each["line"], each["function"])),
            _code(each["file"], each["line"]),
            f"{each['share']:.0%}",
        )
        for each in summary["hot_lines"][:5]
    ]
    hot = [console.table(["hot line", "", "share"], rows, text_columns=2)] if rows else []
    if not summary["steps"]:
        seen = f"{backward_passes:,} backward passes, but no" if backward_passes else "no backward pass and no"
        told = f"The script never trained: it made {seen} step of a torch.optim optimizer."
        return "\n".join(
            [console.labelled("No steps", f"{told} Training in another process or thread is not seen."), *hot]
        )
    return "\n".join([timing_text(summary), *hot, *(console.labelled("Note", note) for note in summary["notes"])])


def _advice(summary: dict[str, Any], saw_workers: bool) -> dict[str, str]:
    settings, cores = summary["settings"], summary["machine"]["cores"]
    step = summary["step_seconds"]
    workers, size = settings.get("num_workers"), settings.get("batch_size")
    mend = "Make that line cheaper: keep the data in one tensor, and take a whole batch from it with one index."
    if workers == 0:
        mend += (
            f" Or give the DataLoader num_workers={min(8, max(2, cores - 1))} and persistent_workers=True; it has none."
        )
    elif workers and not settings["persistent_workers"] and step["p50"] < step["mean"] / 2:
        mend = (
            "A few steps hold the wait, as when each epoch starts workers. Give the DataLoader persistent_workers=True."
        )
    elif workers:
        mend = (
            mend
            if saw_workers
            else "The time is in the workers, whose lines were not seen. Watch with num_workers=0 to name them."
        )
        more = (
            f"raise the DataLoader's num_workers from {workers}"
            if workers < cores
            else "get more cores than its num_workers"
        )
        mend += f" Or {more}{'' if settings['persistent_workers'] else ', and set persistent_workers=True'}."
    is_on_gpu, is_mixed = summary["device"] != "cpu", summary["precision"].endswith("mixed")
    faster = (
        "Train on a GPU"
        if not is_on_gpu
        else "Use a faster GPU"
        if is_mixed
        else "Wrap the forward pass in torch.autocast"
    )
    pin = "" if settings.get("pin_memory") or workers is None else "Give the DataLoader pin_memory=True. "
    batch = f"the DataLoader's batch_size from {size}" if size else "the size of a batch"
    return {
        "input": mend,
        "transfer": f"{pin}Copy with .to(device, non_blocking=True), or keep the data on the device.",
        "overhead": f"Raise {batch}: each step is too small to keep the device busy.",
        "compute": f"The model's own arithmetic is the limit. {faster}, or make the model smaller.",
        "logging": "Log, plot and redraw the progress bar every hundredth step, not on each.",
        "checkpoint": "Call torch.save less often, or save to a faster disk.",
        "validation": "Validate less often or on fewer samples, in large batches and under torch.no_grad().",
        "setup": "Prepare the data once, save the result, and load that at the start.",
    }


def _main(phases: Counter[str]) -> str:
    return phases.most_common(1)[0][0]


def _place(line: Line) -> str:
    return f"{Path(line[0]).name}:{line[1]}" + ("" if line[2] == "<module>" else f" in {line[2]}")


def _code(file: str, line: int) -> str:
    code = linecache.getline(file, line).strip()
    return code if len(code) <= 60 else f"{code[:57]}..."
