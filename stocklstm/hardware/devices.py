"""Choose the device and the precision, as pure functions of a machine's facts."""

import re
from dataclasses import dataclass

from stocklstm.errors import UserError, require_one_of
from stocklstm.hardware.gpus import UPGRADE_PIP, Gpu, build_for, driver_problem, pip_arguments
from stocklstm.hardware.machine import Machine

_ALIASES = {"32": "32-true", "64": "64-true", "16": "16-mixed", "bf16": "bf16-mixed"}
_MIXED = ("16-mixed", "bf16-mixed")


@dataclass(frozen=True)
class Choice:
    value: str
    note: str | None = None  # for the user, when it is not what was asked for or hoped for


def gpu_problem(machine: Machine) -> str | None:
    """Why torch cannot use the machine's GPU, with the fix. `is_available()` is true even when no kernel will run."""
    gpu = machine.gpu
    if gpu is None or (machine.torch_sees_gpu and _has_kernels(gpu, machine.architectures)):
        return None
    if machine.torch_cuda is None:
        cause = "it was built without CUDA"
    elif machine.torch_sees_gpu:
        cause = "it has no kernels for this GPU"
    else:
        cause = f"it is built for CUDA {machine.torch_cuda} and cannot start with driver {gpu.driver}"
    driver = driver_problem(gpu)
    command = "\n  ".join(" ".join(["python -m pip", *words]) for words in (UPGRADE_PIP, pip_arguments(build_for(gpu))))
    fix = f"{driver} Then run" if driver else "Run"
    return f"torch {machine.torch} cannot use the {gpu.name}: {cause}. {fix}:\n  {command}\n"


def choose_accelerator(asked: str, machine: Machine, on_sample: bool) -> Choice:
    require_one_of("trainer.accelerator", asked, ("auto", "cpu", "cuda", "gpu", "mps"))
    if asked in ("cpu", "mps"):
        return Choice(asked)
    if problem := gpu_problem(machine):
        if not on_sample:
            raise UserError(f"{problem}To train on the CPU instead, pass --trainer.accelerator=cpu.")
        return Choice("cpu", f"{problem}This is only the sample, so it runs on the CPU.")
    if machine.gpu:
        return Choice("cuda")
    if machine.system == "Darwin":
        note = "On a Mac the CPU is used. --trainer.accelerator=mps tries the GPU."
        return Choice("mps") if asked == "gpu" else Choice("cpu", note)
    if asked != "auto":
        raise UserError(f"--trainer.accelerator is {asked}, but no NVIDIA GPU was found. Set it to auto or cpu.")
    return Choice("cpu", "No GPU found: using the CPU.")


def count_devices(devices: object, accelerator: str, machine: Machine) -> int:
    """How many `trainer.devices` asks for on each node. `auto` counts as one."""
    if accelerator == "cpu":  # here a device is a process, and a few may share a core
        most, kind = max(4, 2 * machine.cores), "processes are the limit on this CPU"
    else:
        most, kind = machine.gpus if accelerator == "cuda" else 1, "GPU(s) can be seen"
    text = ",".join(map(str, devices)) + "," if isinstance(devices, list) else str(devices).replace(" ", "")
    if text == "auto" or (text == "-1" and accelerator != "cpu"):
        return 1 if text == "auto" else most
    if re.fullmatch(r"[1-9]\d*", text):
        count = needed = int(text)
    elif re.fullmatch(r"(\d+,)+\d*", text) and accelerator != "cpu":
        chosen = [int(index) for index in text.split(",") if index]
        count, needed = len(chosen), max(chosen) + 1
    else:
        listed = "" if accelerator == "cpu" else ", or a list of GPUs such as [0,2]"
        raise UserError(f"--trainer.devices is {devices}, on a {accelerator} device. Give a number from 1{listed}.")
    if needed > most:
        raise UserError(f"--trainer.devices is {devices}, and {most} {kind}. Lower it, or remove it.")
    return count


def choose_precision(asked: str | int | None, accelerator: str, machine: Machine, fits_fp16: bool = True) -> Choice:
    asked = asked and _ALIASES.get(str(asked), str(asked))
    if asked in ("32-true", "64-true"):
        return Choice(str(asked))
    if asked and asked not in _MIXED:
        raise UserError(f"--trainer.precision={asked} is not supported. Leave it unset, or give 32-true or 16-mixed.")
    if accelerator == "cuda":
        if not fits_fp16:
            return Choice("32-true", "Unscaled features exceed fp16's range: using 32-true. Scaling allows 16-mixed.")
        best = "16-mixed" if asked or (machine.gpu and machine.gpu.has_tensor_cores) else "32-true"
        reason = "cuDNN's LSTM runs in fp16 either way, and needs the loss scaling of 16-mixed"
    else:
        best = "bf16-mixed" if accelerator == "cpu" and machine.native_bf16 else "32-true"
        reason = "it would be slow or fail on this device"
    return Choice(best, f"Using {best} in place of {asked}: {reason}." if asked and asked != best else None)


def _has_kernels(gpu: Gpu, architectures: tuple[str, ...]) -> bool:
    """An sm_XY binary runs on compute capability X.Y and later X.*. PTX (compute_XY) runs on any GPU from X.Y on."""
    if gpu.capability is None:
        return False
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= gpu.capability and (kind == "compute" or int(major) == gpu.capability[0]):
            return True
    return False
