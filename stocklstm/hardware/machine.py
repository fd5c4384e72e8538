"""Facts about this machine. `devices` chooses the device and the precision from them."""

import math
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch

from stocklstm.hardware.gpus import Gpu, gpus_in_machine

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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of a wrong build or driver, which `gpu_problem` explains better
        sees_gpu = torch.cuda.is_available()
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        gpu = next(iter([] if hidden else gpus_in_machine()), None)
        if sees_gpu:
            name, capability = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
            gpu = replace(gpu or Gpu(name), name=name, capability=capability)
        architectures = tuple(torch.cuda.get_arch_list())
    cpu = torch.cpu.get_capabilities()
    return Machine(
        cpu=str(cpu.get("cpu_name") or platform.processor() or "CPU"),
        cores=usable_cores(),
        native_bf16=has_native_bf16(
            dict(cpu), os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA")
        ),
        memory_bytes=min(psutil.virtual_memory().total, container_memory() or 1 << 62),
        system=platform.system(),
        torch=str(torch.__version__),
        torch_cuda=torch.version.cuda,
        architectures=architectures,
        gpu=gpu,
        gpu_bytes=torch.cuda.get_device_properties().total_memory if sees_gpu else None,
        torch_sees_gpu=sees_gpu,
        gpus=torch.cuda.device_count(),
    )


def has_native_bf16(capabilities: dict[str, object], isa_cap: str | None) -> bool:
    """oneDNN also emulates bf16, about 15 times slower than fp32, so its own "supported" is not enough."""
    allowed = not isa_cap or any(word in isa_cap.upper() for word in _ISA_CAPS_WITH_BF16)
    return allowed and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def usable_cores() -> int:
    """Physical cores, limited by the process's affinity and the container's quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1, container_cores()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min(limit for limit in limits if limit)


def container_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in files).split())
            return max(1, math.floor(quota / period)) if quota > 0 else None
    return None


def container_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            return int((cgroup / name).read_text())
    return None


@contextmanager
def compute_settings(threads: int | None, processes: int = 1) -> Iterator[None]:
    """Set the thread count, and turn TF32 off. torch's default counts the host's cores, not a container's quota."""
    before, tf32 = torch.get_num_threads(), torch.backends.cudnn.allow_tf32
    fair = before if "OMP_NUM_THREADS" in os.environ else max(1, min(before, this_machine().cores // processes))
    torch.set_num_threads(threads or fair)
    torch.backends.cudnn.allow_tf32 = False  # or "32-true" would keep only 10 mantissa bits on an A100
    try:
        yield
    finally:
        torch.set_num_threads(before)
        torch.backends.cudnn.allow_tf32 = tf32
