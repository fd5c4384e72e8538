"""A timing summary as text, and as scalars for a logger."""

from collections.abc import Mapping
from typing import Any

from stocklstm import console


def timing_text(summary: Mapping[str, Any]) -> str:
    step, wall, found = summary["step_seconds"], summary["wall_seconds"], summary["verdict"]
    speed = [f"{summary['samples_per_second']:,.0f} samples/s"]
    speed += [f"{summary['flops_per_second'] / 1e9:,.1f} GFLOP/s"] if summary["flops_per_second"] else []
    speed += [f"GPU {summary['gpu_busy']:.0%} busy"] if summary["gpu_busy"] is not None else []
    speed += [f"GPU waits for the host {summary['gpu_waiting']:.0%}"] if summary["gpu_waiting"] is not None else []
    peaks = summary["peak_memory_bytes"].items()
    speed += [f"peak {where} memory {size / 1e9:.2f} GB" for where, size in peaks if size]
    shares = summary["step_share"].items()
    in_step = [(phase, f"{1000 * share * step['mean']:,.2f}", f"{share:.1%}") for phase, share in shares]
    in_run = [(phase, f"{seconds:,.1f}", f"{seconds / wall['total']:.1%}") for phase, seconds in wall.items()]
    left = console.table(["each step", "ms", "share"], in_step).splitlines()
    right = console.table(["whole run", "s", "share"], [*in_run[1:], in_run[0]]).splitlines()
    percentiles = ", ".join(f"{name} {1000 * step[name]:,.1f} ms" for name in ("p50", "p90", "p99"))
    return "\n".join(
        [
            console.labelled("Speed", ", ".join(speed)),
            console.labelled("Steps", f"{summary['steps']:,}; {percentiles}"),
            *(f"{line}    {beside}".rstrip() for line, beside in zip(left, [*right, ""], strict=True)),
            console.labelled("Bound by", f"{found['bound_by']}. {found['evidence']}"),
            console.labelled("To do", f"{found['advice']} At most {found['max_speedup']:.1f}x faster overall."),
        ]
    )


def timing_scalars(summary: Mapping[str, Any]) -> dict[str, float]:
    speeds = ("samples_per_second", "flops_per_second", "gpu_busy", "gpu_waiting")
    scalars = {f"speed/{key}": summary[key] for key in speeds}
    for group in ("step_share", "step_seconds", "wall_seconds", "peak_memory_bytes"):
        scalars |= {f"{group}/{key}": value for key, value in summary[group].items()}
    return {key: float(value) for key, value in scalars.items() if value is not None}
