"""Run the README's commands, from a file to a result, with the stocklstm that is installed beside this Python.

    python scripts/readme_check.py [--small]

They run in a new folder that has a space and an accent in its name. The checks of other platforms all call this.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

README = Path(__file__).resolve().parent.parent / "README.md"
RESULTS = ("runs/v100-crsp/version_0/report.html", "data/scores.parquet")
# More arguments, for a slow emulator.
SMALL = {"sample": ["--stocks=30", "--days=500"], "fit": ["--data.min_steps_per_epoch=3"]}


def commands() -> list[list[str]]:
    section = README.read_text(encoding="utf-8").partition("## From a file to a result")[2]
    block = section.partition("```sh\n")[2].partition("```")[0]
    return [shlex.split(line) for line in block.splitlines()]


def run(command: list[str], folder: Path) -> None:
    print(f"\n$ {shlex.join(command)}", flush=True)
    program = shutil.which(command[0], path=sysconfig.get_path("scripts"))
    if program is None:
        sys.exit(f"FAILED: {command[0]} is not installed for {sys.executable}")
    status = subprocess.call([program, *command[1:]], cwd=folder)
    if status:
        sys.exit(f"FAILED with status {status}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--small", action="store_true", help="on less data, and with fewer steps")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="données de test ") as name:
        folder = Path(name)
        for command in commands():
            if command[0] == "tensorboard":
                command.append("--inspect")  # it reads the logs and ends, in place of serving them
            if args.small:
                command += SMALL.get(command[1], [])
            run(command, folder)
        for result in RESULTS:
            if not (folder / result).is_file():
                sys.exit(f"FAILED: {result} was not written")
    print("\nThe README's commands all ran.")


if __name__ == "__main__":
    main()
