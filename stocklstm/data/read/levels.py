"""Column names of two levels, such as ("Close", "AAPL"), in each way that pandas saves them.

yfinance's CSV is the usual case. Its first column holds the levels' own names, and a third line names the index:

    Price,Close,Close
    Ticker,AAPL,MSFT
    Date,,
"""

import ast
import re
from dataclasses import dataclass

_LEVEL_NAMES = {"", "price", "ticker", "tickers", "symbol", "symbols", "attributes"}
_VALUE = re.compile(r"[-+]?\d*[.,]\d+$|\d+[-/.]\w+[-/.]\d")  # a decimal number or a date, which no level holds


@dataclass(frozen=True)
class JoinedLevels:
    names: list[str]  # as Parquet would spell them: "('Close', 'AAPL')"
    last_line: int  # of the whole header, from 1


@dataclass(frozen=True)
class _Line:
    number: int  # from 1
    cells: list[str]


def join_levels(rows: list[list[str]], found: int) -> JoinedLevels | None:
    """One name for each column, if `rows[found]` is the upper or the lower level of a header."""
    # Blank lines may stand between the levels, so they are left out.
    lines = [_Line(i + 1, row) for i, row in enumerate(rows) if "".join(row).strip() or i == found]
    position = [line.number for line in lines].index(found + 1)
    joined = _join_first_two(lines[position:], lower_was_found=False)
    if joined is None and position > 0:
        joined = _join_first_two(lines[position - 1 :], lower_was_found=True)
    return joined


def split_levels(name: str) -> tuple[str, str] | None:
    """The two levels of a name such as "('Close', 'AAPL')"."""
    if not name.startswith("("):
        return None
    try:
        levels = ast.literal_eval(name)
    except (ValueError, SyntaxError):
        return None
    if not isinstance(levels, tuple) or len(levels) != 2:
        return None
    return str(levels[0]), str(levels[1])


def _join_first_two(lines: list[_Line], lower_was_found: bool) -> JoinedLevels | None:
    """None unless the first two lines are levels. `lower_was_found` says that the second was taken for the header."""
    if len(lines) < 2:
        return None
    upper_line, lower_line, *later_lines = lines
    upper = _unmerged([cell.strip() for cell in upper_line.cells])
    lower = [cell.strip() for cell in lower_line.cells]
    if len(upper) != len(lower) or len(upper) < 2 or not _are_levels(upper, lower):
        return None

    starts_with_level_name = upper[0].casefold() in _LEVEL_NAMES
    lower_is_whole_header = lower_was_found and bool(lower[0])
    has_gap = lower_line.number > upper_line.number + 1
    upper_may_be_title = lower_is_whole_header or has_gap
    if upper_may_be_title and not starts_with_level_name:
        return None

    names = [str((above, below)) if below else above for above, below in zip(upper, lower, strict=True)]
    if later_lines and _names_only_the_index(later_lines[0].cells):
        index_line = later_lines[0]
        return JoinedLevels([index_line.cells[0], *names[1:]], index_line.number)
    first_name = "" if starts_with_level_name else upper[0]
    return JoinedLevels([first_name, *names[1:]], lower_line.number)


def _unmerged(cells: list[str]) -> list[str]:
    """Excel merges equal neighbours, which leaves all but the first blank."""
    filled = cells[:1]
    for cell in cells[1:]:
        filled.append(cell or filled[-1])
    return filled


def _names_only_the_index(cells: list[str]) -> bool:
    return not any(cells[1:]) and not re.search(r"\d", cells[0])


def _are_levels(upper: list[str], lower: list[str]) -> bool:
    """Whether the lines are two levels, and not a header above a row of values or of units."""
    if lower[0].casefold() not in _LEVEL_NAMES:
        return False
    if any(_VALUE.match(cell) for cell in upper + lower):
        return False

    pairs = [(above, below) for above, below in zip(upper[1:], lower[1:], strict=True) if below]
    if not pairs or not all(above for above, _ in pairs):
        return False

    # After reset_index, the first column numbers the rows, and the date is a later column with only an upper name.
    may_number_rows = bool(upper[0]) == bool(lower[0])
    most_with_one_level = 1 if may_number_rows else 0
    columns_with_one_level = len(upper[1:]) - len(pairs)
    if columns_with_one_level > most_with_one_level:
        return False

    if len(pairs) == 1:  # one column shows no pattern, so both levels must be named
        return bool(upper[0] and lower[0])
    return _form_a_grid(pairs)


def _form_a_grid(pairs: list[tuple[str, str]]) -> bool:
    """Whether the pairs look like stocks by fields: none comes twice, and one level is constant or both repeat."""
    if len(set(pairs)) < len(pairs):
        return False
    upper_count = len({above for above, _ in pairs})
    lower_count = len({below for _, below in pairs})
    return min(upper_count, lower_count) == 1 or max(upper_count, lower_count) < len(pairs)
