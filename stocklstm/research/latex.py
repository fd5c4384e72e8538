"""A table as LaTeX, for the booktabs package. Whatever a cell holds stays text."""

_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"}
_WORDS |= {"|": "textbar", "²": "texttwosuperior"}
_ESCAPES = {mark: rf"\{word}{{}}" for mark, word in _WORDS.items()} | {mark: rf"\{mark}" for mark in "&%$#_{}"}
_ESCAPES |= {"[": "{[}", "*": "{*}", "\n": " ", "\r": " "}  # at a row's start, these two would join the \\ before it


def latex_table(headings: list[str], numeric: list[bool], rows: list[list[str]]) -> str:
    def line(cells: list[str], is_row: bool) -> str:
        texts = [cell.translate(str.maketrans(_ESCAPES)) for cell in cells]
        signed = [
            f"$-${text[1:]}" if is_row and is_number and text[:1] == "-" else text
            for text, is_number in zip(texts, numeric, strict=True)
        ]
        return " & ".join(signed) + r" \\"

    columns = "".join("r" if is_number else "l" for is_number in numeric)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(headings, False), r"\midrule"]
    return "\n".join([*lines, *(line(row, True) for row in rows), r"\bottomrule", r"\end{tabular}", ""])
