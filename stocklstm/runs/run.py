"""A run's folder: where it is, what it holds, and who may write to it."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from stocklstm.common.errors import UserError
from stocklstm.common.storage import flush_to_disk, read_bytes, read_json, stand_in, writing
from stocklstm.config.migrations import upgrade_summary

_EVENTS = "events.out.tfevents.*"  # TensorBoard's
_HOW_TO_MAKE_ROOM = "Free some space, or choose another folder with --trainer.default_root_dir."


class Busy(UserError):
    """Another process holds the folder. Nothing is wrong with the run."""


@dataclass(frozen=True)
class Run:
    """A training run, as `stocklstm.fit` returns it. It can be used as a path. `runs/NAME` means its newest version."""

    folder: Path

    def __post_init__(self) -> None:
        folder = Path(self.folder)
        versions = _versions(folder)
        if versions:
            folder = folder / f"version_{max(versions)}"
        object.__setattr__(self, "folder", folder)

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return upgrade_summary(read_json(self.folder / "summary.json", "run"))

    @property
    def metrics(self) -> pd.DataFrame:
        """The content of metrics.csv: a row for each epoch."""
        path = self.folder / "metrics.csv"
        written_while_locked = stand_in(path)
        if written_while_locked.exists() and written_while_locked.stat().st_mtime_ns > path.stat().st_mtime_ns:
            path = written_while_locked
        return pd.read_csv(io.BytesIO(read_bytes(path)))

    @property
    def last_checkpoint(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def best_checkpoint(self) -> Path:
        """The checkpoint that `monitor` chose or, without validation, that of the latest epoch."""
        return self.folder / "checkpoints" / "best.ckpt"


def runs_in(parent: Path) -> list[Run]:
    """Return the runs in a folder such as runs/NAME, newest first."""
    return [Run(parent / f"version_{version}") for version in sorted(_versions(parent), reverse=True)]


def newest_run(parent: Path) -> Run | None:
    return next(iter(runs_in(parent)), None)


def new_run(parent: Path) -> Run:
    """Make the folder of the next version in `parent`."""
    with writing(parent, _HOW_TO_MAKE_ROOM):
        parent.mkdir(parents=True, exist_ok=True)
        version = max(_versions(parent), default=-1) + 1
        while True:
            try:
                (parent / f"version_{version}").mkdir()
            except FileExistsError:  # another process took this number
                version += 1
            else:
                return Run(parent / f"version_{version}")


def find_run(path: Path) -> Run:
    """Return the run in this folder. A folder such as runs/NAME stands for its newest version."""
    if not path.is_dir():
        raise UserError(f"{path}: no such run folder. Give one such as runs/NAME/version_0.")
    return Run(path)


@contextmanager
def write_lock(folder: Path) -> Iterator[None]:
    """Lock a folder for writing.

    The system frees the lock when its process dies, so a killed run leaves none behind.
    """
    lock = FileLock(folder / ".lock")
    with writing(folder, _HOW_TO_MAKE_ROOM):
        try:
            lock.acquire(timeout=1)
        except Timeout:
            raise Busy(f"{folder}: another process is writing to it. Stop that one, or use another --name.") from None
    try:
        yield
    finally:
        lock.release()


def event_sizes(folder: Path) -> dict[str, int]:
    """Flush TensorBoard's files to the disk, and return the length of each."""
    files = list(folder.glob(_EVENTS))
    for file in files:
        flush_to_disk(file)
    return {file.name: file.stat().st_size for file in files}


def rewind_events(folder: Path, sizes: dict[str, int]) -> None:
    """Cut off what was logged after the checkpoint. Those steps are about to be trained and logged again."""
    with writing(folder):
        for file in folder.glob(_EVENTS):
            if file.name not in sizes:
                file.unlink()
            elif file.stat().st_size > sizes[file.name]:
                os.truncate(file, sizes[file.name])


def _versions(parent: Path) -> list[int]:
    if not parent.is_dir():
        return []
    matches = [re.fullmatch(r"version_(\d+)", child.name) for child in parent.iterdir() if child.is_dir()]
    return [int(match[1]) for match in matches if match]
