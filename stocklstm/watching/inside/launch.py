"""Start stocklstm in a Python that lacks it: the user's own, or a worker that was spawned from that.

`python launch.py REQUEST.json` watches a program. `runpy.run_path` on this file only imports the package.
"""

import importlib.util
import json
import sys
from pathlib import Path


def main() -> int:
    sys.path[:1] = [""]  # in place of this folder, whose names might hide the user's modules
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit(f"error: {sys.executable} is Python {sys.version.split()[0]}. Give a --python of 3.9 or later.")
    if importlib.util.find_spec("torch") is None:
        sys.exit(f"error: {sys.executable} has no torch. Give --python the Python that your script runs with.")
    _import_package()
    from stocklstm.watching.inside import child

    return child.main(json.loads(Path(sys.argv[1]).read_bytes()))


def _import_package() -> None:
    """Import stocklstm by its path. Its folder may be a `site-packages` whose torch would hide the user's."""
    if "stocklstm" in sys.modules:
        return
    package = Path(__file__).resolve().parents[2]
    spec = importlib.util.spec_from_file_location("stocklstm", package / "__init__.py")
    assert spec and spec.loader
    sys.modules["stocklstm"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["stocklstm"])


if __name__ == "__main__":
    sys.exit(main())
_import_package()
