"""The command line that a call from Python stands for."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm import console
from stocklstm.config.files import as_argument, flattened
from stocklstm.config.parser import Config
from stocklstm.data.store.frames import store_frame
from stocklstm.errors import UserError

ConfigSource = str | os.PathLike | Sequence[str | os.PathLike] | Mapping[str, Any] | None
Overrides = Mapping[str, Any] | Sequence[str] | None


def arguments(config: ConfigSource, overrides: Overrides) -> list[str]:
    if isinstance(config, pd.DataFrame) or isinstance(overrides, pd.DataFrame):
        raise UserError('A DataFrame goes under its key: stocklstm.fit("cpu", {"data.path": frame}).')
    if isinstance(config, Mapping):
        words = arguments(None, config)
    else:
        names = [config] if isinstance(config, str | os.PathLike) else config or []
        words = [f"--config={os.fspath(name)}" for name in names]
    if not isinstance(overrides, Mapping):
        return [*words, *([overrides] if isinstance(overrides, str) else overrides or [])]
    values = flattened(dict(overrides))
    with_frames = {key: values.pop(key) for key, value in list(values.items()) if _holds_frame(value)}
    words += [f"--{key}={as_argument(value)}" for key, value in values.items()]
    if not with_frames:
        return words
    with console.muted():
        cache = Config([word for word in words if word.startswith(("--config", "--data.cache_dir"))]).data.cache
    return words + [f"--{key}={as_argument(_stored(value, cache))}" for key, value in with_frames.items()]


def with_data(args: list[str], data: str | os.PathLike | pd.DataFrame | None) -> list[str]:
    """For data that is only scored. The cache keeps a DataFrame's copy for a while, and not for good."""
    if isinstance(data, pd.DataFrame | pd.Series):
        data = store_frame(data, Config(args).data.cache, keep=False)
    if data is None:
        return args
    return args + arguments(None, {"data.cache_dir": Config(args)["data.cache_dir"], "data.path": data})


def _holds_frame(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    is_table = isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex)  # and no mere list
    return is_table or isinstance(value, pd.DataFrame) or any(map(_holds_frame, inner))


def _stored(value: Any, cache: Path) -> Any:
    """With a file's path in place of each DataFrame."""
    if isinstance(value, dict):
        return {key: _stored(item, cache) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_stored(item, cache) for item in value]
    return store_frame(value, cache) if isinstance(value, pd.DataFrame | pd.Series) else value
