"""`stocklstm compare`: put runs side by side, and name what explains the gap."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from string import ascii_uppercase
from typing import Any

import pandas as pd

from stocklstm.common import console, inputs
from stocklstm.common.charts import new_figure, save_png
from stocklstm.common.errors import UserError
from stocklstm.common.storage import check_stamp, parse_json, stamp
from stocklstm.config.migrations import upgrade_doctor_result, upgrade_summary
from stocklstm.config.options import OPTIONS
from stocklstm.runs.run import find_run
from stocklstm.timing.ledger import RUN_PARTS, STEP_PHASES

_ALWAYS_SHOWN = ("device", "precision")  # other facts are shown only where they differ

Content = Mapping[str, Any]

TIE = 0.1  # single runs, perhaps on a shared machine, vary at least this much
# Like `Option.cause_of`, for the facts that are not options: the phases that each can slow down, with its rank among
# that phase's causes, where 1 is the likeliest. "arithmetic" is forward and backward.
_FACT_IS_CAUSE_OF: dict[str, Mapping[str, int]] = {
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
_OPTION_IS_CAUSE_OF = {key.rpartition(".")[2]: option.cause_of for key, option in OPTIONS.items()}
_CAUSE_OF = _FACT_IS_CAUSE_OF | _OPTION_IS_CAUSE_OF
# What to suspect in a phase when no recorded fact differs.
_UNRECORDED_CAUSES = {
    "checkpoint": "a slower disk under the run folder, or more frequent saves",
    "setup": "data that is prepared in one and cached in the other, or a slower disk",
    "input": "a slower disk, or too little free memory to hold the data",
    "logging": "a slower logger or disk",
}


@dataclass(frozen=True)
class Entry:
    """A run, a doctor's result or a timed script, in the one form that is compared."""

    name: str
    rate: float  # samples/s
    sample_seconds: dict[str, float]  # of one sample, by STEP_PHASES
    bound_by: str
    facts: dict[str, Any]  # hardware and settings
    wall_seconds: dict[str, float] | None = None  # by RUN_PARTS; a doctor's result has none
    samples: int | None = None  # in the whole run
    matmul_flops: float | None = None  # only in a doctor's result
    best_loss: float | None = None  # only in a run
    curve: pd.DataFrame | None = None  # only in a run: wall_seconds and val_loss
    hot_lines: dict[str, str] = field(default_factory=dict)  # only from `watch`: each phase's costliest line


def compare(names: Sequence[str], chart: Path) -> None:
    """Print a table of the entries, explain each one's gap to the fastest, and chart their validation losses."""
    inputs.declare_outputs([chart])
    entries = {_letter(place): _read_entry(name) for place, name in enumerate(names)}
    for letter, entry in entries.items():
        console.say(f"{letter}: {entry.name}")
    table = console.table(["", *entries], _rows(list(entries.values())))
    console.say(f"\n{table}\n")

    fastest = max(entries, key=lambda letter: entries[letter].rate)
    for letter, entry in entries.items():
        if letter != fastest:
            console.item(f"{letter} vs {fastest}", _explain_gap(entry, entries[fastest], letter, fastest))

    curves = {
        f"{letter}: {entry.name}": entry.curve
        for letter, entry in entries.items()
        if entry.curve is not None and not entry.curve.empty
    }
    if curves:
        _save_chart(curves, chart)
        console.path_item("Chart", chart)


# The table and the chart


def _letter(place: int) -> str:
    """Return an entry's label: A to Z, and then 27, 28 and so on."""
    return ascii_uppercase[place] if place < len(ascii_uppercase) else str(place + 1)


def _rows(entries: Sequence[Entry]) -> list[list[str]]:
    """Return the table's rows, with a column for each entry. A row that no entry has a value for is left out."""
    figures = [_figures(entry) for entry in entries]
    figure_rows = [(name, [each[name] for each in figures]) for name in figures[0]]
    rows = []
    for name, values in [*figure_rows, *_fact_rows(entries)]:
        if any(value is not None for value in values):
            rows.append([name, *("-" if value is None else str(value) for value in values)])
    return rows


def _figures(entry: Entry) -> dict[str, str | None]:
    """Return an entry's figures by the row's name. None stands for one that this kind of entry lacks."""
    figures = {
        "samples/s": f"{entry.rate:,.0f}",
        "bound by": entry.bound_by,
        "best val_loss": None if entry.best_loss is None else f"{entry.best_loss:.4f}",
        "matrix product, GFLOP/s": None if entry.matmul_flops is None else f"{entry.matmul_flops / 1e9:,.0f}",
    }
    for phase in STEP_PHASES:
        figures[f"{phase}, us a sample"] = f"{1e6 * entry.sample_seconds[phase]:,.2f}"
    for phase in RUN_PARTS:
        figures[f"{phase}, s"] = None if entry.wall_seconds is None else f"{entry.wall_seconds[phase]:,.1f}"
    return figures


