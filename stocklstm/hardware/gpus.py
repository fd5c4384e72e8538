"""NVIDIA GPUs, and the torch build that each needs. The installer imports this, so use only the standard library."""

import shutil
import subprocess
from dataclasses import dataclass

TORCH_VERSION = "2.13.0"
# The oldest driver that runs each major version of CUDA.
DRIVER_FOR_CUDA = {12: 525, 13: 580}
# Debian 12's pip, 23.0.1, refuses packages on PyTorch's index for how their names are spelled there.
UPGRADE_PIP = ("install", "--upgrade", "pip")
_CUDA_OF_BUILD = {"cu126": 12, "cu130": 13}
# An old nvidia-smi refuses the first query, since it does not know compute_cap.
_QUERIES = ("name,driver_version,compute_cap", "name,driver_version")


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU, with its compute capability and its driver's version."""

    name: str
    capability: tuple[int, int] | None = None  # an old nvidia-smi cannot tell
    driver: str | None = None

    @property
    def driver_major(self) -> int | None:
        major = (self.driver or "").partition(".")[0]
        return int(major) if major.isdigit() else None

    @property
    def has_tensor_cores(self) -> bool:
        if self.capability is None or "GTX" in self.name:  # a GTX 16xx is 7.5 but has none
            return False
        return self.capability >= (7, 0)


def gpus_in_machine() -> list[Gpu]:
    """Return the GPUs that the driver sees, whether or not torch can."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    for fields in _QUERIES:
        command = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
        except (OSError, subprocess.SubprocessError):
            continue
        return [_parse_gpu(line) for line in answer.stdout.splitlines() if "," in line]
    return []


def build_for(gpu: Gpu) -> str:
    """Return the build of torch for this GPU.

    CUDA 13 builds, which a plain `pip install torch` gives, start at compute capability 7.5 and driver 580.
    """
    if gpu.capability is None or gpu.capability < (7, 5):
        return "cu126"
    if gpu.capability >= (10, 0):  # cu126 has no kernels for these, whatever the driver
        return "cu130"
    return "cu126" if _driver_is_older_than(gpu, DRIVER_FOR_CUDA[13]) else "cu130"


def driver_problem(gpu: Gpu) -> str | None:
    """Return why no build of torch can use this GPU with its driver, or None if one can."""
    if gpu.capability and gpu.capability < (5, 0):
        return f"No build of torch {TORCH_VERSION} supports the {gpu.name}."
    cuda = _CUDA_OF_BUILD[build_for(gpu)]
    needed = DRIVER_FOR_CUDA[cuda]
    if _driver_is_older_than(gpu, needed):
        return f"The NVIDIA driver is {gpu.driver}, and the {gpu.name} needs {needed} or newer. Update the driver."
    return None


def pip_arguments(build: str) -> list[str]:
    return ["install", f"torch=={TORCH_VERSION}+{build}", "--index-url", f"https://download.pytorch.org/whl/{build}"]


def _driver_is_older_than(gpu: Gpu, version: int) -> bool:
    """Compare the driver's major version. A driver whose version is unknown is trusted."""
    if not gpu.driver_major:
        return False
    return gpu.driver_major < version


def _parse_gpu(line: str) -> Gpu:
    name, driver, *rest = (field.strip() for field in line.split(","))
    capability = _parse_capability(rest[0]) if rest else None
    return Gpu(name, capability, driver)


def _parse_capability(text: str) -> tuple[int, int] | None:
    major, _, minor = text.partition(".")
    if major.isdigit() and minor.isdigit():
        return int(major), int(minor)
    return None
