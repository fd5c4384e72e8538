"""Advise on a plain PyTorch script: what to do about each verdict, and what else its user should know."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stocklstm.watching.hot_spots import LineCost, Module
from stocklstm.watching.inside.lines import READ_STEPS
from stocklstm.watching.inside.recording import Record
from stocklstm.watching.projection import Projection, saw_several_epochs

_LEAST_SECONDS = 1.0  # a shorter set-up or teardown is not worth a note
_LEAST_RISE = 0.03  # of a step

_LOOP_CALLS = 4  # a module that is called this often for one backward pass is in a loop
_FIX_THE_LINE = "Make that line cheaper: keep the data in one tensor, and take a whole batch from it with one index."
_MEASURE = "`stocklstm watch --try` measures"

_IN_STEPS = ("compute", "overhead")
_IN_PYTHON = (*_IN_STEPS, "input", "logging", "validation", "setup")
_ON_GPU = (*_IN_STEPS, "transfer", "validation")
# For each debugging switch: the verdicts that it can cause, and what to say. `_ON_GPU` ones cost little on a CPU.
_SWITCHES = {
    "detect_anomaly": (
        _IN_STEPS,
        "Anomaly detection is on, which records a traceback for each operation and checks each gradient. Remove "
        "torch.autograd.set_detect_anomaly(True), `with detect_anomaly()` or the Trainer's detect_anomaly=True.",
    ),
    "torch_profiler": (
        (*_IN_STEPS, "input", "validation"),
        "torch's profiler is recording each operation. Remove it, or give it a schedule of a few steps.",
    ),
    "tracer": (_IN_PYTHON, "A tracer, such as a debugger or coverage, follows each line of Python. Run without it."),
    "python_profiler": (_IN_PYTHON, "A profiler such as cProfile follows each call in Python. Run without it."),
    "tracemalloc": (_IN_PYTHON, "tracemalloc records each allocation. Remove its start(), or PYTHONTRACEMALLOC."),
    "cuda_launch_blocking": (_ON_GPU, "CUDA_LAUNCH_BLOCKING=1 makes the host wait for each kernel on a GPU. Unset it."),
    "no_cuda_memory_caching": (
        _ON_GPU,
        "PYTORCH_NO_CUDA_MEMORY_CACHING makes each tensor on a GPU ask the driver for memory. Unset it.",
    ),
    "cudnn_off": (
        _ON_GPU,
        "cuDNN is switched off, which slows recurrent layers and convolutions on a GPU. Remove "
        "torch.backends.cudnn.enabled = False.",
    ),
    "deterministic": (
        _ON_GPU,
        "Deterministic algorithms are on, and some are slower on a GPU. Unless runs must repeat to the bit, remove "
        "torch.use_deterministic_algorithms(True), cudnn.deterministic = True or the Trainer's deterministic=True.",
    ),
}


def switch_advice(switches: Sequence[str], bound_by: str, device: str) -> tuple[str, list[str]]:
    """Return what goes before the advice, on the switches that may have caused the verdict, and notes on the rest."""
    first, rest = [], []
    for name in switches:
        verdicts, text = _SWITCHES[name]
        if bound_by in verdicts and (device == "cuda" or verdicts is not _ON_GPU):
            first.append(text)
        else:
            rest.append(text)
    return f"{' '.join(first)} Then watch again. If the verdict stays: " if first else "", rest


def script_advice(summary: Mapping[str, Any], record: Record) -> dict[str, str]:
    """Return the advice for each verdict."""
    model_remedies = _model_remedies(record["modules"], record["precision"])
    general = f"The model's own arithmetic is the limit. {_faster_arithmetic(summary)}, and so would a smaller model."
    return {
        "input": _for_input(summary, record),
        "transfer": _for_transfer(summary["settings"]),
        "overhead": _for_overhead(summary["settings"]),
        "compute": f"{' '.join(model_remedies) or general} {_MEASURE} other batch sizes and threads.",
        "logging": "Log, plot and redraw the progress bar every hundredth step, not on each.",
        "checkpoint": "Call torch.save, or whatever saves, less often, or save to a faster disk.",
        "validation": "Validate less often or on fewer samples, in large batches and under torch.no_grad().",
        "setup": "Prepare the data once, save the result, and load that at the start.",
    }


def advice_for_line(bound_by: str, line: LineCost) -> str | None:
    """Return a remedy for the costliest line, if there is a better one than the verdict's usual advice."""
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
    if saw_several_epochs(record) and not is_persistent and step["p50"] < step["mean"] / 2:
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


