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

from . import kernel, target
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
    sources = [(str(file), file.stat().st_mtime_ns, file.stat().st_size) for file in Path(__file__).parent.glob("*.py")]
    key = [
        sorted(sources),
        target.TRIPLE,
        target.CPU,
        target.FEATURES,
        numba.__version__,
        kernel.forward.__code__.co_code,
    ]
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
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(folder.rglob("*.nb?")))).digest()


def _compile(folder: Path | None) -> Compiled:
    once = ", once" if folder else ""
    console.note(f"Compiling the fused LSTM kernel for this processor{once}. It takes some seconds.")
    return _jit(folder)


def _jit(folder: Path | None) -> Compiled:
    problem = numba.typeof(Problem(0, 0, 0, 0, 0, 0, False, False, 0.0, 0))
    head, floats = (problem, numba.int64[:, ::1]), numba.float32[::1]
    options: dict[str, Any] = {"nogil": True, "cache": folder is not None, "error_model": "numpy", "_nrt": False}
    settings = vars(numba.config)
    before, settings["CACHE_DIR"] = settings["CACHE_DIR"], str(folder)
    try:
        return Compiled(
            numba.njit(numba.void(*head, numba.int64[::1], *[floats] * 6), **options)(kernel.forward),
            numba.njit(numba.void(*head, *[floats] * 7), **options)(kernel.backward),
        )
    finally:
        settings["CACHE_DIR"] = before
