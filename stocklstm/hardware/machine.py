"""Facts about this machine. `devices` chooses the device and the precision from them."""

import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch

from stocklstm.hardware.gpus import Gpu, gpus_in_machine
from stocklstm.hardware.tf32 import without_tf32
from stocklstm.torch_internals import cpu_capabilities

_CGROUP = Path("/sys/fs/cgroup")
# Words in ONEDNN_MAX_CPU_ISA, the limit on instruction sets, that still allow bf16.
_ISA_CAPS_WITH_BF16 = ("BF16", "FP16", "AMX", "AVX10", "ALL", "DEFAULT")


@dataclass(frozen=True)
class Machine:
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

    def as_dict(self) -> dict[str, Any]:
        """The keys say "card" for "gpu", because the stored format of summary.json does."""
        return {name.replace("gpu", "card"): value for name, value in asdict(self).items()}


@cache
def this_machine() -> Machine:
    # torch warns of a wrong build or driver, which `gpu_problem` explains better.
    with warnings.catch_warnings(action="ignore"):
        torch_sees_gpu = torch.cuda.is_available()
        gpu = _first_gpu(torch_sees_gpu)
        architectures = tuple(torch.cuda.get_arch_list())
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
    )


def with_gpu(machine: Machine, index: int) -> Machine:
    """The facts with this GPU in place of the first, which may be of another kind. It opens no CUDA context."""
    if not machine.gpu or not machine.torch_sees_gpu or not 0 < index < machine.gpus:
        return machine
    properties = torch.cuda.get_device_properties(index)
    gpu = replace(machine.gpu, name=properties.name, capability=(properties.major, properties.minor))
    return replace(machine, gpu=gpu, gpu_bytes=properties.total_memory)


def has_native_bf16(capabilities: dict[str, object], isa_cap: str | None) -> bool:
    """oneDNN also emulates bf16, about 15 times slower than fp32, so its own "supported" is not enough."""
    if isa_cap and not any(word in isa_cap.upper() for word in _ISA_CAPS_WITH_BF16):
        return False
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def usable_cores() -> int:
    """Physical cores, limited by the process's affinity and the container's quota."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    quota = container_cores()
    return min(cores, quota) if quota else cores


def container_cores(cgroup: Path = _CGROUP) -> int | None:
    """None if there is no quota. Version 2 of cgroups keeps it in one file, and version 1 in two."""
    numbers = _read_integers(cgroup / "cpu.max")
    if len(numbers) != 2:
        numbers = _read_integers(cgroup / "cpu/cpu.cfs_quota_us") + _read_integers(cgroup / "cpu/cpu.cfs_period_us")
    if len(numbers) != 2:
        return None
    quota, period = numbers
    return max(1, quota // period) if quota > 0 else None


def container_memory(cgroup: Path = _CGROUP) -> int | None:
    """The limit in bytes, by version 2 or version 1 of cgroups. None if there is none."""
    numbers = _read_integers(cgroup / "memory.max") or _read_integers(cgroup / "memory/memory.limit_in_bytes")
    return numbers[0] if numbers else None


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
    """torch's own default counts the host's cores, not a container's quota. A user's OMP_NUM_THREADS stands."""
    if "OMP_NUM_THREADS" in os.environ:
        return torch.get_num_threads()
    fair_share = this_machine().cores // processes
    return max(1, min(torch.get_num_threads(), fair_share))


def _first_gpu(torch_sees_gpu: bool) -> Gpu | None:
    """torch knows best which GPU it will use. Only nvidia-smi knows the driver, or a GPU that torch cannot start."""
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
    """Empty if the file is missing or holds a word, such as "max" for no limit."""
    try:
        return [int(word) for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
