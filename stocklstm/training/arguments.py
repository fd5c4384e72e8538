"""The command line that a call from Python stands for."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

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
    frame = values.pop("data.path") if isinstance(values.get("data.path"), pd.DataFrame) else None
    words += [f"--{key}={as_argument(value)}" for key, value in values.items()]
    return words if frame is None else [*words, f"--data.path={store_frame(frame, Config(words).data.cache)}"]
