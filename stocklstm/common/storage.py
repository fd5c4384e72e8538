"""Writes that leave a whole file or none, and reads that check a format's version."""

import errno
import hashlib
import json
import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError

# A file of a later version is refused. Raising one needs a migration, and a new folder under tests/stored.
_FORMATS = (
    "config",
    "table",
    "checkpoint",
    "run",
    "doctor",
    "evaluation",
    "study",
    "trials",
    "trial",
    "timing",
    "predictions",
    "scales",
    "features",
)
FORMAT_VERSIONS = dict.fromkeys(_FORMATS, 1)
_PAUSES_SECONDS = (0, 0.05, 0.25, 1)  # before each try to replace a file
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)  # only a write fails in these ways
# Windows flushes only what is open for writing. In its default text mode, opening cuts off a last byte of 0x1A.
_FLAGS_TO_FLUSH = os.O_RDONLY if os.name == "posix" else os.O_RDWR | getattr(os, "O_BINARY", 0)
_PARTIAL = re.compile(r"\.stocklstm-(?P<machine>[0-9a-f]{12})-(?P<process>\d{1,9})-[0-9a-f]{8}\.partial")
_ABANDONED_AFTER_SECONDS = 24 * 3600
_stood_in: set[Path] = set()  # the locked files for which this process has written a stand-in


def plain(value: Any) -> Any:
    """Convert NumPy's and pandas' values to Python's own, which alone load from a checkpoint with `weights_only`."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value


@contextmanager
def writing(path: Path, fix: str = "Free some space, or choose a folder that you can write to.") -> Iterator[None]:
    """Turn a full disk or a read-only folder into a message. Other errors, such as a network's, stay as they are."""
    try:
        yield
    except OSError as error:
        names_no_file = error.filename is None
        if not _is_about(error, path) and not (error.errno in _NO_ROOM and names_no_file):
            raise
        raise UserError(f"{path}: cannot write here: {error.strerror or error}. {fix}") from error


def _is_about(error: OSError, path: Path) -> bool:
    """Return whether the error names the path, its partial file, a file inside it or a folder on the way to it."""
    if not isinstance(error.filename, str | os.PathLike):
        return False
    named = Path(error.filename).absolute()
    path = path.absolute()
    is_its_partial = named.parent == path.parent and bool(_PARTIAL.fullmatch(named.name))
    return is_its_partial or named.is_relative_to(path) or path.is_relative_to(named)


def partial_file(path: Path) -> Path:
    """Return a new name beside `path` for its unfinished content. The name tells which process writes it."""
    return path.parent / f".stocklstm-{_this_machine()}-{os.getpid()}-{os.urandom(4).hex()}.partial"


def _this_machine() -> str:
    return short_hash(platform.node())


def remove_abandoned(folder: Path) -> None:
    """Remove the partial files of killed commands: at once if they ran on this machine, and else after a day."""
    for file in folder.glob(".stocklstm-*.partial"):
        writer = _PARTIAL.fullmatch(file.name)
        if not writer:
            continue
        import psutil

        has_ended = writer["machine"] == _this_machine() and not psutil.pid_exists(int(writer["process"]))
        with suppress(OSError):
            if has_ended or time.time() - file.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                file.unlink()


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path`, flush to the disk, then rename, so that no reader ever sees half a file.

    Of two commands that write one path, the later one's file stays. An input of the running command is refused.
    """
    inputs.require_no_input(path)
    partial = partial_file(path)
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            remove_abandoned(path.parent)
            with partial.open("xb") as file:
                yield file
                file.flush()
                _sync(file.fileno())
            put_in_place(partial, path)
            flush_to_disk(path.parent)
        finally:
            with suppress(OSError):
                partial.unlink()


def stand_in(path: Path) -> Path:
    """Return where a CSV file is written instead while another program, such as Excel, has it locked."""
    return path.with_suffix(f".new{path.suffix}")


def put_in_place(partial: Path, path: Path) -> None:
    """Rename the partial file to `path`, or to its stand-in if a CSV file stays locked.

    Windows refuses to replace a file that is open: for a moment in a virus scanner, or for hours in Excel.
    """
    if replaced_after_waiting(partial, path):
        if path in _stood_in:
            _stood_in.remove(path)
            remove_if_possible(stand_in(path))
        return
    if path.suffix.lower() != ".csv":
        fix = "Close it in the program that has it open, or check its permissions."
        raise UserError(f"{path}: cannot replace it. {fix}")
    inputs.require_no_input(stand_in(path))
    partial.replace(stand_in(path))
    if path not in _stood_in:
        console.warn(f"{path} is open in another program, so its new content is in {stand_in(path).name}.")
    _stood_in.add(path)


def replaced_after_waiting(partial: Path, path: Path) -> bool:
    for pause in _PAUSES_SECONDS:
        time.sleep(pause)
        with suppress(PermissionError):
            partial.replace(path)
            return True
    return False


def remove_if_possible(path: Path) -> None:
    """Remove a file of ours that is out of date, unless it is locked, or is an input of the running command."""
    with suppress(OSError, UserError):
        inputs.require_no_input(path)
        path.unlink()


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # its fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):  # not on every file system
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def flush_to_disk(path: Path) -> None:
    """Make a file's content, or a rename in a folder, survive a power cut."""
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, _FLAGS_TO_FLUSH)
    try:
        with suppress(OSError):  # some network file systems cannot
            _sync(descriptor)
    finally:
        os.close(descriptor)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json_text(content))


def json_text(content: Any) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def read_bytes(path: Path, limit: int = -1) -> bytes:
    """Read a file, and note it as an input of the running command."""
    inputs.note(path)
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise UserError(f"{path}: cannot read it: {error.strerror}. Check the path and its permissions.") from error


def parse_json(path: Path) -> Any:
    text = read_bytes(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: damaged, or not JSON ({error}). Copy it again, or make it anew.") from error


def read_json(path: Path, kind: str) -> dict[str, Any]:
    """Read a JSON file that `stamp(kind)` marked as ours."""
    content = parse_json(path)
    check_stamp(path, content, kind)
    return content


def stamp(kind: str) -> dict[str, Any]:
    """Return the keys that mark a stored file as ours, with its kind and its format's version."""
    return {"format": f"stocklstm.{kind}", "format_version": FORMAT_VERSIONS[kind]}


def check_stamp(path: Path, content: Any, kind: str) -> None:
    """Refuse content that is not ours, is of another kind, or has a later format."""
    version = FORMAT_VERSIONS[kind]
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int) or content.get("format") != f"stocklstm.{kind}":
        raise UserError(f"{path}: not a stocklstm {kind} file. Give one that stocklstm wrote.")
    if found > version:
        fix = "Upgrade stocklstm."
        raise UserError(f"{path}: its format is version {found}, and this stocklstm reads {version}. {fix}")


def short_hash(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:12]
