"""One value for one option, with the place that it came from."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any


class Source(Enum):
    """The kinds of place that a value can come from."""

    DEFAULT = auto()
    CHECKPOINT = auto()
    SHIPPED_CONFIG = auto()
    CONFIG = auto()
    COMMAND_LINE = auto()
    PYTHON = auto()
    DERIVED = auto()  # stocklstm settled it, such as a seed that it drew


@dataclass(frozen=True)
class Origin:
    """The place that a value came from."""

    source: Source
    file: Path | None = None
    line: int = 1

    @property
    def is_given(self) -> bool:
        """Whether this command gave the value. A default, a checkpoint's value and our own conclusion are not given."""
        return self.source not in (Source.DEFAULT, Source.CHECKPOINT, Source.DERIVED)

    @property
    def place(self) -> str:
        """The file and the line, to begin a message about the value with."""
        return f"{self.file}, line {self.line}: " if self.file else ""


@dataclass(frozen=True)
class Assignment:
    """One value for one option."""

    key: str  # dotted, such as data.path
    value: Any  # of the option's type
    origin: Origin
    adds: bool = False  # its items or entries join the earlier ones, as in --data.exclude+=a and --data.columns.close=a

    def applied_to(self, earlier: Any) -> Any:
        """Return the option's value once this assignment has replaced the `earlier` one, or added to it."""
        if not self.adds:
            return self.value
        if isinstance(self.value, dict):
            if isinstance(earlier, str):  # a side file's path, which now gets a key
                return {"path": earlier} | self.value
            return (earlier if isinstance(earlier, dict) else {}) | self.value
        earlier_items = earlier if isinstance(earlier, list | tuple) else []
        return [*earlier_items, *self.value]
