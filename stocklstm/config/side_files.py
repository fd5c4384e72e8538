"""Read an option that names a side file: a path, or a path with keys that say how the file is written."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stocklstm.common.errors import UserError, suggestion
from stocklstm.common.user_files import is_of_another_system

Entry = str | dict[str, Any]
JOIN = "data.join"
# These mean what they do under `data.` for the main file.
FORMAT_KEYS = ("date_format", "decimal", "separator", "encoding", "timezone")
_KEYS = ("path", *FORMAT_KEYS, "id_column", "date_column", "columns")
_MORE_KEYS = {JOIN: ("lag", "max_age"), "factors": ("keep",)}
_MOST_DAYS = 100_000


@dataclass(frozen=True)
class SideOptions:
    """A side file's path, and how to read it."""

    option: str  # the one that names the file, such as data.universe
    entry: dict[str, Any]  # as it was given
    path: str
    formats: dict[str, str] = field(default_factory=dict)  # those of FORMAT_KEYS that are given
    id_column: str | None = None
    date_columns: list[str] = field(default_factory=list)  # one, or such as a year's and a month's
    roles: dict[str, str] = field(default_factory=dict)  # `columns` as {role: name}
    columns: list[str] = field(default_factory=list)  # `columns` as a list, for a join or for factors
    lag: int | None = None  # calendar days from a row's date until it is known
    max_age: int | None = None  # calendar days that it then stays in use
    keep: dict[str, str] = field(default_factory=dict)  # which of a file's factors to read, as {location: usa}

    @classmethod
    def of(cls, option: str, entry: Any) -> "SideOptions":
        """Read the value of `option`, and refuse a key that it does not take."""
        values = entry if isinstance(entry, dict) else {"path": entry}
        known = (*_KEYS, *_MORE_KEYS.get(option, ()))
        for key in values:
            if key not in known:
                raise UserError(
                    f"--{option} has no key {key!r}.{suggestion(str(key), known)} It takes: {', '.join(known)}."
                )
        if not isinstance(values.get("path"), str | os.PathLike):
            raise UserError(f"--{option}: {entry!r} names no file. Give a path, or {{path: FILE}} with further keys.")
        columns = values.get("columns")
        lists_columns = option in (JOIN, "factors")
        if columns is not None and isinstance(columns, dict) == lists_columns:
            example = "[a, b]" if lists_columns else "{ROLE: NAME}"
            raise UserError(f"--{option}: columns is {columns!r}. Write it as {example}.")
        return cls(
            option=option,
            entry=values,
            path=os.fspath(values["path"]),
            formats={key: str(values[key]) for key in FORMAT_KEYS if values.get(key)},
            id_column=str(values["id_column"]) if values.get("id_column") else None,
            date_columns=_names(values.get("date_column") or None),
            roles={role: str(name) for role, name in columns.items()} if isinstance(columns, dict) else {},
            columns=_names(columns) if lists_columns else [],
            lag=_days("lag", values.get("lag")),
            max_age=_days("max_age", values.get("max_age")),
            keep=_choices(values.get("keep") or {}),
        )


def path_of(entry: Any) -> str:
    """Return the path of an entry, which is a path or a dict that holds one."""
    return os.fspath(entry["path"] if isinstance(entry, dict) else entry)


def absolute(path: str) -> str:
    """Make a path absolute, unless it is one of another system."""
    if is_of_another_system(path):
        return path
    return str(Path(path).expanduser().absolute())


def with_path_changed(entry: Any, change: Callable[[str], str]) -> Entry:
    """Apply `change` to an entry's path. The entry keeps its form, which is how a checkpoint holds it."""
    path = change(path_of(entry))
    if isinstance(entry, dict):
        return entry | {"path": path}
    return path


def _days(key: str, days: Any) -> int | None:
    if days is None or (type(days) is int and 0 <= days <= _MOST_DAYS):
        return days
    raise UserError(f"--{JOIN}: {key} is {days!r}. Give whole calendar days, from 0 to {_MOST_DAYS}.")


def _choices(keep: Any) -> dict[str, str]:
    """Read `keep`. A list of one value is taken too, since `data.keep` is written with lists."""
    if not isinstance(keep, dict) or any(len(_names(value)) != 1 for value in keep.values()):
        raise UserError(f"--factors: keep is {keep!r}. Give one value for each column, as in {{location: usa}}.")
    return {str(column).lower(): _names(value)[0] for column, value in keep.items()}


def _names(columns: Any) -> list[str]:
    if columns is None:
        return []
    if isinstance(columns, list):
        return [str(column) for column in columns]
    return [str(columns)]
