"""Turn one key and its value, as a user wrote them, into typed assignments. Refuse what no option takes."""

import os
import re
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError, suggestion
from stocklstm.common.storage import plain
from stocklstm.config import lightning_options
from stocklstm.config.assignments import Assignment, Origin
from stocklstm.config.commands import COMMANDS
from stocklstm.config.config_files import flattened, read_config
from stocklstm.config.declaration import Option
from stocklstm.config.options import OPTIONS, SECTION_NAMES
from stocklstm.config.value_types import (
    Word,
    WrongType,
    description,
    entry_type,
    is_bracketed,
    item_type,
    spelled,
    takes_list,
    takes_text,
    typed,
)

CONFIG = "config"  # the key that names a config file
NETWORK = "model.network"
_NULLS = ("null", "Null", "NULL", "~")
_KEYS_OF_ANY_COMMAND = {key for command in COMMANDS.values() for key in command.own.declared()}


def assign_all(command: str, values: Mapping[str, Any], origin: Origin) -> list[Assignment]:
    """Return the assignments for a dict of values, which may be nested by section."""
    return [each for key, value in flattened(values).items() for each in assign(command, key, value, origin)]


def assign(command: str, key: str, value: Any, origin: Origin, inside: tuple[Path, ...] = ()) -> list[Assignment]:
    """Return the assignments that one key and value come to. A config or a section gives many.

    `inside` lists the config files that led here, since one may name another.
    """
    require_known(command, key, origin.place)
    if key == CONFIG:
        name = _typed(key, value, str, origin)
        return [Assignment(CONFIG, name, origin), *_from_file(command, name, "", inside)]
    if key in SECTION_NAMES:
        return _from_section(command, key, value, origin, inside)
    if lightning_options.is_lightnings(key):
        return [Assignment(key, value, origin)]
    if key == NETWORK and COMMANDS[command].loads_several_runs:
        names = _typed(key, _as_items(value), list[str], origin)
        return [Assignment(key, name, origin) for name in names]
    return [_to_declared_option(COMMANDS[command].declared, key, value, origin)]


def require_known(command: str, key: str, place: str = "") -> None:
    """Refuse a key that the command does not take, and suggest the one that was meant."""
    declared = COMMANDS[command].declared
    if key in (CONFIG, *SECTION_NAMES) or _option_key(declared, key):
        return
    known = list(declared | lightning_options.trainer_types())
    if _option_key(known, key):
        return
    last_part = key.removesuffix("+").rpartition(".")[2]
    in_other_section = [each for each in known if each.rpartition(".")[2] == last_part]
    hint = f" Did you mean {in_other_section[0]!r}?" if in_other_section else suggestion(key, known)
    raise UserError(f"{place}unknown option {key!r}.{hint} `stocklstm {command} --help` lists them.")


def _option_key(declared: Container[str], key: str) -> str | None:
    """Return the option that `key` sets, or sets a part of: data.columns for data.columns.close."""
    parts = key.removesuffix("+").split(".")
    for candidate in (parts[0], ".".join(parts[:2])):
        if candidate in declared:
            return candidate
    return None


def _from_file(command: str, name: str, prefix: str, inside: tuple[Path, ...]) -> list[Assignment]:
    """Return a config's assignments. `prefix` is such as "model." for a file that holds one section, and else empty."""
    file = read_config(name)
    if file.path.resolve() in inside:
        raise UserError(f"{file.path}: it names itself as a config, perhaps through another. Remove that line.")
    of_other_commands = _KEYS_OF_ANY_COMMAND - COMMANDS[command].declared.keys()
    unused = [key for key in file.values if prefix + key in of_other_commands]
    if unused:
        console.warn(f"{file.path}: `stocklstm {command}` does not use {', '.join(unused)}.")
    assignments = []
    for key, value in file.values.items():
        if key not in unused:
            assignments += assign(command, prefix + key, value, file.origin_of(key), (*inside, file.path.resolve()))
    return assignments


