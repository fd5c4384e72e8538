"""Check that this machine is set up right: its GPU, torch, cores, memory and disk."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from stocklstm.hardware.devices import gpu_problem
from stocklstm.hardware.machine import Machine, container_cores
from stocklstm.timing.resources import CpuShare

GPU_CHECK = "card"  # its name in doctor.json
LOAD_CHECK = "load"
LEAST_CPU_SHARE = 0.85
SLOW_DISK_BYTES_PER_SECOND = 50e6
_MOST_MEMORY_SHARE = 0.8  # that the panel can take before the system starts to page it out
# The disk is timed on this much of a file.
_READ_BYTES = 256 << 20
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Check:
    """One check of the set-up, with what it found."""

    name: str
    found: str
    problem: str | None = None  # with its fix

    @property
    def label(self) -> str:
        return "GPU" if self.name == GPU_CHECK else self.name


def setup_checks(machine: Machine, threads: int, panel_bytes: int, disk_speed: float) -> list[Check]:
    return [
        _check_gpu(machine),
        _check_torch(machine),
        _check_cores(machine, threads),
        _check_memory(machine, panel_bytes),
        _check_disk(disk_speed),
    ]


class OtherPrograms:
    """Watches, from its making on, how much of the CPU time that this process wants goes to other programs."""

    def __init__(self) -> None:
        self._by_scheduler = CpuShare()
        self._process = psutil.Process()
        self._process.cpu_percent()
        psutil.cpu_percent()

    def check(self, threads: int) -> Check:
        share = self._by_scheduler.so_far()
        if share is None:  # only Linux counts the time that a thread waits
            cores = os.cpu_count() or 1
            taken = max(0, cores * psutil.cpu_percent() - self._process.cpu_percent()) / 100
            share = min(1, (cores - taken) / min(threads, cores))
        found = f"programs took {1 - share:.0%} of the CPU time that training wanted"
        if share >= LEAST_CPU_SHARE:
            return Check(LOAD_CHECK, f"other {found}")
        effect = "That slows training, and favours few threads and long steps, so the advice below may be wrong"
        return Check(LOAD_CHECK, f"other {found}", f"Other {found}. {effect}. Stop them, and run again.")


def read_speed(file: Path, seconds: float) -> float:
    """Return how many bytes a second the disk reads.

    The file is first dropped from the system's cache, if it allows.
    """
    with file.open("rb", buffering=0) as stream:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(stream.fileno(), 0, _READ_BYTES, os.POSIX_FADV_DONTNEED)
        bytes_read = 0
        started = time.perf_counter()
        while bytes_read < _READ_BYTES:
            block = stream.read(_BLOCK_BYTES)
            bytes_read += len(block)
            if not block or time.perf_counter() - started >= seconds:
                break
        return bytes_read / (time.perf_counter() - started)


def _check_gpu(machine: Machine) -> Check:
    gpu = machine.gpu
    found = f"{gpu.name}, driver {gpu.driver}" if gpu else "none"
    return Check(GPU_CHECK, found, gpu_problem(machine))


def _check_torch(machine: Machine) -> Check:
    build = f"CUDA {machine.torch_cuda}, cuDNN {machine.cudnn or 'unusable'}" if machine.torch_cuda else "no CUDA"
    return Check("torch", f"{machine.torch}, {build}")


def _check_cores(machine: Machine, threads: int) -> Check:
    bf16 = "native bf16" if machine.native_bf16 else "no native bf16"
    found = f"{machine.cpu}, {bf16}; {threads} threads on {machine.cores} usable cores of {os.cpu_count()} logical"
    quota = container_cores()
    if quota:
        found += f"; the container allows {quota}"
    if threads <= machine.cores:
        return Check("cores", found)
    problem = f"{threads} threads share {machine.cores} cores. Set --threads={machine.cores}; unset OMP_NUM_THREADS."
    return Check("cores", found, problem)


def _check_memory(machine: Machine, panel_bytes: int) -> Check:
    found = f"{machine.memory_bytes / 1e9:.1f} GB; the panel takes {panel_bytes / 1e9:.2f} GB"
    if panel_bytes <= _MOST_MEMORY_SHARE * machine.memory_bytes:
        return Check("memory", found)
    problem = "The panel does not fit in memory, so batches come from the disk. Use fewer features, or more memory."
    return Check("memory", found, problem)


def _check_disk(bytes_per_second: float) -> Check:
    found = f"reads {bytes_per_second / 1e6:,.0f} MB/s"
    if not hasattr(os, "posix_fadvise"):
        found += ", perhaps from the system's cache"
    if bytes_per_second >= SLOW_DISK_BYTES_PER_SECOND:
        return Check("disk", found)
    return Check("disk", found, "The disk is slow, which delays each start. Put --data.cache_dir on a local SSD.")
