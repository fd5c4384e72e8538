"""The exceptions that end a command with a message and no traceback."""

import difflib
import math
from collections.abc import Collection, Iterable


class UserError(ValueError):
    """Bad input. The message names the file, the place, the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows in place of a traceback."""
        return [f"error: {self}"]


class DataUnavailable(UserError):
    """The data is missing, or is not what it was. The options are not at fault, so the same command may work later."""


class OutOfMemory(UserError):
    """Memory ran out. The same options may work later, when other programs hold less memory."""


class Stopped(BaseException):
    """A signal asked the run to stop, and it has been saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number

    @property
    def exit_status(self) -> int:
        """The status that a shell reports for a process that this signal has ended."""
        return 128 + self.signal_number


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a " Did you mean ...?" to end a message with, or nothing when no choice is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def require_in_range(option: str, value: float, least: float, most: float = math.inf) -> None:
    if not least <= value <= most or value == math.inf:
        wanted = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise UserError(f"--{option} is {value}. Give a number {wanted}.")


def require_one_of(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"--{option} is {value!r}. Choose one of: {', '.join(choices)}.")


def must_be_named(class_path: str) -> str:
    """Return the end of the message that refuses a checkpoint whose class the user has not named."""
    return (
        f"it was trained with the class {class_path}, and a checkpoint never imports code. If you trust that class, "
        f"name it yourself: --model.network={class_path}"
    )
