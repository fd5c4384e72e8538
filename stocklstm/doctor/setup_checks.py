"""Is this machine set up right?"""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from stocklstm.hardware.devices import gpu_problem
from stocklstm.hardware.machine import Machine, container_cores

_READ_BYTES = 256 << 20
SLOW_DISK_BYTES_PER_SECOND = 50e6


@dataclass(frozen=True)
class Check:
    name: str
    found: str
    problem: str | None = None  # with its fix


def setup_checks(machine: Machine, threads: int, panel_bytes: int, disk_speed: float) -> list[Check]:
    gpu, quota = machine.gpu, container_cores()
    build = f"CUDA {machine.torch_cuda}, cuDNN {_cudnn_version()}" if machine.torch_cuda else "no CUDA"
    cores = f"{machine.cpu}, {'native' if machine.native_bf16 else 'no native'} bf16; {threads} threads on "
    cores += f"{machine.cores} usable cores of {os.cpu_count()} logical"
    cores += f"; the container allows {quota}" if quota else ""
    crowded = f"{threads} threads share {machine.cores} cores. Set --threads={machine.cores}; unset OMP_NUM_THREADS."
    paging = "The panel does not fit in memory, so batches come from the disk. Use fewer features, or more memory."
    slow = "The disk is slow, which delays each start. Put --data.cache_dir on a local SSD."
    cached = "" if hasattr(os, "posix_fadvise") else ", perhaps from the system's cache"
    return [
        Check("card", f"{gpu.name}, driver {gpu.driver}" if gpu else "none", gpu_problem(machine)),
        Check("torch", f"{machine.torch}, {build}"),
        Check("cores", cores, crowded if threads > machine.cores else None),
        Check(
            "memory",
            f"{machine.memory_bytes / 1e9:.1f} GB; the panel takes {panel_bytes / 1e9:.2f} GB",
            paging if panel_bytes > 0.8 * machine.memory_bytes else None,
        ),
        Check(
            "disk",
            f"reads {disk_speed / 1e6:,.0f} MB/s{cached}",
            slow if disk_speed < SLOW_DISK_BYTES_PER_SECOND else None,
        ),
    ]


def read_speed(file: Path) -> float:
    """Bytes a second. The file is first dropped from the system's cache, where the system allows."""
    with file.open("rb", buffering=0) as stream:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(stream.fileno(), 0, _READ_BYTES, os.POSIX_FADV_DONTNEED)
        started, done = time.perf_counter(), 0
        while done < _READ_BYTES and time.perf_counter() - started < 2 and (block := stream.read(4 << 20)):
            done += len(block)
        return done / (time.perf_counter() - started)


def _cudnn_version() -> int | str | None:
    try:
        return torch.backends.cudnn.version()
    except RuntimeError as error:  # a cuDNN that was upgraded apart from torch
        return f"unusable ({error})"
