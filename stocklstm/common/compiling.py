"""Compile functions with Numba once for each processor, and keep the result in the user's cache folder."""

import hashlib
import inspect
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from filelock import FileLock
from llvmlite import binding

from stocklstm.common import console
from stocklstm.common.storage import short_hash

Function = Callable[..., Any]


def compile_once(name: str, signatures: dict[Function, Any], key: object = None, **options: Any) -> list[Function]:
    """Return the compiled functions, from the cache if it has them. `name` tells the user what is being compiled.

    They may call only into their own folder's files. `key` is whatever else their code depends on.
    """

    def jit(folder: Path | None) -> list[Function]:
        # Numba has one setting for the cache's folder, which other compiled code in the process shares.
        settings = vars(numba.config)
        usual_folder = settings["CACHE_DIR"]
        settings["CACHE_DIR"] = str(folder)
        try:
            compiler = {"nogil": True, "cache": folder is not None, "error_model": "numpy", **options}
            return [numba.njit(types, **compiler)(function) for function, types in signatures.items()]
        finally:
            settings["CACHE_DIR"] = usual_folder

    folder = _folder_for(signatures, key)
    checksum = folder / "checksum"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):  # Numba's cache has no lock of its own
            if checksum.exists() and checksum.read_bytes() == _checksum(folder):  # Numba would run damaged code
                return jit(folder)
            shutil.rmtree(folder, ignore_errors=True)
            console.note(f"Compiling {name} for this processor, once. It takes some seconds.")
            functions = jit(folder)
            checksum.write_bytes(_checksum(folder))
            return functions
    except OSError as error:
        console.warn(
            f"{folder}: cannot write here ({error.strerror}), so each start compiles {name} again. "
            "Set NUMBA_CACHE_DIR to a folder that you can write to."
        )
        return jit(None)


def cache_root() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("stocklstm")).expanduser()


def _folder_for(functions: Iterable[Function], key: object) -> Path:
    """Return a folder named after all files beside the functions'. Numba's key misses those that one calls into."""
    first, *_ = functions
    files = sorted(Path(inspect.getfile(first)).parent.glob("*.py"))
    sources = [(str(file), file.stat().st_mtime_ns, file.stat().st_size) for file in files]
    machine = [binding.get_host_cpu_name(), os.environ.get("NUMBA_CPU_NAME"), sys.version, numba.__version__]
    return cache_root() / f"{first.__name__.strip('_')}-{short_hash([sources, machine, key])}"


def _checksum(folder: Path) -> bytes:
    files = sorted(folder.rglob("*.nb?"))  # Numba's index files and code files
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
