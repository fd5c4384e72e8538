"""Write a table as LaTeX, for the booktabs package. Whatever a cell holds stays text.

It fits the text of a plain article: a table that would be wider is cut into panels, one below another.
"""

import textwrap
from dataclasses import dataclass
from string import ascii_uppercase

from stocklstm.reporting.section import Cells

_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "²": r"\texttwosuperior{}",
        "&": r"\&",
        "%": r"\%",
        "$": r"\$",
        "#": r"\#",
        "_": r"\_",
        "{": r"\{",
        "}": r"\}",
        # At the start of a row, LaTeX would take these two for a part of the \\ that ends the row before.
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
        "\r": " ",
    }
)
# In points, at \footnotesize in a 10-point article.
_TEXT_WIDTH = 345
_CHARACTER_WIDTH = 4.5
_OTHER_WIDTHS = (
    dict.fromkeys(".,:il ", 2.9) | dict.fromkeys("()frst", 3.4) | dict.fromkeys(f"{ascii_uppercase}%+-mw&@#", 7.1)
)
_COLUMN_GAP = 8
_LONGEST_LINE = 26  # characters in a cell


@dataclass(frozen=True)
class _Column:
    """A column whose heading and cells are wrapped into lines."""

    heading: list[str]  # its lines
    cells: list[list[str]]  # each one's lines
    is_numeric: bool

    @classmethod
    def of(cls, heading: str, texts: list[str], is_numeric: bool) -> "_Column":
        cells = [[text] if is_numeric else _wrapped(text, _LONGEST_LINE) for text in texts]
        longest = max((len(line) for lines in cells for line in lines), default=0)
        longest_word = max(map(len, heading.split()), default=1)
        return cls(_wrapped(heading, min(max(longest, longest_word, 8), _LONGEST_LINE)), cells, is_numeric)

    @property
    def width(self) -> float:
        lines = sorted({*self.heading, *(line for lines in self.cells for line in lines)}, key=len)
        return _COLUMN_GAP + max(map(_width, lines[-50:]))

    @property
    def alignment(self) -> str:
        return "r" if self.is_numeric else "l"

    def latex(self, lines: list[str]) -> str:
        escaped = [_escaped(line, self.is_numeric) for line in lines]
        if len(escaped) == 1:
            return escaped[0]
        stacked = r"\\".join(escaped)
        return rf"\begin{{tabular}}[b]{{@{{}}{self.alignment}@{{}}}}{stacked}\end{{tabular}}"


def latex_table(cells: Cells) -> str:
    columns = [
        _Column.of(heading, [row[place] for row in cells.rows], cells.is_numeric[place])
        for place, heading in enumerate(cells.headings)
    ]
    panels = [_tabular(panel) for panel in _panels(columns, cells.key_columns)]
    body = panels[0]
    if len(panels) > 1:
        body = "\\begin{tabular}{@{}l@{}}\n" + " \\\\ \\addlinespace\n".join(panels) + "\n\\end{tabular}"
    return f"{{\\footnotesize\\setlength{{\\tabcolsep}}{{{_COLUMN_GAP // 2}pt}}%\n{body}}}%\n"


def _panels(columns: list[_Column], key_columns: int) -> list[list[_Column]]:
    """Cut the columns into panels that fit the page. Each repeats the columns that say whose row it is."""
    keys = columns[:key_columns]
    # A table has no gap at its two ends.
    room = _TEXT_WIDTH + _COLUMN_GAP - sum(column.width for column in keys)
    panels: list[list[_Column]] = [[]]
    used = 0.0
    for column in columns[key_columns:]:
        if panels[-1] and used + column.width > room:
            panels.append([])
            used = 0.0
        panels[-1].append(column)
        used += column.width
    return [[*keys, *panel] for panel in panels]


def _tabular(columns: list[_Column]) -> str:
    alignment = "".join(column.alignment for column in columns)
    rows = zip(*([column.latex(lines) for lines in column.cells] for column in columns), strict=True)
    lines = [
        rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
        r"\toprule",
        " & ".join(column.latex(column.heading) for column in columns) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _wrapped(text: str, characters: int) -> list[str]:
    return [text] if len(text) <= characters else textwrap.wrap(text, characters) or [""]


def _width(line: str) -> float:
    return sum(_OTHER_WIDTHS.get(each, _CHARACTER_WIDTH) for each in line)


def _escaped(text: str, is_numeric: bool) -> str:
    escaped = text.translate(_ESCAPES)
    if not is_numeric:
        return escaped
    escaped = escaped.replace("(-", "($-$")  # a minus sign, and not a hyphen
    return f"$-${escaped[1:]}" if escaped.startswith("-") else escaped
