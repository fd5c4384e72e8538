"""One spelling for a stock that two files name."""

import re

ABSENT = -1  # in place of a stock that the main file lacks
_ESCAPED_FORMULA = re.compile(r"^'\s*(?=[-=+@])")  # our own CSV puts an apostrophe before such a ticker
_SCIENTIFIC_INTEGER = re.compile(r"\d(\.\d+)?[eE]\+\d\d")  # R writes 100000 as 1e+05


def matching_key(stock: object) -> str:
    """001690 and 1690 are the same, and so are BRK.B and brk-b."""
    key = _ESCAPED_FORMULA.sub("", str(stock))
    if _SCIENTIFIC_INTEGER.fullmatch(key):
        key = str(round(float(key)))
    key = key.casefold().replace(".", "-").replace("/", "-")
    return key.lstrip("0") or "0"
