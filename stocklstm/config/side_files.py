"""A file beside the main one, as an option gives it: a path, or a path with keys that say how the file is written."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stocklstm.errors import UserError, suggestion
from stocklstm.user_files import is_of_another_system

Entry = str | dict[str, Any]
JOIN = "data.join"
# These mean what they do under `data.` for the main file.
FORMAT_KEYS = ("date_format", "decimal", "separator", "encoding", "timezone")
_KEYS = ("path", *FORMAT_KEYS, "id_column", "date_column", "columns")
_JOIN_KEYS = (*_KEYS, "lag", "max_age")
_MOST_DAYS = 100_000


@dataclass(frozen=True)
class SideOptions:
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

    @classmethod
    def of(cls, option: str, entry: Any) -> "SideOptions":
        values = entry if isinstance(entry, dict) else {"path": entry}
        known = _JOIN_KEYS if option == JOIN else _KEYS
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
        )


def path_of(entry: Any) -> str:
    return os.fspath(entry["path"] if isinstance(entry, dict) else entry)


def absolute(path: str) -> str:
    if is_of_another_system(path):
        return path
    return str(Path(path).expanduser().absolute())


def with_path_changed(entry: Any, change: Callable[[str], str]) -> Entry:
    """The entry in the form in which it was given, which is how a checkpoint holds it."""
    path = change(path_of(entry))
    if isinstance(entry, dict):
        return entry | {"path": path}
    return path


def _days(key: str, days: Any) -> int | None:
    if days is None or (type(days) is int and 0 <= days <= _MOST_DAYS):
        return days
    raise UserError(f"--{JOIN}: {key} is {days!r}. Give whole calendar days, from 0 to {_MOST_DAYS}.")


def _names(columns: Any) -> list[str]:
    if columns is None:
        return []
    if isinstance(columns, list):
        return [str(column) for column in columns]
    return [str(columns)]
