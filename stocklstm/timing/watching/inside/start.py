"""The file that another Python is given to run: python start.py REQUEST.json"""

import importlib.util
import json
import runpy
import sys
from pathlib import Path


def main() -> int:
    sys.path[:1] = [""]  # in place of this folder, whose names might hide the user's modules
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit(f"error: {sys.executable} is Python {sys.version.split()[0]}. Give a --python of 3.9 or later.")
    if importlib.util.find_spec("torch") is None:
        sys.exit(f"error: {sys.executable} has no torch. Give --python the Python that your script runs with.")
    runpy.run_path(str(Path(__file__).with_name("import_package.py")))
    from stocklstm.timing.watching.inside import child

    return child.main(json.loads(Path(sys.argv[1]).read_bytes()))


if __name__ == "__main__":
    sys.exit(main())
