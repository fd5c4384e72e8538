"""What to do about each verdict, in the terms of a plain PyTorch script."""

from collections.abc import Mapping, Sequence
from typing import Any

from stocklstm.timing.watching.inside.recording import Record
from stocklstm.timing.watching.line_costs import LineCost

_FIX_THE_LINE = "Make that line cheaper: keep the data in one tensor, and take a whole batch from it with one index."
_MEASURE = "`stocklstm watch --try` measures"


def script_advice(summary: Mapping[str, Any], record: Record, model_remedies: Sequence[str]) -> dict[str, str]:
    general = f"The model's own arithmetic is the limit. {_faster_arithmetic(summary)}, and so would a smaller model."
    return {
        "input": _for_input(summary, record),
        "transfer": _for_transfer(summary["settings"]),
        "overhead": _for_overhead(summary["settings"]),
        "compute": f"{' '.join(model_remedies) or general} {_MEASURE} other batch sizes and threads.",
        "logging": "Log, plot and redraw the progress bar every hundredth step, not on each.",
        "checkpoint": "Call torch.save less often, or save to a faster disk.",
        "validation": "Validate less often or on fewer samples, in large batches and under torch.no_grad().",
        "setup": "Prepare the data once, save the result, and load that at the start.",
    }


def advice_for_line(bound_by: str, line: LineCost) -> str | None:
    """None unless the costliest line has a better remedy than the verdict's usual one."""
    if bound_by == "input" and line.is_librarys:
        return (
            "The time is in a library's code that takes samples one by one and stacks them, and not in a line of "
            "yours. Let a sample be a few tensors rather than lists or many numbers, or take a whole batch with one "
            "index and so skip the collating."
        )
    is_plain_python = line.share_in("other") > max(0.1, 0.8 * line.share)
    if bound_by == "overhead" and is_plain_python and not line.is_librarys:
        return "That line is outside the model's passes. Make it cheaper, or run it less often."
    return None


def _for_input(summary: Mapping[str, Any], record: Record) -> str:
    workers = summary["settings"].get("num_workers")
    cores = summary["machine"]["cores"]
    if workers is None:  # the script has no DataLoader
        return _FIX_THE_LINE
    if workers == 0:
        return f"{_FIX_THE_LINE} The DataLoader has no num_workers. They can help or slow it; {_MEASURE} which."

    is_persistent = summary["settings"]["persistent_workers"]
    if record["is_worker_start_costliest"]:
        cause = "The longest wait is for workers to start: each is a new Python, which imports your script again."
        remedy = "Set num_workers=0" if is_persistent else "Give the DataLoader persistent_workers=True, or no workers"
        return f"{cause} {remedy}."
    step = summary["step_seconds"]
    saw_several_epochs = record["epoch"]["trained_batches"] > (record["epoch"]["batches"] or 0)
    if saw_several_epochs and not is_persistent and step["p50"] < step["mean"] / 2:
        cause = "A few steps hold the wait, as when each epoch starts workers."
        return f"{cause} Give the DataLoader persistent_workers=True."

    if record["saw_workers"]:
        first_remedy = _FIX_THE_LINE
    else:
        first_remedy = "The time is in the workers, whose lines were not seen. Watch with num_workers=0 to name them."
    if workers < cores:
        second_remedy = f"try more than the DataLoader's {workers} num_workers"
    else:
        second_remedy = "get more cores than its num_workers"
    if not is_persistent:
        second_remedy += ", and set persistent_workers=True"
    return f"{first_remedy} Or {second_remedy}; {_MEASURE} whether that helps."


def _for_transfer(settings: Mapping[str, Any]) -> str:
    copy = "Copy with .to(device, non_blocking=True), or keep the data on the device."
    has_loader = "pin_memory" in settings
    if has_loader and not settings["pin_memory"]:
        return f"Give the DataLoader pin_memory=True. {copy}"
    return copy


def _for_overhead(settings: Mapping[str, Any]) -> str:
    size = settings.get("batch_size")
    what = f"the DataLoader's batch_size from {size}" if size else "the size of a batch"
    return f"Raise {what}: each step is too small to keep the device busy. {_MEASURE} the gain."


def _faster_arithmetic(summary: Mapping[str, Any]) -> str:
    if summary["device"] == "cpu":
        return "A GPU may help"
    if summary["precision"].endswith("mixed"):
        return "A faster GPU would help"
    return "torch.autocast around the forward pass may help"
