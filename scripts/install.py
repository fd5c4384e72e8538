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
PIP = PYTHON.with_name("pip" + PYTHON.suffix)
OLDEST_PYTHON = (3, 11)
NEWEST_PYTHON = (3, 14)  # that the torch of constraints.txt is built for
CPU_INSTALL = "python scripts/install.py --torch=cpu" if os.name == "nt" else "make run TORCH=cpu"
OTHER_PYTHON = "py -3.13 scripts/install.py" if os.name == "nt" else "make run PYTHON=python3.13"


def torch_build(asked: str) -> str:
    """The build to install first, or "" where pip's default is right."""
    from stocklstm.hardware import gpus

    if asked and sys.platform == "darwin":  # macOS has one build only
        return ""
    if asked:
        return asked
    found = gpus.gpus_in_machine()
    for gpu in found:
        problem = gpus.driver_problem(gpu)
        if problem:
            sys.exit(f"error: {problem} To use the CPU meanwhile, run: {CPU_INSTALL}")
    builds = {gpus.build_for(gpu) for gpu in found}
    if "cu126" in builds:  # the oldest card decides
        return "cu126"
    if builds and os.name == "nt":  # pip's default for Windows has no CUDA
        return "cu130"
    return ""


def run(*command: object) -> None:
    if subprocess.call([str(word) for word in command], cwd=ROOT):
        sys.exit("error: the install failed; the lines above say why. Mend that, then run it again.")


def require_supported_python() -> None:
    found = sys.version.split()[0]
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"error: this is Python {found}, and stocklstm needs 3.11 or newer. Run: {OTHER_PYTHON}")
    if sys.version_info[:2] > NEWEST_PYTHON:
        fix = f"Run: {OTHER_PYTHON}. Or take the newest torch, which a V100 cannot use, with: pip install ."
        sys.exit(f"error: the torch that this installs has no build for Python {found}. {fix}")


def install_pip_and_torch(build: str) -> None:
    """The pip that comes with an older Python takes twice as long over the libraries."""
    from stocklstm.hardware.gpus import UPGRADE_PIP, pip_arguments

    run(PYTHON, "-m", "pip", *UPGRADE_PIP)
    if build:
        run(PYTHON, "-m", "pip", *pip_arguments(build))


def escape_path_files(site_packages: Path, clone: Path) -> None:
    """pip notes the clone's path in UTF-8, and an older Python reads it in Windows' code page, losing any accent."""
    for file in site_packages.glob("*stocklstm*.pth"):
        file.write_text(f"import sys; sys.path.append({str(clone)!a})\n", encoding="ascii")


def compile_libraries() -> None:
    """On all cores, and without the libraries' own tests. pip would use one core, and compile those too."""
    command = [str(PYTHON), "-m", "compileall", "-qq", "-j0", "-x", r"[\\/]tests[\\/]", str(VENV)]
    subprocess.call(command, cwd=ROOT)  # its status is ignored, since some files are not meant to compile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dev", action="store_true", help="also install what the tests need")
    parser.add_argument("--torch", choices=["", "cpu", "cu126", "cu130"], default="", help="default: from the GPU")
    args = parser.parse_args()
    require_supported_python()
    sys.path.insert(0, str(ROOT))  # for stocklstm.hardware.gpus, which needs nothing installed

    build = torch_build(args.torch)
    if not (PYTHON.exists() and PIP.exists()):
        run(sys.executable, "-m", "venv", VENV)
    install_pip_and_torch(build)
    project = ".[dev]" if args.dev else "."
    run(PYTHON, "-m", "pip", "install", "--no-compile", "-c", "constraints.txt", "-e", project)
    if os.name == "nt":
        escape_path_files(VENV / "Lib/site-packages", ROOT)
    if not args.dev:  # the tests compile what they import, which is a small part
        compile_libraries()


if __name__ == "__main__":
    main()
