"""The libraries' functions that save a model, or that write a file from compiled code, which no audit hook sees."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from stocklstm.timing.patching import AfterImport


class Saver(NamedTuple):
    """A function that writes a file, and where its arguments name that file."""

    module: str
    name: str  # of a function, or `Class.method`
    position: int
    keyword: str
    default_mode: str = ""  # if it also reads files. The mode then follows the file.

    def target(self, args: Any, kwargs: Any) -> Any:
        """Return what a call writes to, or None if it only reads."""
        if self.default_mode and _argument(args, kwargs, self.position + 1, "mode", self.default_mode) == "r":
            return None
        return _argument(args, kwargs, self.position, self.keyword, None)


MODEL_SAVERS = (
    Saver("torch", "save", 1, "f"),
    Saver("torch.jit", "save", 1, "f"),
    Saver("torch.jit._script", "RecursiveScriptModule.save", 1, "f"),
    Saver("torch.export", "save", 1, "f"),
    Saver("safetensors.torch", "save_file", 1, "filename"),
    # These two make a folder before they write weights, and a later run would try to resume from it.
    Saver("transformers.modeling_utils", "PreTrainedModel.save_pretrained", 1, "save_directory"),
    Saver("transformers.trainer", "Trainer.save_model", 1, "output_dir"),
)
FILE_SAVERS = (
    # A script may have imported `save` or `save_file` by name before the watch. They call these.
    Saver("torch.serialization", "_open_zipfile_writer", 0, "name_or_buffer"),
    Saver("safetensors.torch", "serialize_file", 1, "filename"),
    Saver("safetensors.numpy", "serialize_file", 1, "filename"),
    Saver("pandas.io.parquet", "to_parquet", 1, "path"),
    Saver("pandas.io.pytables", "HDFStore.__init__", 1, "path", default_mode="a"),
    Saver("pyarrow.parquet", "ParquetWriter.__init__", 1, "where"),
    Saver("pyarrow.feather", "write_feather", 1, "dest"),
    Saver("pyarrow.csv", "write_csv", 1, "output_file"),
    Saver("h5py", "File.__init__", 1, "name", default_mode="r"),
)


def when_imported(undo: ExitStack, savers: Iterable[Saver], wrap: Callable[[Saver, Any, str], None]) -> None:
    """Call `wrap(saver, its module or class, its name)` for each saver, now or once the script has imported it."""

    def find(saver: Saver) -> None:
        module = sys.modules[saver.module]
        kind, _, name = saver.name.rpartition(".")
        owner = getattr(module, kind, None) if kind else module
        if hasattr(owner, name):  # not in every version
            wrap(saver, owner, name)

    for saver in savers:
        if saver.module in sys.modules:
            find(saver)
        else:
            finder = AfterImport(saver.module, partial(find, saver))
            finder.install()
            undo.callback(finder.remove)


def _argument(args: Any, kwargs: Any, position: int, keyword: str, default: Any) -> Any:
    return args[position] if len(args) > position else kwargs.get(keyword, default)
