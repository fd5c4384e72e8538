"""The code cells of a notebook, compiled so that each line is known by its cell."""

import json
import linecache
import re
import sys
from pathlib import Path
from types import CodeType

from stocklstm.errors import UserError

_TIMED = re.compile(r"^(\s*)%time +")
_MAGIC = re.compile(r"^(\s*)[%!]")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture")  # they run their cell as Python, once


def compile_cells(path: Path) -> list[CodeType]:
    """Code cells are numbered from 1."""
    return [_compile_cell(source, f"{path} cell {number}") for number, source in enumerate(read_cells(path), 1)]


def read_cells(path: Path) -> list[str]:
    try:
        cells = json.loads(path.read_bytes())["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path}: damaged, or no notebook. Save it again from Jupyter.") from error


def _compile_cell(source: str, name: str) -> CodeType:
    lines = source.splitlines(keepends=True)
    linecache.cache[name] = (len(source), None, lines, name)  # for tracebacks, and for the hot lines
    try:
        return compile(source, name, "exec", dont_inherit=True)
    except SyntaxError:
        pass
    return compile("".join(_without_magics(lines, name)), name, "exec", dont_inherit=True)


def _without_magics(lines: list[str], name: str) -> list[str]:
    """Each line keeps its number."""
    first_word = "".join(lines).split()[0]
    if first_word.startswith("%%") and first_word not in _PYTHON_CELL_MAGICS:
        _say_skipped(name, f"all of it, since it begins with {first_word}")
        return []
    kept = []
    for line in lines:
        line = _TIMED.sub(r"\1", line)
        magic = _MAGIC.match(line)
        if magic:
            _say_skipped(name, line.strip())
        kept.append(f"{magic[1]}pass\n" if magic else line)
    return kept


def _say_skipped(name: str, what: str) -> None:
    print(f"warning: {Path(name).name}: only IPython can run this, so it is skipped: {what}", file=sys.stderr)
