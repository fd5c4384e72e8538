"""Read numbers as people write them: padded, with thousands separators, decimal commas, currency or per cent."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.common.errors import UserError
from stocklstm.ingest.read.chunks import MISSING_WORDS, RawChunk, folded, read_small_chunks
from stocklstm.ingest.read.header import Header, Place

_SPACES = "[\\s\u00a0\u202f]*"
# Applied in order to trimmed, lower-case text.
_RESPELLINGS = (
    ('^="(.*)"$|^\'(.*)$', r"\1\2"),  # a spreadsheet's ways to force text
    ("\u2212", "-"),  # the typographic minus
    (f"{_SPACES}[$\u20ac\u00a3]{_SPACES}", ""),  # dollars, euros and pounds
    (r"^\((.*)\)$", r"-\1"),  # an accountant's (2.5)
    (r"^([^-]*\d)-$", r"-\1"),  # 2.5-
    (f"{_SPACES}%$", "e-2"),
    ("[ \u00a0\u202f'\u2019]", "_"),  # a space or an apostrophe between thousands
    ("^true$", "1"),
    ("^false$", "0"),
)
_POWER_OF_SUFFIX = {"k": 3, "m": 6, "b": 9}


@dataclass(frozen=True)
class Numbers:
    """A column's cells as numbers, and which of them were text."""

    values: np.ndarray  # float64, NaN where blank or text
    text: np.ndarray | None = None  # which rows hold text; None when none does


def parse_numbers(column: pa.Array, decimal: str, missing: frozenset[str] = MISSING_WORDS) -> Numbers:
    """Read a column as numbers, with `decimal` as the decimal mark and the words in `missing` as blanks."""
    if not pa.types.is_string(column.type):
        return Numbers(_as_floats(column))
    if decimal == ".":
        with suppress(pa.ArrowInvalid):  # most columns are plain, and Arrow's own cast is many times faster
            return Numbers(_as_floats(column))

    # Each distinct spelling is read once.
    coded = column.fill_null("").dictionary_encode()
    words = folded(coded.dictionary)
    is_blank = pc.is_in(words, pa.array(sorted(missing)))
    is_number = _is_number(words, decimal)
    if not pc.all(pc.or_(is_blank, is_number)).as_py():
        words = _respelled(words)
        is_number = _is_number(words, decimal)

    numbers = pc.if_else(pc.and_not(is_number, is_blank), words, None)
    values = _as_floats(_with_plain_marks(numbers, decimal))
    is_text = ~pc.or_(is_blank, is_number).to_numpy(zero_copy_only=False)
    word_of_row = coded.indices.to_numpy()
    if is_text.any():
        return Numbers(values[word_of_row], is_text[word_of_row])
    return Numbers(values[word_of_row])


def parse_number(word: str, decimal: str = ".") -> float | None:
    """Read one cell. The result is NaN when it is blank, and None when it is text."""
    parsed = parse_numbers(pa.array([word]), decimal)
    if parsed.text is not None:
        return None
    return float(parsed.values[0])


def expand_suffixes(column: pa.Array) -> pa.Array:
    """Respell 32.9M as 32.9e6. This is for volumes alone: in another column, 3M may be a name."""
    if not pa.types.is_string(column.type):
        return column
    if pc.all(pc.ascii_is_decimal(column)).as_py():  # as most are, and a pattern takes far longer to match
        return column
    has_suffix = pc.match_substring_regex(column, r"(?i)\d ?[kmb] *$")
    if not pc.any(has_suffix).as_py():
        return column
    for suffix, power in _POWER_OF_SUFFIX.items():
        column = pc.replace_substring_regex(column, rf"(?i)(\d) ?{suffix} *$", rf"\1e{power}")
    return column


def find_decimal_mark(header: Header, names: list[str]) -> str:
    """Return the point or the comma, as these columns show. Only a text file can have a decimal comma."""
    if not header.separator or not names:
        return "."
    return decimal_mark_in(read_small_chunks(header, names))


