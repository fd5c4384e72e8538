"""Find out what this machine has, and set torch's threads and TF32 for it."""

import os
import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch

from stocklstm.common.torch_internals import cpu_capabilities
from stocklstm.hardware.gpus import Gpu, gpus_in_machine

_CGROUP = Path("/sys/fs/cgroup")
# Words in ONEDNN_MAX_CPU_ISA, the limit on instruction sets, that still allow bf16.
_ISA_CAPS_WITH_BF16 = ("BF16", "FP16", "AMX", "AVX10", "ALL", "DEFAULT")


@dataclass(frozen=True)
class Machine:
    """The facts about a machine from which the device and the precision are chosen."""

    cpu: str = "CPU"
    cores: int = 1  # that this process may use
    native_bf16: bool = False
    memory_bytes: int = 0
    system: str = "Linux"
    torch: str = ""
    torch_cuda: str | None = None
    architectures: tuple[str, ...] = ()  # that this torch has kernels for
    gpu: Gpu | None = None
    gpu_bytes: int | None = None
    torch_sees_gpu: bool = False
    gpus: int = 1  # that torch sees, if it sees any
    cudnn: int | None = None  # its version
    cudnn_error: str | None = None  # why torch refuses to use it

    def as_dict(self) -> dict[str, Any]:
        """Return the facts as summary.json stores them, where the keys say "card" for "gpu"."""
        return {name.replace("gpu", "card"): value for name, value in asdict(self).items()}


@cache
def this_machine() -> Machine:
    # torch warns of a wrong build or driver, which `gpu_problem` explains better.
    with warnings.catch_warnings(action="ignore"):
        torch_sees_gpu = torch.cuda.is_available()
        gpu = _first_gpu(torch_sees_gpu)
        architectures = tuple(torch.cuda.get_arch_list())
    cudnn, cudnn_error = _cudnn()
    capabilities = dict(cpu_capabilities())
    isa_cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA")
    return Machine(
        cpu=str(capabilities.get("cpu_name") or platform.processor() or platform.machine() or "CPU"),
        cores=usable_cores(),
        native_bf16=has_native_bf16(capabilities, isa_cap),
        memory_bytes=_usable_memory(),
        system=platform.system(),
        torch=str(torch.__version__),
        torch_cuda=torch.version.cuda,
        architectures=architectures,
        gpu=gpu,
        gpu_bytes=torch.cuda.get_device_properties(0).total_memory if torch_sees_gpu else None,
        torch_sees_gpu=torch_sees_gpu,
        gpus=torch.cuda.device_count(),
        cudnn=cudnn,
        cudnn_error=cudnn_error,
    )


def _cudnn() -> tuple[int | None, str | None]:
    """Return cuDNN's version or torch's complaint, which training would meet only at the LSTM's first step."""
    try:
        return torch.backends.cudnn.version(), None
    except RuntimeError as error:
        return None, str(error).partition(". ")[0]


def with_gpu(machine: Machine, index: int) -> Machine:
    """Return the facts with this GPU in place of the first, which may be of another kind. It opens no CUDA context."""
    if not machine.gpu or not machine.torch_sees_gpu or not 0 < index < machine.gpus:
        return machine
    properties = torch.cuda.get_device_properties(index)
    gpu = replace(machine.gpu, name=properties.name, capability=(properties.major, properties.minor))
    return replace(machine, gpu=gpu, gpu_bytes=properties.total_memory)


def has_native_bf16(capabilities: dict[str, object], isa_cap: str | None) -> bool:
    """Return whether the CPU has instructions for bf16.

    oneDNN also emulates bf16, about 15 times slower than fp32, so its own "supported" is not enough.
    """
    if isa_cap and not any(word in isa_cap.upper() for word in _ISA_CAPS_WITH_BF16):
        return False
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def usable_cores() -> int:
    """Return the number of physical cores, limited by the process's affinity and the container's quota."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    quota = container_cores()
    return min(cores, quota) if quota else cores


def container_cores(cgroup: Path = _CGROUP) -> int | None:
    """Return the container's quota of cores, or None.

    cgroups keep it in one file in version 2, and two in version 1.
    """
    numbers = _read_integers(cgroup / "cpu.max")
    if len(numbers) != 2:
        numbers = _read_integers(cgroup / "cpu/cpu.cfs_quota_us") + _read_integers(cgroup / "cpu/cpu.cfs_period_us")
    if len(numbers) != 2:
        return None
    quota, period = numbers
    return max(1, quota // period) if quota > 0 else None


def container_memory(cgroup: Path = _CGROUP) -> int | None:
    """Return the container's memory limit in bytes, by version 2 or version 1 of cgroups, or None if it has none."""
    numbers = _read_integers(cgroup / "memory.max") or _read_integers(cgroup / "memory/memory.limit_in_bytes")
    return numbers[0] if numbers else None


def _first_gpu(torch_sees_gpu: bool) -> Gpu | None:
    """Return the first GPU, if any.

    torch knows best which GPU it will use. Only nvidia-smi knows the driver, or a GPU that torch cannot start.
    """
    are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    listed = [] if are_hidden else gpus_in_machine()
    if torch_sees_gpu:
        driver = listed[0].driver if listed else None
        return Gpu(torch.cuda.get_device_name(0), torch.cuda.get_device_capability(0), driver)
    return listed[0] if listed else None


def _usable_memory() -> int:
    total = psutil.virtual_memory().total
    limit = container_memory()
    return min(total, limit) if limit else total


def _read_integers(file: Path) -> list[int]:
    """Return the file's integers, or none if it is missing or holds a word, such as "max" for no limit."""
    try:
        return [int(word) for word in file.read_text().split()]
    except (OSError, ValueError):
        return []


@contextmanager
def compute_settings(threads: int | None, processes: int = 1) -> Iterator[None]:
    """Set the thread count, and turn TF32 off. `processes` is how many share this machine's cores."""
    threads_before = torch.get_num_threads()
    torch.set_num_threads(threads or _default_threads(processes))
    try:
        with without_tf32():
            yield
    finally:
        torch.set_num_threads(threads_before)


def _default_threads(processes: int) -> int:
    """Return this process's share of the cores, unless the user has set OMP_NUM_THREADS.

    torch's own default counts the host's cores, not a container's quota.
    """
    if "OMP_NUM_THREADS" in os.environ:
        return torch.get_num_threads()
    fair_share = this_machine().cores // processes
    return max(1, min(torch.get_num_threads(), fair_share))


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turn TF32 off, or "32-true" would keep only 10 mantissa bits on an A100.

    torch has an older and a newer set of flags for it. Once they disagree, reading an older one raises an error, and
    Lightning reads them. So both sets are given the same values, whichever the user has set.
    """
    backends: Any = torch.backends
    operations = (backends.cudnn.rnn, backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul)
    newer_flags = [operation.fp32_precision for operation in operations]
    allows_tf32 = _older_flag(lambda: backends.cudnn.allow_tf32, default=True)
    matmul_precision = _older_flag(torch.get_float32_matmul_precision, default="highest")

    # Setting an older flag changes newer ones too, so the older go first.
    backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        backends.cudnn.allow_tf32 = allows_tf32
        torch.set_float32_matmul_precision(matmul_precision)
        for operation, flag in zip(operations, newer_flags, strict=True):
            operation.fp32_precision = flag


def _older_flag(read: Callable[[], Any], default: Any) -> Any:
    try:
        return read()
    except RuntimeError:  # the user has set a newer flag, and has left this one alone
        return default
