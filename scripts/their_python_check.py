"""Check `watch --python` under an old Python or torch: python scripts/their_python_check.py /usr/bin/python3

Debian 12's `python3-torch` is torch 1.13. Each script must give its planted verdict, and the same bits as unwatched.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).parents[1] / "tests/watching/scripts"
CASES = {
    "walk.py 0": ("input", 160),
    "walk.py 1": ("input", 160),
    "two_optimizers.py": ("checkpoint", 100),
    "validates.py": ("validation", 80),
    "afterwards.py": ("overhead", 140),
}


def run(*words: object, folder: str) -> str:
    return subprocess.check_output([str(word) for word in words], text=True, cwd=folder)


def watch(python: str, *words: object, folder: str) -> tuple[str, dict]:
    printed = run(sys.executable, "-m", "stocklstm", "watch", "--python", python, "--output=out", *words, folder=folder)
    return printed, json.loads(Path(folder, "out/summary.json").read_bytes())


def main(python: str) -> int:
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for case, expected in CASES.items():
            name, *args = case.split()
            unwatched = run(python, SCRIPTS / name, *args, folder=folder)
            printed, summary = watch(python, SCRIPTS / name, *args, folder=folder)
            found = (summary["verdict"]["bound_by"], summary["samples"])
            is_right = found == expected and printed.startswith(unwatched)
            failures += not is_right
            print("ok  " if is_right else "FAIL", case, found, "under torch", summary["machine"]["torch"])

        _, summary = watch(python, "--try", SCRIPTS / "walk.py", "0", folder=folder)
        is_right = bool(summary["trials"]) and summary["trials"][0]["speedup"] is not None
        failures += not is_right
        print("ok  " if is_right else "FAIL", "--try", [(row["change"], row["speedup"]) for row in summary["trials"]])
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
