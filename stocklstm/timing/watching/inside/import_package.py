"""Run this file to import stocklstm in a Python that lacks it: the user's own, or a worker spawned from that.

The package is loaded by its path. The folder that holds it may be a `site-packages` whose torch would hide the user's.
"""

import importlib.util
import sys
from pathlib import Path

if "stocklstm" not in sys.modules:
    package = Path(__file__).resolve().parents[3]
    spec = importlib.util.spec_from_file_location("stocklstm", package / "__init__.py")
    assert spec and spec.loader
    sys.modules["stocklstm"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["stocklstm"])
