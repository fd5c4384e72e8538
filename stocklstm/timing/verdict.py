"""Name what a run is bound by. To add a verdict, add a rule to `_suspects` and its advice."""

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


@dataclass(frozen=True)
class _Suspect:
    name: str
    share: float  # of a step, or of the run
    limit: float  # the share from which it is worth mending
    seconds: float  # the most that mending it could save
    evidence: str


def verdict(timing: Mapping[str, Any], advice: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Of the costs that pass their limit, the one that takes most time. If none does, the arithmetic is the limit."""
    total, share = timing["wall_seconds"]["total"], timing["step_share"]
    suspects = _suspects(timing)
    guilty = [suspect for suspect in suspects if suspect.share >= suspect.limit]
    if guilty:
        worst = max(guilty, key=lambda suspect: suspect.seconds)
        name, evidence, saved = worst.name, worst.evidence, worst.seconds
    else:
        arithmetic = share["forward"] + share["backward"]
        name, saved = "compute", arithmetic * timing["wall_seconds"]["train"]
        evidence = f"Forward and backward take {arithmetic:.0%} of a step, and waiting for input {share['input']:.1%}."
    return {
        "bound_by": name,
        "evidence": evidence,
        "advice": {**ADVICE, **(advice or {})}[name],
        "max_speedup": total / max(total - saved, 0.01 * total) if total else 1.0,
    }


def _suspects(timing: Mapping[str, Any]) -> list[_Suspect]:
    wall, share = timing["wall_seconds"], timing["step_share"]
    step_ms = 1000 * timing["step_seconds"]["mean"]

    def of_step(name: str, part: float, limit: float, what: str) -> _Suspect:
        return _Suspect(name, part, limit, part * wall["train"], f"{what} {part:.0%} of a {step_ms:,.1f} ms step.")

    def of_run(name: str, limit: float, what: str) -> _Suspect:
        part = wall[name] / wall["total"] if wall["total"] else 0.0
        return _Suspect(name, part, limit, wall[name], f"{what} {wall[name]:.1f} s, {part:.0%} of the run.")

    # CUDA events count a sync such as `.item()` as GPU idle time, so use the driver's estimate if that is lower.
    busy = timing.get("gpu_busy")
    estimates = [each for each in (timing.get("gpu_waiting"), None if busy is None else 1 - busy) if each is not None]
    if not estimates:
        overhead = of_step("overhead", share["other"] + share["optimizer"], 0.25, "Fixed costs and the optimizer take")
    else:  # idle time that the other suspects do not explain falls between kernel launches
        idle = min(estimates)
        launches = max(0.0, idle - share["input"] - share["transfer"] - share["logging"])
        overhead = of_step("overhead", idle, IDLE_GPU, "The GPU waits for the host during")
        overhead = replace(overhead, seconds=launches * wall["train"])
    return [
        of_step("input", share["input"], 0.15, "Waiting for the next batch takes"),
        of_step("transfer", share["transfer"], 0.15, "Copying batches to the device takes"),
        of_step("logging", share["logging"], 0.15, "Loggers and progress bars take"),
        overhead,
        of_run("checkpoint", 0.15, "Writing checkpoints took"),
        of_run("validation", 0.3, "Validation took"),
        of_run("setup", 0.5, "Getting to the first step took"),
    ]
