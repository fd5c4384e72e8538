"""Declare an option: as a field of a frozen dataclass, with its type, default, meaning, limits and policy."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from functools import cache
from typing import Any, ClassVar, Literal, get_args, get_origin

from stocklstm.common.errors import require_in_range, require_one_of

# Groups of commands, for `Policy.commands`.
TRAINING = ("fit", "walk-forward", "sweep")
MEASURING = (*TRAINING, "doctor")
EVALUATING = ("validate", "test")
SCORING = (*EVALUATING, "predict")
RUNNING_A_MODEL = (*MEASURING, *SCORING)
CUTTING_WINDOWS = (*MEASURING, "prepare", "features", "import")
EVERY_COMMAND = (*RUNNING_A_MODEL, "prepare", "features", "import")


class Rule(Enum):
    """What a command that starts from a checkpoint does with one of the checkpoint's options."""

    FIXED = "fixed"  # it takes the value, and refuses another
    INHERITED = "may change"  # it takes the value, unless the user gives another
    SAME_DATA = "same data"  # as INHERITED, but the table's fingerprint must stay the same
    IGNORED = "not taken"


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What an option may do in a resume, in scoring, in fine-tuning and in a study, and which commands use it."""

    resume: Rule = Rule.IGNORED
    scoring: Rule = Rule.IGNORED
    fine_tuning: Rule = Rule.IGNORED
    commands: tuple[str, ...]  # those that use the option, and so list it in their help
    searchable: bool = True  # False if trials that differ in it cannot be ranked on the validation period
    per_machine: bool = False  # its value depends on the machine, so it may change when a study is continued


# Options that the weights depend on.
ARCHITECTURE = Policy(resume=Rule.FIXED, scoring=Rule.FIXED, fine_tuning=Rule.FIXED, commands=MEASURING)
INPUTS = replace(ARCHITECTURE, commands=CUTTING_WINDOWS)
TARGET = replace(INPUTS, searchable=False)
WINDOW = replace(INPUTS, fine_tuning=Rule.INHERITED)

# Options that say how a file is written, and which of its rows count.
PARSING = Policy(resume=Rule.SAME_DATA, scoring=Rule.INHERITED, fine_tuning=Rule.INHERITED, commands=EVERY_COMMAND)
FILTER = replace(PARSING, searchable=False)
SIDE_FILE = replace(FILTER, per_machine=True)
SPLIT_DATE = Policy(resume=Rule.FIXED, commands=(*CUTTING_WINDOWS, *EVALUATING), searchable=False)

# Options that say how training goes.
BATCHING = Policy(resume=Rule.FIXED, scoring=Rule.INHERITED, commands=MEASURING)
TUNING = Policy(resume=Rule.INHERITED, scoring=Rule.INHERITED, commands=MEASURING)
LOOP = Policy(resume=Rule.INHERITED, commands=TRAINING)

# Options that are never taken from a checkpoint: a stranger's must not name a class, or say where files are written.
UNSAVED = Policy(commands=TRAINING)
PER_MACHINE = Policy(commands=RUNNING_A_MODEL, searchable=False, per_machine=True)
ONE_COMMAND = Policy(commands=EVERY_COMMAND, searchable=False)


@dataclass(frozen=True)
class Option:
    """The declaration of one option."""

    default: Any
    meaning: str
    policy: Policy
    type: Any = Any  # the field's annotation. Any leaves the value to Lightning's own parser.
    least: float | None = None
    most: float = math.inf
    choices: Sequence[str] = ()  # for values that another module lists. Others are declared with Literal.
    names_files: bool = False
    # For `compare`: each phase whose time the option can change, with its rank as a cause (1 is the likeliest).
    cause_of: Mapping[str, int] = field(default_factory=dict)

    def check(self, key: str, value: Any) -> None:
        """Refuse a value that is none of the choices, or is out of range."""
        choices = get_args(self.type) if get_origin(self.type) is Literal else self.choices
        if choices:
            require_one_of(key, value, choices)
        if self.least is None or value is None:
            return
        numbers = value if isinstance(value, list | tuple) else [value]
        for number in numbers:
            require_in_range(key, number, self.least, self.most)


def option(default: Any, meaning: str, policy: Policy, **details: Any) -> Any:
    """Return the dataclass field that declares an option.

    `details` are further fields of `Option`, or fields of `Policy` that override `policy`.
    """
    policy_fields = {each.name for each in fields(Policy)}
    of_policy = {name: value for name, value in details.items() if name in policy_fields}
    of_option = {name: value for name, value in details.items() if name not in policy_fields}
    metadata = {"option": Option(default, meaning, replace(policy, **of_policy), **of_option)}
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Options:
    """A section of a config. Its values are checked here, so that a call from Python gets the same errors."""

    prefix: ClassVar[str] = ""

    @classmethod
    @cache
    def declared(cls) -> dict[str, Option]:
        """Return the declarations by dotted key, such as data.path. The dict is shared, so never change it."""
        return {cls.prefix + each.name: replace(each.metadata["option"], type=each.type) for each in fields(cls)}

    def __post_init__(self) -> None:
        values = self.by_key()
        for key, declared in self.declared().items():
            declared.check(key, values[key])

    def as_dict(self) -> dict[str, Any]:
        """Return the values by the fields' names, as the constructor takes them."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def by_key(self) -> dict[str, Any]:
        """Return the values by dotted key."""
        return {self.prefix + name: value for name, value in self.as_dict().items()}
