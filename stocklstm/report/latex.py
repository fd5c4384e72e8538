"""A table as LaTeX, for the booktabs package. Whatever a cell holds stays text."""

from stocklstm.report.section import Cells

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


def latex_table(cells: Cells) -> str:
    alignment = "".join("r" if is_numeric else "l" for is_numeric in cells.is_numeric)
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _line([heading.translate(_ESCAPES) for heading in cells.headings]),
        r"\midrule",
    ]
    for row in cells.rows:
        lines.append(_line([_cell(text, is_numeric) for text, is_numeric in zip(row, cells.is_numeric, strict=True)]))
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(text: str, is_numeric: bool) -> str:
    escaped = text.translate(_ESCAPES)
    if is_numeric and escaped.startswith("-"):
        return f"$-${escaped[1:]}"  # a minus sign, and not a hyphen
    return escaped
