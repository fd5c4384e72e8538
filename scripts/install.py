"""Create .venv and install stocklstm with the torch build that this machine's GPU needs.

    python scripts/install.py [--dev] [--torch cpu|cu126|cu130]

It checks the Python and the driver before it downloads anything. Old Pythons must be able to
parse this file, so that they get the message and not a syntax error.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
OLDEST_PYTHON = (3, 11)


def torch_build(asked: str) -> str:
    """The build to install first, or "" where pip's default is right."""
    from stocklstm.hardware import gpus

    if asked:
        return "" if sys.platform == "darwin" else asked
    found = gpus.gpus_in_machine()
    for gpu in found:
        problem = gpus.driver_problem(gpu)
        if problem:
            sys.exit(f"error: {problem} To use the CPU meanwhile, run: make run TORCH=cpu")
    builds = {gpus.build_for(gpu) for gpu in found}
    if "cu126" in builds:
        return "cu126"
    return "cu130" if builds and os.name == "nt" else ""  # pip's default for Windows has no CUDA


def run(*command: object) -> None:
    if subprocess.call([str(word) for word in command], cwd=ROOT):
        sys.exit("error: the install failed; the lines above say why. Mend that, then run it again.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dev", action="store_true", help="also install what the tests need")
    parser.add_argument("--torch", choices=["", "cpu", "cu126", "cu130"], default="", help="default: from the GPU")
    args = parser.parse_args()
    if sys.version_info < OLDEST_PYTHON:
        found = sys.version.split()[0]
        sys.exit(f"error: this is Python {found}, and stocklstm needs 3.11 or newer. Run: make run PYTHON=python3.11")
    sys.path.insert(0, str(ROOT))
    from stocklstm.hardware.gpus import UPGRADE_PIP, pip_arguments

    build = torch_build(args.torch)
    if not (PYTHON.exists() and PYTHON.with_name("pip" + PYTHON.suffix).exists()):
        run(sys.executable, "-m", "venv", VENV)
    if build:
        run(PYTHON, "-m", "pip", *UPGRADE_PIP)
        run(PYTHON, "-m", "pip", *pip_arguments(build))
    run(PYTHON, "-m", "pip", "install", "--no-compile", "-c", "constraints.txt", "-e", ".[dev]" if args.dev else ".")
    # pip would compile on one core, and the libraries' own tests too. Some files are not meant to compile.
    subprocess.call([str(PYTHON), "-m", "compileall", "-qq", "-j0", "-x", r"[\\/]tests[\\/]", str(VENV)], cwd=ROOT)


if __name__ == "__main__":
    main()
