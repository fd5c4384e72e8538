"""Parse a command's words, once, into `Settings`."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from stocklstm.common.errors import UserError
from stocklstm.config import lightning_options
from stocklstm.config.assigning import CONFIG, NETWORK, assign, require_known
from stocklstm.config.assignments import Assignment, Origin, Source
from stocklstm.config.commands import COMMANDS
from stocklstm.config.config_files import nested
from stocklstm.config.settings import Settings, all_values
from stocklstm.config.value_types import Word, as_argument, dump, is_bracketed, item_type, meaning_of, spelled

_PRINT_CONFIG = "print_config"
_SEARCHED = "search."
_PRINT_CHOICES = ("skip_null", "skip_default")


@dataclass(frozen=True)
class Parsed:
    """The words of a command line, sorted by what they are."""

    assignments: list[Assignment]
    subjects: list[str]  # the words that follow no flag
    print_choices: list[str] | None = None  # None without --print_config


def parse_command_line(command: str, words: Sequence[str]) -> tuple[Settings, str | None]:
    """Return the settings, and the subject: the word without a flag, such as `report`'s run.

    --print_config prints and exits here.
    """
    parsed = read_words(command, words)
    if parsed.print_choices is not None:
        print(_printed(command, parsed.assignments, parsed.print_choices), end="")
        raise SystemExit(0)
    return settings_from(command, parsed.assignments), next(iter(parsed.subjects), None)


def parse_settings(command: str, words: Sequence[str]) -> Settings:
    return parse_command_line(command, words)[0]


def settings_from(command: str, assignments: Sequence[Assignment]) -> Settings:
    """Build the settings as `Settings.of` does, and also check the values that only Lightning's parser can read."""
    settings = Settings.of(command, assignments)
    lightning_options.check(assignments)
    return settings


def read_words(command: str, words: Sequence[str]) -> Parsed:
    remaining = deque(words)
    assignments: list[Assignment] = []
    subjects: list[str] = []
    print_choices = None
    while remaining:
        word = remaining.popleft()
        flag, _, attached = word.partition("=")
        if word == "--":  # no flag follows, so a subject may start with a dash
            subjects += remaining
            remaining.clear()
        elif not flag.startswith("-"):
            subjects.append(word)
        elif flag == f"--{_PRINT_CONFIG}":
            print_choices = [choice for choice in attached.split(",") if choice]
        elif flag.startswith("--trainer.") and flag.endswith(".help"):
            lightning_options.show_class_help([word, *remaining])
        else:
            assignments += _read_option(command, word, remaining, assignments)
    strays = subjects[1:] if COMMANDS[command].subject else subjects
    if strays:
        raise UserError(f"{strays[0]!r} belongs to no option. Write --KEY=VALUE, and a list as [a,b].")
    return Parsed(assignments, subjects, print_choices)


def as_words(settings: Settings) -> list[str]:
    """Return the words that give the user's part of these settings again, for a command that can be pasted."""
    words = []
    for each in settings.assignments:
        if each.origin.source not in (Source.COMMAND_LINE, Source.PYTHON):
            continue
        if each.adds and isinstance(each.value, dict):
            words += [f"--{each.key}.{name}={as_argument(value)}" for name, value in each.value.items()]
        else:
            words.append(f"--{each.key}{'+' if each.adds else ''}={as_argument(each.value)}")
    return words


def _read_option(command: str, word: str, remaining: deque[str], earlier: list[Assignment]) -> list[Assignment]:
    """Return the assignments of one flag, and take its values off `remaining`."""
    flag, equals, attached = word.partition("=")
    key = CONFIG if flag == "-c" else flag.removeprefix("--")
    require_known(command, key)
    values = [attached] if equals else [_next_value(command, key, flag, remaining)]
    # After --KEY=VALUE, a further word is the command's subject, if it has one.
    more_may_follow = not equals or not COMMANDS[command].subject
    if _takes_several(command, key) and more_may_follow and not _is_whole_list(values[0]):
        while _has_value(remaining):
            values.append(remaining.popleft())

    is_range_or_list = len(values) == 1 and isinstance(spelled(values[0]), list | dict)
    if key.startswith(_SEARCHED) and not is_range_or_list:  # as in --search.KEY 8 16
        items = [Word(item) for value in values for item in value.split(",")]
        return assign(command, key, items, Origin(Source.COMMAND_LINE))

    assignments: list[Assignment] = []
    for value in values:
        for each in assign(command, key, Word(value), Origin(Source.COMMAND_LINE)):
            if _continues_a_list(command, each, value, [*earlier, *assignments]):
                each = replace(each, adds=True)
            assignments.append(each)
    return assignments


def _next_value(command: str, key: str, flag: str, remaining: deque[str]) -> str:
    if _type_of(command, key) is bool:  # a switch, so the next word is its own only if that is true or false
        has_value = _has_value(remaining) and isinstance(meaning_of(remaining[0]), bool)
        return remaining.popleft() if has_value else "true"
    if not _has_value(remaining):
        raise UserError(f"{flag} has no value. Give one, as in {flag}=VALUE.")
    return remaining.popleft()


def _has_value(remaining: deque[str]) -> bool:
    """Tell whether the next word is a value and no flag. A value may start with one dash, as -1 does."""
    if not remaining:
        return False
    flag, _, _ = remaining[0].partition("=")
    return not flag.startswith("--") and flag != "-c"


def _type_of(command: str, key: str) -> Any:
    if lightning_options.is_lightnings(key):
        return lightning_options.trainer_types().get(key)
    option = COMMANDS[command].declared.get(key.removesuffix("+"))
    return option.type if option else None


def _takes_several(command: str, key: str) -> bool:
    if key == NETWORK:
        return COMMANDS[command].loads_several_runs
    return key.startswith(_SEARCHED) or item_type(_type_of(command, key)) is not None


def _is_whole_list(word: str) -> bool:
    return is_bracketed(word) and isinstance(spelled(word), list)


def _continues_a_list(command: str, assignment: Assignment, word: str, earlier: list[Assignment]) -> bool:
    """Tell whether an item adds to earlier ones, as those on the command line do.

    The first replaces a config's list, and so does a list in brackets.
    """
    is_list = item_type(_type_of(command, assignment.key)) is not None
    if assignment.origin.file or not is_list or assignment.value is None:
        return False
    if _is_whole_list(word):
        return False
    return any(each.key == assignment.key and each.origin.source is Source.COMMAND_LINE for each in earlier)


def _printed(command: str, assignments: list[Assignment], choices: list[str]) -> str:
    """Return what --print_config shows.

    Even options that contradict each other are printed, since that is when the user most wants to see them.
    """
    for choice in choices:
        if choice not in _PRINT_CHOICES:
            raise UserError(f"--{_PRINT_CONFIG} is {choice!r}. Give no value, or {' or '.join(_PRINT_CHOICES)}.")
    values = all_values(command, assignments)
    if "skip_null" in choices:
        values = {key: value for key, value in values.items() if value is not None}
    if "skip_default" in choices:
        defaults = all_values(command, [])
        values = {key: value for key, value in values.items() if value != defaults[key]}
    return dump(nested(values))
