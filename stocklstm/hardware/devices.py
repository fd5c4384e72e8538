"""Choose the device and the precision, as pure functions of a machine's facts."""

import re
from dataclasses import dataclass

from stocklstm.common.errors import UserError, require_one_of
from stocklstm.hardware.gpus import UPGRADE_PIP, Gpu, build_for, driver_problem, pip_arguments
from stocklstm.hardware.machine import Machine

_PRECISION_ALIASES = {"32": "32-true", "64": "64-true", "16": "16-mixed", "bf16": "bf16-mixed"}
_FULL_PRECISIONS = ("32-true", "64-true")
_MIXED_PRECISIONS = ("16-mixed", "bf16-mixed")
_COUNT = re.compile(r"[1-9]\d*")
_INDICES = re.compile(r"(\d+,)+\d*")


@dataclass(frozen=True)
class Choice:
    """A chosen accelerator or precision."""

    value: str
    note: str | None = None  # for the user, when it is not what was asked for or hoped for


def gpu_problem(machine: Machine) -> str | None:
    """Return why torch cannot use the machine's GPU, with the fix, or None if there is no such problem.

    `torch.cuda.is_available()` cannot tell: it is true even when no kernel will run.
    """
    gpu = machine.gpu
    if gpu is None:
        return None
    has_kernels = machine.torch_sees_gpu and _has_kernels(gpu, machine.architectures)
    if has_kernels and not machine.cudnn_error:
        return None
    if has_kernels:
        cause = f"{machine.cudnn_error}. Never upgrade cuDNN apart from torch, and hide an older GPU beside this one"
        cause += " with CUDA_VISIBLE_DEVICES"
    elif machine.torch_cuda is None:
        cause = "it was built without CUDA"
    elif machine.torch_sees_gpu:
        cause = "it has no kernels for this GPU"
    else:
        cause = f"it is built for CUDA {machine.torch_cuda} and cannot start with driver {gpu.driver}"
    return f"torch {machine.torch} cannot use the {gpu.name}: {cause}. {_how_to_install_torch(gpu)}"


def choose_accelerator(asked: str, machine: Machine, on_sample: bool) -> Choice:
    """Choose the accelerator. Refuse a GPU that torch cannot use, since a run on the CPU by mistake could take days.

    With `on_sample`, the data is the built-in synthetic sample, which is small enough to fall back to the CPU.
    """
    require_one_of("trainer.accelerator", asked, ("auto", "cpu", "cuda", "gpu", "mps"))
    if asked in ("cpu", "mps"):
        return Choice(asked)

    problem = gpu_problem(machine)
    if problem and on_sample:
        return Choice("cpu", f"{problem}This is only the sample, so it runs on the CPU.")
    if problem:
        raise UserError(f"{problem}To train on the CPU instead, pass --trainer.accelerator=cpu.")
    if machine.gpu:
        return Choice("cuda")

    if machine.system == "Darwin":
        if asked == "gpu":
            return Choice("mps")
        return Choice("cpu", "On a Mac the CPU is used. --trainer.accelerator=mps tries the GPU.")
    if asked != "auto":
        raise UserError(f"--trainer.accelerator is {asked}, but no NVIDIA GPU was found. Set it to auto or cpu.")
    return Choice("cpu", "No GPU found: using the CPU.")


def count_devices(devices: object, accelerator: str, machine: Machine) -> int:
    """Return how many devices `trainer.devices` asks for on each node. `auto` counts as one."""
    text = _devices_as_text(devices)
    if text == "auto":
        return 1
    if accelerator == "cpu":
        return _count_processes(devices, text, machine)
    return _count_gpus(devices, text, accelerator, machine)


def gpu_index(devices: object, local_rank: int = 0) -> int:
    """Return the index of this process's GPU, for a `trainer.devices` that `count_devices` has passed."""
    text = _devices_as_text(devices)
    return _listed_indices(text)[local_rank] if _INDICES.fullmatch(text) else local_rank


