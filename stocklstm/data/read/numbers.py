"""Read numbers as people write them: padded, with thousands separators, decimal commas, currency or per cent."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.data.read.chunks import MISSING_WORDS, RawChunk, read_small_chunks
from stocklstm.data.read.header import Header, Place
from stocklstm.errors import UserError

# Applied in order to trimmed, lower-case text.
_RESPELLINGS = (
    ('^="(.*)"$|^\'(.*)$', r"\1\2"),  # a spreadsheet's ways to force text
    ("\u2212", "-"),
    ("[\\s\u00a0\u202f]*[$\u20ac\u00a3][\\s\u00a0\u202f]*", ""),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([^-]*\d)-$", r"-\1"),
    ("[\\s\u00a0\u202f]*%$", "e-2"),
    ("[ \u00a0\u202f'\u2019]", "_"),
    ("^true$", "1"),
    ("^false$", "0"),
)


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # float64, NaN where blank or text
    text: np.ndarray | None = None  # which rows hold text; None when none does


def parse_numbers(column: pa.Array, decimal: str, missing: frozenset[str] = MISSING_WORDS) -> Numbers:
    if not pa.types.is_string(column.type):
        return Numbers(_as_floats(column))
    if decimal == ".":
        try:
            return Numbers(_as_floats(column))
        except pa.ArrowInvalid:
            pass
    coded = column.fill_null("").dictionary_encode()
    words = pc.utf8_lower(pc.utf8_trim_whitespace(coded.dictionary))
    blank = pc.is_in(words, pa.array(sorted(missing)))
    readable = pc.match_substring_regex(words, _pattern(decimal))
    if not pc.all(pc.or_(blank, readable)).as_py():
        words = _respelled(words)
        readable = pc.match_substring_regex(words, _pattern(decimal))
    plain = pc.if_else(pc.and_not(readable, blank), words, None)
    for old, new in (("_", ""), (_other(decimal), ""), (decimal, ".")):
        plain = pc.replace_substring(plain, old, new)
    rows = coded.indices.to_numpy()
    text = ~pc.or_(blank, readable).to_numpy(zero_copy_only=False)
    return Numbers(_as_floats(plain)[rows], text[rows] if text.any() else None)


def expand_suffixes(column: pa.Array) -> pa.Array:
    """32.9M as 32.9e6. It is for volumes alone: in another column, 3M may be a name."""
    if pa.types.is_string(column.type) and pc.any(pc.match_substring_regex(column, r"(?i)\d ?[kmb] *$")).as_py():
        for suffix, power in zip("kmb", "369", strict=True):
            column = pc.replace_substring_regex(column, rf"(?i)(\d) ?{suffix} *$", rf"\1e{power}")
    return column


def parse_number(word: str, decimal: str = ".") -> float | None:
    """One cell: NaN when it is blank, None when it is text."""
    parsed = parse_numbers(pa.array([word]), decimal)
    return None if parsed.text is not None else float(parsed.values[0])


def find_decimal_mark(header: Header, names: list[str]) -> str:
    return decimal_mark_in(read_small_chunks(header, names)) if header.separator and names else "."


def decimal_mark_in(chunks: Iterable[RawChunk]) -> str:
    """Read on until a number settles it: 0,5 does and 1,234 does not. Later numbers that disagree are errors."""
    doubtful: tuple[Place, str] | None = None
    for chunk in chunks:
        votes = {".": 0, ",": 0}
        cells = pa.concat_arrays([column.fill_null("") for column in chunk.columns.values()])
        words = _respelled(pc.utf8_lower(pc.utf8_trim_whitespace(cells)))
        fits = {mark: pc.match_substring_regex(words, _pattern(mark)) for mark in votes}
        for mark in votes:
            votes[mark] = pc.and_not(fits[mark], fits[_other(mark)]).true_count
        if any(votes.values()):
            return max(votes, key=lambda mark: votes[mark])
        # A dot is ambiguous only in a file separated by semicolons, since such files often have decimal commas.
        marked = pc.match_substring_regex(words, "[.,]" if chunk.header.separator == ";" else ",")
        if doubtful is None and (cell := pc.index(pc.and_(fits["."], marked), True).as_py()) >= 0:
            column, row = divmod(cell, len(chunk.rows))
            doubtful = chunk.place(row, list(chunk.columns)[column]), cells[cell].as_py()
    if doubtful:
        place, cell = doubtful
        raise UserError(f"{place}: {cell!r} may hold a decimal or a thousands mark. Set --data.decimal to . or ,")
    return "."


def _as_floats(column: pa.Array) -> np.ndarray:
    return pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _respelled(words: pa.Array) -> pa.Array:
    for pattern, replacement in _RESPELLINGS:
        words = pc.replace_substring_regex(words, pattern, replacement)
    return words


def _other(decimal: str) -> str:
    return "," if decimal == "." else "."


def _pattern(decimal: str) -> str:
    point, group = re.escape(decimal), f"[_{_other(decimal)}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"  # or 12,34,567
    return rf"^[+-]?(({whole}({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity)$"
