"""Column names of two levels, such as ("Close", "AAPL"), in each way that pandas saves them."""

import ast
import re
from contextlib import suppress

_LEVEL_NAMES = {"", "price", "ticker", "tickers", "symbol", "symbols", "attributes"}
_VALUE = re.compile(r"[-+]?\d*[.,]\d+$|\d+[-/.]\w+[-/.]\d")  # a decimal number or a date, which no level holds


def join_levels(rows: list[list[str]], found: int) -> tuple[list[str], int] | None:
    """If row `found` is one of two header rows: the names as Parquet would spell them, and the header's last line."""
    filled = [number for number, row in enumerate(rows) if "".join(row).strip() or number == found]
    rows, found = [rows[number] for number in filled], filled.index(found)
    for top in (found, found - 1):
        if not 0 <= top < len(rows) - 1 or len(rows[top]) != len(rows[top + 1]) or len(rows[top]) < 2:
            continue
        upper, lower = ([cell.strip() for cell in row] for row in rows[top : top + 2])
        names_level = upper[0].casefold() in _LEVEL_NAMES
        for i in range(1, len(upper)):
            upper[i] = upper[i] or upper[i - 1]  # Excel merges equal neighbours
        may_be_title = (top < found and lower[0]) or filled[top + 1] > filled[top] + 1
        if not _are_levels(upper, lower) or (may_be_title and not names_level):
            continue
        names = [str((above, below)) if below else above for above, below in zip(upper, lower, strict=True)]
        # Below the levels may come a row with only the index's name.
        following = rows[top + 2] if top + 2 < len(rows) else ["0"]
        names_index = not any(following[1:]) and not re.search(r"\d", "".join(following))
        first = following[0] if names_index else "" if names_level else upper[0]
        return [first, *names[1:]], filled[top + 1 + names_index] + 1
    return None


def _are_levels(upper: list[str], lower: list[str]) -> bool:
    """Stocks and fields form a grid, which a header and a row of values or of units do not."""
    if lower[0].casefold() not in _LEVEL_NAMES or any(_VALUE.match(cell) for cell in upper + lower):
        return False
    pairs = [(above, below) for above, below in zip(upper[1:], lower[1:], strict=True) if below]
    single = len(upper) - 1 - len(pairs)  # after reset_index the date is one, and then the first column numbers rows
    if not pairs or not all(map(all, pairs)) or single > (bool(upper[0]) == bool(lower[0])):
        return False
    fewer, more = sorted(len(set(level)) for level in zip(*pairs, strict=True))
    is_grid = len(set(pairs)) == len(pairs) and (fewer == 1 or more < len(pairs))
    return is_grid and (len(pairs) > 1 or bool(upper[0] and lower[0]))


def split_levels(name: str) -> tuple[str, str] | None:
    with suppress(ValueError, SyntaxError):
        if name.startswith("(") and isinstance(levels := ast.literal_eval(name), tuple) and len(levels) == 2:
            return str(levels[0]), str(levels[1])
    return None
