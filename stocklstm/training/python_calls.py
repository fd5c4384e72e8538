"""Parse the arguments of a call from Python, such as `stocklstm.fit`, into `Settings`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.common.storage import plain
from stocklstm.config.assigning import CONFIG, assign
from stocklstm.config.assignments import Assignment, Origin, Source
from stocklstm.config.commands import COMMANDS
from stocklstm.config.config_files import flattened
from stocklstm.config.parsing import read_words, settings_from
from stocklstm.config.settings import Settings
from stocklstm.data.frames import store_frame

ConfigSource = str | os.PathLike | Sequence[str | os.PathLike] | Mapping[str, Any] | None
Overrides = Mapping[str, Any] | Sequence[str] | None

_FROM_PYTHON = Origin(Source.PYTHON)


def settings_of_call(command: str, config: ConfigSource, overrides: Overrides) -> Settings:
    """Return the settings of a call.

    A DataFrame among the values is stored in the cache, and its file stands for it.
    """
    if isinstance(config, pd.DataFrame) or isinstance(overrides, pd.DataFrame):
        raise UserError('A DataFrame goes under its key: stocklstm.fit("cpu", {"data.path": frame}).')
    values = _config_values(config)
    words: Sequence[str] = []
    if isinstance(overrides, Mapping):
        values += flattened(overrides).items()
    elif overrides:
        words = [overrides] if isinstance(overrides, str) else overrides
    from_words = _assignments_of_words(command, words)

    # The other values say where the cache is, so those that hold a DataFrame must wait for them.
    assigned = [[] if _holds_frame(value) else assign(command, key, value, _FROM_PYTHON) for key, value in values]
    cache = Settings.of(command, [*_joined(assigned), *from_words]).data.cache
    for place, (key, value) in enumerate(values):
        if _holds_frame(value):
            assigned[place] = assign(command, key, _with_frames_stored(value, cache), _FROM_PYTHON)
    return settings_from(command, [*_joined(assigned), *from_words])


def with_scored_data(settings: Settings, data: str | os.PathLike | pd.DataFrame | None) -> Settings:
    """Return the settings with `data` as the file to score. The cache keeps a DataFrame's copy only for a while."""
    if data is None:
        return settings
    if isinstance(data, pd.DataFrame | pd.Series):
        data = store_frame(data, settings.data.cache, keep=False)
    # Not the checkpoint's cache: a copy's table is removed with it only if the two are in the same cache.
    return settings.with_values({"data.path": data, "data.cache_dir": settings.data.cache_dir}, Source.PYTHON)


def own_values(command: str, options: Mapping[str, Any], scratch: Path) -> dict[str, Any]:
    """Return the command's own options that were given. A DataFrame in place of a file is written into `scratch`."""
    declared = COMMANDS[command].own.declared()
    values = {}
    for name, given in options.items():
        if name not in declared:
            raise UserError(f"{command} has no option {name!r}. It takes: {', '.join(declared)}.")
        if given is None:
            continue
        value = given if isinstance(given, pd.Series) and declared[name].names_files else plain(given)
        if declared[name].names_files:
            value = [as_path(file, scratch) for file in value] if isinstance(value, list) else as_path(value, scratch)
        values[name] = value
    return values


def as_path(file: Any, scratch: Path) -> Any:
    """Return a file's path, after writing a DataFrame into `scratch`. A side file's dict keeps its other keys."""
    if isinstance(file, dict):
        return file | {"path": as_path(file["path"], scratch)} if "path" in file else file
    if isinstance(file, pd.DataFrame | pd.Series):
        return store_frame(file, scratch)
    return os.fspath(file)


def _config_values(config: ConfigSource) -> list[tuple[str, Any]]:
    if config is None:
        return []
    if isinstance(config, Mapping):
        return list(flattened(config).items())
    names = [config] if isinstance(config, str | os.PathLike) else config
    return [(CONFIG, name) for name in names]


def _assignments_of_words(command: str, words: Sequence[str]) -> list[Assignment]:
    parsed = read_words(command, words)
    if parsed.subjects:
        raise UserError(f"{parsed.subjects[0]!r} belongs to no option. Write --KEY=VALUE, and a list as [a,b].")
    if parsed.print_choices is not None:
        raise UserError("--print_config is for the command line. A run's config.yaml holds the same.")
    return parsed.assignments


def _joined(lists: list[list[Assignment]]) -> list[Assignment]:
    return [assignment for assignments in lists for assignment in assignments]


def _holds_frame(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_frame, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_holds_frame, value))
    if isinstance(value, pd.Series):
        return not isinstance(value.index, pd.RangeIndex)  # with only row numbers as its index, it is a list
    return isinstance(value, pd.DataFrame)


def _with_frames_stored(value: Any, cache: Path) -> Any:
    if isinstance(value, dict):
        return {key: _with_frames_stored(item, cache) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_frames_stored(item, cache) for item in value]
    if isinstance(value, pd.DataFrame | pd.Series):
        return store_frame(value, cache)
    return value