def _from_section(command: str, section: str, value: Any, origin: Origin, inside: tuple[Path, ...]) -> list[Assignment]:
    """Return the assignments of a whole section, as in --data={look_back: 4} or --model=model.yaml."""
    content = spelled(value)
    if isinstance(content, Mapping):
        return assign_all(command, {section: content}, origin)
    if Path(str(content)).is_file():
        # The first assignment sets nothing. It records the file, as one does for each config.
        return [Assignment(section, str(content), origin), *_from_file(command, str(content), f"{section}.", inside)]
    raise _refusal(section, value, origin, "Write `key: value` lines below it, with a space after each colon.")


def _to_declared_option(declared: Mapping[str, Option], key: str, value: Any, origin: Origin) -> Assignment:
    """Return the assignment that sets an option, adds to a list (data.exclude+) or sets an entry (data.columns.low)."""
    whole = _option_key(declared, key)
    assert whole is not None
    option = declared[whole]
    part = key.removeprefix(whole)
    hint = option.type
    if part.startswith(".") and entry_type(hint) is not None:
        entry = spelled(value) if entry_type(hint) is Any else value
        value = {part.removeprefix("."): _typed(key, entry, entry_type(hint), origin)}
    elif part == "+" and takes_list(hint):
        value = _typed(key, _as_items(value), hint, origin)
    elif part:
        raise UserError(f"{origin.place}--{whole} is one value, so there is no --{key}. Write --{whole}=VALUE.")
    elif item_type(hint) is not None:
        value = _typed(key, _as_list(key, value, option, origin), hint, origin)
    else:
        value = _typed(key, value, hint, origin)
    if option.names_files:
        _note_as_inputs(whole, value)
    if whole == "search":  # {model: {dropout: ...}} and {model.dropout: ...} must be the same entry
        value = flattened(value)
    return Assignment(whole, value, origin, adds=bool(part) and value is not None)


def _note_as_inputs(key: str, value: Any) -> None:
    """Guard the files that an option names from now on, though the command may read them late or never."""
    for entry in value if isinstance(value, list) else [value]:
        path = entry.get("path") if isinstance(entry, dict) else entry
        if isinstance(path, str):
            inputs.note(Path(os.path.expanduser(path)), key)  # noqa: PTH111 (Path's raises for an unknown user)


def _as_list(key: str, value: Any, option: Option, origin: Origin) -> Any:
    """Read a value as a list. One item stands for a list of it, and numbers need only commas or spaces between them."""
    if not isinstance(value, Word) or is_bracketed(value) or value in _NULLS:
        return _as_items(value)
    if not value:
        raise UserError(f"{origin.place}--{key} has no value. Give one, or write [] for none.")
    if not takes_text(item_type(option.type)):
        return [Word(number) for number in re.findall(r"[^\s,\[\]]+", value)]
    if "," in value and not option.names_files:
        fix = f'Give a list in square brackets, such as [{value[:40]}], or quote a name that has a comma: ["a,b"].'
        raise _refusal(key, value, origin, fix)
    return _as_items(value)


def _as_items(value: Any) -> Any:
    """Make a list of a single value. A list and null stay what they are."""
    content = spelled(value) if is_bracketed(value) else plain(value)
    is_null = value is None or (isinstance(value, Word) and value in _NULLS)
    if is_null or isinstance(content, list):
        return content
    return [value]


def _typed(key: str, value: Any, hint: Any, origin: Origin) -> Any:
    try:
        return typed(value, hint)
    except WrongType:
        if value is None:
            raise UserError(f"{origin.place}--{key} has no value. Give one, or remove the key.") from None
        if item_type(hint) is not None and isinstance(value, list):
            raise _refusal(key, value, origin, _fix_for_items(value, item_type(hint))) from None
        choices = OPTIONS[key].choices if key in OPTIONS else ()
        raise _refusal(key, value, origin, f"Give {' or '.join(choices) or description(hint)}.") from None


def _fix_for_items(items: list[Any], hint: Any) -> str:
    if None in items and takes_text(hint):
        return 'An item is empty. Remove it, or write "null" in quotes if that is its name.'
    return f"Each item must be {description(hint)}."


def _refusal(key: str, value: Any, origin: Origin, fix: str) -> UserError:
    return UserError(f"{origin.place}--{key} cannot be {str(value)[:80]}. {fix}")
