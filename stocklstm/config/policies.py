"""How an option is declared, and what it may do in a resume, a sweep, a study and a comparison."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from typing import Any, ClassVar, Literal, get_args, get_origin

from stocklstm.errors import UserError, require_in_range


class Rule(Enum):
    """What a command that starts from a checkpoint does with one of the checkpoint's options."""

    FIXED = "fixed"  # it takes the value, and refuses another
    INHERITED = "may change"  # it takes the value, unless the user gives another
    SAME_DATA = "same data"  # as INHERITED, but the table's fingerprint must stay the same
    IGNORED = "not taken"


@dataclass(frozen=True)
class Policy:
    resume: Rule
    scoring: Rule
    fine_tuning: Rule
    commands: tuple[str, ...]  # those that use the option, and so list it in their help
    searchable: bool = True  # False if trials that differ in it cannot be ranked by validation loss
    per_machine: bool = False  # its value depends on the machine, so it may change when a study is continued


@dataclass(frozen=True)
class Option:
    default: Any
    meaning: str
    policy: Policy
    least: float | None = None
    most: float = math.inf
    # For an option that was added later: the value to assume for runs and studies stored before it existed.
    formerly: Any = None
    # For `compare`: each phase whose time the option can change, with its rank as a cause (1 is the likeliest).
    cause_of: Mapping[str, int] = field(default_factory=dict)


def option(default: Any, meaning: str, policy: Policy, **details: Any) -> Any:
    """A dataclass field. `details` are further fields of `Option`, or exceptions to the policy."""
    exceptions = {each.name: details.pop(each.name) for each in fields(Policy) if each.name in details}
    metadata = {"option": Option(default, meaning, replace(policy, **exceptions), **details)}
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Options:
    """A section of a config. Its values are checked here, so that a call from Python gets the same errors."""

    prefix: ClassVar[str] = ""

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {cls.prefix + each.name: each.metadata["option"] for each in fields(cls)}

    def __post_init__(self) -> None:
        for each in fields(self):
            key, value, declared = self.prefix + each.name, getattr(self, each.name), each.metadata["option"]
            if get_origin(each.type) is Literal and value not in get_args(each.type):
                raise UserError(f"--{key} is {value!r}. Choose one of: {', '.join(get_args(each.type))}.")
            for number in value if isinstance(value, list | tuple) else [value]:
                if declared.least is not None and number is not None:
                    require_in_range(key, number, declared.least, declared.most)
