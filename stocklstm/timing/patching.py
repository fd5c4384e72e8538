"""Patch someone else's code: replace an attribute for a while, or act once a module has been imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def patch(undo: ExitStack, owner: Any, name: str, replacement: Any) -> None:
    """Replace an attribute until `undo` is closed, which puts back what `owner` had, or lets it inherit again.

    Unlike `unittest.mock.patch`, this leaves in place a patch that someone else has made since.
    """
    own_value = vars(owner).get(name)

    def restore() -> None:
        if vars(owner).get(name) is not replacement:
            return
        if own_value is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own_value)

    setattr(owner, name, replacement)
    undo.callback(restore)


class AfterImport:
    """A finder for `sys.meta_path` that calls `action` as soon as someone else has imported a module.

    It leaves the finding to the other finders, and never imports the module itself.
    """

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self.name = name
        self.action = action

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        spec = self._spec_from_others(path)
        if spec and spec.loader:
            self._act_after(spec.loader)
        return spec

    def _spec_from_others(self, path: Any) -> ModuleSpec | None:
        for finder in sys.meta_path:
            spec = None if isinstance(finder, AfterImport) else finder.find_spec(self.name, path)
            if spec:
                return spec
        return None

    def _act_after(self, loader: Any) -> None:
        def exec_module(module: ModuleType) -> None:
            del loader.exec_module  # this uncovers the method of the loader's class
            # Only the first finder is asked, so it acts for all that wait for this module, the earliest first.
            waiting = [each for each in sys.meta_path if isinstance(each, AfterImport) and each.name == self.name]
            for finder in waiting:
                finder.remove()
            loader.exec_module(module)
            for finder in reversed(waiting):
                finder.action()

        loader.exec_module = exec_module
