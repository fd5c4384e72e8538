"""Make the one change of a trial, without editing the script."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from functools import wraps
from typing import Any

from stocklstm.timing.watching.inside.sampler import users_line


def apply_change(change: Mapping[str, Any], loader_line: Mapping[str, Any] | None) -> None:
    """`change` holds `threads`, or arguments for the DataLoaders that are made at `loader_line`."""
    if "threads" in change:
        _fix_threads(change["threads"])
    elif change and loader_line:
        _change_loaders(change, loader_line)


def _fix_threads(threads: int) -> None:
    import torch

    torch.set_num_threads(threads)
    torch.set_num_threads = lambda _: None  # type: ignore[assignment]


def _change_loaders(change: Mapping[str, Any], loader_line: Mapping[str, Any]) -> None:
    from torch.utils.data import DataLoader

    initialise = DataLoader.__init__
    signature = inspect.signature(initialise)

    @wraps(initialise)
    def initialise_changed(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        line = users_line(sys._getframe())
        if line and (line.file, line.number) == (loader_line["file"], loader_line.get("line")):
            call.arguments.update(change)
            _drop_what_cannot_apply(call.arguments)
        initialise(*call.args, **call.kwargs)

    DataLoader.__init__ = initialise_changed  # type: ignore[method-assign]


def _drop_what_cannot_apply(arguments: dict[str, Any]) -> None:
    if arguments.get("batch_sampler") is not None:
        arguments.pop("batch_size", None)
    if not arguments.get("num_workers"):
        for name in ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout"):
            arguments.pop(name, None)