def _model_remedies(modules: Sequence[Module], precision: str) -> list[str]:
    """Return a remedy for each cause of slow passes that can be seen from outside."""
    found = []
    if precision == "64-true":
        found.append(
            "The model computes in float64, which is slower than float32 on a CPU and far slower on most GPUs. "
            "Drop its .double(), and give it float32 inputs."
        )
    looped = [module for module in modules if module["calls"] >= _LOOP_CALLS and _is_recurrent(module)]
    if looped:
        found.append(
            f"A Python loop calls {looped[0]['name']} ({looped[0]['kind']}) {looped[0]['calls']:.0f} times a pass. "
            "If it steps through time, give nn.LSTM or nn.GRU the whole sequence in one call."
        )
    elif _is_plain_lstm(modules):
        found.append(
            "It is a plain LSTM with a linear head. If it reads overlapping windows of stock data, `stocklstm fit` "
            "trains the same model with a faster kernel, and can share the work between windows."
        )
    return found


def _is_recurrent(module: Module) -> bool:
    return module["kind"] in ("LSTM", "GRU", "RNN") or "cell" in module["kind"].lower()


def _is_plain_lstm(modules: Sequence[Module]) -> bool:
    layers = [module for module in modules if module["has_weights"]]
    return all(layer["is_plain"] for layer in layers) and any(layer["kind"] == "LSTM" for layer in layers)


def notes(record: Record, projection: Projection | None) -> list[str]:
    """Return the notes that follow the verdict."""
    return [
        *_on_order(record, projection),
        *_on_worker_start(record, projection),
        *_on_reads(record),
        *_on_samples(record),
        *_on_setup(record, projection),
        *_on_teardown(record),
        *_on_hugging_face(record),
    ]


def _on_hugging_face(record: Record) -> list[str]:
    if not record["has_hugging_face_trainer"]:
        return []
    return [
        "Hugging Face's Trainer makes the DataLoader. In its TrainingArguments, the settings are "
        "per_device_train_batch_size, dataloader_num_workers, dataloader_persistent_workers and dataloader_pin_memory."
    ]


def _on_order(record: Record, projection: Projection | None) -> list[str]:
    epoch = record["epoch"]
    if not epoch or not epoch["is_ordered"]:
        return []
    least_rise = _LEAST_RISE * record["timing"]["step_seconds"]["mean"]
    probe = epoch["probe"]
    if probe and projection and projection.added_input_seconds > least_rise:
        return [
            f"The cost of an item rises with its index: {1000 * probe['seen_seconds']:.2f} ms in the part that was "
            f"seen, and {1000 * probe['mean_seconds']:.2f} ms over the whole dataset. The verdict, the epoch and the "
            "hot lines allow for that; the first table does not."
        ]
    early, late = epoch["rising_waits"] or (0, 0)
    if late - early > least_rise:
        rise = f"The wait for a batch rises as the epoch goes on, from {1000 * early:,.1f} to {1000 * late:,.1f} ms."
        return [f"{rise} Later ones may take longer still." if projection else rise]
    if projection and not probe:
        return ["The loader is not shuffled, and only its start was seen. Later batches may cost more."]
    return []


def _on_worker_start(record: Record, projection: Projection | None) -> list[str]:
    seconds = record["worker_start_seconds"] / (record["settings"].get("num_workers") or 1)
    if not projection or not seconds:
        return []
    when = "once" if record["settings"].get("persistent_workers") else "in each epoch, without persistent_workers=True"
    return [f"The projection leaves out the {seconds:.1f} s that the workers take to start, {when}."]


def _on_reads(record: Record) -> list[str]:
    steps = record["timing"]["steps"]
    if steps <= 2:  # too few to tell a habit
        return []
    counted_steps = min(steps, READ_STEPS) - 1  # a read after the last of them is not counted
    found = []
    for file, number, method, calls in record["reads"]:
        if calls >= 0.9 * counted_steps:
            call = "float()" if method == "__float__" else f".{method}()"
            found.append(
                f"{Path(file).name}:{number} calls {call} on each step. On a GPU, that makes the host wait for all "
                "queued work. Add up tensors on the device, and read them once an epoch."
            )
    return found


def _on_samples(record: Record) -> list[str]:
    if record["is_count_sure"] or not record["timing"]["samples"]:
        return []
    return ["Samples/s is a guess: a batch counts as the length of its first tensor. Go by the time of a step."]


def _on_setup(record: Record, projection: Projection | None) -> list[str]:
    wall = record["timing"]["wall_seconds"]
    setup = wall["setup"] - record["import_seconds"]
    if not record["is_cut_short"] or projection or not wall["train"] or setup < max(_LEAST_SECONDS, wall["train"]):
        return []
    return [f"The set-up took {setup:.1f} s without imports. It is not judged, since the run's length is unknown."]


def _on_teardown(record: Record) -> list[str]:
    wall = record["timing"]["wall_seconds"]
    if wall["teardown"] <= max(_LEAST_SECONDS, 0.3 * (wall["total"] - record["import_seconds"])):
        return []
    return [f"{wall['teardown']:.1f} s came after the last step. The verdict is on the training alone."]
