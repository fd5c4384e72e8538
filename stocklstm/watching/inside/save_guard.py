"""Keep a script that we cut short from changing the user's files.

A guard notes each file and folder that the script makes. All else is the user's. A file's times would not tell: a new
log makes its folder look new, and another run may be saving there right now.
"""

from __future__ import annotations

import builtins
import io
import json
import multiprocessing
import multiprocessing.spawn
import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path
from typing import Any, NoReturn

from stocklstm.timing.patching import patch
from stocklstm.watching.inside.savers import FILE_SAVERS, MODEL_SAVERS, Saver, when_imported
from stocklstm.watching.inside.workers import CallWhenUnpickled, with_our_package

_WRITES = os.O_WRONLY | os.O_RDWR
_DEVICE = re.compile(r"/proc/|/dev/(?!shm/)")
_MODEL_SUFFIXES = frozenset(
    (".pt", ".pt2", ".pth", ".ckpt", ".safetensors", ".bin", ".onnx", ".pkl", ".pickle", ".joblib", ".npz", ".h5")
)
_FILE_COMMAND = re.compile(
    r"(?:^|[;&|(\n]|\s(?:-\w*c|/c|-exec)\s|\b(?:sudo|xargs)\s)[\s\"']*(?:\S*/)?"
    r"(?:rm|rmdir|unlink|mv|cp|rsync|truncate|del|rd|move|ren|copy|xcopy|robocopy)\s|\s-delete\b"
)
_REDIRECTION = re.compile(r""">\s*(?:"([^"]+)"|'([^']+)'|([^\s;&|>]+))""")

_in_force: list[SaveGuard] = []
_is_auditing = False


class RefusedChange(PermissionError):
    """The error with which a change to one of the user's files fails."""


