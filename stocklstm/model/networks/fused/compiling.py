"""Compile the kernel once for each processor, and keep the result in the user's cache folder."""

import hashlib
import os
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import platformdirs
from filelock import FileLock

from stocklstm import console
from stocklstm.storage import short_hash

from . import backward, forward, target
from .layout import Problem


class Compiled(NamedTuple):
    forward: Callable[..., None]
    backward: Callable[..., None]


@cache
def compiled() -> Compiled:
    folder = cache_folder()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Numba's cache has no lock of its own.
        with FileLock(folder.with_suffix(".lock")):
            return _through_cache(folder)
    except OSError as error:
        console.warn(
            f"{folder}: cannot write here ({error.strerror}), so each start compiles the fused kernel again. "
            "Set NUMBA_CACHE_DIR to a folder that you can write to."
        )
        return _compile(None)


def cache_folder() -> Path:
    """Numba's own key misses changes to the files that a function calls into, so the folder is named after them all."""
    sources = []
    for file in sorted(Path(__file__).parent.glob("*.py")):
        status = file.stat()
        sources.append((str(file), status.st_mtime_ns, status.st_size))
    bytecode = forward.forward.__code__.co_code  # it differs between versions of Python
    key = [sources, target.TRIPLE, target.CPU, target.FEATURES, target.HAS_AMX, numba.__version__, bytecode]
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("stocklstm")
    return Path(root).expanduser() / f"kernel-{short_hash(key)}"


def _through_cache(folder: Path) -> Compiled:
    """Numba would run damaged machine code, so the files are checked first."""
    checksum = folder / "checksum"
    if checksum.exists() and checksum.read_bytes() == _checksum(folder):
        return _jit(folder)
    shutil.rmtree(folder, ignore_errors=True)
    result = _compile(folder)
    checksum.write_bytes(_checksum(folder))
    return result


def _checksum(folder: Path) -> bytes:
    files = sorted(folder.rglob("*.nb?"))  # Numba's index files and code files
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def _compile(folder: Path | None) -> Compiled:
    once = ", once" if folder else ""
    console.note(f"Compiling the fused LSTM kernel for this processor{once}. It takes some seconds.")
    return _jit(folder)


def _jit(folder: Path | None) -> Compiled:
    """Load both passes from `folder`, or compile them into it. With None, nothing is kept."""
    problem = numba.typeof(Problem(0, 0, 0, 0, 0, 0, False, False, 0.0, 0))
    tiles = numba.int64[:, ::1]
    counter = numba.int64[::1]
    floats = numba.float32[::1]
    forward_types = numba.void(problem, tiles, counter, *[floats] * 6)
    backward_types = numba.void(problem, tiles, *[floats] * 7)
    options: dict[str, Any] = {"nogil": True, "cache": folder is not None, "error_model": "numpy", "_nrt": False}

    # Numba has one setting for the cache's folder, which other compiled code in the process shares.
    settings = vars(numba.config)
    usual_folder = settings["CACHE_DIR"]
    settings["CACHE_DIR"] = str(folder)
    try:
        return Compiled(
            forward=numba.njit(forward_types, **options)(forward.forward),
            backward=numba.njit(backward_types, **options)(backward.backward),
        )
    finally:
        settings["CACHE_DIR"] = usual_folder
