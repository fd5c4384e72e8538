"""The one exception for faults that the user can mend."""

import difflib
from collections.abc import Collection, Iterable


class UserError(ValueError):
    """Bad input. The message names the file, the place, the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"error: {self}"]


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A " Did you mean ...?" to end a message with, or nothing when no choice is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def require_at_least(minimum: float, section: str, **options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not minimum <= value < float("inf"):
            raise UserError(f"--{section}{name} is {value}. Give a number of at least {minimum}.")


def require_one_of(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"--{option} is {value!r}. Choose one of: {', '.join(choices)}.")
