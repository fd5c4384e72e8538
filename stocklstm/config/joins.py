"""One entry of `data.join`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from stocklstm.errors import UserError, suggestion

_MOST_DAYS = 100_000


@dataclass(frozen=True)
class Join:
    path: str
    lag: int | None = None  # calendar days from a row's date until it is known
    max_age: int | None = None  # calendar days that it then stays in use
    columns: list[str] | None = None
    date_column: str | None = None
    id_column: str | None = None

    @classmethod
    def of(cls, entry: Any) -> "Join":
        """`entry` is a path, or a dict of the fields."""
        values = entry if isinstance(entry, dict) else {"path": entry}
        known = [each.name for each in fields(cls)]
        for key in values:
            if key not in known:
                hint = suggestion(str(key), known)
                raise UserError(f"--data.join has no key {key!r}.{hint} It takes: {', '.join(known)}.")
        if not isinstance(values.get("path"), str | os.PathLike):
            raise UserError(f"--data.join: {entry!r} names no file. Write [vix.csv] or [{{path: vix.csv, lag: 1}}].")
        return cls(
            path=os.fspath(values["path"]),
            lag=_days("lag", values.get("lag")),
            max_age=_days("max_age", values.get("max_age")),
            columns=_names(values.get("columns")),
            date_column=_name(values.get("date_column")),
            id_column=_name(values.get("id_column")),
        )


def with_path_changed(entry: Any, change: Callable[[str], str]) -> str | dict[str, Any]:
    """The entry in the form in which it was given, which is how a checkpoint holds it."""
    path = change(Join.of(entry).path)
    if isinstance(entry, dict):
        return entry | {"path": path}
    return path


def _days(key: str, days: Any) -> int | None:
    if days is None or (isinstance(days, int) and 0 <= days <= _MOST_DAYS):
        return days
    raise UserError(f"--data.join: {key} is {days!r}. Give whole calendar days, from 0 to {_MOST_DAYS}.")


def _names(columns: Any) -> list[str] | None:
    if columns is None:
        return None
    if isinstance(columns, list):
        return [str(column) for column in columns]
    return [str(columns)]


def _name(column: Any) -> str | None:
    return str(column) if column else None
