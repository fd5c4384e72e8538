"""Run the README's commands and the tests on the lowest or the newest version of every dependency.

    python3.11 scripts/versions_check.py lowest FOLDER
    python3.15 scripts/versions_check.py newest FOLDER --without onnx
    python3.14 scripts/versions_check.py newest FOLDER -k export

FOLDER becomes a virtual environment of the Python that runs this. On Linux it takes some 7 GB, for torch's CUDA build.
Further arguments go to pytest.
"""

import argparse
import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXTRAS = ("onnx", "slurm", "sweep", "wandb")
TEST_TOOLS = ("hypothesis", "openpyxl", "pytest", "pytest-xdist")


def requirements(extras: list[str]) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    optional = [requirement for extra in extras for requirement in project["optional-dependencies"][extra]]
    return project["dependencies"] + optional


def run(*command: object) -> None:
    status = subprocess.call([str(word) for word in command], cwd=ROOT)
    if status:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("versions", choices=["lowest", "newest"])
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--without", choices=EXTRAS, help="an extra that has no build for this Python yet")
    args, for_pytest = parser.parse_known_args()

    wanted = requirements([extra for extra in EXTRAS if extra != args.without])
    if args.versions == "lowest":
        wanted = [requirement.replace(">=", "==") for requirement in wanted]
    python = args.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    run(sys.executable, "-m", "venv", args.folder)
    run(python, "-m", "pip", "install", "--upgrade", "--only-binary=:all:", *wanted, *TEST_TOOLS, "--editable", ".")
    run(python, "-m", "pip", "freeze", "--exclude-editable")
    run(python, "scripts/readme_check.py")
    run(python, "-m", "pytest", "-q", "-n", "2", "--dist", "worksteal", *for_pytest)


if __name__ == "__main__":
    main()
