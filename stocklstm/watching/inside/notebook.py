"""Read a notebook's code cells, and turn what only IPython understands into Python."""

from __future__ import annotations

import json
import linecache
import re
import sys
from pathlib import Path
from types import CodeType

from stocklstm.common.errors import UserError

# The magics that run Python, each with the options that may stand before its statement.
_WRAPPERS = {
    "time": r"--no-raise-error",
    "timeit": r"-[tcqo]*[nrpv]\s*\w+|-[tcqo]+",
    "prun": r"""-[rq]*[lsTD]\s*(?:"[^"]*"|'[^']*'|\S+)|-[rq]+""",
    "capture": r"--no-\w+",
}
_MAGIC = re.compile(r"(?P<indent>\s*)(?P<target>[\w.,\s\[\]()*]+=\s*)?(?P<sign>%%?|!)(?P<name>\w*)(?P<rest>.*)", re.S)
_HELP = re.compile(r"(\s*)(\?+[\w.*%]+|[\w.*%]+\?+)\s*$")


def read_cells(path: Path) -> list[str]:
    """Return the source of each of a notebook's code cells."""
    try:
        cells = json.loads(path.read_bytes())["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path}: damaged, or no notebook. Save it again from Jupyter.") from error


def compile_cells(path: Path) -> list[CodeType]:
    """Compile a notebook's code cells, so that each line is known by its cell. They are numbered from 1."""
    return [_compile_cell(source, f"{path} cell {number}") for number, source in enumerate(read_cells(path), 1)]


def _compile_cell(source: str, name: str) -> CodeType:
    """Compile a cell, in which each line keeps its number.

    Only lines that Python rejects are rewritten, since one inside a string or brackets may begin with % or ! too.
    """
    lines = [f"{line}\n" for line in re.split(r"\r\n?|\n", source)]
    linecache.cache[name] = (len(source), None, lines, name)  # for tracebacks, and for the hot lines
    lines = _without_cell_magics(lines, name)
    while True:
        try:
            return compile("".join(lines), name, "exec", dont_inherit=True)
        except SyntaxError as error:
            if not 0 < (error.lineno or 0) <= len(lines) or not _rewrite(lines, (error.lineno or 0) - 1, name):
                raise


def _without_cell_magics(lines: list[str], name: str) -> list[str]:
    """Return the lines of a cell's body, or none if it is no Python."""
    lines = lines.copy()
    for index, line in enumerate(lines):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        magic = _MAGIC.match(line)
        if not magic or magic["sign"] != "%%" or magic["target"]:
            indent = line[: len(line) - len(line.lstrip())]  # IPython lets a whole cell be indented
            return lines[:index] + [each.removeprefix(indent) for each in lines[index:]]
        if magic["name"] not in _WRAPPERS:
            _say_skipped(name, f"all of it, since it begins with {line.split()[0]}")
            return []
        lines[index] = _statement(magic)  # such as the set-up of %%timeit
        if magic["name"] == "capture" and lines[index].strip():
            _say_skipped(name, f"keeping its output in `{lines[index].strip()}`. The cell itself runs.")
            lines[index] = "\n"
    return lines


def _rewrite(lines: list[str], index: int, name: str) -> bool:
    """Make Python of a line of IPython's, and return whether it was one."""
    magic = _MAGIC.match(lines[index])
    if magic and magic["sign"] == "%" and magic["name"] in _WRAPPERS and _statement(magic).strip():
        lines[index] = f"{magic['indent']}{magic['target'] or ''}{_statement(magic)}"
        return True
    skipped = magic or _HELP.match(lines[index])
    if not skipped:
        return False
    _say_skipped(name, lines[index].strip())
    last = index
    while lines[last].endswith("\\\n") and last + 1 < len(lines):
        last += 1
    lines[index : last + 1] = [f"{skipped[1]}pass\n", *["\n"] * (last - index)]
    return True


def _statement(magic: re.Match[str]) -> str:
    """Return the rest of a magic's line, after its options."""
    return re.sub(rf"^(?:[ \t]+(?:{_WRAPPERS[magic['name']]})(?=\s))*[ \t]*", "", magic["rest"])


def _say_skipped(name: str, what: str) -> None:
    print(f"warning: {Path(name).name}: only IPython can run this, so it is skipped: {what}", file=sys.stderr)
