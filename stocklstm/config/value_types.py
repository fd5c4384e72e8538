"""Give a value the type that its option declares, whether it came as a word, from a file or from Python.

YAML is read and written here too, so that any text survives, even one that looks like a number, a date or `null`.
"""

import json
import math
import os
import re
import textwrap
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import yaml

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.storage import plain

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
    """Convert a value to the type `hint`. Where it fits several types, the one that is declared first wins."""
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
    """Convert a value to plain data, for an option that takes anything. Each word means what it spells."""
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
    """Return the type of a list option's items, or None if the option can be something other than a list."""
    members = [member for member in _members(hint) if member is not NoneType]
    if len(members) == 1 and _kind(members[0]) is list:
        return get_args(members[0])[0]
    return None


def entry_type(hint: Any) -> Any | None:
    """Return the type of the values of an option that can be a dict, or None for any other option."""
    for member in _members(hint):
        if _kind(member) is dict:
            return get_args(member)[1]
    return None


def takes_list(hint: Any) -> bool:
    return any(_kind(member) is list for member in _members(hint))


def takes_text(hint: Any) -> bool:
    return str in _members(hint)


def is_bracketed(value: Any) -> bool:
    """Tell whether this is text that spells a list or a dict, such as [a,b] or {a: 1}."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return False
    return isinstance(spelled(value), list | dict)


def spelled(value: Any) -> Any:
    """Return the list or dict that a text spells in YAML. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    try:
        content = load_words(value)
    except TooExpansive as error:
        raise UserError(f"{textwrap.shorten(value, 60, placeholder=' ...')}: {error}") from None
    except yaml.YAMLError:
        return value
    return content if isinstance(content, list | dict) else value


def description(hint: Any) -> str:
    """Describe a type in words. One that is no plain value, such as a callback, gets an empty text."""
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
    """Return the alternatives of a union such as `int | None`, or else the one type."""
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
    """Convert a value to `kind`: int, float, bool or NoneType. `members` are all the types that the option takes."""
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


# YAML 1.1 takes 1e-3 for text. Users mean a number.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_JSON_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')
_NULL = "tag:yaml.org,2002:null"
_TEXT = "tag:yaml.org,2002:str"
# How much aliases may add to a text: a multiple of its length, up to a number of characters.
_MOST_GROWTH = 50
_MOST_ADDED = 200_000
_MOST_DEPTH = 40


class TooExpansive(yaml.YAMLError):
    """YAML whose aliases stand for far more than it holds, as when each doubles the one before."""


class Word(str):
    """Text that was written without quotes, in a config or on the command line.

    Its option's type says what it means.
    """


class _WordLoader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_unquoted = isinstance(node, yaml.ScalarNode) and node.style is None
        if is_unquoted and node.tag != _NULL:
            return Word(node.value)
        return super().construct_object(node, deep)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only double quotes can hold escapes, and without those an editor could drop an unusual space or line break.
        return self.represent_scalar(_TEXT, text, style=None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))  # so such text is quoted


def load_words(text: str) -> Any:
    """Parse YAML into lists and dicts of quoted texts, `Word`s and None. It raises yaml.YAMLError."""
    require_bounded(text)
    try:
        return yaml.load(text, _WordLoader)
    except (ValueError, RecursionError) as error:
        raise yaml.YAMLError(str(error)) from error


def require_bounded(text: str) -> None:
    """Refuse YAML that its aliases and merge keys make endless, huge or very deep, without expanding them."""
    most = 2 * len(text) + min(_MOST_GROWTH * (len(text) + 1), _MOST_ADDED)
    size: float = 0  # of all so far, in characters, as if each alias were written out
    anchored: dict[str | None, tuple[float, int]] = {}  # each anchor's size and depth
    opened: list[tuple[str | None, float]] = []  # each open list's or dict's anchor, and the size at its start
    depths = [0]  # of what each holds so far
    for event in yaml.parse(text, yaml.SafeLoader):
        added: float = 0
        if isinstance(event, yaml.ScalarEvent):
            added = len(event.value) + 1
            anchored[event.anchor] = (added, 0)
        elif isinstance(event, yaml.AliasEvent):
            added, depth = anchored.get(event.anchor, (0, 0))
            depths[-1] = max(depths[-1], depth)
        elif isinstance(event, yaml.CollectionStartEvent):
            added = 1
            anchored[event.anchor] = (math.inf, 0)  # until it ends, an alias would put it inside itself
            opened.append((event.anchor, size))
            depths.append(0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = opened.pop()
            depth = depths.pop() + 1
            anchored[anchor] = (size - size_before, depth)
            depths[-1] = max(depths[-1], depth)
        size += added
        if size > most:
            raise TooExpansive("its aliases (*name) expand without bound. Write the values out, each once.")
        if len(opened) + depths[-1] > _MOST_DEPTH:
            raise TooExpansive(f"it is nested over {_MOST_DEPTH} deep. Write plain `key: value` lines.")


def meaning_of(word: str) -> Any:
    """Return the number, truth value or None that a word spells, or else its text. A date stays text."""
    if re.fullmatch(r"[-+]?[0-9]{1,100}", word):  # YAML would read 010 as 8
        return int(word)
    if _EXPONENT.fullmatch(word):
        return float(word)
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, word, (True, False))
    if word and tag.endswith((":null", ":bool", ":int", ":float")):
        with suppress(ValueError):  # such as 0x_, which only looks like a number
            return yaml.safe_load(word)
    return str(word)


def dump(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)


def as_argument(value: Any) -> str:
    """Write a value as it is typed on the command line."""
    value = plain(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, bool | list | dict):
        text = json.dumps(value, default=str, ensure_ascii=False)
        if console.IS_WINDOWS:
            text = _JSON_TEXT.sub(_in_single_quotes, text)
        return "".join(map(_escaped_if_invisible, text))
    return str(value)


def _in_single_quotes(json_text: re.Match[str]) -> str:
    """Put a JSON text in single quotes, which YAML takes too.

    cmd and PowerShell have no common way to pass on a double quote.
    """
    text = json.loads(json_text[0])
    return "'" + text.replace("'", "''") + "'" if text.isprintable() else json_text[0]


def _escaped_if_invisible(character: str) -> str:
    """Escape a character that cannot be printed.

    JSON's own escapes would split an emoji in two halves, which YAML does not join again.
    """
    return character if character.isprintable() else f"\\U{ord(character):08x}"
