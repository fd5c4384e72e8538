"""The Trainer's arguments that name classes or that we do not declare. jsonargparse reads them, as in Lightning's CLI.

Lightning takes seconds to import, so it is imported only when one of these is needed.
"""

import inspect
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import yaml

from stocklstm.config.assignments import Assignment
from stocklstm.config.options import OPTIONS
from stocklstm.config.value_types import description, untyped
from stocklstm.config.yaml_text import Word, as_argument
from stocklstm.errors import UserError

if TYPE_CHECKING:
    from jsonargparse import ArgumentParser, Namespace

_PREFIX = "trainer."
_KEYS_THAT_NAME_CLASSES = ("trainer.callbacks", "trainer.logger")


def is_lightnings(key: str) -> bool:
    """Whether Lightning's parser reads this key. It may be part of an argument, as trainer.logger.init_args.name is."""
    whole = _whole_argument(key)
    return key.startswith(_PREFIX) and (whole not in OPTIONS or OPTIONS[whole].type is Any)


@cache
def trainer_types() -> dict[str, Any]:
    """The type of each of the Trainer's arguments, by dotted key."""
    from lightning.pytorch import Trainer

    parameters = inspect.signature(Trainer).parameters
    return {_PREFIX + name: parameter.annotation for name, parameter in parameters.items()}


def check(assignments: Sequence[Assignment]) -> None:
    if any(is_lightnings(each.key) for each in assignments):
        _parse(assignments)


def as_plain_values(assignments: Sequence[Assignment]) -> dict[str, Any]:
    """Every argument of the Trainer by dotted key, with a class as its class_path and init_args."""
    text = _parser().dump(_parse(assignments), skip_none=False, skip_validation=True)
    return {_PREFIX + name: value for name, value in yaml.safe_load(text)["trainer"].items()}


def as_objects(assignments: Sequence[Assignment]) -> dict[str, Any]:
    """Every keyword argument of the Trainer, with loggers, callbacks and plugins instantiated."""
    return dict(vars(_parser().instantiate_classes(_parse(assignments))["trainer"]))


def show_class_help(words: list[str]) -> None:
    """Answer a flag such as --trainer.callbacks.help=EarlyStopping, and exit."""
    from jsonargparse import ArgumentError

    try:
        _parser().parse_args(words)
    except ArgumentError as error:
        raise UserError(f"{words[0]}: {_one_line(error)}") from error


def _whole_argument(key: str) -> str:
    return ".".join(key.removesuffix("+").split(".")[:2])


@cache
def _parser() -> "ArgumentParser":
    from jsonargparse import ArgumentParser
    from lightning.pytorch import Trainer

    parser = ArgumentParser(prog="stocklstm", exit_on_error=False, allow_abbrev=False)
    parser.add_class_arguments(Trainer, "trainer", instantiate=False, fail_untyped=False, sub_configs=True)
    return parser


def _parse(assignments: Sequence[Assignment]) -> "Namespace":
    from jsonargparse import ArgumentError

    of_lightning = [each for each in assignments if is_lightnings(each.key)]
    try:
        return _parse_words(tuple(map(_word, of_lightning))).clone()
    except ArgumentError as error:
        raise _explained(of_lightning, error) from error


@lru_cache(maxsize=8)
def _parse_words(words: tuple[str, ...]) -> "Namespace":
    return _parser().parse_args(list(words))


def _word(assignment: Assignment) -> str:
    """As a command-line word, since only then can jsonargparse take a class and, later, one of its arguments."""
    if isinstance(assignment.value, Word):
        return f"--{assignment.key}={assignment.value}"
    return f"--{assignment.key}={as_argument(untyped(assignment.value))}"


def _explained(assignments: Sequence[Assignment], error: Exception) -> UserError:
    """jsonargparse gives a tree of type errors. Parsing one more value each time finds the one to blame."""
    from jsonargparse import ArgumentError

    words = []
    for assignment in assignments:
        words.append(_word(assignment))
        try:
            _parser().parse_args(words, defaults=False)
        except ArgumentError as own_error:
            given = f"--{assignment.key} cannot be {str(assignment.value)[:80]}"
            return UserError(f"{assignment.origin.place}{given}. {_fix(assignment.key, own_error)}")
    return UserError(_one_line(error))


def _fix(key: str, error: Exception) -> str:
    if key.removesuffix("+") in _KEYS_THAT_NAME_CLASSES:
        causes = re.findall(r"(?:Option|Key|No module named|module|Unable to resolve) '?[^\n]*", str(error))
        cause = f"{causes[-1].strip('.')}. " if causes else ""
        return f"{cause}Give a class_path that can be imported, and its init_args."
    wanted = description(trainer_types().get(key))
    if wanted:
        return f"Give {wanted}."
    return "Check it against the docs of Lightning's Trainer."


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
