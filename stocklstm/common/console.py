"""Show messages, tables and progress bars on the terminal. It imports nothing heavy."""

import os
import re
import shlex
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

IS_WINDOWS = os.name == "nt"

_muted = False
_bars_muted = False


def escape_what_cannot_be_printed() -> None:
    """Print escapes for characters that the terminal's encoding lacks.

    The name of a file or a column may not fit a Windows code page. Each spawned process must call this anew.
    """
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def muted(mute: bool = True, keep_progress: bool = False) -> Iterator[None]:
    """Hide messages and progress, as on ranks other than 0 and in a study's runs. `mute=False` shows them again."""
    global _muted, _bars_muted
    was_muted = _muted
    bars_were_muted = _bars_muted
    _muted = mute
    _bars_muted = mute and (bars_were_muted or not keep_progress)
    try:
        yield
    finally:
        _muted = was_muted
        _bars_muted = bars_were_muted


def say(message: str) -> None:
    if not _muted:
        tqdm.write(message, file=sys.stdout)
        sys.stdout.flush()


def note(message: str) -> None:
    """Say why the user is waiting. It is never muted, since the process that does the slow work may be a muted one."""
    tqdm.write(message, file=sys.stderr)


def warn(message: str) -> None:
    if not _muted:
        tqdm.write(f"warning: {message}", file=sys.stderr)


def progress(description: str, total: float | None, unit: str, **options: Any) -> tqdm:
    """Return a progress bar on standard error. In a log file it is redrawn only every ten seconds."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    settings: dict[str, Any] = {"leave": False, "unit_scale": True, "mininterval": 0.2 if live else 10} | options
    # Always on the first line: a nested bar would write cursor codes into a log file.
    return tqdm(desc=description, total=total, unit=unit, disable=_bars_muted, position=0, maxinterval=30, **settings)


def labelled(label: str, text: str, indent: int = 11) -> str:
    """Return one item of a summary, with its text wrapped beside its label."""
    breaks: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(text, 110, initial_indent=label.ljust(indent), subsequent_indent=" " * indent, **breaks)


def item(label: str, text: str, indent: int = 11) -> None:
    say(labelled(label, text, indent))


def path_item(label: str, path: object) -> None:
    """Show an item that is never wrapped, so that a path or a command can be copied."""
    say(f"{label:<11}{path}")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """Return the rows as aligned columns: the first `text_columns` to the left, the rest to the right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(line[i]) for line in lines) for i in range(len(header))]

    def aligned(line: list[str]) -> str:
        cells = (cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i]) for i, cell in enumerate(line))
        return ("  " + "  ".join(cells)).rstrip()

    return "\n".join(map(aligned, lines))


def command_line(*words: object) -> str:
    """Join the words into a command that can be pasted into this system's shell."""
    texts = [str(word) for word in words]
    return " ".join(map(_quoted_for_windows, texts)) if IS_WINDOWS else shlex.join(texts)


def _quoted_for_windows(word: str) -> str:
    """Quote a word for cmd and PowerShell alike. `subprocess.list2cmdline` would leave a character such as `&` bare."""
    if re.fullmatch(r"[\w./:\\=+-]+", word):
        return word
    # Backslashes are doubled only before a quote, the closing one included.
    escaped = re.sub(r'(\\*)("|\Z)', lambda found: 2 * found[1] + ('\\"' if found[2] else ""), word)
    return f'"{escaped}"'