def choose_precision(asked: str | int | None, accelerator: str, machine: Machine, fits_fp16: bool = True) -> Choice:
    """Choose a full precision if one is asked for, and otherwise the fastest that is safe on this device."""
    wanted = _PRECISION_ALIASES.get(str(asked), str(asked)) if asked else None
    if wanted in _FULL_PRECISIONS:
        return Choice(str(wanted))
    if wanted and wanted not in _MIXED_PRECISIONS:
        raise UserError(f"--trainer.precision={wanted} is not supported. Leave it unset, or give 32-true or 16-mixed.")

    if accelerator == "cuda":
        if not fits_fp16:
            return Choice("32-true", "Unscaled features exceed fp16's range: using 32-true. Scaling allows 16-mixed.")
        has_tensor_cores = machine.gpu is not None and machine.gpu.has_tensor_cores
        best = "16-mixed" if wanted or has_tensor_cores else "32-true"
        reason = "cuDNN's LSTM runs in fp16 either way, and needs the loss scaling of 16-mixed"
    else:
        best = "bf16-mixed" if accelerator == "cpu" and machine.native_bf16 else "32-true"
        reason = "it would be slow or fail on this device"

    if wanted and wanted != best:
        return Choice(best, f"Using {best} in place of {wanted}: {reason}.")
    return Choice(best)


def _how_to_install_torch(gpu: Gpu) -> str:
    driver = driver_problem(gpu)
    lines = [f"{driver} Then run:" if driver else "Run:"]
    for arguments in (UPGRADE_PIP, pip_arguments(build_for(gpu))):
        lines.append(f"  python -m pip {' '.join(arguments)}")
    return "\n".join(lines) + "\n"


def _has_kernels(gpu: Gpu, architectures: tuple[str, ...]) -> bool:
    """Return whether torch has kernels for this GPU.

    An sm_XY binary runs on compute capability X.Y and later X.*. PTX (compute_XY) runs on any GPU from X.Y on.
    """
    if gpu.capability is None:
        return False
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        is_new_enough = gpu.capability >= (int(major), int(minor))
        is_same_generation = gpu.capability[0] == int(major)
        if is_new_enough and (is_same_generation or kind == "compute"):
            return True
    return False


def _devices_as_text(devices: object) -> str:
    """Spell the devices as Lightning does: "2" is two devices, and "2," is the one with the index 2."""
    if isinstance(devices, list):
        return "".join(f"{index}," for index in devices)
    return str(devices).replace(" ", "")


def _listed_indices(text: str) -> list[int]:
    return [int(index) for index in text.split(",") if index]


def _count_processes(devices: object, text: str, machine: Machine) -> int:
    """Count the devices on a CPU, where each is a process and a few may share a core."""
    if not _COUNT.fullmatch(text):
        raise UserError(f"--trainer.devices is {devices}, on a cpu device. Give a number from 1.")
    most = max(4, 2 * machine.cores)
    if int(text) > most:
        raise _too_many_devices(devices, f"{most} processes are the limit on this CPU")
    return int(text)


def _count_gpus(devices: object, text: str, accelerator: str, machine: Machine) -> int:
    visible = machine.gpus if accelerator == "cuda" else 1
    if text == "-1":
        return visible
    if _COUNT.fullmatch(text):
        count = int(text)
        highest_index = count - 1
    elif _INDICES.fullmatch(text):
        indices = _listed_indices(text)
        count = len(indices)
        highest_index = max(indices)
    else:
        fix = "Give a number from 1, or a list of GPUs such as [0,2]."
        raise UserError(f"--trainer.devices is {devices}, on a {accelerator} device. {fix}")
    if highest_index >= visible:
        raise _too_many_devices(devices, f"{visible} GPU(s) can be seen")
    return count


def _too_many_devices(devices: object, limit: str) -> UserError:
    return UserError(f"--trainer.devices is {devices}, and {limit}. Lower it, or remove it.")
