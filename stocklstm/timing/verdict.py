"""Name what a run is bound by. To add a verdict, add a rule to `_suspects` and its advice."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

ADVICE = {
    "input": "Raise the DataLoader's num_workers, or keep the data in memory and fetch a whole batch with one index.",
    "transfer": "Set pin_memory=True on the DataLoader, send smaller types, or keep the data on the device.",
    "overhead": "Raise the batch size: each step is too small to keep the device busy.",
    "compute": "Use mixed precision, a smaller model or a faster device.",
    "logging": "Raise the Trainer's log_every_n_steps, and refresh the progress bar less often.",
    "checkpoint": "Save less often, or to a faster disk.",
    "validation": "Raise check_val_every_n_epoch, or lower limit_val_batches.",
    "setup": "Prepare the data once and reuse it, or train longer in one process.",
}
IDLE_GPU = 0.3  # a GPU that waits for the host for this share of a step is bound by overhead
_BUSY_MACHINE = 0.75  # a process that gets a smaller share of the CPU time that it asks for is held up by others


@dataclass(frozen=True)
class _Suspect:
    """A cost that may be what the run is bound by."""

    name: str
    share: float  # of a step, or of the run
    limit: float  # the share from which it is worth mending
    seconds: float  # the most that mending it could save
    evidence: str


def verdict(timing: Mapping[str, Any], advice: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Name the largest of the costs that pass their limit, with advice. If none does, arithmetic is the limit."""
    over_limit = [suspect for suspect in _suspects(timing) if suspect.share >= suspect.limit]
    worst = max(over_limit, key=lambda suspect: suspect.seconds, default=_compute(timing))
    total = timing["wall_seconds"]["total"]
    # On a CPU, a bigger batch makes the passes cheaper too.
    is_all_of_step = worst.name == "overhead" and _gpu_idle_share(timing) is None
    saved = timing["wall_seconds"]["train"] if is_all_of_step else worst.seconds
    remaining = max(total - saved, 0.01 * total)  # never promise more than a hundredfold
    all_advice = {**ADVICE, **(advice or {})}
    return {
        "bound_by": worst.name,
        "evidence": worst.evidence,
        "advice": busy_warning(timing) + all_advice[worst.name],
        "max_speedup": total / remaining if total else 1.0,
    }


def busy_warning(timing: Mapping[str, Any]) -> str:
    """Return a warning to put before the advice if other processes held this one up, and else an empty text."""
    share = timing.get("cpu_share")
    if share is None or share >= _BUSY_MACHINE or timing["wall_seconds"]["train"] < 1:  # a moment proves nothing
        return ""
    return (
        f"The machine is busy: this process got {share:.0%} of the CPU time that it asked for. First stop other "
        "programs, or use fewer threads and workers than there are free cores. Then: "
    )


def _suspects(timing: Mapping[str, Any]) -> list[_Suspect]:
    share = timing["step_share"]
    return [
        _of_step(timing, "input", share["input"], 0.15, "Waiting for the next batch takes"),
        _of_step(timing, "transfer", share["transfer"], 0.15, "Copying batches to the device takes"),
        _of_step(timing, "logging", share["logging"], 0.15, "Loggers and progress bars take"),
        _overhead(timing),
        _of_run(timing, "checkpoint", 0.15, "Writing checkpoints took"),
        _of_run(timing, "validation", 0.3, "Validation took"),
        _of_run(timing, "setup", 0.5, "Getting to the first step took"),
    ]


def _of_step(timing: Mapping[str, Any], name: str, share: float, limit: float, what: str) -> _Suspect:
    step_ms = 1000 * timing["step_seconds"]["mean"]
    seconds = share * timing["wall_seconds"]["train"]
    return _Suspect(name, share, limit, seconds, f"{what} {share:.0%} of a {step_ms:,.1f} ms step.")


def _of_run(timing: Mapping[str, Any], name: str, limit: float, what: str) -> _Suspect:
    wall = timing["wall_seconds"]
    share = wall[name] / wall["total"] if wall["total"] else 0.0
    return _Suspect(name, share, limit, wall[name], f"{what} {wall[name]:.1f} s, {share:.0%} of the run.")


def _compute(timing: Mapping[str, Any]) -> _Suspect:
    share = timing["step_share"]
    arithmetic = share["forward"] + share["backward"]
    evidence = f"Forward and backward take {arithmetic:.0%} of a step, and waiting for input {share['input']:.1%}."
    return _Suspect("compute", arithmetic, 0.0, arithmetic * timing["wall_seconds"]["train"], evidence)


def _overhead(timing: Mapping[str, Any]) -> _Suspect:
    share = timing["step_share"]
    idle = _gpu_idle_share(timing)
    if idle is None:
        fixed_costs = share["other"] + share["optimizer"]
        return _of_step(timing, "overhead", fixed_costs, 0.25, "Fixed costs and the optimizer take")
    # Idle time that the other suspects do not explain falls between kernel launches. A bigger batch saves only that.
    between_launches = max(0.0, idle - share["input"] - share["transfer"] - share["logging"])
    suspect = _of_step(timing, "overhead", idle, IDLE_GPU, "The GPU waits for the host during")
    return replace(suspect, seconds=between_launches * timing["wall_seconds"]["train"])


def _gpu_idle_share(timing: Mapping[str, Any]) -> float | None:
    """Return the share of a step in which the GPU waits.

    Our own measure comes first, since the driver's also counts other programs' kernels.
    """
    if timing.get("gpu_waiting") is not None:
        return timing["gpu_waiting"]
    if timing.get("gpu_busy") is not None:
        return 1 - timing["gpu_busy"]
    return None
