"""Act as soon as someone else has imported a module, without importing it ourselves."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class AfterImport:
    """A finder for `sys.meta_path`. It leaves the finding to the others, and calls `action` once the module has run."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name = name
        self._action = action

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        spec = self._spec_from_others()
        if spec and spec.loader:
            self._act_after(spec.loader)
        return spec

    def _spec_from_others(self) -> ModuleSpec | None:
        for finder in sys.meta_path:
            spec = None if isinstance(finder, AfterImport) else finder.find_spec(self._name, None)
            if spec:
                return spec
        return None

    def _act_after(self, loader: Any) -> None:
        def exec_module(module: ModuleType) -> None:
            del loader.exec_module  # this uncovers the method of the loader's class
            # Only the first finder is asked, so it acts for all that wait for this module, the earliest first.
            waiting = [each for each in sys.meta_path if isinstance(each, AfterImport) and each._name == self._name]
            for finder in waiting:
                finder.remove()
            loader.exec_module(module)
            for finder in reversed(waiting):
                finder._action()

        loader.exec_module = exec_module
