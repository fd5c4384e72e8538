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
        values = dict(entry) if isinstance(entry, dict) else {"path": entry}
        keys = [each.name for each in fields(cls)]
        for key in values.keys() - keys:
            raise UserError(f"--data.join has no key {key!r}.{suggestion(str(key), keys)} It takes: {', '.join(keys)}.")
        if not isinstance(values.get("path"), str | os.PathLike):
            raise UserError(f"--data.join: {entry!r} names no file. Write [vix.csv] or [{{path: vix.csv, lag: 1}}].")
        for key in ("lag", "max_age"):
            if (days := values.get(key)) is not None and not (isinstance(days, int) and 0 <= days <= _MOST_DAYS):
                raise UserError(f"--data.join: {key} is {days!r}. Give whole calendar days, from 0 to {_MOST_DAYS}.")
        if (columns := values.get("columns")) is not None:
            values["columns"] = [*map(str, columns if isinstance(columns, list) else [columns])]
        values |= {key: str(values[key]) for key in ("date_column", "id_column") if values.get(key)}
        return cls(**values | {"path": os.fspath(values["path"])})

    @classmethod
    def plain(cls, entry: Any, change_path: Callable[[str], str] = str) -> str | dict[str, Any]:
        """The entry as it was given, with its path as text, which a checkpoint can hold."""
        path = change_path(cls.of(entry).path)
        return entry | {"path": path} if isinstance(entry, dict) else path
