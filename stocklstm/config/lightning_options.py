"""Read the Trainer's arguments that name classes or that we do not declare, with jsonargparse as Lightning's CLI does.

Lightning takes seconds to import, so it is imported only when one of these is needed.
"""

import inspect
import re
import textwrap
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import yaml

from stocklstm.common.errors import UserError
from stocklstm.config.assignments import Assignment
from stocklstm.config.options import OPTIONS
from stocklstm.config.value_types import TooExpansive, Word, as_argument, description, require_bounded, untyped

if TYPE_CHECKING:
    from jsonargparse import ArgumentParser, Namespace

_PREFIX = "trainer."
_KEYS_THAT_NAME_CLASSES = ("trainer.callbacks", "trainer.logger")
_BOUNDED_YAML = "stocklstm"


class _Refused(BaseException):
    """YAML that must not be expanded. jsonargparse would catch an `Exception`, and go on with the text."""


def is_lightnings(key: str) -> bool:
    """Tell whether Lightning's parser reads this key.

    It may be a part of an argument, as trainer.logger.init_args.name is.
    """
    whole = _whole_argument(key)
    return key.startswith(_PREFIX) and (whole not in OPTIONS or OPTIONS[whole].type is Any)


@cache
def trainer_types() -> dict[str, Any]:
    """Return the type of each of the Trainer's arguments, by dotted key."""
    from lightning.pytorch import Trainer

    parameters = inspect.signature(Trainer).parameters
    return {_PREFIX + name: parameter.annotation for name, parameter in parameters.items()}


def check(assignments: Sequence[Assignment]) -> None:
    """Refuse a value that Lightning's parser cannot read."""
    if any(is_lightnings(each.key) for each in assignments):
        _parse(assignments)


def as_plain_values(assignments: Sequence[Assignment]) -> dict[str, Any]:
    """Return every argument of the Trainer by dotted key, with a class as its class_path and init_args."""
    parsed = _parse(assignments)
    dumped = yaml.safe_load(_parser().dump(parsed, format="yaml", skip_none=False, skip_validation=True))
    values = _with_texts_restored(dumped["trainer"], parsed["trainer"])
    return {_PREFIX + name: value for name, value in values.items()}


def as_objects(assignments: Sequence[Assignment]) -> dict[str, Any]:
    """Return every keyword argument of the Trainer, with loggers, callbacks and plugins instantiated."""
    return dict(vars(_parser().instantiate_classes(_parse(assignments))["trainer"]))


def show_class_help(words: list[str]) -> None:
    """Answer a flag such as --trainer.callbacks.help=EarlyStopping, and exit."""
    from jsonargparse import ArgumentError

    try:
        _parser().parse_args(words)
    except ArgumentError as error:
        raise UserError(f"{words[0]}: {_one_line(error)}") from error


def _with_texts_restored(dumped: Any, parsed: Any) -> Any:
    """Put back each text, such as 1e-3, that jsonargparse has dumped as the number that it looks like."""
    if type(parsed) is str:
        return parsed
    if isinstance(dumped, dict) and hasattr(parsed, "get"):
        return {name: _with_texts_restored(value, parsed.get(name)) for name, value in dumped.items()}
    if isinstance(dumped, list) and isinstance(parsed, list):
        return [_with_texts_restored(*pair) for pair in zip(dumped, parsed, strict=True)]
    return dumped


def _whole_argument(key: str) -> str:
    return ".".join(key.removesuffix("+").split(".")[:2])


@cache
def _parser() -> "ArgumentParser":
    from jsonargparse import ArgumentParser, get_loader, set_loader
    from lightning.pytorch import Trainer

    def load_bounded(text: str) -> Any:
        """Load any YAML that jsonargparse meets: a word, a text inside one, or a file that one names."""
        try:
            require_bounded(text)
        except TooExpansive as error:
            raise _Refused(str(error)) from None
        return get_loader("yaml")(text)

    set_loader(_BOUNDED_YAML, load_bounded, (yaml.YAMLError,))
    parser = ArgumentParser(prog="stocklstm", exit_on_error=False, allow_abbrev=False, parser_mode=_BOUNDED_YAML)
    parser.add_class_arguments(Trainer, "trainer", instantiate=False, fail_untyped=False, sub_configs=True)
    return parser


def _parse(assignments: Sequence[Assignment]) -> "Namespace":
    from jsonargparse import ArgumentError

    of_lightning = [each for each in assignments if is_lightnings(each.key)]
    try:
        return _parse_words(tuple(map(_word, of_lightning))).clone()
    except ArgumentError as error:
        raise _explained(of_lightning, error) from error
    except (_Refused, RecursionError) as error:
        keys = ", ".join(dict.fromkeys(f"--{each.key}" for each in of_lightning))
        cause = error if isinstance(error, _Refused) else "a file that it names includes itself. Remove that line."
        raise UserError(f"{keys}: {cause}") from None


@lru_cache(maxsize=8)
def _parse_words(words: tuple[str, ...]) -> "Namespace":
    return _parser().parse_args(list(words))


def _word(assignment: Assignment) -> str:
    """Write an assignment as a command-line word. Only so can jsonargparse take a class and, later, its arguments."""
    if isinstance(assignment.value, Word):
        return f"--{assignment.key}={assignment.value}"
    return f"--{assignment.key}={as_argument(untyped(assignment.value))}"


def _explained(assignments: Sequence[Assignment], error: Exception) -> UserError:
    """Turn jsonargparse's tree of type errors into one message.

    The value to blame is the one after the longest start that parses.
    """
    words = [_word(each) for each in assignments]
    good = max(count for count in range(len(words)) if _parses(words[:count]))
    blamed = assignments[good]
    given = f"--{blamed.key} cannot be {textwrap.shorten(str(blamed.value), 80, placeholder=' ...')}"
    return UserError(f"{blamed.origin.place}{given}. {_fix(blamed.key, error)}")


def _parses(words: list[str]) -> bool:
    from jsonargparse import ArgumentError

    try:
        _parser().parse_args(words)
    except ArgumentError:
        return False
    return True


def _fix(key: str, error: Exception) -> str:
    if _whole_argument(key) in _KEYS_THAT_NAME_CLASSES:
        problem = re.search(r"Problem with given class_path .*\n\s*(.*)", str(error))
        cause = problem[1].rstrip(".:").replace("Parser key", "a wrong value for") if problem else "no such class"
        return f"The cause: {cause}. Give a class_path that can be imported, and the init_args that it takes."
    wanted = description(trainer_types().get(key))
    if wanted:
        return f"Give {wanted}."
    return "Check it against the docs of Lightning's Trainer."


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