class SaveGuard:
    """A guard that calls `_refuse` before the script overwrites, renames or removes one of the user's files."""

    is_armed = True  # otherwise it only notes what the script makes

    def __init__(self) -> None:
        self._made: set[Path] = set()
        self._undo = ExitStack()

    def install(self) -> None:
        global _is_auditing
        if not _is_auditing:  # an audit hook cannot be taken off, so one serves all guards
            _is_auditing = True
            sys.addaudithook(_audit)
        _in_force.append(self)
        self._undo.callback(_in_force.remove, self)
        when_imported(self._undo, (*MODEL_SAVERS, *FILE_SAVERS), self._guard_saver)

    def remove(self) -> None:
        self._undo.close()

    def _refuse(self, action: str) -> None:
        """Keep the script from an action, such as "remove best.pt". It never returns."""
        raise NotImplementedError

    def _before_saver(self, saver: Saver, target: Any) -> None:
        self.before_write(_with_home(target))

    def before_write(self, target: Any, appends: bool = False) -> None:
        file = _written_file(target)
        if file is None:
            return
        if not file.exists():
            self._note_made(file)
        elif self.is_armed and file.is_file() and not self._may_write(file, appends):
            self._refuse(f"write over {os.fsdecode(target)}")

    def _may_write(self, file: Path, appends: bool) -> bool:
        return not self._is_users(file)

    def before_taking(self, verb: str, target: Any, folder: int | None = None) -> None:
        entry = _entry(target, folder)
        if self.is_armed and os.path.lexists(entry) and self._is_users(entry):
            self._refuse(f"{verb} {os.fsdecode(target)}")

    def before_making(self, target: Any, folder: int | None) -> None:
        entry = _entry(target, folder)
        if not os.path.lexists(entry):
            self._note_made(entry)

    def before_rename(self, verb: str, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
        self.before_taking(verb, source, source_folder)
        entry = _entry(target, target_folder)
        if not os.path.lexists(entry):
            self._note_made(entry)
        elif self.is_armed and not self._may_write(entry, appends=False):
            self._refuse(f"write over {os.fsdecode(target)}")

    def before_command(self, command: Any) -> None:
        """Refuse a shell's commands for files. What they would touch cannot be known, nor what other programs do."""
        if not self.is_armed:
            return
        words = command if isinstance(command, (list, tuple)) else [command]
        text = " ".join(map(os.fsdecode, words))
        if _FILE_COMMAND.search(text):
            self._refuse(f"run `{text}`")
        for spellings in _REDIRECTION.findall(text):
            self.before_write(_with_home("".join(spellings)))

    def _is_users(self, entry: Path) -> bool:
        is_cache = "__pycache__" in entry.parts or entry.suffix == ".pyc"
        is_lock = entry.name.endswith("lock") and entry.is_file() and not entry.stat().st_size
        return not (is_cache or is_lock or self._has_made(entry))

    def _has_made(self, entry: Path) -> bool:
        return not self._made.isdisjoint((entry, *entry.parents))

    def _note_made(self, entry: Path) -> None:
        self._made.add(entry)

    def _guard_saver(self, saver: Saver, owner: Any, name: str) -> None:
        save = getattr(owner, name)

        @wraps(save)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if self in _in_force:  # the script may have kept this function
                self._before_saver(saver, saver.target(args, kwargs))
            return save(*args, **kwargs)

        patch(self._undo, owner, name, guarded)


class EndingGuard(SaveGuard):
    """The guard of a watch with a limit. Once armed, it keeps clean-up code from saving the barely trained model."""

    is_armed = False

    def __init__(self) -> None:
        super().__init__()
        self.error: type[BaseException] = RefusedChange  # that ends the code which is refused

    def allow(self, file: Path) -> None:
        self._note_made(_entry(file, None))

    def arm(self) -> None:
        if self.is_armed:
            return
        self.is_armed = True
        show = sys.unraisablehook

        def show_other_errors(unraisable: Any) -> None:
            """Spare a refusal in `atexit` or `__del__` its traceback."""
            if unraisable.exc_type is not self.error:
                show(unraisable)

        patch(self._undo, sys, "unraisablehook", show_other_errors)

    def _may_write(self, file: Path, appends: bool) -> bool:
        is_model = not _MODEL_SUFFIXES.isdisjoint(file.suffixes) and file.is_file() and file.stat().st_size > 0
        return not is_model and (appends or not self._is_users(file))  # the run's own best model is kept too

    def _refuse(self, action: str) -> NoReturn:
        print(f"warning: the watch has stopped the script, and does not let it {action}.", file=sys.stderr)
        raise self.error(f"a stopped script may not {action}")


class TrialGuard(SaveGuard):
    """The guard of a trial, for the whole life of its process and of those that `multiprocessing` starts from it."""

    def __init__(
        self, journal: str, stop: Callable[[str], None] | None = None, has_trained: Callable[[], bool] = bool
    ) -> None:
        """Prepare a guard. `stop` is told what the script was about to do. If it returns, that fails with an error.

        The file `journal` lists what all trials of the script and their workers have made.
        """
        super().__init__()
        self._journal = Path(os.path.realpath(journal))
        self._made.add(self._journal)
        self._stop = stop
        self._has_trained = has_trained
        self._process = os.getpid()

    def install(self) -> None:
        super().install()
        guarded_open = self._without_old_logs(io.open)
        patch(self._undo, builtins, "open", guarded_open)
        patch(self._undo, io, "open", guarded_open)
        self._guard_spawned_processes()

    def _refuse(self, action: str) -> NoReturn:
        if self._stop and os.getpid() == self._process:
            self._stop(action)
        raise RefusedChange(f"a trial may not {action}")

    def _before_saver(self, saver: Saver, target: Any) -> None:
        # From a trial, even a new checkpoint would do harm, since a later run might resume from it.
        if saver in MODEL_SAVERS and os.getpid() == self._process and self._has_trained():
            self._refuse(f"save {os.fsdecode(target) if _written_file(target) else 'a checkpoint'}")
        super()._before_saver(saver, target)

    def _has_made(self, entry: Path) -> bool:
        if not super()._has_made(entry):
            *whole_lines, _ = self._journal.read_bytes().split(b"\n")
            self._made.update(Path(json.loads(line)) for line in whole_lines)
        return super()._has_made(entry)

    def _note_made(self, entry: Path) -> None:
        if not super()._has_made(entry):
            super()._note_made(entry)
            with self._journal.open("ab") as journal:
                journal.write(f"{json.dumps(str(entry))}\n".encode())

    def _without_old_logs(self, open_file: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `open` so that text for a file of the user's goes nowhere. Many scripts open a log before they train."""

        @wraps(open_file)
        def guarded(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            log = _written_file(file) if mode in ("w", "a", "wt", "at") else None
            is_users = log is not None and log.is_file() and self._is_users(log)
            return open_file(os.devnull if is_users else file, mode, *args, **kwargs)

        return partial(guarded)  # like the built-in, and unlike a function, it stays unbound when a class keeps it

    def _guard_spawned_processes(self) -> None:
        """Send a guard with what a spawned process unpickles first, since it then runs the script's top level again."""
        preparation = multiprocessing.spawn.get_preparation_data
        guard = with_our_package(CallWhenUnpickled(_guard_this_process, str(self._journal)))
        patch(self._undo, multiprocessing.spawn, "get_preparation_data", lambda name: preparation(name) | {"": guard})
        if "forkserver" in multiprocessing.get_all_start_methods():
            multiprocessing.set_forkserver_preload([])  # or the server, which has no guard, would import the script


def _guard_this_process(journal: str) -> None:
    TrialGuard(journal).install()


def _on_open(guard: SaveGuard, target: Any, mode: Any, flags: int) -> None:
    if flags & (_WRITES | os.O_TRUNC | os.O_CREAT):
        guard.before_write(target, appends=bool(flags & os.O_APPEND) and not flags & os.O_TRUNC)


# What a guard does on each of Python's audit events. It is given the event's arguments.
_EVENTS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.truncate": lambda guard, target, _: guard.before_write(target),
    "_winapi.CopyFile2": lambda guard, _, target, *rest: guard.before_write(target),
    "os.remove": lambda guard, *args: guard.before_taking("remove", *args),
    "os.rmdir": lambda guard, *args: guard.before_taking("remove", *args),
    "shutil.rmtree": lambda guard, *args: guard.before_taking("remove", *args),
    "os.rename": lambda guard, *args: guard.before_rename("move", *args),
    "os.link": lambda guard, *args: guard.before_rename("make a hard link to", *args),  # a second way to write to it
    "os.mkdir": lambda guard, target, _, folder: guard.before_making(target, folder),
    "os.symlink": lambda guard, _, target, folder: guard.before_making(target, folder),
    "os.system": lambda guard, command: guard.before_command(command),
    "subprocess.Popen": lambda guard, _, command, *rest: guard.before_command(command),
}


def _audit(event: str, args: tuple[Any, ...], events: Any = _EVENTS, guards: Any = _in_force) -> None:
    """Pass an event on to the guards. It uses no global, since Python clears those while it still calls `__del__`."""
    if event in events:
        for guard in guards:
            events[event](guard, *args)


def _with_home(target: Any) -> Any:
    """Expand a leading ~, as pandas and a shell do."""
    is_path = isinstance(target, (str, os.PathLike))
    return os.path.expanduser(target) if is_path else target  # noqa: PTH111 - pathlib's fails on an unknown user


def _written_file(target: Any) -> Path | None:
    """Return the file that a write reaches through any links, or None for an open file, a buffer or a device."""
    if not isinstance(target, (str, bytes, os.PathLike)) or _DEVICE.match(os.fsdecode(target)):
        return None
    return Path(os.path.realpath(os.fsdecode(target)))


def _entry(target: Any, folder: int | None) -> Path:
    """Return the full path of a file, a folder or a link itself. `folder` is the descriptor that it is relative to."""
    path = Path(os.fsdecode(target))
    if folder is not None and folder >= 0:
        path = _path_of(folder) / path
    if path.name == "..":
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def _path_of(descriptor: int) -> Path:
    if sys.platform == "darwin":
        import fcntl

        return Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")))
    return Path(f"/proc/self/fd/{descriptor}")  # Windows has no such descriptors
