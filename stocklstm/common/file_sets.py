"""Replace a set of files in a folder all at once, and leave its other files alone.

No system can rename several files in one step, but it can rename one link. So each file first becomes a link to its
old content, by way of one shared link. Turning that one changes them all, and each then becomes a plain file again.
"""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from stocklstm.common import inputs
from stocklstm.common.errors import UserError
from stocklstm.common.storage import (
    flush_to_disk,
    partial_file,
    put_in_place,
    remove_abandoned,
    replaced_after_waiting,
    writing,
)

_SWAP = ".stocklstm-swap"  # a folder that holds `old`, `new`, and the link `current` to one of them
_LOCK = ".stocklstm-lock"


@contextmanager
def folder_to_itself(folder: Path) -> Iterator[None]:
    """Make the folder, and wait until no other command is replacing files in it."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder / _LOCK):
            _end_swap(folder)  # of a command that was killed
            yield


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock, and remove its file afterwards, which `filelock` does only on Windows."""
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(path):
            yield
        return
    import fcntl

    while True:
        with path.open("ab") as file:
            with suppress(OSError):  # some clusters' file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            try:
                is_still_the_lock = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except FileNotFoundError:  # its last holder has removed it
                continue
            if is_still_the_lock:
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def replace_together(folder: Path, files: Mapping[str, bytes], obsolete: Sequence[str]) -> None:
    """Write `files` and remove the `obsolete` ones, by their paths within the folder. Call it in `folder_to_itself`.

    Without links, as on Windows, the old files leave in reverse order before the new ones arrive in order. The two
    sets then never mix, and the last file shows that its set is whole.
    """
    names = [*files, *(name for name in obsolete if (folder / name).is_file())]
    for name in names:
        inputs.require_no_input(folder / name)
    parents = {(folder / name).parent for name in names}
    for parent in parents:
        parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(parent)
    try:
        is_swapped = os.name == "posix" and _swapped(folder, files, names)
    finally:
        _end_swap(folder)
    if not is_swapped:
        _replace_one_by_one(folder, files, names)


def _swapped(folder: Path, files: Mapping[str, bytes], names: Sequence[str]) -> bool:
    """Change all the files by turning one link. Return False, with nothing changed, where that cannot be done."""
    swap = folder.resolve() / _SWAP
    try:
        (swap / "old").mkdir(parents=True)
        _link(swap / "current", Path("old"), swap)
        for name in names:
            if (folder / name).exists():
                (swap / "old" / name).parent.mkdir(parents=True, exist_ok=True)
                (swap / "old" / name).hardlink_to((folder / name).resolve())
        _write_all({swap / "new" / name: content for name, content in files.items()})
        _flush_folders([swap / "current", *(swap / "new" / name for name in files)])
        for name in names:
            target = os.path.relpath(swap / "current" / name, (folder / name).parent.resolve())
            _link(folder / name, Path(target), swap)
        _link(swap / "current", Path("new"), swap)
    except OSError:
        return False
    return True


def _link(path: Path, target: Path, scratch: Path) -> None:
    """Make `path` a link, in one step."""
    (scratch / "link").symlink_to(target)
    (scratch / "link").replace(path)


def _end_swap(folder: Path) -> None:
    """Turn each link back into the plain file that it leads to, old or new."""
    swap = folder / _SWAP
    if not swap.exists():
        return
    sides = (swap / "old", swap / "new")
    names = {file.relative_to(side) for side in sides for file in side.rglob("*") if file.is_file()}
    linked = [name for name in names if (folder / name).is_symlink() and _SWAP in (folder / name).readlink().parts]
    for name in linked:
        if (folder / name).exists():
            (swap / "current" / name).replace(folder / name)
        else:
            (folder / name).unlink()
    _flush_folders([folder / name for name in linked])
    shutil.rmtree(swap)


def _replace_one_by_one(folder: Path, files: Mapping[str, bytes], names: Sequence[str]) -> None:
    new = {folder / name: partial_file(folder / name) for name in files}
    in_order = [*list(files)[:-1], *names[len(files) :], *list(files)[-1:]]  # the obsolete ones before the last
    old = {folder / name: partial_file(folder / name) for name in reversed(in_order) if (folder / name).is_file()}
    try:
        _write_all({new[folder / name]: content for name, content in files.items()})
        _move_aside(old, may_stay=[path for path in new if path.suffix == ".csv"])
        for path, partial in new.items():
            put_in_place(partial, path)
        _flush_folders(list(new))
    finally:
        for partial in [*new.values(), *old.values()]:
            with suppress(OSError):
                partial.unlink()


def _move_aside(places: Mapping[Path, Path], may_stay: Sequence[Path]) -> None:
    """Move all the files or, if another program holds one, none. A CSV file that stays will get a stand-in."""
    try:
        for path, aside in places.items():
            if not replaced_after_waiting(path, aside) and path not in may_stay:
                raise UserError(f"{path}: cannot replace it. Close it in the program that has it open, or delete it.")
    except BaseException:
        for path, aside in reversed(list(places.items())):
            if aside.exists():
                aside.replace(path)
        raise


def _write_all(files: Mapping[Path, bytes]) -> None:
    """Write the files, and only then flush them, so that the disk can take them in one go."""
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    for path in files:
        flush_to_disk(path)


def _flush_folders(files: Sequence[Path]) -> None:
    for folder in {file.parent for file in files}:
        flush_to_disk(folder)
