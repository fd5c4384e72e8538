"""Present a timing summary: as text, as scalars for a logger, and with the facts that summary.json adds."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from stocklstm.common import console
from stocklstm.common.storage import stamp
from stocklstm.hardware.machine import this_machine


def timing_text(summary: Mapping[str, Any]) -> str:
    """Return the speed, the tables of a step and of the run, and the verdict."""
    step = summary["step_seconds"]
    percentiles = ", ".join(f"{name} {1000 * step[name]:,.1f} ms" for name in ("p50", "p90", "p99"))
    lines = [
        console.labelled("Speed", _speed(summary)),
        console.labelled("Steps", f"{summary['steps']:,}; {percentiles}"),
        _side_by_side(_step_table(summary), _run_table(summary)),
        verdict_text(summary["verdict"]),
    ]
    return "\n".join(lines)


def verdict_text(verdict: Mapping[str, Any]) -> str:
    bound_by = console.labelled("Bound by", f"{verdict['bound_by']}. {verdict['evidence']}")
    return f"{bound_by}\n{console.labelled('To do', verdict['advice'])}"


def timing_scalars(summary: Mapping[str, Any]) -> dict[str, float]:
    """Return the summary's numbers, by their tags in a logger."""
    scalars = {}
    for key in ("samples_per_second", "flops_per_second", "gpu_busy", "gpu_waiting"):
        scalars[f"speed/{key}"] = summary[key]
    for group in ("step_share", "step_seconds", "wall_seconds", "peak_memory_bytes"):
        for key, value in summary[group].items():
            scalars[f"{group}/{key}"] = value
    return {key: float(value) for key, value in scalars.items() if value is not None}


def timing_facts(device: Mapping[str, Any], precision: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return what `compare` needs beside the timings of someone else's model.

    `device` is from `device_facts`, which may have run in another Python.
    """
    machine = replace(this_machine(), torch=device["torch"], torch_cuda=device["torch_cuda"])
    return {
        **stamp("timing"),
        "device": device["type"],
        "device_name": device["gpu_name"] or machine.cpu,
        "precision": precision,
        "machine": machine.as_dict(),
        "settings": settings,
    }


def _speed(summary: Mapping[str, Any]) -> str:
    parts = [f"{summary['samples_per_second']:,.0f} samples/s" if summary["samples"] else "samples not counted"]
    if summary["flops_per_second"]:
        parts.append(f"{summary['flops_per_second'] / 1e9:,.1f} GFLOP/s")
    if summary["gpu_busy"] is not None:
        parts.append(f"GPU {summary['gpu_busy']:.0%} busy")
    if summary["gpu_waiting"] is not None:
        parts.append(f"GPU waits for the host {summary['gpu_waiting']:.0%}")
    for where, size in summary["peak_memory_bytes"].items():
        if size:
            parts.append(f"peak {where} memory {size / 1e9:.2f} GB")
    return ", ".join(parts)


def _step_table(summary: Mapping[str, Any]) -> str:
    mean = summary["step_seconds"]["mean"]
    rows = [(phase, f"{1000 * share * mean:,.2f}", f"{share:.1%}") for phase, share in summary["step_share"].items()]
    return console.table(["each step", "ms", "share"], rows)


def _run_table(summary: Mapping[str, Any]) -> str:
    wall = summary["wall_seconds"]
    parts = [part for part in wall if part != "total"]
    rows = [(part, f"{wall[part]:,.1f}", f"{wall[part] / wall['total']:.1%}") for part in [*parts, "total"]]
    return console.table(["whole run", "s", "share"], rows)


def _side_by_side(left: str, right: str) -> str:
    pairs = zip_longest(left.splitlines(), right.splitlines(), fillvalue="")
    return "\n".join(f"{line}    {beside}".rstrip() for line, beside in pairs)
