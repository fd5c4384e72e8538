"""Give a value the type that its option declares, whether it came as a word, from a file or from Python."""

import os
from collections.abc import Mapping, Sequence, Set
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import yaml

from stocklstm.config.yaml_text import Word, load_words, meaning_of
from stocklstm.storage import plain

_DESCRIPTIONS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    NoneType: "null",
    list: "a list in square brackets, such as [a,b] or [3]",
    dict: "names and values in braces, such as {a: 1}",
}


class WrongType(Exception):
    """The value is none of the types that its option takes."""


def typed(value: Any, hint: Any) -> Any:
    """Where a value fits several types, the one that is declared first wins."""
    value = plain(value)
    if hint is Any:
        return untyped(value)
    members = _members(hint)
    if _is_null(value):
        if NoneType in members:
            return None
        raise WrongType
    if is_bracketed(value):  # try lists and dicts first, or [0,1] could pass as text
        members.sort(key=lambda member: _kind(member) not in (list, dict))
    for member in members:
        try:
            return _as_member(value, member, members)
        except WrongType:
            continue
    raise WrongType


def untyped(value: Any) -> Any:
    """Plain data for an option that takes anything. Each word means what it spells."""
    value = plain(value)
    if isinstance(value, Word):
        return meaning_of(value)
    if isinstance(value, list):
        return [untyped(item) for item in value]
    if isinstance(value, Mapping):
        return {str(name): untyped(item) for name, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    return _as_text(value)


def item_type(hint: Any) -> Any | None:
    """The type of a list option's items. None for an option that can also be something else than a list."""
    members = [member for member in _members(hint) if member is not NoneType]
    if len(members) == 1 and _kind(members[0]) is list:
        return get_args(members[0])[0]
    return None


def entry_type(hint: Any) -> Any | None:
    """The type of the values of an option that can be a dict. None for any other."""
    for member in _members(hint):
        if _kind(member) is dict:
            return get_args(member)[1]
    return None


def takes_list(hint: Any) -> bool:
    return any(_kind(member) is list for member in _members(hint))


def takes_text(hint: Any) -> bool:
    return str in _members(hint)


def is_bracketed(value: Any) -> bool:
    """True for text that spells a list or a dict, such as [a,b] or {a: 1}."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return False
    return isinstance(spelled(value), list | dict)


def spelled(value: Any) -> Any:
    """The list or dict that a text spells in YAML. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    try:
        content = load_words(value)
    except yaml.YAMLError:
        return value
    return content if isinstance(content, list | dict) else value


def description(hint: Any) -> str:
    """What a value of this type is, in words. Nothing for a type that is no plain value, such as a callback."""
    parts: list[str] = []
    for member in _members(hint):
        kind = _kind(member)
        if kind is Literal:
            parts += map(str, get_args(member))
        elif kind in _DESCRIPTIONS:
            parts.append(_DESCRIPTIONS[kind])
        else:
            return ""
    return " or ".join(parts)


def _members(hint: Any) -> list[Any]:
    """The alternatives of a union such as `int | None`, or else the one type."""
    return list(get_args(hint)) if get_origin(hint) in (Union, UnionType) else [hint]


def _kind(member: Any) -> Any:
    origin = get_origin(member) or member
    return list if origin is Sequence else origin


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Word) and meaning_of(value) is None)


def _as_member(value: Any, member: Any, members: list[Any]) -> Any:
    kind = _kind(member)
    if kind is list:
        return _as_list(value, member)
    if kind is dict:
        return _as_dict(value, member)
    if isinstance(value, list | Mapping | Set):
        raise WrongType
    if kind is str:
        return _as_text(value)
    if kind is Literal:
        if isinstance(value, str) and value in get_args(member):
            return str(value)
        raise WrongType
    return _as_number(value, kind, members)


def _as_list(value: Any, member: Any) -> list[Any]:
    items = spelled(value)
    if not isinstance(items, list):
        raise WrongType
    (hint,) = get_args(member)
    return [typed(item, hint) for item in items]


def _as_dict(value: Any, member: Any) -> dict[str, Any]:
    entries = spelled(value)
    if not isinstance(entries, Mapping):
        raise WrongType
    _, hint = get_args(member)
    return {str(name): typed(entry, hint) for name, entry in entries.items()}


def _as_text(value: Any) -> str:
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _as_number(value: Any, kind: type, members: list[Any]) -> Any:
    """`kind` is int, float, bool or NoneType. `members` are all the types that the option takes."""
    number = meaning_of(value.strip()) if isinstance(value, str) else value
    if isinstance(value, str) and str in members:
        if number is None:
            raise WrongType  # a bare null never gets here, so this is the text "null"
        if float not in members and str(number) != value:
            raise WrongType  # 007 is a name, where 7 is the position that it spells
    if type(number) is kind:
        return number
    if kind is float and type(number) is int:
        return float(number)
    raise WrongType
