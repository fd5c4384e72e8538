"""What to do about each verdict, in the terms of a plain PyTorch script."""

from collections.abc import Mapping
from typing import Any

_FIX_THE_LINE = "Make that line cheaper: keep the data in one tensor, and take a whole batch from it with one index."


def script_advice(summary: Mapping[str, Any], saw_workers: bool) -> dict[str, str]:
    """`saw_workers` says whether any lines were sampled in the DataLoader's workers."""
    faster = _faster_arithmetic(summary)
    return {
        "input": _for_input(summary, saw_workers),
        "transfer": _for_transfer(summary["settings"]),
        "overhead": _for_overhead(summary["settings"]),
        "compute": f"The model's own arithmetic is the limit. {faster}, or make the model smaller.",
        "logging": "Log, plot and redraw the progress bar every hundredth step, not on each.",
        "checkpoint": "Call torch.save less often, or save to a faster disk.",
        "validation": "Validate less often or on fewer samples, in large batches and under torch.no_grad().",
        "setup": "Prepare the data once, save the result, and load that at the start.",
    }


def _for_input(summary: Mapping[str, Any], saw_workers: bool) -> str:
    workers = summary["settings"].get("num_workers")
    cores = summary["machine"]["cores"]
    if workers is None:  # the script has no DataLoader
        return _FIX_THE_LINE
    if workers == 0:
        wanted = min(8, max(2, cores - 1))
        return f"{_FIX_THE_LINE} Or give the DataLoader num_workers={wanted} and persistent_workers=True; it has none."

    is_persistent = summary["settings"]["persistent_workers"]
    step = summary["step_seconds"]
    if not is_persistent and step["p50"] < step["mean"] / 2:
        cause = "A few steps hold the wait, as when each epoch starts workers."
        return f"{cause} Give the DataLoader persistent_workers=True."

    if saw_workers:
        first_remedy = _FIX_THE_LINE
    else:
        first_remedy = "The time is in the workers, whose lines were not seen. Watch with num_workers=0 to name them."
    if workers < cores:
        second_remedy = f"raise the DataLoader's num_workers from {workers}"
    else:
        second_remedy = "get more cores than its num_workers"
    if not is_persistent:
        second_remedy += ", and set persistent_workers=True"
    return f"{first_remedy} Or {second_remedy}."


def _for_transfer(settings: Mapping[str, Any]) -> str:
    copy = "Copy with .to(device, non_blocking=True), or keep the data on the device."
    has_loader = "pin_memory" in settings
    if has_loader and not settings["pin_memory"]:
        return f"Give the DataLoader pin_memory=True. {copy}"
    return copy


def _for_overhead(settings: Mapping[str, Any]) -> str:
    size = settings.get("batch_size")
    what = f"the DataLoader's batch_size from {size}" if size else "the size of a batch"
    return f"Raise {what}: each step is too small to keep the device busy."


def _faster_arithmetic(summary: Mapping[str, Any]) -> str:
    if summary["device"] == "cpu":
        return "Train on a GPU"
    if summary["precision"].endswith("mixed"):
        return "Use a faster GPU"
    return "Wrap the forward pass in torch.autocast"