def decimal_mark_in(chunks: Iterable[RawChunk]) -> str:
    """Return the decimal mark, reading chunks until a number such as 0,5 shows it.

    Later numbers that disagree are errors.
    """
    first_doubtful: tuple[Place, str] | None = None
    for chunk in chunks:
        cells, words = _cells_and_words(chunk)
        mark = _voted_mark(words)
        if mark:
            return mark
        if first_doubtful is None:
            first_doubtful = _first_doubtful_cell(chunk, cells, words, _is_number(words, "."))

    if first_doubtful:
        place, cell = first_doubtful
        raise UserError(f"{place}: {cell!r} may hold a decimal or a thousands mark. Set --data.decimal to . or ,")
    return "."


def settled_decimal_mark(chunks: Iterable[RawChunk]) -> str | None:
    """Return the decimal mark as `decimal_mark_in` does, but None if no number settles it."""
    marks = (_voted_mark(_cells_and_words(chunk)[1]) for chunk in chunks)
    return next(filter(None, marks), None)


def _cells_and_words(chunk: RawChunk) -> tuple[pa.Array, pa.Array]:
    """Return the chunk's columns end to end: as they stand, and respelled."""
    cells = pa.concat_arrays([column.fill_null("") for column in chunk.columns.values()])
    return cells, _respelled(folded(cells))


def _voted_mark(words: pa.Array) -> str | None:
    fits_point = _is_number(words, ".")
    fits_comma = _is_number(words, ",")
    votes_for_point = pc.and_not(fits_point, fits_comma).true_count
    votes_for_comma = pc.and_not(fits_comma, fits_point).true_count
    if not votes_for_point and not votes_for_comma:
        return None
    return "," if votes_for_comma > votes_for_point else "."


def _first_doubtful_cell(
    chunk: RawChunk, cells: pa.Array, words: pa.Array, is_number: pa.Array
) -> tuple[Place, str] | None:
    """Return the first number whose value depends on the decimal mark.

    The arrays hold the chunk's columns end to end.
    """
    # 1.234 is in doubt only in a file separated by semicolons, since such files often have decimal commas.
    doubtful_marks = "[.,]" if chunk.header.separator == ";" else ","
    is_doubtful = pc.and_(is_number, pc.match_substring_regex(words, doubtful_marks))
    first = pc.index(is_doubtful, True).as_py()
    if first < 0:
        return None
    column, row = divmod(first, len(chunk.rows))
    name = list(chunk.columns)[column]
    return chunk.place(row, name), cells[first].as_py()


def _is_number(words: pa.Array, decimal: str) -> pa.Array:
    point = re.escape(decimal)
    gap = f"[_{_thousands_mark(decimal)}]"
    western = rf"[1-9]\d{{0,2}}({gap}\d{{3}})+"  # 1,234,567
    indian = rf"[1-9]\d?({gap}\d\d)+{gap}\d{{3}}"  # 12,34,567
    whole = rf"(\d+|{western}|{indian})"
    digits = rf"({whole}({point}\d*)?|{point}\d+)"
    exponent = r"(e[+-]?\d+)?"
    return pc.match_substring_regex(words, rf"^[+-]?({digits}{exponent}|inf|infinity)$")


def _respelled(words: pa.Array) -> pa.Array:
    for pattern, replacement in _RESPELLINGS:
        words = pc.replace_substring_regex(words, pattern, replacement)
    return words


def _with_plain_marks(numbers: pa.Array, decimal: str) -> pa.Array:
    """Respell numbers with a decimal point, and nothing between thousands."""
    numbers = pc.replace_substring(numbers, "_", "")
    numbers = pc.replace_substring(numbers, _thousands_mark(decimal), "")
    return pc.replace_substring(numbers, decimal, ".")


def _thousands_mark(decimal: str) -> str:
    return "," if decimal == "." else "."


def _as_floats(column: pa.Array) -> np.ndarray:
    return pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
