"""`stocklstm compare`: put runs side by side, and name what explains the gap."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from stocklstm import console
from stocklstm.charts import new_figure, save_png
from stocklstm.config.options import OPTIONS
from stocklstm.doctor.entries import RUN_PHASES, Entry, read_entry
from stocklstm.timing.ledger import STEP_PHASES

TIE = 0.1  # single runs, perhaps on a shared machine, vary at least this much
# Like `Option.cause_of`, for the facts that are not options. "arithmetic" is forward and backward.
_CAUSE_OF: dict[str, Mapping[str, int]] = {
    "device": {"arithmetic": 2, "transfer": 1, "optimizer": 2, "validation": 4},
    "data": {"input": 1, "transfer": 2, "validation": 7, "setup": 1},
    "num_workers": {"input": 1},
    "persistent_workers": {"input": 3},
    "pin_memory": {"transfer": 2},
    "memory_gb": {"input": 2},
    "native_bf16": {"arithmetic": 13},
    "cpu": {"input": 5, "other": 3, "logging": 3, "setup": 2},
    "cores": {"arithmetic": 14, "input": 6, "other": 4, "setup": 3},
    "torch": {"arithmetic": 15},
}
_CAUSE_OF |= {key.rpartition(".")[2]: declared.cause_of for key, declared in OPTIONS.items()}
_OTHERWISE = {
    "checkpoint": "a slower disk under the run folder, or more frequent saves",
    "setup": "data that is prepared in one and cached in the other, or a slower disk",
    "input": "a slower disk, or too little free memory to hold the data",
    "logging": "a slower logger or disk",
}


def compare(names: list[str], chart: Path) -> None:
    entries = [read_entry(name) for name in names]
    letters = [chr(ord("A") + i) if i < 26 else str(i + 1) for i in range(len(entries))]
    console.say("\n".join(f"{letter}: {entry.name}" for letter, entry in zip(letters, entries, strict=True)))
    console.say(f"\n{console.table(['', *letters], _rows(entries))}\n")
    fastest = max(range(len(entries)), key=lambda i: entries[i].rate)
    for i, entry in enumerate(entries):
        if i != fastest:
            names = [letters[i], letters[fastest]]
            console.item(" vs ".join(names), explain(entry, entries[fastest], *names))
    curves = {f"{letter}: {entry.name}": entry.curve for letter, entry in zip(letters, entries, strict=True)}
    if curves := {name: curve for name, curve in curves.items() if curve is not None and len(curve)}:
        with new_figure(7, 4) as figure:
            axes = figure.subplots()
            for name, curve in curves.items():
                axes.plot(curve.wall_seconds, curve.val_loss, marker="o", label=name)
            axes.set(xlabel="wall seconds", ylabel="validation loss", title="Which gets there first", xlim=(0, None))
            axes.legend()
            save_png(figure, chart)
        console.say(f"{'Chart':<11}{chart}")


def explain(slow: Entry, fast: Entry, slow_name: str, fast_name: str) -> str:
    ratio = fast.rate / slow.rate
    if ratio < 1 + TIE:
        text = f"Their steps are a tie: within {TIE:.0%} in samples/s."
    else:
        gaps = {phase: slow.phase_seconds[phase] - fast.phase_seconds[phase] for phase in STEP_PHASES}
        phase = max(gaps, key=lambda each: gaps[each])
        share = min(1.0, gaps[phase] / (1 / slow.rate - 1 / fast.rate))
        text = f"{slow_name} trains {ratio:.1f}x slower, and {share:.0%} of the gap is in {phase}. "
        text += _cause(phase, slow, fast)
        text += f" {slow_name}'s costliest line in {phase} is {slow.lines[phase]}." if phase in slow.lines else ""
    if slow.matmul and fast.matmul and max(slow.matmul / fast.matmul, fast.matmul / slow.matmul) > 1 + TIE:
        speed = slow.matmul / fast.matmul
        text += f" {slow_name}'s device multiplies matrices at {speed:.2f}x the speed of {fast_name}'s."
    if slow.wall and fast.wall:
        outside = {phase: slow.wall[phase] - fast.wall[phase] for phase in RUN_PHASES if phase != "train"}
        phase = max(outside, key=lambda each: abs(outside[each]))
        if abs(outside[phase]) > TIE * max(sum(slow.wall.values()), sum(fast.wall.values())):
            longer = slow_name if outside[phase] > 0 else fast_name
            text += f" Outside the steps, {longer} spends {abs(outside[phase]):.1f} s more on {phase}. "
            text += _cause(phase, slow, fast)
        if slow.samples != fast.samples:
            text += f" They did different amounts of work: {slow.samples:,} samples against {fast.samples:,}."
    return text


def _cause(phase: str, slow: Entry, fast: Entry) -> str:
    kind = "arithmetic" if phase in ("forward", "backward") else phase
    shared = [fact for fact in slow.facts.keys() & fast.facts.keys() if kind in _CAUSE_OF.get(fact, ())]
    shared.sort(key=lambda fact: _CAUSE_OF[fact][kind])
    if not (differing := [fact for fact in shared if slow.facts[fact] != fast.facts[fact]]):
        suspect = _OTHERWISE.get(phase, "other work on the machine, or throttling")
        return f"No setting or hardware explains it; look for {suspect}."
    first, *rest = (f"{fact} ({slow.facts[fact]} against {fast.facts[fact]})" for fact in differing)
    return f"Likely cause: {first}." + (f" Also different: {', '.join(rest)}." if rest else "")


def _rows(entries: list[Entry]) -> list[list[str]]:
    measures: dict[str, Callable[[Entry], Any]] = {
        "samples/s": lambda e: f"{e.rate:,.0f}",
        "bound by": lambda e: e.bound_by,
        "best val_loss": lambda e: e.best_loss and f"{e.best_loss:.4f}",
        "matrix product, GFLOP/s": lambda e: e.matmul and f"{e.matmul / 1e9:,.0f}",
    }
    rows = [[name, *map(measure, entries)] for name, measure in measures.items()]
    for phase in STEP_PHASES:
        rows.append([f"{phase}, us a sample", *(f"{1e6 * e.phase_seconds[phase]:,.2f}" for e in entries)])
    rows += [[f"{phase}, s", *(e.wall and f"{e.wall[phase]:,.1f}" for e in entries)] for phase in RUN_PHASES]
    for fact in dict.fromkeys(fact for entry in entries for fact in entry.facts):
        values = [entry.facts.get(fact) for entry in entries]
        if fact in ("device", "precision") or len({str(value) for value in values if value is not None}) > 1:
            rows.append([fact, *values])
    rows = [row for row in rows if any(cell is not None for cell in row[1:])]
    return [["-" if cell is None else str(cell) for cell in row] for row in rows]
