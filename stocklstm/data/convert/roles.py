"""Find the column for each role, such as `close`, whatever the file calls it."""

import re

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import PRICE_FILE_NAMES, SIDE_FILE_ID_NAMES, is_label_name, simple_name
from stocklstm.data.read.header import Header, fold_name
from stocklstm.errors import UserError

Roles = dict[str, str]  # from a role to the name of its column
KEY_ROLES = ("id", "issue", "date")  # together they tell the rows apart


def find_roles(header: Header, options: ReadingOptions, names: dict[str, str], strict: bool = True) -> Roles:
    """The columns that the options name, and for each other role the first of its `names` that the file has.

    Unless `strict`, a column that an option names may be absent.
    """
    roles = _given_roles(header, options, strict)
    # Reversed, so that the first of two columns with the same simple name wins.
    free = {simple_name(name): name for name in reversed(header.names) if name not in roles.values()}
    for role, usual in names.items():
        found = [free[name] for name in usual.split() if name in free]
        if found and role not in roles:
            roles[role] = found[0]
    return roles


def id_columns(header: Header, more: str = "") -> list[str]:
    """All columns of a side file that could name a stock, since it may be that only one matches the main file's ids.

    `more` holds further names to look for, separated by spaces.
    """
    usual = f"{SIDE_FILE_ID_NAMES} {more}".split()
    return [name for wanted in usual for name in header.names if simple_name(name) == wanted]


def label_columns(header: Header) -> list[str]:
    """The columns named `*_y`, but not those of pandas.merge, which have a twin named `*_x`."""
    return [name for name in header.names if is_label_name(name) and not header.lookup(f"{name[:-1]}x")]


def horizon_in_name(label: str) -> int | None:
    """The 5 of cumret_5d_y."""
    match = re.fullmatch(r"cumret_([1-9]\d*)d_y", fold_name(label))
    return int(match[1]) if match else None


def require_same_horizon(label: str, days: int | None, horizon: int | None) -> None:
    if days and horizon not in (None, days):
        raise UserError(f"--data.horizon is {horizon}, but {label!r} spans {days} days. Remove one of them.")


def _given_roles(header: Header, options: ReadingOptions, strict: bool) -> Roles:
    given = {"id": options.id_column, "date": options.date_column, **(options.columns or {})}
    unknown = [role for role in given if role not in PRICE_FILE_NAMES]
    if unknown:
        raise UserError(f"--data.columns has no role {unknown[0]!r}. The roles are: {', '.join(PRICE_FILE_NAMES)}.")

    roles = {}
    for role, name in given.items():
        if name and (strict or header.lookup(name)):
            option = f"{role}_column" if role in ("id", "date") else f"columns.{role}"
            roles[role] = header.require(name, option)
    return roles