def _fact_rows(entries: Sequence[Entry]) -> list[tuple[str, list[Any]]]:
    rows = []
    for fact in dict.fromkeys(fact for entry in entries for fact in entry.facts):
        values = [entry.facts.get(fact) for entry in entries]
        distinct = {str(value) for value in values if value is not None}
        if fact in _ALWAYS_SHOWN or len(distinct) > 1:
            rows.append((fact, values))
    return rows


def _save_chart(curves: Mapping[str, pd.DataFrame], path: Path) -> None:
    with new_figure(7, 4) as figure:
        axes = figure.subplots()
        for name, curve in curves.items():
            axes.plot(curve["wall_seconds"], curve["val_loss"], marker="o", label=name)
        axes.set(xlabel="wall seconds", ylabel="validation loss", title="Which gets there first", xlim=(0, None))
        axes.legend()
        save_png(figure, path)


# Reading an entry


def _read_entry(name: str) -> Entry:
    path = _file_of(name)
    content = parse_json(path)
    try:
        return _entry(name, content, path)
    except UserError:  # the next clause would catch it, as a ValueError
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        fix = "Copy it again, or make it anew."
        raise UserError(f"{path}: damaged or incomplete ({type(error).__name__}: {error}). {fix}") from error


def _file_of(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(f"{name}: no such file or folder. Give a run folder, or the folder that `doctor` wrote.")
    if not path.is_dir():
        return path
    for file in (path / "doctor.json", find_run(path).folder / "summary.json"):
        if file.exists():
            return file
    raise UserError(f"{name}: it holds no summary.json or doctor.json. Give a run folder, or one that `doctor` wrote.")


def _entry(name: str, content: Any, path: Path) -> Entry:
    is_unstamped = isinstance(content, dict) and "format" not in content
    if is_unstamped and "step_share" in content:  # a user has saved `StepTimer.summary()` as it is
        return _timed_script(name, content, path)
    kind = _kind_of(content)
    check_stamp(path, content, kind)
    if kind == "doctor":
        return _doctor_result(name, upgrade_doctor_result(content), path)
    if kind == "timing":
        return _timed_script(name, content, path)
    return _run(name, upgrade_summary(content), path)


def _kind_of(content: Any) -> str:
    """Return a file's kind. Whatever is of no other kind must be a run, and is refused as such if it is not."""
    found = content.get("format") if isinstance(content, dict) else None
    for kind in ("doctor", "timing"):
        if found == stamp(kind)["format"]:
            return kind
    return "run"


def _run(name: str, summary: Content, path: Path) -> Entry:
    entry = _timed_steps(name, summary, path)
    best_loss = summary["best"]["val_loss"]
    return replace(
        _with_whole_run(entry, summary),
        facts=_training_facts(summary),
        best_loss=None if best_loss is None else float(best_loss),
        curve=_curve(path.with_name("metrics.csv")),
    )


def _doctor_result(name: str, result: Content, path: Path) -> Entry:
    entry = _timed_steps(name, result, path)
    return replace(entry, facts=_training_facts(result), matmul_flops=float(result["matmul_flops_per_second"]))


def _timed_script(name: str, summary: Content, path: Path) -> Entry:
    entry = _timed_steps(name, summary, path)
    facts = {}
    if "machine" in summary:  # a StepTimer's own summary does not describe it
        facts = _machine_facts(summary) | summary["settings"]
    if "hot_lines" in summary:  # a watched script
        facts["kernel"] = "torch"
    return replace(_with_whole_run(entry, summary), facts=facts, hot_lines=_hot_lines(summary))


def _timed_steps(name: str, content: Content, path: Path) -> Entry:
    """Return an entry with what every kind has: the speed of its steps."""
    rate = float(content["samples_per_second"])
    if not 0 < rate < math.inf:
        raise UserError(f"{path}: no training step was timed in it. Give one that trained.")
    sample_seconds = {phase: float(content["step_share"][phase]) / rate for phase in STEP_PHASES}
    return Entry(name, rate, sample_seconds, str(content["verdict"]["bound_by"]), facts={})


def _with_whole_run(entry: Entry, summary: Content) -> Entry:
    wall_seconds = {part: float(summary["wall_seconds"][part]) for part in RUN_PARTS}
    return replace(entry, wall_seconds=wall_seconds, samples=int(summary["samples"]))


def _machine_facts(content: Content) -> dict[str, Any]:
    machine = content["machine"]
    return {
        "device": f"{content['device']} ({content['device_name']})",
        "precision": content["precision"],
        "cpu": machine["cpu"],
        "cores": machine["cores"],
        "native_bf16": machine["native_bf16"],
        "torch": machine["torch"],
        "memory_gb": round(machine["memory_bytes"] / 1e9),
    }


def _training_facts(content: Content) -> dict[str, Any]:
    return {
        **_machine_facts(content),
        "kernel": content["kernel"],
        "data": content["data"]["fingerprint"],
        **content["settings"],
    }


def _hot_lines(summary: Content) -> dict[str, str]:
    costliest: dict[str, str] = {}
    for line in summary.get("hot_lines", []):  # the costliest comes first
        file_name = PureWindowsPath(line["file"]).name  # it splits at both kinds of slash, so any system's path works
        costliest.setdefault(line["phase"], f"{file_name}:{line['line']}")
    return costliest


def _curve(metrics: Path) -> pd.DataFrame | None:
    if not metrics.exists():
        return None
    inputs.note(metrics)
    try:
        return pd.read_csv(metrics)[["wall_seconds", "val_loss"]].astype(float).dropna()
    except (KeyError, ValueError) as error:
        raise UserError(f"{metrics}: damaged. Copy it again, or remove it to compare without its curve.") from error


# Explaining a gap


def _explain_gap(slow: Entry, fast: Entry, slow_name: str, fast_name: str) -> str:
    """Say where one entry loses time against another, and which difference between them is the likely cause.

    `slow` and `fast` go by the speed of the steps. Outside the steps, either may take longer.
    """
    sentences = [
        *_in_steps(slow, fast, slow_name),
        *_in_matrix_products(slow, fast, slow_name, fast_name),
        *_outside_steps(slow, fast, slow_name, fast_name),
        *_in_amount_of_work(slow, fast),
    ]
    return " ".join(sentences)


def _in_steps(slow: Entry, fast: Entry, slow_name: str) -> list[str]:
    ratio = fast.rate / slow.rate
    if ratio < 1 + TIE:
        return [f"Their steps are a tie: within {TIE:.0%} in samples/s."]
    gaps = {phase: slow.sample_seconds[phase] - fast.sample_seconds[phase] for phase in STEP_PHASES}
    phase = max(gaps, key=lambda each: gaps[each])
    whole_gap = 1 / slow.rate - 1 / fast.rate
    share = min(1.0, gaps[phase] / whole_gap)  # it can pass 1 if `slow` is the faster in another phase
    sentences = [
        f"{slow_name} trains {ratio:.1f}x slower, and {share:.0%} of the gap is in {phase}.",
        _cause(phase, slow, fast),
    ]
    if phase in slow.hot_lines:
        sentences.append(f"{slow_name}'s costliest line in {phase} is {slow.hot_lines[phase]}.")
    return sentences


def _in_matrix_products(slow: Entry, fast: Entry, slow_name: str, fast_name: str) -> list[str]:
    if not slow.matmul_flops or not fast.matmul_flops:
        return []
    ratio = slow.matmul_flops / fast.matmul_flops
    if max(ratio, 1 / ratio) <= 1 + TIE:
        return []
    return [f"{slow_name}'s device multiplies matrices at {ratio:.2f}x the speed of {fast_name}'s."]


def _outside_steps(slow: Entry, fast: Entry, slow_name: str, fast_name: str) -> list[str]:
    if slow.wall_seconds is None or fast.wall_seconds is None:
        return []
    phases = [phase for phase in RUN_PARTS if phase != "train"]
    gaps = {phase: slow.wall_seconds[phase] - fast.wall_seconds[phase] for phase in phases}
    phase = max(gaps, key=lambda each: abs(gaps[each]))
    seconds = abs(gaps[phase])
    if seconds <= TIE * max(sum(slow.wall_seconds.values()), sum(fast.wall_seconds.values())):
        return []
    longer = slow_name if gaps[phase] > 0 else fast_name
    return [f"Outside the steps, {longer} spends {seconds:.1f} s more on {phase}.", _cause(phase, slow, fast)]


def _in_amount_of_work(slow: Entry, fast: Entry) -> list[str]:
    if slow.samples is None or fast.samples is None or slow.samples == fast.samples:
        return []
    amounts = f"{slow.samples:,} samples against {fast.samples:,}"
    return [f"They did different amounts of work: {amounts}."]


def _cause(phase: str, slow: Entry, fast: Entry) -> str:
    kind = "arithmetic" if phase in ("forward", "backward") else phase
    differing = [fact for fact in slow.facts if fact in fast.facts and slow.facts[fact] != fast.facts[fact]]
    suspects = [fact for fact in differing if kind in _CAUSE_OF.get(fact, ())]
    if not suspects and phase in slow.hot_lines and slow.hot_lines[phase] != fast.hot_lines.get(phase):
        return "The two run different code there."
    if not suspects:
        unrecorded = _UNRECORDED_CAUSES.get(phase, "other work on the machine, or throttling")
        return f"No setting or hardware explains it; look for {unrecorded}."
    suspects.sort(key=lambda fact: _CAUSE_OF[fact][kind])
    likeliest, *others = (f"{fact} ({slow.facts[fact]} against {fast.facts[fact]})" for fact in suspects)
    if not others:
        return f"Likely cause: {likeliest}."
    return f"Likely cause: {likeliest}. Also different: {', '.join(others)}."
