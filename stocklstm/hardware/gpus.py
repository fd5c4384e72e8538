"""NVIDIA GPUs, and the torch build that each needs. The installer imports this, so use only the standard library."""

import shutil
import subprocess
from dataclasses import dataclass

TORCH_VERSION = "2.13.0"
# The oldest driver that runs each major version of CUDA.
DRIVER_FOR_CUDA = {12: 525, 13: 580}
# Debian 12's pip, 23.0.1, refuses packages on PyTorch's index for how their names are spelled there.
UPGRADE_PIP = ("install", "--upgrade", "pip")


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int] | None = None  # an old nvidia-smi cannot tell
    driver: str | None = None

    @property
    def driver_major(self) -> int | None:
        major = (self.driver or "").partition(".")[0]
        return int(major) if major.isdigit() else None

    @property
    def has_tensor_cores(self) -> bool:
        return (self.capability or (0, 0)) >= (7, 0) and "GTX" not in self.name  # a GTX 16xx is 7.5 but has none


def gpus_in_machine() -> list[Gpu]:
    """What the driver sees, whether or not torch can."""
    program = shutil.which("nvidia-smi")
    for fields in ("name,driver_version,compute_cap", "name,driver_version") if program else ():
        try:
            query = [str(program), f"--query-gpu={fields}", "--format=csv,noheader"]
            lines = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
        except (OSError, subprocess.SubprocessError):
            continue
        return [_gpu(line) for line in lines.splitlines() if "," in line]
    return []


def build_for(gpu: Gpu) -> str:
    """CUDA 13 builds, which a plain `pip install torch` gives, start at compute capability 7.5 and driver 580."""
    capability = gpu.capability or (0, 0)
    old_driver = (gpu.driver_major or DRIVER_FOR_CUDA[13]) < DRIVER_FOR_CUDA[13]
    return "cu126" if capability < (7, 5) or (old_driver and capability < (10, 0)) else "cu130"


def driver_problem(gpu: Gpu) -> str | None:
    if gpu.capability and gpu.capability < (5, 0):
        return f"No build of torch {TORCH_VERSION} supports the {gpu.name}."
    needed = DRIVER_FOR_CUDA[int(build_for(gpu)[2:4])]
    if (gpu.driver_major or needed) < needed:
        return f"The NVIDIA driver is {gpu.driver}, and the {gpu.name} needs {needed} or newer. Update the driver."
    return None


def pip_arguments(build: str) -> list[str]:
    return ["install", f"torch=={TORCH_VERSION}+{build}", "--index-url", f"https://download.pytorch.org/whl/{build}"]


def _gpu(line: str) -> Gpu:
    name, driver, *rest = (field.strip() for field in line.split(","))
    major, _, minor = (rest[0] if rest else "").partition(".")
    return Gpu(name, (int(major), int(minor)) if major.isdigit() and minor.isdigit() else None, driver)
