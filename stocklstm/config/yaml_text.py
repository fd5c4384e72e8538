"""Read and write YAML so that any text survives, even one that looks like a number, a date or `null`."""

import json
import math
import os
import re
from contextlib import suppress
from typing import Any

import yaml

from stocklstm import console
from stocklstm.storage import plain

# YAML 1.1 takes 1e-3 for text. Users mean a number.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_JSON_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')
_NULL = "tag:yaml.org,2002:null"
_TEXT = "tag:yaml.org,2002:str"


class Word(str):
    """What was written without quotes, in a config or on the command line. Its option's type says what it means."""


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
    """Lists and dicts of quoted texts, `Word`s and None. Raises yaml.YAMLError."""
    try:
        content = yaml.load(text, _WordLoader)
        json.dumps(content, default=str, skipkeys=True)  # it refuses a list that an alias has put inside itself
    except (ValueError, RecursionError) as error:
        raise yaml.YAMLError(str(error)) from error
    return content


def meaning_of(word: str) -> Any:
    """The number, truth value or None that a word spells, or else its text. A date stays text."""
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
    """A value as it is written on the command line."""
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
    """cmd and PowerShell have no common way to pass on a double quote. YAML takes single ones too."""
    text = json.loads(json_text[0])
    return "'" + text.replace("'", "''") + "'" if text.isprintable() else json_text[0]


def _escaped_if_invisible(character: str) -> str:
    """JSON's own escapes would split an emoji in two halves, which YAML does not join again."""
    return character if character.isprintable() else f"\\U{ord(character):08x}"
