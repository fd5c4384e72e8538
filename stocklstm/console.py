"""What the terminal shows: messages, tables and progress bars."""

import os
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_muted = False


@contextmanager
def muted(mute: bool = True) -> Iterator[None]:
    """Hide messages and progress, as all ranks but the first and the inner runs of a sweep do."""
    global _muted
    before, _muted = _muted, _muted or mute
    try:
        yield
    finally:
        _muted = before


def say(message: str) -> None:
    if not _muted:
        tqdm.write(message, file=sys.stdout)
        sys.stdout.flush()


def warn(message: str) -> None:
    if not _muted:
        tqdm.write(f"warning: {message}", file=sys.stderr)


def progress(description: str, total: float | None, unit: str, **options: Any) -> tqdm:
    """A bar on standard error. In a log file it is redrawn only every ten seconds."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    settings = {"leave": False, "unit_scale": True, "mininterval": 0.2 if live else 10, "maxinterval": 30} | options
    return tqdm(desc=description, total=total, unit=unit, disable=_muted, dynamic_ncols=True, **settings)


def labelled(label: str, text: str) -> str:
    """One item of a summary, wrapped under its label."""
    return textwrap.fill(
        text,
        width=110,
        initial_indent=f"{label:<11}",
        subsequent_indent=" " * 11,
        break_on_hyphens=False,
        break_long_words=False,
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """Aligned columns: the first `text_columns` to the left, the rest to the right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(line[i]) for line in lines) for i in range(len(header))]

    def aligned(line: list[str]) -> str:
        cells = (cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i]) for i, cell in enumerate(line))
        return ("  " + "  ".join(cells)).rstrip()

    return "\n".join(map(aligned, lines))


def command_line(*words: object) -> str:
    """A command that can be pasted into this system's shell."""
    texts = [str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
