import atexit
import gc
import sys
from importlib import import_module
from types import ModuleType


def import_without_gc(name: str) -> ModuleType:
    """Importing torch and Lightning creates a million lasting objects, and the collector takes seconds to scan them."""
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


@atexit.register
def _unfreeze_for_triton() -> None:
    """torch's CUDA builds import Triton, which prints a page about leaks if its objects are never collected."""
    if "triton" in sys.modules:
        gc.unfreeze()
