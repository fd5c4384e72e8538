"""Keep a command's outputs off its inputs.

Readers note what they open, and so does each option that names a file. The writers in `storage` refuse those files,
under any name. A command also declares its outputs first, so that a clash is refused before the slow work.
"""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from stocklstm.common.errors import UserError
from stocklstm.common.user_files import TABLE_SUFFIXES

Identity = tuple[int, int] | str
_OTHER_OUTPUT = "Give another --output."
_FOR_ANY_COMMAND = "Move the input, or write to another place."


@dataclass
class _Command:
    """What the running command reads and writes."""

    inputs: dict[Identity, tuple[Path, str | None]] = field(default_factory=dict)  # each with the option that names it
    patterns: dict[Path, str] = field(default_factory=dict)  # the folders and globs of tables, each with its option
    outputs: dict[Path, str] = field(default_factory=dict)  # each with the fix for a clash
    existing_outputs: dict[Identity, Path] = field(default_factory=dict)
    continued: list[Path] = field(default_factory=list)  # the folders of the runs and studies that it continues


_running: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextmanager
def of_one_command() -> Iterator[None]:
    """Guard what is read in this block from what is written in it. A later command may replace those files."""
    token = _running.set(_Command())
    try:
        yield
    finally:
        _running.reset(token)


def note(path: Path, option: str | None = None) -> None:
    """Note a file that the command reads. `option` is given where the user's option names it."""
    command = _running.get()
    identity = _identity(path) if command else None
    if command is None or identity is None:
        return
    if option or identity not in command.inputs:
        command.inputs[identity] = (path.absolute(), option)
    if identity in command.existing_outputs:
        require_no_input(command.existing_outputs[identity])


def note_tables(pattern: str, option: str) -> None:
    """Note a file, or a folder or glob whose tables are all read. A new table there would become a part of it."""
    command = _running.get()
    path = Path(pattern).expanduser().absolute()
    note(path, option)
    if command is None or path.is_file() or path in command.patterns:
        return
    command.patterns[path] = option
    for output in command.outputs:
        require_no_input(output)


def declare_outputs(paths: Sequence[Path], fix: str = _OTHER_OUTPUT) -> None:
    """Refuse these outputs as soon as one is known to be an input: now, or when that input is first opened."""
    command = _running.get()
    if command is None:
        return
    for path in paths:
        command.outputs[path] = fix
        if identity := _identity(path):
            command.existing_outputs[identity] = path
        require_no_input(path)


def continue_in(folder: Path) -> None:
    """Let the command rewrite the state that it has read from its run or study. The user's tables stay guarded."""
    if command := _running.get():
        command.continued.append(_real(folder))


def require_no_input(output: Path) -> None:
    """Refuse to replace or remove an input, or to write a table that would be read as a part of one."""
    command = _running.get()
    if command is None:
        return
    fix = command.outputs.get(output, _FOR_ANY_COMMAND)
    identity = _identity(output)
    # The number of a file that has been deleted since may now be another's.
    if identity in command.inputs and _identity(command.inputs[identity][0]) == identity:
        path, option = command.inputs[identity]
        if option or not any(map(_real(output).is_relative_to, command.continued)):
            of_option = f" of --{option}" if option else ""
            other_name = "" if path == output.absolute() else f", {path}"
            raise UserError(f"{output}: that is the input{of_option}{other_name}, and it would be lost. {fix}")
    for pattern, option in command.patterns.items():
        if _would_join(output, pattern):
            raise UserError(f"{output}: it would be read as a part of --{option}, which is {pattern}. {fix}")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, it takes a loop of links


def _identity(path: Path) -> Identity | None:
    """Return what all names of a file share, through links and in any letter case. It is None for a missing file."""
    try:
        status = (_real(path) if ".." in path.parts else path).stat()  # a folder before `..` may be made later
    except (OSError, ValueError):
        return None
    if not status.st_ino:  # some network drives do not number their files
        return os.path.normcase(_real(path))
    return status.st_dev, status.st_ino


def _would_join(output: Path, pattern: Path) -> bool:
    """Tell whether a folder or glob takes in a file of this name, which need not exist."""
    is_folder = pattern.is_dir()
    fixed = pattern
    while not is_folder and glob.has_magic(str(fixed)):
        fixed = fixed.parent
    root = _identity(fixed)
    if root is None:
        return False
    for path in (output.absolute(), _real(output.parent) / output.name):
        for parent in path.parents:
            if _identity(parent) == root:
                names = path.relative_to(parent).parts
                if _is_in_folder(names) if is_folder else _matches(names, pattern.relative_to(fixed).parts):
                    return True
    return False


def _is_in_folder(names: Sequence[str]) -> bool:
    """Tell whether a folder's reader takes this path: a table in it, or in its partitions such as year=2020."""
    *folders, name = names
    return all("=" in each for each in folders) and name.lower().endswith(TABLE_SUFFIXES) and not name.startswith(".")


def _matches(names: Sequence[str], parts: Sequence[str]) -> bool:
    """Match a path's names to a glob's parts, as `glob.glob` would."""
    if not names or not parts:
        return not names and not parts
    is_hidden = names[0].startswith(".") and not parts[0].startswith(".")
    if parts[0] == "**":
        goes_deeper = not is_hidden and (len(names) == len(parts) == 1 or _matches(names[1:], parts))
        return goes_deeper or _matches(names, parts[1:])
    return not is_hidden and fnmatch(names[0], parts[0]) and _matches(names[1:], parts[1:])
