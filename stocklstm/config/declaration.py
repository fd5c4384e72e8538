"""How an option is declared: as a field of a frozen dataclass, with its type, default, meaning, limits and policy."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, get_args, get_origin

from stocklstm.config.policies import Policy
from stocklstm.errors import require_in_range, require_one_of


@dataclass(frozen=True)
class Option:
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
        choices = get_args(self.type) if get_origin(self.type) is Literal else self.choices
        if choices:
            require_one_of(key, value, choices)
        if self.least is None or value is None:
            return
        numbers = value if isinstance(value, list | tuple) else [value]
        for number in numbers:
            require_in_range(key, number, self.least, self.most)


def option(default: Any, meaning: str, policy: Policy, **details: Any) -> Any:
    """A dataclass field. `details` are further fields of `Option`, or fields of `Policy` that override `policy`."""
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
    def declared(cls) -> dict[str, Option]:
        """By dotted key, such as data.path."""
        return {cls.prefix + each.name: replace(each.metadata["option"], type=each.type) for each in fields(cls)}

    def __post_init__(self) -> None:
        values = self.by_key()
        for key, declared in self.declared().items():
            declared.check(key, values[key])

    def as_dict(self) -> dict[str, Any]:
        """By the fields' names, as the constructor takes them."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def by_key(self) -> dict[str, Any]:
        return {self.prefix + name: value for name, value in self.as_dict().items()}
