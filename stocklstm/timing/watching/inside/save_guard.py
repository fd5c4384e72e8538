"""Keep a script that we cut short from saving over the user's files."""

import builtins
import io
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path
from typing import Any

from stocklstm.timing.patching import patch
from stocklstm.timing.watching.inside.after_import import AfterImport

_WRITES = os.O_WRONLY | os.O_RDWR
_COMPILED_SAVERS = {"torch": "save", "safetensors.torch": "save_file"}  # no audit sees what they write


class SaveGuard:
    def __init__(self, since: float, stop: Callable[[str], None], has_trained: Callable[[], bool]) -> None:
        """What was last changed before the time `since` is the user's. `stop` is told the file, and never returns."""
        self._since = since
        self._stop = stop
        self._has_trained = has_trained
        self._undo = ExitStack()
        self._is_on = True

    def install_for_ending(self) -> None:
        """For a script that is being stopped, and has imported all that it needs."""
        sys.addaudithook(self._audit)
        for module, name in _COMPILED_SAVERS.items():
            if module in sys.modules:
                self._guard(module, name)

    def remove(self) -> None:
        self._is_on = False  # an audit hook cannot be taken off
        self._undo.close()

    def install(self) -> None:
        """For the whole life of a trial's process."""
        sys.addaudithook(self._audit)
        builtins.open = io.open = self._without_old_logs(io.open)
        for module, name in _COMPILED_SAVERS.items():
            AfterImport(module, partial(self._guard, module, name)).install()

    def before_save(self, args: Any, kwargs: Any) -> None:
        target = args[1] if len(args) > 1 else kwargs.get("f", kwargs.get("filename"))
        # From a trial, even a new checkpoint would do harm, since a later run might resume from it.
        if self._has_trained() or self._is_users(target):
            self._stop(str(target) if isinstance(target, (str, os.PathLike)) else "a checkpoint")

    def _guard(self, module: str, name: str) -> None:
        save = getattr(sys.modules[module], name)

        @wraps(save)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            self.before_save(args, kwargs)
            return save(*args, **kwargs)

        patch(self._undo, sys.modules[module], name, guarded)

    def _without_old_logs(self, open_file: Callable[..., Any]) -> Callable[..., Any]:
        """Many scripts open their log before they train. Text for a file of the user's goes nowhere."""

        @wraps(open_file)
        def guarded(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            is_log = mode in ("w", "a", "wt", "at") and self._is_users(file)
            return open_file(os.devnull if is_log else file, mode, *args, **kwargs)

        return partial(guarded)  # like the built-in, and unlike a function, it stays unbound when a class keeps it

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._is_on:
            return
        if event == "open":
            touched = args[:1] if args[2] & _WRITES else ()
        elif event == "os.rename":
            touched = args[:2]
        elif event in ("os.remove", "os.truncate", "shutil.rmtree"):
            touched = args[:1]
        else:
            return
        for path in touched:
            if self._is_users(path):
                self._stop(os.fsdecode(path))

    def _is_users(self, target: object) -> bool:
        if not isinstance(target, (str, bytes, os.PathLike)):
            return False
        path = Path(os.fsdecode(target))
        if "__pycache__" in path.parts or not (path.is_file() or path.is_dir()):
            return False
        is_empty = not any(path.iterdir()) if path.is_dir() else not path.stat().st_size  # such as a lock
        return not is_empty and path.stat().st_mtime < self._since
