"""`stocklstm compare`: put runs side by side, and name what explains the gap."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import pandas as pd

from stocklstm import console
from stocklstm.charts import new_figure, save_png
from stocklstm.doctor.entries import Entry, read_entry
from stocklstm.doctor.gaps import explain_gap
from stocklstm.timing.ledger import RUN_PARTS, STEP_PHASES

_ALWAYS_SHOWN = ("device", "precision")  # other facts are shown only where they differ


def compare(names: Sequence[str], chart: Path) -> None:
    entries = {_letter(place): read_entry(name) for place, name in enumerate(names)}
    for letter, entry in entries.items():
        console.say(f"{letter}: {entry.name}")
    table = console.table(["", *entries], _rows(list(entries.values())))
    console.say(f"\n{table}\n")

    fastest = max(entries, key=lambda letter: entries[letter].steps.rate)
    for letter, entry in entries.items():
        if letter != fastest:
            console.item(f"{letter} vs {fastest}", explain_gap(entry, entries[fastest], letter, fastest))

    curves = {
        f"{letter}: {entry.name}": entry.curve
        for letter, entry in entries.items()
        if entry.curve is not None and not entry.curve.empty
    }
    if curves:
        _save_chart(curves, chart)
        console.path_item("Chart", chart)


def _letter(place: int) -> str:
    """A to Z, and then 27, 28 and so on."""
    return ascii_uppercase[place] if place < len(ascii_uppercase) else str(place + 1)


def _rows(entries: Sequence[Entry]) -> list[list[str]]:
    """A column for each entry. A row that no entry has a value for is left out."""
    figures = [_figures(entry) for entry in entries]
    figure_rows = [(name, [each[name] for each in figures]) for name in figures[0]]
    rows = []
    for name, values in [*figure_rows, *_fact_rows(entries)]:
        if any(value is not None for value in values):
            rows.append([name, *("-" if value is None else str(value) for value in values)])
    return rows


def _figures(entry: Entry) -> dict[str, str | None]:
    """By the row's name. None stands for a figure that this kind of entry lacks."""
    steps = entry.steps
    figures = {
        "samples/s": f"{steps.rate:,.0f}",
        "bound by": steps.bound_by,
        "best val_loss": None if entry.best_loss is None else f"{entry.best_loss:.4f}",
        "matrix product, GFLOP/s": None if entry.matmul_flops is None else f"{entry.matmul_flops / 1e9:,.0f}",
    }
    for phase in STEP_PHASES:
        figures[f"{phase}, us a sample"] = f"{1e6 * steps.phase_seconds[phase]:,.2f}"
    for phase in RUN_PARTS:
        figures[f"{phase}, s"] = None if entry.whole_run is None else f"{entry.whole_run.phase_seconds[phase]:,.1f}"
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
